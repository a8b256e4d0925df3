"""Calls made at import time: which are worth following, and following them."""

import ast
import posixpath
import re
from abc import abstractmethod

from willrun._imports.expressions import parse
from willrun._imports.importing import Importing
from willrun._imports.scanner import Outline, scan_definition, without_strings
from willrun._imports.stdlib import attempt
from willrun._imports.steps import OTHER_ERROR, Group, Module, targets
from willrun._imports.values import (
    MAY_FAIL,
    UNKNOWN,
    Deferred,
    Definition,
    Frame,
    Member,
    Method,
    Names,
    Record,
    Symbol,
    Unknown,
    hints,
    same,
    unknown_from,
)

FUEL = 5_000
"""Expressions and statements that one module-level statement may cost."""
PATIENCE = 1_000
"""The same, where no module on the way names a loader. Real code that only imports gets there within 500."""
MAX_CALL_DEPTH = 8
MAX_BASES = 64
CHEAP_CALL = 150
MAX_WASTE = 2_000
"""Work that calls of one function may cost without reaching anything new, as when it registers each operator."""
LONG_TEXT = 400
"""Characters from which a statement is likely to hold documentation, whose examples are no calls."""
MAX_LOOKAHEAD = 4
"""How many calls deep a load is looked for, to decide whether a function is run at all."""

_OPENERS = frozenset({"CDLL", "PyDLL", "WinDLL", "OleDLL", "LoadLibrary", "dlopen", "load_library", "load_op_library"})
_ACTIONS = _OPENERS | {
    *("import_module", "__import__", "load_module", "load_dynamic", "module_from_spec", "setdlopenflags", "addsitedir")
}
_LOADER_WORDS = (*_ACTIONS, "ctypes", "cffi", "sys.path")
_PATH_CHANGES = ("sys.path.insert", "sys.path.append", "sys.path.extend")
_EXITS = frozenset({"sys.exit", "exit", "quit", "os._exit", "os.abort"})
_CALLEE = re.compile(r"\(([\w.]++)")
"""For reversed text, where the search can jump from bracket to bracket."""
_BASES = re.compile(r"[(,]\s*+(\w++)\s*+(?=[,)])")
_IMPORTS = re.compile(r"[\n:;] *+(?:from +(\S+) +import\b|import +(\w+))")


