"""Branches, loops and handlers, which decide how sure each step is."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from willrun._imports import syntax
from willrun._imports.definitions import Definitions
from willrun._imports.expressions import MAX_SHORT_EXPRESSION, Evaluator, bind, parse, parse_expression
from willrun._imports.frames import Frame, Jump
from willrun._imports.steps import CAUGHT_BY, Errors, Failure, Group, Import, MissingLibrary, Open, Step, sure_steps
from willrun._imports.syntax import Outline
from willrun._imports.values import UNKNOWN, Deferred, Names, Record, same, truth, unknown_from

_UNSETTLED = "..."
"""A test whose value is unknown."""
_LOOP_JUMPS = Jump.BREAK | Jump.CONTINUE
_WORDS = re.compile(r"\w+")
_VARIABLE = re.compile(r"[A-Z_]+|[a-z_]*(?:errors|exceptions)")
"""In the place of a class, a name that may hold any."""
_SUPPRESS = re.compile(r"\bsuppress\(([^()]*)\)")
_HARMLESS_MANAGER = re.compile(r"(?i)warning|open\(|lock|errstate|dlopen|dll_dir|redirect_std")
"""Context managers that are known by their names to let exceptions through."""


class _Outcome(NamedTuple):
    """One way through a branch that may not be taken."""

    group: Group
    names: Names
    jump: Jump
    failure: Errors


class ControlFlow:
    """Runs the statements that have a body. Where a condition is unknown, it runs every branch and merges the names."""

    def __init__(self, evaluator: Evaluator, definitions: Definitions, run: Callable[[Outline, Frame], Jump]) -> None:
        self._evaluator = evaluator
        self._definitions = definitions
        self._run_block = run

    def run_if(self, clauses: Iterable[syntax.Clause], orelse: Outline, frame: Frame) -> Jump:
        """Run the branch that is taken, or all that may be."""
        bodies: list[Outline] = []
        for test, body in clauses:
            node = parse_expression(test)
            evaluate = self._evaluator.conditional_value if bodies else self._evaluator.value
            holds = truth(evaluate(node, frame)) if node else None
            if holds:
                orelse = body
                break
            if holds is None:
                bodies.append(body)
        if not bodies:
            return self._run_block(orelse, frame)
        before = dict(frame.names)
        outcomes = [self._run_branch(body, frame, before) for body in (*bodies, orelse)]
        # The import is taken to succeed, so a branch that raises is not the one that runs.
        alive = [each for each in outcomes if each.jump != Jump.RAISE]
        if not alive:
            frame.fail(outcomes[0].failure or Errors.OTHER)
            return Jump.RAISE
        handled = any((each.failure or Errors.ANY) & frame.catching for each in outcomes if each.jump == Jump.RAISE)
        if handled:
            frame.may_fail()
        if len(alive) == 1 and not handled:
            frame.steps.extend(alive[0].group.steps)
        elif any(each.group.steps for each in alive):
            frame.steps.append(Group([each.group for each in alive], exhaustive=True))
            if len(alive) > 1 and all(each.group.steps for each in alive):
                first, *others = (sure_steps(each.group.steps) for each in alive)
                frame.steps.extend(step for key, step in first.items() if all(key in other for other in others))
        return self._join(alive, alive, frame)

    def _run_conditionally(self, body: Outline, frame: Frame) -> Jump:
        return self.run_if([(_UNSETTLED, body)], (), frame)

    def _run_branch(self, outline: Outline, frame: Frame, names: Names, handling: Errors = Errors.NONE) -> _Outcome:
        """Run a block that may not be reached, starting from `names`, and put the frame back as it was."""
        group, before = Group([], conditional=True), dict(frame.names)
        saved = frame.steps, frame.failure, frame.names_at_failure, frame.handling, frame.run.speculating
        frame.set_names(names)
        frame.steps, frame.failure, frame.handling = group.steps, Errors.NONE, handling or frame.handling
        frame.run.speculating = True
        jump = self._run_block(outline, frame)
        outcome = _Outcome(group, dict(frame.names), jump, frame.failure)
        frame.steps, frame.failure, frame.names_at_failure, frame.handling, frame.run.speculating = saved
        frame.set_names(before)
        return outcome

    def _join(self, ways: list[_Outcome], fallback: list[_Outcome], frame: Frame) -> Jump:
        """Go on after one of these ways, with the names of those that do not jump away, or else of `fallback`."""
        first, *others = [way for way in ways if not way.jump] or fallback
        merged = dict(first.names)
        for way in others:
            for name, value in way.names.items():
                known = merged.setdefault(name, value)
                if known is not value and not same(known, value):
                    if frame.depth or not (_is_long(known) or _is_long(value)):
                        known, value = self._evaluator.force(known, frame), self._evaluator.force(value, frame)
                    merged[name] = known if same(known, value) else unknown_from(known, value)
        frame.set_names(merged)
        if len({way.jump for way in ways}) == 1:
            return ways[0].jump
        for way in ways:
            frame.possible_jumps |= way.jump & ~Jump.RAISE
        return Jump.NEXT

    def run_compound(self, statement: syntax.Compound, frame: Frame) -> Jump:
        """Run a `for`, `with`, `while` or `case`. The body of a `while` is run once."""
        if statement.kind == "for":
            return self._run_for(statement, frame)
        if statement.kind == "with":
            return self._run_with(statement, frame)
        run = self._run_block if statement.header in ("True", "1") else self._run_conditionally
        jump = run(statement.body, frame)
        if statement.kind == "case":
            return jump
        frame.possible_jumps &= ~_LOOP_JUMPS
        return jump & ~_LOOP_JUMPS

    def _run_with(self, statement: syntax.Compound, frame: Frame) -> Jump:
        if suppressed := _SUPPRESS.search(statement.header):
            return self.run_try(syntax.Try(statement.offset, statement.body, ((suppressed[1], ()),)), frame)
        parts = re.split(r"\bas ++(\w+),?", statement.header)
        for manager, name in zip(parts[::2], parts[1::2], strict=False):
            value = self._evaluator.evaluate(manager, frame)
            frame.names[name] = value if isinstance(value, Record) and not value.origin else unknown_from(value)
        if all(_HARMLESS_MANAGER.search(manager) for manager in filter(str.strip, parts[::2])):
            return self._run_block(statement.body, frame)
        group, steps, failure = Group([], doubtful=True), frame.steps, frame.failure
        steps.append(group)
        frame.steps = group.steps
        jump = self._run_block(statement.body, frame)
        frame.steps, frame.failure = steps, failure
        return jump

    def _run_for(self, loop: syntax.Compound, frame: Frame) -> Jump:
        node = parse(f"for {loop.header}: pass")
        if not isinstance(node, ast.For):
            return Jump.NEXT
        must_succeed = _raises_unless_a_turn_succeeds(loop, frame.block)
        unroll = frame.depth or any(self._may_load(statement, frame) for statement in loop.body)
        items = self._evaluator.value(node.iter, frame) if unroll else UNKNOWN
        steps, possible_jumps, in_loop = frame.steps, frame.possible_jumps, frame.in_loop
        frame.possible_jumps = jump = Jump.NEXT
        frame.in_loop = True
        if isinstance(items, (tuple, dict)):
            for index, item in enumerate(items):
                bind(node.target, item, frame.names)
                frame.last_attempt = must_succeed and index == len(items) - 1
                run = self._run_block if frame.steps is steps else self._run_conditionally
                jump = run(loop.body, frame)
                frame.last_attempt = False
                frame.possible_jumps &= ~Jump.CONTINUE
                if jump not in (Jump.NEXT, Jump.CONTINUE) or frame.run.fuel < 0:
                    break
                if frame.possible_jumps:
                    possible_jumps |= frame.possible_jumps & ~Jump.BREAK
                    frame.make_conditional()
        else:
            bind(node.target, unknown_from(items), frame.names)
            self._run_conditionally(loop.body, frame)
        if loop.orelse and jump in (Jump.NEXT, Jump.CONTINUE):
            run = self._run_block if frame.steps is steps and not frame.possible_jumps else self._run_conditionally
            jump = run(loop.orelse, frame)
        frame.steps, frame.in_loop = steps, in_loop
        frame.possible_jumps = possible_jumps | (frame.possible_jumps & ~_LOOP_JUMPS)
        return jump & ~_LOOP_JUMPS

    def _may_load(self, statement: syntax.Statement, frame: Frame) -> bool:
        match statement:
            case syntax.Assign(text=text) | syntax.Simple(kind="expression", text=text):
                return self._definitions.may_load(text, frame.module, frame.names)
        return True

    def run_try(self, statement: syntax.Try, frame: Frame) -> Jump:
        """Run the body, then each handler to learn whether it swallows what it catches."""
        jump = self._run_handled(statement, frame) if statement.handlers else self._run_block(statement.body, frame)
        return self._run_block(statement.final, frame) or jump

    def _run_try_body(self, statement: syntax.Try, frame: Frame) -> tuple[_Outcome, Jump]:
        """Return the outcome, with the names that a handler starts from, and the jumps that the body may take."""
        group, before = Group([]), dict(frame.names)
        saved = frame.steps, frame.catching, frame.failure, frame.names_at_failure, frame.possible_jumps
        frame.steps, frame.failure, frame.possible_jumps = group.steps, Errors.NONE, Jump.NEXT
        for classes, _ in statement.handlers:
            frame.catching |= _caught_by(classes) or Errors.OTHER
        jump = self._run_block(statement.body, frame)
        names = frame.names_at_failure if frame.failure and frame.names_at_failure else before
        result = _Outcome(group, names, jump, frame.failure), frame.possible_jumps
        frame.steps, frame.catching, frame.failure, frame.names_at_failure, frame.possible_jumps = saved
        frame.steps.append(group)
        return result

    def _run_handled(self, statement: syntax.Try, frame: Frame) -> Jump:
        block, last_attempt = frame.block, frame.last_attempt
        results_before, files_read = len(frame.results), self._evaluator.stdlib.files_read
        (group, names, jump, failure), possible_jumps = self._run_try_body(statement, frame)
        may_fail = Jump.HANDLER in possible_jumps
        has_read = self._evaluator.stdlib.files_read > files_read
        attempted = sure_steps(group.steps, 0)
        survivors = []
        unclaimed = Errors.ANY
        for classes, handler in statement.handlers:
            caught = _caught_by(classes) & unclaimed
            unclaimed &= ~caught | Errors.OTHER
            outer_jumps, results = frame.possible_jumps, len(frame.results)
            exception: Names = {name: Record({}) for name in re.findall(r"\bas +(\w+)", classes)}
            outcome = self._run_branch(handler, frame, names | exception, caught or Errors.OTHER)
            outcome.group.is_handler = True
            frame.steps.append(outcome.group)
            retried = sure_steps(outcome.group.steps, 0)
            raised = outcome.failure
            if not raised and attempted:
                only_retries = not failure and attempted.keys() <= retried.keys()
                later = (each for each in block if each.offset > statement.offset)
                if only_retries or last_attempt or self._raises_in_the_end(handler, outcome.names, later, frame):
                    raised = caught
            if raised and not (failure & caught and _fails_by_itself(outcome.group.steps)):
                group.converts |= caught
                group.raises |= raised
            else:
                group.catches |= caught
            if failure & caught:  # This handler surely runs.
                outcome.group.conditional = False
                if raised:
                    frame.fail(raised)
                    return jump
                del frame.results[results_before:results]
                frame.set_names(outcome.names)
                return outcome.jump
            if not raised and Errors.BROKEN_IMPORT in caught:
                frame.steps.extend(step for key, step in attempted.items() if key in retried)
            if not raised and (may_fail or not (has_read or _guards_only_loads(group.steps, caught))):
                survivors.append(outcome)
            else:
                frame.possible_jumps = outer_jumps
                del frame.results[results:]
        if failure:
            frame.fail(failure)
        frame.possible_jumps |= possible_jumps & ~Jump.HANDLER
        if not survivors:
            return jump or self._run_block(statement.orelse, frame)
        if not jump and statement.orelse:
            success = self._run_branch(statement.orelse, frame, dict(frame.names))
            success.group.conditional = may_fail or not attempted
            frame.steps.append(success.group)
            frame.set_names(success.names)
            jump = success.jump
        unhandled = _Outcome(group, dict(frame.names), jump, Errors.NONE)
        return self._join([unhandled, *survivors], [unhandled], frame)

    def _raises_in_the_end(
        self, handler: Outline, names: Names, later: Iterable[syntax.Statement], frame: Frame
    ) -> bool:
        """Say whether a handler ends by raising, or leaves `names` on which a later `if` in the same block raises."""
        if _raises(handler[-1:]) and not any(self._escapes(each, frame) for each in syntax.walk(handler)):
            return True
        changed = {name for name, value in names.items() if frame.names.get(name, UNKNOWN) is not value}
        if not changed:
            return False
        for statement in later:
            match statement:
                case syntax.If(clauses=[(test, body), *elifs]) if changed.intersection(_WORDS.findall(test)):
                    inner = Frame(frame.run, frame.module, names, [], frame.depth)
                    holds = truth(self._evaluator.evaluate(test, inner))
                    if holds and _raises_or_exits(body):
                        return True
                    if holds is False and not elifs and _raises_or_exits(statement.orelse):
                        return True
            if not changed.isdisjoint(_names_retried(statement)):
                return False
        return False

    def _escapes(self, statement: syntax.Statement, frame: Frame) -> bool:
        """Say whether a statement jumps away other than by returning the result of another load."""
        if not isinstance(statement, syntax.Simple) or statement.kind not in ("return", "break", "continue"):
            return False
        return not self._definitions.may_load(statement.text, frame.module, frame.names)


def _is_long(value: object) -> bool:
    return isinstance(value, Deferred) and len(value.text) >= MAX_SHORT_EXPRESSION


def _raises(outline: Outline) -> bool:
    return any(isinstance(each, syntax.Simple) and each.kind == "raise" for each in outline)


def _raises_or_exits(outline: Outline) -> bool:
    calls = [each.text for each in outline if isinstance(each, syntax.Simple) and each.kind == "expression"]
    return _raises(outline) or any("exit(" in text for text in calls)


def _names_retried(statement: syntax.Statement) -> Iterator[str]:
    """Yield the names that a second attempt, in an assignment, `if`, `try` or `for`, may set again or depends on."""
    is_loop = isinstance(statement, syntax.Compound) and statement.kind == "for"
    if not is_loop and not isinstance(statement, (syntax.Assign, syntax.If, syntax.Try)):
        return
    for each in syntax.walk((statement,)):
        match each:
            case syntax.Assign():
                yield from (each.target, each.text)
            case syntax.Import() | syntax.ImportFrom():
                yield from (alias or name for name, alias in each.names)
            case syntax.Def() | syntax.Class():
                yield each.name
            case syntax.If():
                yield from (test for test, _ in each.clauses)
            case syntax.Simple():
                yield each.text


def _raises_unless_a_turn_succeeds(loop: syntax.Compound, block: Outline) -> bool:
    """Say whether a loop raises when no turn succeeds: in its `else`, or by a test of a flag that success sets."""
    if _raises(loop.orelse):
        return True
    on_success = [part for each in loop.body if isinstance(each, syntax.Try) for part in each.body + each.orelse]
    flags = {each.target for each in on_success if isinstance(each, syntax.Assign)}
    after = next((each for each in block if each.offset > loop.offset), None) if flags else None
    if not isinstance(after, syntax.If):
        return False
    test, branch = after.clauses[0]
    return any(test in (f"not {flag}", f"{flag} is None") for flag in flags) and _raises(branch)


def _caught_by(classes: str) -> Errors:
    if not classes:
        return Errors.ANY
    if _VARIABLE.fullmatch(classes.partition(" as ")[0].strip()):
        return Errors.ANY
    caught = Errors.NONE
    for name in _WORDS.findall(classes.partition(" as ")[0]):
        if name[0].isupper():
            caught |= CAUGHT_BY.get(name, Errors.OTHER)
    return caught


def _fails_by_itself(steps: list[Step]) -> bool:
    """Say whether a handler's fall-back misses something too, which is then what the import dies of."""
    return any(
        (isinstance(step, Import) and step.module.spec.kind == "absent")
        or (isinstance(step, Failure) and isinstance(step.reason, MissingLibrary))
        or (isinstance(step, Group) and not step.conditional and not step.catches and _fails_by_itself(step.steps))
        for step in steps
    )


def _guards_only_loads(steps: list[Step], caught: Errors) -> bool:
    """Say whether a handler is there for imports or libraries that exist, so that a sound install never runs it."""
    if caught in (Errors.NONE, Errors.OTHER):
        return False
    return any(
        isinstance(step, (Import, Open))
        or (isinstance(step, Group) and not step.conditional and _guards_only_loads(step.steps, caught))
        for step in steps
    )
