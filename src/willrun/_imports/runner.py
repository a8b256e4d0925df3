"""The abstract interpreter: it runs blocks and simple statements, and hands the rest to its parts."""

import ast
import re
from dataclasses import replace

from willrun._imports import syntax
from willrun._imports.calls import Calls
from willrun._imports.control import ControlFlow
from willrun._imports.definitions import Definitions
from willrun._imports.dependencies import Dependencies, WatchedLibraries
from willrun._imports.effects import Effects
from willrun._imports.expressions import MAX_SHORT_EXPRESSION, Evaluator, bind, combine, parse_expression
from willrun._imports.finder import WatchedFinder
from willrun._imports.frames import MAX_FUEL, Frame, Jump, ModuleRun
from willrun._imports.importing import Importer
from willrun._imports.libraries import Libraries
from willrun._imports.missing.exports import Exports
from willrun._imports.missing.uses import AttributeUses
from willrun._imports.modules import Modules
from willrun._imports.stdlib import Stdlib
from willrun._imports.steps import CAUGHT_BY, Errors, Group, Module
from willrun._imports.values import NO_LIBRARY, UNKNOWN, Deferred, Definition, Record, Unknown, unknown_from
from willrun._model.loads import LibraryFinder
from willrun._target.base import ImportPath

_NEXT = Jump.NEXT  # Looking up an enum's member is too slow to do for each statement.
_RAISED_BY = CAUGHT_BY | {"ImportError": Errors.BROKEN_IMPORT, "Exception": Errors.OTHER}
_MUTATION = re.compile(r"(\w+)\.(append|extend|insert|add|update|remove|pop|setdefault|clear|discard)\(")
_DOCUMENTING = re.compile(r"""([\w.]++\(\s*+['"][\w.]++['"],)[^\n]*+\s*+r?"{3}""")
"""A call such as `add_newdoc("package.module", "name", <docstring>)`. Only the first for a module imports anything."""
_DOTTED_NAME = re.compile(r"[\w.]*")


