"""Running an outline: simple statements, and the blocks that hold them."""

import ast
import re
from abc import abstractmethod
from dataclasses import replace

from willrun._imports.calls import FUEL, Calls
from willrun._imports.expressions import parse_expression
from willrun._imports.operators import combine
from willrun._imports.scanner import Outline, Statement
from willrun._imports.steps import BROKEN_IMPORT, ERRORS, OTHER_ERROR, Group, Module
from willrun._imports.values import UNKNOWN, Deferred, Definition, Frame, Record, unknown_from

# How a block ends. These are also the bits of `Frame.maybe`, beside MAY_FAIL.
NEXT, RETURN, BREAK, CONTINUE, RAISE = 0, 2, 4, 8, 16

_MUTATION = re.compile(r"(\w+)\.(append|extend|insert|add|update|remove|pop|setdefault|clear|discard)\(")
_DOCUMENTING = re.compile(r"""([\w.]++\(\s*+['"][\w.]++['"],)[^\n]*+\s*+r?"{3}""")
"""A call such as `add_newdoc("package.module", "name", <docstring>)`. Only the first for a module imports anything."""
_RAISED = re.compile(r"[\w.]*")


class Statements(Calls):
    proxies: dict[Record, Group]
    speculating = False
    """Whether this code may not run. Its changes to objects and globals outlive the branch, so they become unknown."""
    thorough = False
    """Whether every expression is evaluated at once, because a mere attribute may load something."""

    @abstractmethod
    def compound(self, statement: Statement, frame: Frame) -> int: ...

    def run_module(self, module: Module, outline: Outline) -> None:
        package = module.name if module.spec.folders else module.name.rpartition(".")[0]
        module.names.update(__name__=module.name, __file__=module.spec.path, __package__=package)
        module.names["__spec__"] = Record({"name": module.name, "parent": package, "origin": module.spec.path})
        if module.spec.folders:
            module.names["__path__"] = module.spec.folders
        outer = self.fuel, self.running, self.thorough, self.speculating, self.outermost
        self.running, self.thorough, self.speculating, self.outermost = [], False, False, module
        frame = Frame(module, module.names, module.steps)
        for statement in outline:
            # Two kinds make up most statements, and are spared a call.
            if statement[0] == "def":
                module.names[statement[2]] = Definition(module, statement)
                continue
            self.fuel = FUEL
            if statement[0] == "from":
                frame.offset = statement[1]
                self.run_from(statement, frame)
            else:
                frame.following = outline
                self.statement(statement, frame)
        module.fails = frame.failure
        self.fuel, self.running, self.thorough, self.speculating, self.outermost = outer

    def block(self, outline: Outline, frame: Frame) -> int:
        steps, maybe = frame.steps, frame.maybe
        frame.maybe = 0
        jump = NEXT
        for statement in outline:
            if frame.maybe:
                maybe |= frame.maybe
                self.weaken(frame)
            if not frame.depth and not frame.eager:
                self.fuel = FUEL
            elif self.fuel < 0:
                break
            self.fuel -= 1
            frame.following = outline
            failure = frame.failure
            jump = self.statement(statement, frame)
            if frame.steps is not steps:
                frame.failure = failure
            if jump:
                break
        frame.steps = steps
        frame.maybe |= maybe
        return jump

    def weaken(self, frame: Frame) -> None:
        """Make the steps that follow conditional."""
        group = Group(conditional=True)
        frame.steps.append(group)
        frame.steps, frame.maybe = group.steps, 0

    def statement(self, statement: Statement, frame: Frame) -> int:
        kind = statement[0]
        frame.offset = statement[1]
        if kind == "from":
            self.run_from(statement, frame)
        elif kind == "def" or kind == "class":
            closure = frame.names if frame.depth else None
            frame.names[statement[2]] = Definition(frame.module, statement, closure)
            if kind == "class" and statement[4]:
                inner = Frame(frame.module, dict(closure or {}), frame.steps, frame.depth, trying=frame.trying)
                self.block(statement[4], inner)
                if inner.failure:
                    self.fail(inner.failure, frame)
        elif kind == "assign":
            self._assign(statement[2], statement[3], frame)
        elif kind == "import":
            self.run_import(statement, frame)
        elif kind == "expr":
            self._expression(statement[2], frame)
        elif kind == "return":
            frame.results.append(self.evaluate(statement[2], frame) if statement[2] else None)
            return RETURN
        elif kind == "raise":
            name = _RAISED.match(statement[2])[0]  # type: ignore[index]
            error = ERRORS.get(name, OTHER_ERROR if name[:1].isupper() else frame.handling or OTHER_ERROR)
            self.fail(BROKEN_IMPORT if name == "ImportError" else OTHER_ERROR if name == "Exception" else error, frame)
            return RAISE
        elif kind == "global":
            frame.globals |= {name.strip() for name in statement[2].split(",")}
        elif kind == "break" or kind == "continue":
            return BREAK if kind == "break" else CONTINUE
        else:
            return self.compound(statement, frame)
        return NEXT

    def _assign(self, target: str, text: str, frame: Frame) -> None:
        names = frame.names
        value: object
        if frame.lazy:
            self.touch_lazy_modules(text, frame)
        if target.endswith((".argtypes", ".restype")) and target.count(".") > 1:
            self._declare_c_function(target, frame)
            return
        rebinds = not frame.depth and target in names
        if (
            rebinds
            or self.thorough
            or text.startswith("json.load(")
            or ("(" in text and self.acts(text, frame.module, names))
        ):
            value = self.evaluate(text, frame)
        else:
            value = Deferred(text, frame.module, dict(names) if frame.depth or frame.eager else names)
        if target.isidentifier():
            names[target] = value
            if target in frame.globals:
                frame.module.names[target] = UNKNOWN if self.speculating else value
            elif target == "__path__":
                self._set_search_path(frame)
        elif "," in target:
            if node := parse_expression(target):
                self.bind(node, self.force(value, frame.depth) if frame.depth or len(text) < 200 else UNKNOWN, names)
        elif "[" in target:
            owner, _, key = target[:-1].partition("[")
            if owner.endswith("sys.modules"):
                if isinstance(name := self.evaluate(key, frame), str):
                    self.modules.provided[name] = self.force(value, frame.depth)
            elif owner in names:
                names[owner] = UNKNOWN
            elif "." in owner:
                self._assign(owner, "...", frame)
        else:
            owner, _, name = target.partition(".")
            holder = names.get(owner)
            if isinstance(holder, Record) and name.isidentifier():
                holder.names[name] = UNKNOWN if self.speculating and name in holder.names else value

    def _declare_c_function(self, target: str, frame: Frame) -> None:
        """Follow `lib.function.restype = ...`, where `lib` may be a proxy that opens the library on first use."""
        owner, function, _ = target.rsplit(".", 2)
        proxy = self.evaluate(owner, frame)
        if isinstance(proxy, Record) and proxy.origin and not frame.depth:
            if proxy not in self.proxies:
                group = self.proxies[proxy] = Group()
                self.thorough = True
                self.call_method(proxy, "__getattr__", [function], replace(frame, steps=group.steps))
                self.thorough = False
            if not frame.steps or frame.steps[-1] is not self.proxies[proxy]:
                frame.steps.append(self.proxies[proxy])

    def _expression(self, text: str, frame: Frame) -> None:
        if frame.lazy:
            self.touch_lazy_modules(text, frame)
        if documenting := _DOCUMENTING.match(text):
            if documenting[1] in frame.documented:
                return
            if frame.steps is frame.module.steps:
                frame.documented.add(documenting[1])
        change = _MUTATION.match(text)
        if change and change[1] in frame.names and not isinstance(frame.names[change[1]], Module):
            name, method = change.groups()
            if method == "update" and not self.acts(text, frame.module, frame.names):
                frame.names[name] = UNKNOWN
                return
            node = parse_expression(text)
            before = self.lookup(name, frame)
            if isinstance(node, ast.Call) and isinstance(before, tuple | dict | type(UNKNOWN)):
                added = tuple(self.sequence(node.args, frame))
                if method in ("append", "add", "extend") and len(added) == 1:
                    frame.names[name] = combine(ast.Add(), before, added[0] if method == "extend" else added)
                elif method == "insert" and added[:1] == (0,):
                    frame.names[name] = combine(ast.Add(), added[1:], before)
                else:
                    frame.names[name] = unknown_from(before, added)
                if name == "__path__":
                    self._set_search_path(frame)
                return
        if self.thorough or self.acts(text, frame.module, frame.names) or self._sets_globals(text, frame):
            self.evaluate(text, frame)

    def _sets_globals(self, text: str, frame: Frame) -> bool:
        """Say whether this calls a function of the module that changes its flags, or one that only raises."""
        function = frame.module.names.get(text.partition("(")[0])
        if not isinstance(function, Definition) or function.module is not frame.module:
            return bool(frame.handling)
        return bool(frame.handling) or " global " in self._source(function)

    def _set_search_path(self, frame: Frame) -> None:
        folders = self.lookup("__path__", frame)
        module = frame.module
        if isinstance(folders, tuple):
            known = [str(each) for each in folders if isinstance(each, str) and each.startswith("/")]
            module.spec = module.spec._replace(folders=tuple(dict.fromkeys([*known, *module.spec.folders])))
