"""Calls made at import time."""

import ast
from collections.abc import Callable

from willrun._imports import syntax
from willrun._imports.definitions import MAX_WASTED_FUEL, Definitions
from willrun._imports.effects import LIBRARY_OPENERS, Effects
from willrun._imports.expressions import Evaluator, mentions, parse
from willrun._imports.frames import MAX_FUEL, Frame, Jump, ModuleRun
from willrun._imports.libraries import Libraries
from willrun._imports.stdlib import RTLD_GLOBAL, attempt
from willrun._imports.steps import Errors, Group, targets
from willrun._imports.values import (
    NO_LIBRARY,
    UNKNOWN,
    Definition,
    Method,
    Names,
    Record,
    StdlibName,
    Thunk,
    Unknown,
    hints,
    same,
    unknown_from,
)
from willrun._model.loads import SCRIPT

MAX_FUEL_WITHOUT_LOADER = 1_000
"""The fuel of a statement where no module on the way names a loader. Real code that only imports needs under 500."""
MAX_CALL_DEPTH = 8
MAX_FREE_FUEL = 150
"""What a call may cost before it counts towards `MAX_WASTED_FUEL`."""


class Calls:
    """Works out what a call refers to, and runs the functions and classes that packages define."""

    def __init__(
        self,
        evaluator: Evaluator,
        definitions: Definitions,
        effects: Effects,
        libraries: Libraries,
        run_block: Callable[[syntax.Outline, Frame], Jump],
    ) -> None:
        self._evaluator = evaluator
        self._definitions = definitions
        self._effects = effects
        self._libraries = libraries
        self._run_block = run_block

    def member(self, owner: Record | Definition, name: str, frame: Frame) -> object:
        """Get an attribute of an instance or a class. That binds a method, and runs a property."""
        if owner is NO_LIBRARY and not name.startswith("_"):
            frame.fail_for_library(Errors.ATTRIBUTE)
        if isinstance(owner, Record) and name in owner.names:
            return self._evaluator.force(owner.names[name], frame)
        origin = owner.origin if isinstance(owner, Record) else owner
        found = self._definitions.class_member(origin, name) if origin else None
        if not isinstance(found, Definition) or not isinstance(found.statement, syntax.Def):
            return self._evaluator.force(found or UNKNOWN, frame)
        decorators = found.statement.decorators
        if "property" in decorators:
            return self._run(found, [owner], {}, frame) if isinstance(owner, Record) else UNKNOWN
        if "classmethod" in decorators:
            return Method(origin, found)
        return found if "staticmethod" in decorators or owner is origin else Method(owner, found)

    def call_method(self, owner: Record, name: str, arguments: list[object], frame: Frame) -> None:
        """Run a method of an instance, if it has one of that name."""
        method = self.member(owner, name, frame)
        if isinstance(method, Method) and isinstance(method.function, Definition):
            self._run(method.function, [owner, *arguments], {}, frame)

    def refuses(self, hook: Definition, name: str) -> bool:
        """Say whether a module's `__getattr__` surely raises for a name."""
        trial = Frame(ModuleRun(hook.module, []), hook.module, hook.module.names, [])
        self._run(hook, [name], {}, trial)
        return bool(trial.failure) and trial.run.fuel >= 0

    def call(self, node: ast.Call, frame: Frame) -> object:
        """Evaluate a call of any kind."""
        callee = self._evaluator.value(node.func, frame)
        arguments = self._evaluator.values(node.args, frame)
        keywords = {each.arg or "**": self._evaluator.value(each.value, frame) for each in node.keywords}
        if _opens_library(node, callee, frame):
            return self._open_library(node, arguments, keywords, frame)
        if isinstance(callee, StdlibName):
            return self._effects.call(callee.name, arguments, keywords, frame)
        if isinstance(callee, Method):
            if isinstance(callee.function, str):
                return self._effects.call_method(callee.owner, callee.function, arguments, keywords, frame)
            return self._run(callee.function, [callee.owner, *arguments], keywords, frame)
        if isinstance(callee, Thunk) and callee.names is frame.names:
            return self._evaluator.value(callee.body, frame)
        if not isinstance(callee, Definition):
            return unknown_from(callee, *arguments, keywords)
        if not callee.is_class:
            return self._run(callee, arguments, keywords, frame)
        instance = Record({}, origin=callee, hints=hints(*arguments))
        if isinstance(initializer := self._definitions.class_member(callee, "__init__"), Definition):
            self._run(initializer, [instance, *arguments], keywords, frame)
        may_be_false = any(self._definitions.class_member(callee, name) for name in ("__bool__", "__len__"))
        return unknown_from(*arguments) if may_be_false else instance

    def _open_library(self, node: ast.Call, arguments: list[object], keywords: Names, frame: Frame) -> object:
        target = arguments[0] if arguments else keywords.get("name", UNKNOWN)
        mode = arguments[1] if len(arguments) > 1 else keywords.get("mode", keywords.get("flags"))
        if len(node.args) > 1 and not isinstance(mode, (int, str)) and mentions(node.args[1], "RTLD_GLOBAL"):
            mode = RTLD_GLOBAL
        if isinstance(target, str) and mentions(node.func, "load_"):
            if isinstance(mode, str):
                target = self._libraries.find_like_numpy(target, mode) or unknown_from(target)
            elif "." not in target:
                target = unknown_from(target)
        is_global = isinstance(mode, int) and bool(mode & RTLD_GLOBAL)
        if target is None and node.args and isinstance(node.args[0], ast.Constant):
            return Record({})
        return self._libraries.open(target, frame, is_global=is_global, searches=mentions(node.func, "dlopen"))

    def _run(self, function: Definition, arguments: list[object], keywords: Names, frame: Frame) -> object:
        run = frame.run
        if MAX_FUEL - run.fuel > MAX_FUEL_WITHOUT_LOADER:
            modules = (function.module, run.module, *(caller.module for caller in run.calls))
            if not any(map(self._definitions.names_a_loader, modules)):
                run.fuel = -1
        too_deep = len(run.calls) >= MAX_CALL_DEPTH or run.calls.count(function) > 1
        if too_deep or function.wasted_fuel > MAX_WASTED_FUEL or run.fuel < 0:
            return unknown_from(*arguments)
        signature, outline = self._definitions.body(function)
        header = parse(f"{signature}: pass")
        if not isinstance(header, ast.FunctionDef):
            return unknown_from(*arguments)
        # A generator is run to its end at once, although its consumer may stop early.
        is_generator = self._definitions.is_generator(function)
        group = Group([], conditional=is_generator, call=(frame.module.spec.path, frame.offset))
        group.doubtful = _is_wrapped(function)
        names = dict(function.closure or {})
        inner = Frame(run, function.module, names, group.steps, frame.depth + 1, catching=frame.catching)
        inner.is_main = function.module.name == SCRIPT and not (frame.depth or frame.in_loop)
        self._pass_arguments(header.args, arguments, keywords, inner)
        run.calls.append(function)
        fuel = run.fuel
        jump = self._run_block(outline, inner)
        run.calls.pop()
        if not frame.depth:
            reached = targets(group.steps)
            if reached <= function.reached:
                function.wasted_fuel += max(0, fuel - run.fuel - MAX_FREE_FUEL)
            function.reached |= reached
        if group.steps:
            frame.steps.append(group)
        if Jump.HANDLER in inner.possible_jumps:
            frame.may_fail()
        if is_generator:
            items = tuple(each[0] for each in inner.yielded if isinstance(each, tuple))
            is_known = len(items) == len(inner.yielded) and run.fuel >= 0 and not inner.possible_jumps
            return attempt(tuple, items) if is_known and not inner.failure else unknown_from(*inner.yielded)
        if inner.failure and not group.doubtful:
            frame.fail(inner.failure)
        results = inner.results if jump else [*inner.results, None]
        known = run.fuel >= 0 and results and not isinstance(results[0], Unknown)
        if known and all(same(each, results[0]) for each in results):
            return results[0]
        return unknown_from(*results, *arguments)

    def _pass_arguments(self, wanted: ast.arguments, arguments: list[object], keywords: Names, frame: Frame) -> None:
        positional = [each.arg for each in (*wanted.posonlyargs, *wanted.args)]
        given: Names = dict(zip(positional, arguments, strict=False)) | keywords
        defaults: dict[str, ast.expr | None] = dict(zip(positional[::-1], wanted.defaults[::-1], strict=False))
        defaults |= {each.arg: node for each, node in zip(wanted.kwonlyargs, wanted.kw_defaults, strict=True)}
        for name in (*positional, *defaults):
            if name not in given:
                default = defaults.get(name)
                given[name] = self._evaluator.value(default, frame) if default and "**" not in keywords else UNKNOWN
        if wanted.vararg:
            given[wanted.vararg.arg] = attempt(tuple, arguments[len(positional) :])
        if wanted.kwarg:
            given[wanted.kwarg.arg] = UNKNOWN
        frame.names.update(given)


def _is_wrapped(function: Definition) -> bool:
    """Say whether a function has a decorator that could do anything with its exceptions."""
    names = function.statement.decorators.split("@")[1:] if isinstance(function.statement, syntax.Def) else ()
    return not all(name.strip().endswith(("cache", "method", "property")) for name in names)


def _opens_library(node: ast.Call, callee: object, frame: Frame) -> bool:
    """Say whether a call is to `CDLL` or the like, rather than to the package's own function of such a name."""
    if isinstance(callee, StdlibName):
        return callee.name.rpartition(".")[2] in LIBRARY_OPENERS
    name = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
    if name not in LIBRARY_OPENERS:
        return False
    function = callee.function if isinstance(callee, Method) else callee
    is_own = isinstance(function, Definition) and function.module.top is frame.module.top
    is_torch_loader = isinstance(node.func, ast.Attribute) and getattr(node.func.value, "attr", "") in (
        "ops",
        "classes",
    )
    return not is_own or name == "load_op_library" or is_torch_loader