class Runner:
    """Runs modules in the abstract, and records their steps.

    Python's constructs nest in one another, so a part that needs one above it is given a function to call back.
    """

    def __init__(self, path: ImportPath, libraries: LibraryFinder | None, dependencies: Dependencies) -> None:
        finder, path = WatchedFinder(path, dependencies), dependencies.watching(path)
        stdlib = Stdlib(path)
        self.modules = Modules(path, finder, dependencies, self._run_module)
        self.libraries = Libraries(path, libraries and WatchedLibraries(libraries, dependencies))
        self._definitions = Definitions(self.modules)
        self._evaluator: Evaluator = Evaluator(
            stdlib,
            dependencies,
            lambda *arguments: self._calls.call(*arguments),
            lambda *arguments: self._calls.member(*arguments),
        )
        exports = Exports(path, self.modules, lambda *arguments: self._calls.refuses(*arguments))
        self._importer = Importer(path, self.modules, self._evaluator, exports)
        effects = Effects(path, self.modules, self._evaluator, self._importer, self.libraries)
        self._calls: Calls = Calls(self._evaluator, self._definitions, effects, self.libraries, self._run_block)
        self._control = ControlFlow(self._evaluator, self._definitions, self._run_block)
        self._proxy_steps: dict[Record, Group] = {}

    def _run_module(self, module: Module, outline: syntax.Outline) -> None:
        package = module.name if module.spec.folders else module.name.rpartition(".")[0]
        module.names.update(__name__=module.name, __file__=module.spec.path, __package__=package)
        module.names["__spec__"] = Record({"name": module.name, "parent": package, "origin": module.spec.path})
        if module.spec.folders:
            module.names["__path__"] = module.spec.folders
        frame = Frame(ModuleRun(module, []), module, module.names, module.steps)
        failing_uses = frame.run.failing_uses
        for statement in outline:
            if failing_uses:
                frame.offset = statement.offset
                AttributeUses.raise_if_due(frame)
            # Two kinds make up most statements, and are spared a call.
            if type(statement) is syntax.Def:
                module.names[statement.name] = Definition(module, statement)
                continue
            frame.run.fuel, frame.offset, frame.block = MAX_FUEL, statement.offset, outline
            if type(statement) is syntax.ImportFrom:
                self._importer.run_from(statement, frame)
            else:
                self._run_statement(statement, frame)
        module.failure = frame.failure

    def _run_block(self, outline: syntax.Outline, frame: Frame) -> Jump:
        run, steps, possible_jumps = frame.run, frame.steps, frame.possible_jumps
        frame.possible_jumps = jump = _NEXT
        for statement in outline:
            if frame.possible_jumps:
                possible_jumps |= frame.possible_jumps
                frame.make_conditional()
            if (not frame.depth or frame.is_main) and not frame.in_loop:
                run.fuel = MAX_FUEL
            elif run.fuel < 0:
                break
            run.fuel -= 1
            frame.offset, frame.block = statement.offset, outline
            failure = frame.failure
            if run.failing_uses:
                AttributeUses.raise_if_due(frame)
            jump = self._run_statement(statement, frame)
            if frame.steps is not steps:
                frame.failure = failure
            if jump:
                break
        frame.steps = steps
        if possible_jumps:
            frame.possible_jumps |= possible_jumps
        return jump

    def _run_statement(self, statement: syntax.Statement, frame: Frame) -> Jump:
        # The commonest come first. Comparing types is several times quicker than `match`.
        if type(statement) is syntax.Assign:
            self._assign(statement.target, statement.text, frame)
        elif type(statement) is syntax.Import:
            self._importer.run_import(statement, frame)
        elif type(statement) is syntax.Class or type(statement) is syntax.Def:
            self._define(statement, frame)
        elif type(statement) is syntax.Simple:
            return self._run_simple(statement, frame)
        elif type(statement) is syntax.If:
            return self._control.run_if(statement.clauses, statement.orelse, frame)
        elif type(statement) is syntax.ImportFrom:
            self._importer.run_from(statement, frame)
        elif type(statement) is syntax.Try:
            return self._control.run_try(statement, frame)
        elif type(statement) is syntax.Compound:
            return self._control.run_compound(statement, frame)
        return _NEXT

    def _define(self, statement: syntax.Def | syntax.Class, frame: Frame) -> None:
        closure = frame.names if frame.depth else None
        frame.names[statement.name] = Definition(frame.module, statement, closure)
        if type(statement) is syntax.Class and statement.body:
            names = dict(closure or {})
            inner = Frame(frame.run, frame.module, names, frame.steps, frame.depth, catching=frame.catching)
            self._run_block(statement.body, inner)
            if inner.failure:
                frame.fail(inner.failure)

    def _run_simple(self, statement: syntax.Simple, frame: Frame) -> Jump:
        text = statement.text
        match statement.kind:
            case "expression":
                self._run_expression(text, frame)
            case "return":
                frame.results.append(self._evaluator.evaluate(text, frame) if text else None)
                return Jump.RETURN
            case "raise":
                name = _DOTTED_NAME.match(text)[0]  # type: ignore[index]
                raises_again = frame.handling and not name[:1].isupper()
                is_about_import = frame.handling and not frame.handling & ~CAUGHT_BY["ImportError"]
                fail = frame.fail if is_about_import else frame.fail_for_library
                fail(frame.handling if raises_again else _RAISED_BY.get(name, Errors.OTHER))
                return Jump.RAISE
            case "yield":
                value = self._evaluator.evaluate(text, frame) if text else None
                is_sure = not frame.run.speculating and not text.startswith("from ")
                frame.yielded.append((value,) if is_sure else unknown_from(value))
            case "break":
                return Jump.BREAK
            case "continue":
                return Jump.CONTINUE
            case "global":
                frame.globals |= {name.strip() for name in text.split(",")}
        return _NEXT

    def _assign(self, target: str, text: str, frame: Frame) -> None:
        names = frame.names
        if frame.lazy_packages:
            self._importer.import_lazy_submodules(text, frame)
        if target.endswith((".argtypes", ".restype")) and target.count(".") > 1:
            self._declare_c_function(target, frame)
            return
        rebinds = not frame.depth and target in names
        cannot_wait = rebinds or frame.run.eager or text.startswith("json.load(")
        if cannot_wait or ("(" in text and self._definitions.may_load(text, frame.module, names)):
            value = self._evaluator.evaluate(text, frame)
        else:
            value = Deferred(text, frame.module, dict(names) if frame.depth or frame.in_loop else names)
        if target.isidentifier():
            names[target] = value
            if target in frame.globals:
                frame.module.names[target] = UNKNOWN if frame.run.speculating else value
                self.modules.dependencies.alters(frame.module.name, by=frame.run.module.name)
            elif target == "__path__":
                self._set_search_path(frame)
        elif "," in target:
            if node := parse_expression(target):
                is_cheap = frame.depth or len(text) < MAX_SHORT_EXPRESSION
                bind(node, self._evaluator.force(value, frame) if is_cheap else UNKNOWN, names)
        elif "[" in target:
            owner, _, key = target[:-1].partition("[")
            if owner.endswith("sys.modules"):
                if isinstance(name := self._evaluator.evaluate(key, frame), str):
                    self.modules.provided[name] = self._evaluator.force(value, frame)
                    self.modules.dependencies.alters(name, by=frame.run.module.name)
            elif owner in names:
                names[owner] = UNKNOWN
            elif "." in owner:
                self._assign(owner, "...", frame)
        else:
            owner, _, name = target.partition(".")
            holder = names.get(owner)
            if isinstance(holder, Record) and holder is not NO_LIBRARY and name.isidentifier():
                holder.names[name] = UNKNOWN if frame.run.speculating and name in holder.names else value

    def _declare_c_function(self, target: str, frame: Frame) -> None:
        """Follow `lib.function.restype = ...`, where `lib` may be a proxy that opens the library on first use."""
        owner, function, _ = target.rsplit(".", 2)
        proxy = self._evaluator.evaluate(owner, frame)
        if proxy is NO_LIBRARY:
            self._evaluator.attribute(proxy, function, frame)
        elif isinstance(proxy, Record) and proxy.origin and not frame.depth:
            if proxy not in self._proxy_steps:
                group = self._proxy_steps[proxy] = Group([])
                eager, frame.run.eager = frame.run.eager, True
                self._calls.call_method(proxy, "__getattr__", [function], replace(frame, steps=group.steps))
                frame.run.eager = eager
            if not frame.steps or frame.steps[-1] is not self._proxy_steps[proxy]:
                frame.steps.append(self._proxy_steps[proxy])

    def _run_expression(self, text: str, frame: Frame) -> None:
        if frame.lazy_packages:
            self._importer.import_lazy_submodules(text, frame)
        if documenting := _DOCUMENTING.match(text):
            if documenting[1] in frame.documented:
                return
            if frame.steps is frame.module.steps:
                frame.documented.add(documenting[1])
        change = _MUTATION.match(text)
        if change and self._mutate(change[1], change[2], text, frame):
            return
        # In a handler, the call may be to a function that only raises.
        if (
            frame.run.eager
            or frame.run.failing_uses
            or self._definitions.may_load(text, frame.module, frame.names)
            or frame.handling
            or self._definitions.sets_globals(text.partition("(")[0], frame.module)
        ):
            self._evaluator.evaluate(text, frame)

    def _mutate(self, name: str, method: str, text: str, frame: Frame) -> bool:
        """Run a call such as `name.append(x)`. Return False if `name` is no container."""
        if name not in frame.names or isinstance(frame.names[name], Module):
            return False
        if method == "update" and not self._definitions.may_load(text, frame.module, frame.names):
            frame.names[name] = UNKNOWN
            return True
        node = parse_expression(text)
        before = self._evaluator.lookup(name, frame)
        if not isinstance(node, ast.Call) or not isinstance(before, (tuple, dict, Unknown)):
            return False
        added = tuple(self._evaluator.values(node.args, frame))
        if method in ("append", "add", "extend") and len(added) == 1:
            frame.names[name] = combine(ast.Add(), before, added[0] if method == "extend" else added)
        elif method == "insert" and added[:1] == (0,):
            frame.names[name] = combine(ast.Add(), added[1:], before)
        else:
            frame.names[name] = unknown_from(before, added)
        if name == "__path__":
            self._set_search_path(frame)
        return True

    def _set_search_path(self, frame: Frame) -> None:
        folders = self._evaluator.lookup("__path__", frame)
        module = frame.module
        if isinstance(folders, tuple):
            known = [str(each) for each in folders if isinstance(each, str) and each.startswith("/")]
            module.spec = module.spec._replace(folders=tuple(dict.fromkeys([*known, *module.spec.folders])))
