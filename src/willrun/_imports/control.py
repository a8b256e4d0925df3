"""Running branches, loops and handlers, which decide how sure each step is."""

import ast
import re
from typing import Any, NamedTuple

from willrun._imports.calls import FUEL
from willrun._imports.expressions import parse, parse_expression
from willrun._imports.libraries import Libraries
from willrun._imports.modules import Modules
from willrun._imports.scanner import Outline, Statement
from willrun._imports.statements import BREAK, CONTINUE, NEXT, RAISE, RETURN, Statements
from willrun._imports.stdlib import Stdlib
from willrun._imports.steps import (
    ANY_ERROR,
    BROKEN_IMPORT,
    ERRORS,
    NOT_FOUND,
    OS_ERROR,
    OTHER_ERROR,
    Group,
    Import,
    Open,
    Step,
    sure_steps,
)
from willrun._imports.values import MAY_FAIL, UNKNOWN, Deferred, Frame, Names, Record, same, truth, unknown_from
from willrun._target.base import ImportPath

_UNSETTLED = "..."
"""A test whose value is unknown."""
_WORDS = re.compile(r"\w+")
_SUPPRESS = re.compile(r"\bsuppress\(([^()]*)\)")


class _Outcome(NamedTuple):
    """One way through a branch that may not be taken."""

    group: Group
    names: Names
    jump: int
    failure: int