class Calls(Importing):
    bodies: dict[tuple[Module, int], tuple[str, Outline]]
    active: dict[tuple[Module, int], bool]
    running: list[Definition]
    outermost: Module | None = None
    """The module whose statement is being run."""

    @abstractmethod
    def block(self, outline: Outline, frame: Frame) -> int: ...

    def _source(self, definition: Definition) -> str:
        return self.modules.text(definition.module.spec.path)[definition.statement[1] : definition.statement[3]]

    def _body(self, definition: Definition) -> tuple[str, Outline]:
        """Return the header and the outline. A generator, which a call does not run, has no header."""
        key = (definition.module, definition.statement[1])
        if key not in self.bodies:
            source = self._source(definition)
            header, outline = scan_definition(source, key[1])
            suspended = definition.statement[0] == "def" and "yield" in source and "yield" in without_strings(source)
            self.bodies[key] = ("" if suspended else header, outline)
        return self.bodies[key]

    def acts(self, text: str, module: Module, names: Names, depth: int = 0, owner: Definition | None = None) -> bool:
        """Say, without parsing, whether the calls in this text might load something."""
        if len(text) > LONG_TEXT and not depth:
            text = without_strings(text)
        for backwards in dict.fromkeys(reversed(_CALLEE.findall(text[::-1]))):
            callee = backwards[::-1]
            first, *rest = callee.split(".")
            if (rest[-1] if rest else first) in _ACTIONS or callee in _PATH_CHANGES or (not depth and callee in _EXITS):
                return True
            value = owner if first in ("self", "cls") and owner else names.get(first) or module.names.get(first)
            inside = None
            for name in rest:
                value = self._peek(value)
                if isinstance(value, Module):
                    value = value.names.get(name)
                elif isinstance(value, (Definition, Record)):
                    inside = value.origin if isinstance(value, Record) else value
                    value = inside and self._inherited(inside, name)
                else:
                    value = None
            if not rest and isinstance(value, Deferred) and value.text.rpartition(".")[2] in _ACTIONS:
                return True
            value = self._peek(value) if value else None
            if isinstance(value, Method):
                value = value.function
            if isinstance(value, Symbol) and value.name.rpartition(".")[2] in _ACTIONS:
                return True
            if isinstance(value, Definition) and self._definition_acts(value, depth, inside):
                return True
        return False

    def _peek(self, value: object) -> object:
        """Look through a deferred value, but only as far as the class that it is an instance of."""
        if isinstance(value, Member):
            value = value.module.names.get(value.name)
        if isinstance(value, Deferred):
            if value.done:
                return value.value
            made = value.names.get(value.text.partition("(")[0].strip())
            if isinstance(made, Definition) and "(" not in value.text:
                return made
            return Record(origin=made) if isinstance(made, Definition) and made.statement[0] == "class" else None
        return value

    def _definition_acts(self, definition: Definition, depth: int, owner: Definition | None) -> bool:
        if definition.wasted > MAX_WASTE:
            return False
        key = (definition.module, definition.statement[1])
        known = self.active.get(key)
        if known is not None or depth > MAX_LOOKAHEAD:
            return bool(known)
        self.active[key] = False
        if definition.statement[0] == "class":
            start = self._inherited(definition, "__init__")
            result = isinstance(start, Definition) and self._definition_acts(start, depth, definition)
        else:
            code = without_strings(self._source(definition)).partition("(")[2]
            imported = _IMPORTS.findall(code) if "import" in code else []
            result = any(not self._is_standard(source or name) for source, name in imported) or self.acts(
                code, definition.module, definition.closure or {}, depth + 1, owner
            )
        self.active[key] = result
        return result

    def _is_standard(self, name: str) -> bool:
        return name[0] != "." and self.modules.finder.top_level(name.partition(".")[0]).kind == "stdlib"

    def _inherited(self, owner: Definition, name: str, seen: list[Definition] | None = None) -> object:
        seen = seen or []
        if owner.statement[0] != "class" or owner in seen or len(seen) > MAX_BASES:
            return None
        seen.append(owner)
        header, outline = self._body(owner)
        if owner.members is None:
            owner.members = {}
            for statement in outline:
                if statement[0] == "def":
                    owner.members[statement[2]] = Definition(owner.module, statement, owner.closure)
                elif statement[0] == "assign":
                    # Class attributes are often counters and caches that methods change.
                    constant = statement[3].startswith(("'", '"'))
                    owner.members[statement[2]] = Deferred(statement[3], owner.module, {}) if constant else UNKNOWN
        if name in owner.members:
            return owner.members[name]
        for base in _BASES.findall(header):
            parent = owner.module.names.get(base)
            if isinstance(parent, Definition) and (found := self._inherited(parent, name, seen)):
                return found
        return None

    def member(self, owner: Record | Definition, name: str, frame: Frame) -> object:
        if isinstance(owner, Record) and name in owner.names:
            return self.force(owner.names[name], frame.depth)
        origin = owner.origin if isinstance(owner, Record) else owner
        found = self._inherited(origin, name) if origin else None
        if not isinstance(found, Definition):
            return self.force(found or UNKNOWN, frame.depth)
        decorators = found.statement[4]
        if "property" in decorators:
            return self._run(found, [owner], {}, frame) if isinstance(owner, Record) else UNKNOWN
        if "classmethod" in decorators:
            return Method(origin, found)
        return found if "staticmethod" in decorators or owner is origin else Method(owner, found)

    def call_method(self, owner: Record, name: str, arguments: list[object], frame: Frame) -> None:
        method = self.member(owner, name, frame)
        if isinstance(method, Method) and isinstance(method.function, Definition):
            self._run(method.function, [owner, *arguments], {}, frame)

    def call(self, node: ast.Call, frame: Frame) -> object:
        callee = self.value(node.func, frame)
        arguments = self.sequence(node.args, frame)
        keywords = {each.arg or "**": self.value(each.value, frame) for each in node.keywords}
        spelled = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        name = callee.name.rpartition(".")[2] if isinstance(callee, Symbol) else spelled
        function = callee.function if isinstance(callee, Method) else callee
        own = isinstance(function, Definition) and function.module.top is frame.module.top
        if name in _OPENERS and (not own or name == "load_op_library" or self._is_framework_call(node)):
            return self._open(node, arguments, keywords, frame)
        if isinstance(callee, Symbol):
            if callee.name in _EXITS:
                self.fail(OTHER_ERROR, frame)
            result = self.import_function(callee.name, arguments, keywords, frame)
            return self.stdlib.call(callee.name, arguments, keywords) if result is NotImplemented else result
        if isinstance(callee, Method):
            if callee.function == "find_spec":
                result = self.import_function("find_spec", [callee.owner, *arguments], {}, frame)
                return unknown_from(*arguments) if result is NotImplemented else result
            if callee.owner is self.stdlib.constants["sys.path"] and f"sys.path.{callee.function}" in _PATH_CHANGES:
                return self.import_function(f"sys.path.{callee.function}", arguments, keywords, frame)
            if isinstance(callee.function, str):
                return self.stdlib.method(callee.owner, callee.function, arguments, keywords)
            return self._run(callee.function, [callee.owner, *arguments], keywords, frame)
        if not isinstance(callee, Definition):
            return unknown_from(callee, *arguments, keywords)
        if callee.statement[0] == "def":
            return self._run(callee, arguments, keywords, frame)
        instance = Record(origin=callee, hints=hints(*arguments))
        if isinstance(start := self._inherited(callee, "__init__"), Definition):
            self._run(start, [instance, *arguments], keywords, frame)
        # These methods could make it false, or equal to something else.
        return (
            unknown_from(*arguments)
            if any(self._inherited(callee, each) for each in ("__bool__", "__len__"))
            else instance
        )

    def _is_framework_call(self, node: ast.Call) -> bool:
        return isinstance(node.func, ast.Attribute) and getattr(node.func.value, "attr", "") in ("ops", "classes")

    def _open(self, node: ast.Call, arguments: list[object], keywords: Names, frame: Frame) -> object:
        target = arguments[0] if arguments else keywords.get("name", UNKNOWN)
        mode = arguments[1] if len(arguments) > 1 else keywords.get("mode", keywords.get("flags"))
        if len(node.args) > 1 and not isinstance(mode, (int, str)) and "RTLD_GLOBAL" in ast.dump(node.args[1]):
            mode = self.stdlib.constants["os.RTLD_GLOBAL"]
        if "load_" in ast.dump(node.func) and isinstance(target, str):
            if isinstance(mode, str):
                # NumPy's form takes a name without suffix, and a folder or a file in it.
                folder = mode if self.path.tree.is_dir(mode) else posixpath.dirname(mode)
                files = [f"{folder}/{target}{suffix}" for suffix in ("", *self.path.interpreter.suffixes, ".so")]
                target = next(filter(self.path.tree.is_file, files), unknown_from(target))
            elif "." not in target:
                target = unknown_from(target)
        return self.open_library(target, mode, frame)

    def _run(self, function: Definition, arguments: list[object], keywords: Names, frame: Frame) -> object:
        if self.fuel < FUEL - PATIENCE and not any(map(self._names_a_loader, (function.module, *self._callers(frame)))):
            self.fuel = -1
        too_deep = len(self.running) >= MAX_CALL_DEPTH or self.running.count(function) > 1
        if too_deep or function.wasted > MAX_WASTE or self.fuel < 0:
            return unknown_from(*arguments)
        signature, outline = self._body(function)
        header = parse(f"{signature}: pass")
        if not isinstance(header, ast.FunctionDef):
            return unknown_from(*arguments)
        group = Group(call=(frame.module.spec.path, frame.offset))
        inner = Frame(function.module, dict(function.closure or {}), group.steps, frame.depth + 1, trying=frame.trying)
        self._pass_arguments(header.args, arguments, keywords, inner)
        self.running.append(function)
        fuel = self.fuel
        jump = self.block(outline, inner)
        self.running.pop()
        if not frame.depth:
            reached = targets(group.steps)
            if reached <= function.reached:
                function.wasted += max(0, fuel - self.fuel - CHEAP_CALL)
            function.reached |= reached
        if group.steps:
            frame.steps.append(group)
        if inner.maybe & MAY_FAIL:
            self.doubt(frame)
        if inner.failure:
            self.fail(inner.failure, frame)
        results = inner.results if jump else [*inner.results, None]
        known = self.fuel >= 0 and results and not isinstance(results[0], Unknown)
        if known and all(same(each, results[0]) for each in results):
            return results[0]
        return unknown_from(*results, *arguments)

    def _callers(self, frame: Frame) -> list[Module]:
        return [self.outermost or frame.module, *(function.module for function in self.running)]

    def _names_a_loader(self, module: Module) -> bool:
        if module.names_a_loader is None:
            text = self.modules.text(module.spec.path)
            module.names_a_loader = any(word in text for word in _LOADER_WORDS)
        return module.names_a_loader

    def _pass_arguments(self, wanted: ast.arguments, arguments: list[object], keywords: Names, frame: Frame) -> None:
        positional = [each.arg for each in (*wanted.posonlyargs, *wanted.args)]
        given: Names = dict(zip(positional, arguments, strict=False)) | keywords
        defaults: dict[str, ast.expr | None] = dict(zip(positional[::-1], wanted.defaults[::-1], strict=False))
        defaults |= {each.arg: node for each, node in zip(wanted.kwonlyargs, wanted.kw_defaults, strict=True)}
        for name in (*positional, *defaults):
            if name not in given:
                default = defaults.get(name)
                given[name] = self.value(default, frame) if default and "**" not in keywords else UNKNOWN
        if wanted.vararg:
            given[wanted.vararg.arg] = attempt(tuple, arguments[len(positional) :])
        if wanted.kwarg:
            given[wanted.kwarg.arg] = UNKNOWN
        frame.names.update(given)