class Runner(Statements):
    """Runs modules in the abstract, and records their steps."""

    def __init__(self, path: ImportPath) -> None:
        self.path = path
        self.stdlib = Stdlib(path)
        self.modules = Modules(path, self.run_module)
        self.libraries = Libraries(path)
        self.vital = {}
        self.bodies = {}
        self.proxies = {}
        self.active = {}
        self.running = []
        self.fuel = FUEL

    def compound(self, statement: Statement, frame: Frame) -> int:
        kind = statement[0]
        if kind == "if":
            return self._if(statement[2], statement[3], frame)
        if kind == "try":
            jump = self._try(statement, frame)
            return self.block(statement[5], frame) or jump
        _, offset, header, body, otherwise = statement
        if kind == "for":
            return self._for(header, body, otherwise, _insists(statement, frame.following), frame)
        if kind != "with":
            jump = self.block(body, frame) if header in ("True", "1") else self._perhaps_run(body, frame)
            if kind == "while":
                frame.maybe &= ~(BREAK | CONTINUE)
            return NEXT if kind == "while" and jump in (BREAK, CONTINUE) else jump
        if suppressed := _SUPPRESS.search(header):
            return self._try(("try", offset, body, ((suppressed[1], ()),), (), ()), frame)
        parts = re.split(r"\bas ++(\w+),?", header)
        for manager, name in zip(parts[::2], parts[1::2], strict=False):
            value = self.evaluate(manager, frame)
            frame.names[name] = value if isinstance(value, Record) and not value.origin else unknown_from(value)
        return self.block(body, frame)

    def _branch(self, outline: Outline, frame: Frame, names: Names, handling: int = 0) -> _Outcome:
        """Run a block that may not be reached, starting from `names`, and put the frame back as it was."""
        group = Group(conditional=True)
        saved = frame.steps, frame.failure, frame.names_at_failure, frame.handling, dict(frame.names)
        _restore(frame, names)
        frame.steps, frame.failure, frame.handling = group.steps, 0, handling or frame.handling
        speculating, self.speculating = self.speculating, True
        jump = self.block(outline, frame)
        self.speculating = speculating
        outcome = _Outcome(group, dict(frame.names), jump, frame.failure)
        frame.steps, frame.failure, frame.names_at_failure, frame.handling, before = saved
        _restore(frame, before)
        return outcome

    def _merge(self, ways: list[Names], frame: Frame) -> None:
        merged = dict(ways[0])
        for names in ways[1:]:
            for name, value in names.items():
                known = merged.setdefault(name, value)
                if known is not value and not same(known, value):
                    if frame.depth or all(
                        not isinstance(each, Deferred) or len(each.text) < 200 for each in (known, value)
                    ):
                        known, value = self.force(known, frame.depth), self.force(value, frame.depth)
                    merged[name] = known if same(known, value) else unknown_from(known, value)
        _restore(frame, merged)

    def _if(self, clauses: tuple[tuple[str, Outline], ...], otherwise: Outline, frame: Frame) -> int:
        bodies: list[Outline] = []
        for test, body in clauses:
            node = parse_expression(test)
            holds = truth((self.perhaps if bodies else self.value)(node, frame)) if node else None
            if holds:
                otherwise = body
                break
            if holds is None:
                bodies.append(body)
        if not bodies:
            return self.block(otherwise, frame)
        before = dict(frame.names)
        outcomes = [self._branch(body, frame, before) for body in (*bodies, otherwise)]
        # The import is taken to succeed, so a branch that raises is not the one that runs.
        alive = [each for each in outcomes if each.jump != RAISE]
        if not alive:
            self.fail(outcomes[0].failure or OTHER_ERROR, frame)
            return RAISE
        raised = [each.failure or ANY_ERROR for each in outcomes if each.jump == RAISE]
        handled = any(error & frame.trying for error in raised)
        if handled:
            self.doubt(frame)
        if len(alive) == 1 and not handled:
            frame.steps.extend(alive[0].group.steps)
        elif any(each.group.steps for each in alive):
            frame.steps.append(Group([each.group for each in alive], exhaustive=True))
            if len(alive) > 1 and all(each.group.steps for each in alive):
                first, *others = (sure_steps(each.group.steps) for each in alive)
                frame.steps.extend(step for key, step in first.items() if all(key in other for other in others))
        onward = [each for each in alive if each.jump == NEXT]
        self._merge([each.names for each in onward or alive], frame)
        if len({each.jump for each in alive}) == 1:
            return alive[0].jump
        for each in alive:
            frame.maybe |= each.jump
        return NEXT

    def _perhaps_run(self, body: Outline, frame: Frame) -> int:
        return self._if(((_UNSETTLED, body),), (), frame)

    def _for(self, header: str, body: Outline, otherwise: Outline, insists: bool, frame: Frame) -> int:
        loop = parse(f"for {header}: pass")
        if not isinstance(loop, ast.For):
            return NEXT
        items = self.value(loop.iter, frame) if frame.depth or self._worth_unrolling(body, frame) else UNKNOWN
        steps, maybe, eager = frame.steps, frame.maybe, frame.eager
        frame.maybe, frame.eager = 0, True
        jump = NEXT
        if isinstance(items, (tuple, dict)):
            for index, item in enumerate(items):
                self.bind(loop.target, item, frame.names)
                frame.last_resort = insists and index == len(items) - 1
                jump = self.block(body, frame) if frame.steps is steps else self._perhaps_run(body, frame)
                frame.last_resort = False
                frame.maybe &= ~CONTINUE
                if jump not in (NEXT, CONTINUE) or self.fuel < 0:
                    break
                if frame.maybe:
                    maybe |= frame.maybe & ~BREAK
                    self.weaken(frame)
        else:
            self.bind(loop.target, unknown_from(items), frame.names)
            self._perhaps_run(body, frame)
        if jump in (NEXT, CONTINUE) and otherwise:
            sure = frame.steps is steps and not frame.maybe
            jump = self.block(otherwise, frame) if sure else self._perhaps_run(otherwise, frame)
        elif jump == BREAK:
            jump = NEXT
        frame.steps, frame.eager = steps, eager
        frame.maybe = maybe | frame.maybe & ~(BREAK | CONTINUE)
        return jump if jump in (RETURN, RAISE) else NEXT

    def _worth_unrolling(self, body: Outline, frame: Frame) -> bool:
        return any(each[0] not in ("assign", "expr") or self.acts(each[-1], frame.module, frame.names) for each in body)

    def _try(self, statement: Statement, frame: Frame) -> int:
        _, offset, body, handlers, otherwise, _ = statement
        if not handlers:
            return self.block(body, frame)
        following, last_resort = frame.following, frame.last_resort
        before = dict(frame.names)
        group = Group()
        trying = frame.trying
        for types, _ in handlers:
            trying |= _caught(types) or OTHER_ERROR
        saved = frame.steps, frame.trying, frame.failure, frame.names_at_failure, frame.maybe
        returned, files_read = len(frame.results), self.files_read
        frame.steps, frame.trying, frame.failure, frame.maybe = group.steps, trying, 0, 0
        jump = self.block(body, frame)
        failure, at_failure, maybe = frame.failure, frame.names_at_failure, frame.maybe
        frame.steps, frame.trying, frame.failure, frame.names_at_failure, frame.maybe = saved
        frame.steps.append(group)

        has_read = self.files_read > files_read
        attempted = sure_steps(group.steps, 0)
        survivors = []
        unclaimed = ANY_ERROR
        for types, handler in handlers:
            caught = _caught(types) & unclaimed
            unclaimed &= ~caught | OTHER_ERROR
            outer_maybe, results = frame.maybe, len(frame.results)
            start = at_failure if failure and at_failure else before
            raised: Names = {name: Record() for name in re.findall(r"\bas +(\w+)", types)}
            outcome = self._branch(handler, frame, start | raised, caught or OTHER_ERROR)
            retried = sure_steps(outcome.group.steps, 0)
            # A handler is no guard if it fails, or if it only tries the same again.
            fatal = outcome.failure or (attempted and not failure and attempted.keys() <= retried.keys() and caught)
            insists = last_resort or (handler and handler[-1][0] == "raise" and not self._escapes(handler, frame))
            if not fatal and attempted and (insists or self._raises_later(offset, outcome.names, following, frame)):
                fatal = caught
            if fatal:
                group.converts = (group.converts[0] | caught, group.converts[1] | fatal)
            else:
                group.catches |= caught
            if failure & caught:
                outcome.group.conditional = False
                frame.steps.append(outcome.group)
                if not fatal:
                    del frame.results[returned:results]
                    _restore(frame, outcome.names)
                    return outcome.jump
                self.fail(fatal, frame)
                return jump
            frame.steps.append(outcome.group)
            if not fatal and caught & BROKEN_IMPORT:
                frame.steps.extend(step for key, step in attempted.items() if key in retried)
            if not fatal and (maybe & MAY_FAIL or not (has_read or _only_loads(group.steps, caught))):
                survivors.append(outcome)
            else:
                frame.maybe = outer_maybe
                del frame.results[results:]
        if failure:
            self.fail(failure, frame)
        frame.maybe |= maybe & ~MAY_FAIL
        if not survivors:
            return jump or self.block(otherwise, frame)
        if not jump and otherwise:
            success = self._branch(otherwise, frame, dict(frame.names))
            success.group.conditional = bool(maybe & MAY_FAIL) or not attempted
            frame.steps.append(success.group)
            _restore(frame, success.names)
            jump = success.jump
        ways = [_Outcome(group, dict(frame.names), jump, 0), *survivors]
        self._merge([way.names for way in ways if not way.jump] or [ways[0].names], frame)
        if all(way.jump == jump for way in ways):
            return jump
        for way in ways:
            frame.maybe |= way.jump & ~RAISE
        return NEXT

    def _escapes(self, part: tuple[Any, ...], frame: Frame) -> bool:
        """Say whether code may jump away other than by returning the result of another load."""
        if part[:1] in (("return",), ("break",), ("continue",)):
            return not self.acts(part[2], frame.module, frame.names)
        return any(self._escapes(each, frame) for each in part if isinstance(each, tuple))

    def _raises_later(self, offset: int, names: Names, block: Outline, frame: Frame) -> bool:
        """Say whether a later `if` in the same block raises because of what a handler has set."""
        changed = {name for name, value in names.items() if frame.names.get(name, UNKNOWN) is not value}
        for statement in block:
            if statement[1] <= offset:
                continue
            if statement[0] == "if":
                test, body = statement[2][0]
                if changed.intersection(_WORDS.findall(test)):
                    holds = truth(self.evaluate(test, Frame(frame.module, names, [], frame.depth)))
                    branch = body if holds else statement[3] if holds is False and len(statement[2]) == 1 else ()
                    if any(each[0] == "raise" or (each[0] == "expr" and "exit(" in each[2]) for each in branch):
                        return True
            if statement[0] in ("if", "try", "for", "assign") and any(
                f"'{name}'" in repr(statement) for name in changed
            ):
                return False  # It may be set again, by a second attempt.
        return False


def _restore(frame: Frame, names: Names) -> None:
    # Other modules and deferred values hold this very dictionary.
    frame.names.clear()
    frame.names.update(names)


def _insists(loop: Statement, block: Outline) -> bool:
    """Say whether a loop raises when no turn succeeds: in its `else`, or by a test of a flag that success sets."""
    _, offset, _, body, otherwise = loop
    if any(each[0] == "raise" for each in otherwise):
        return True
    flags = {part[2] for each in body if each[0] == "try" for part in (*each[2], *each[4]) if part[0] == "assign"}
    after = next((each for each in block if each[1] > offset), None) if flags else None
    if not after or after[0] != "if":
        return False
    test, branch = after[2][0]
    unset = any(test in (f"not {flag}", f"{flag} is None") for flag in flags)
    return unset and any(each[0] == "raise" for each in branch)


def _caught(types: str) -> int:
    if not types:
        return ANY_ERROR
    caught = 0
    for name in _WORDS.findall(types.partition(" as ")[0]):
        caught |= ERRORS.get(name, OTHER_ERROR if name[0].isupper() else 0)
    return caught


def _only_loads(steps: list[Step], caught: int) -> bool:
    """Say whether a handler is there for imports or libraries that exist, so that a sound install never runs it."""
    if not caught & (NOT_FOUND | BROKEN_IMPORT | OS_ERROR):
        return False
    return any(
        isinstance(step, (Import, Open))
        or (isinstance(step, Group) and not step.conditional and _only_loads(step.steps, caught))
        for step in steps
    )
