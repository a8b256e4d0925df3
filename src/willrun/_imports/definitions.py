"""What the source of functions and classes tells without running it: bodies, members, and which calls matter."""

import re
from functools import cache

from willrun._imports import syntax
from willrun._imports.effects import EXITS, LOADING_FUNCTIONS, PATH_CHANGES
from willrun._imports.modules import Modules
from willrun._imports.scanner import scan_definition, without_strings
from willrun._imports.steps import Module
from willrun._imports.values import UNKNOWN, Deferred, Definition, Method, Names, PendingName, Record, StdlibName

MAX_BASES = 64
MAX_WASTED_FUEL = 2_000
"""Work that calls of one function may cost without reaching anything new, as when it registers each operator."""
MAX_UNDOCUMENTED_TEXT = 400
"""Characters beyond which a statement is likely to hold documentation, whose examples are no calls."""
MAX_LOOKAHEAD = 4
"""How many calls deep a load is looked for, to decide whether a function is run at all."""

_LOADER_WORDS = (*LOADING_FUNCTIONS, "ctypes", "cffi", "sys.path")
_CALLEE = re.compile(r"\(([\w.]++)")
"""For reversed text, where the search can jump from bracket to bracket."""
_BASES = re.compile(r"[(,]\s*+(\w++)\s*+(?=[,)])")
_IMPORTS = re.compile(r"[\n:;] *+(?:from +(\S+) +import\b|import +(\w+))")


class Definitions:
    """Reads each function and class when it is first asked about."""

    def __init__(self, modules: Modules) -> None:
        self.names_a_loader = cache(self._names_a_loader)
        self._modules = modules
        self._bodies: dict[tuple[Module, int], tuple[str, syntax.Outline]] = {}
        self._generators: dict[tuple[Module, int], bool] = {}
        self._may_load: dict[tuple[Module, int], bool] = {}

    def _source(self, definition: Definition) -> str:
        return self._modules.text(definition.module.spec.path)[definition.statement.offset : definition.statement.end]

    def body(self, definition: Definition) -> tuple[str, syntax.Outline]:
        """Return the header and the outline. A generator has no header, and is not run, unless it finds libraries."""
        key = (definition.module, definition.statement.offset)
        if key not in self._bodies:
            source = self._source(definition)
            header, outline = scan_definition(source, definition.statement.offset)
            is_skipped = self.is_generator(definition) and "find_library" not in source
            self._bodies[key] = ("" if is_skipped else header, outline)
        return self._bodies[key]

    def is_generator(self, definition: Definition) -> bool:
        """Say whether a function has a `yield`."""
        key = (definition.module, definition.statement.offset)
        if key not in self._generators:
            source = "" if definition.is_class else self._source(definition)
            self._generators[key] = "yield" in source and "yield" in without_strings(source)
        return self._generators[key]

    def class_member(self, owner: Definition, name: str, seen: list[Definition] | None = None) -> object:
        """Find an attribute in a class or its bases, or return None."""
        seen = seen or []
        if not owner.is_class or owner in seen or len(seen) > MAX_BASES:
            return None
        seen.append(owner)
        header, outline = self.body(owner)
        if owner.members is None:
            owner.members = {}
            for statement in outline:
                if type(statement) is syntax.Def:
                    owner.members[statement.name] = Definition(owner.module, statement, owner.closure)
                elif type(statement) is syntax.Assign:
                    # Class attributes are often counters and caches that methods change.
                    constant = statement.text.startswith(("'", '"'))
                    value = Deferred(statement.text, owner.module, {}) if constant else UNKNOWN
                    owner.members[statement.target] = value
        if name in owner.members:
            return owner.members[name]
        for base in _BASES.findall(header):
            parent = owner.module.names.get(base)
            if isinstance(parent, Definition) and (found := self.class_member(parent, name, seen)):
                return found
        return None

    def sets_globals(self, name: str, module: Module) -> bool:
        """Say whether this names one of the module's own functions that has a `global` statement."""
        function = module.names.get(name)
        return isinstance(function, Definition) and function.module is module and " global " in self._source(function)

    def _names_a_loader(self, module: Module) -> bool:
        """Say whether a module's text mentions any way of loading something other than an import statement."""
        text = self._modules.text(module.spec.path)
        return any(word in text for word in _LOADER_WORDS)

    def may_load(
        self, text: str, module: Module, names: Names, depth: int = 0, owner: Definition | None = None
    ) -> bool:
        """Say, without parsing, whether the calls in this text might load something. `owner` is the class of `self`."""
        if len(text) > MAX_UNDOCUMENTED_TEXT and not depth:
            text = without_strings(text)
        for backwards in dict.fromkeys(reversed(_CALLEE.findall(text[::-1]))):
            callee = backwards[::-1]
            first, *rest = parts = callee.split(".")
            if parts[-1] in LOADING_FUNCTIONS or callee in PATH_CHANGES or (not depth and callee in EXITS):
                return True
            value = owner if first in ("self", "cls") and owner else names.get(first) or module.names.get(first)
            inside = None
            for name in rest:
                value = _peek(value)
                if isinstance(value, Module):
                    value = value.names.get(name)
                elif isinstance(value, (Definition, Record)):
                    inside = value.origin if isinstance(value, Record) else value
                    value = inside and self.class_member(inside, name)
                else:
                    value = None
            if not value:
                continue
            if not rest and isinstance(value, Deferred) and value.text.rpartition(".")[2] in LOADING_FUNCTIONS:
                return True
            value = _peek(value)
            if isinstance(value, Method):
                value = value.function
            if isinstance(value, StdlibName) and value.name.rpartition(".")[2] in LOADING_FUNCTIONS:
                return True
            if isinstance(value, Definition) and self._call_may_load(value, depth, inside):
                return True
        return False

    def _call_may_load(self, definition: Definition, depth: int, owner: Definition | None) -> bool:
        if definition.wasted_fuel > MAX_WASTED_FUEL:
            return False
        key = (definition.module, definition.statement.offset)
        known = self._may_load.get(key)
        if known is not None or depth > MAX_LOOKAHEAD:
            return bool(known)
        self._may_load[key] = False
        if definition.is_class:
            initializer = self.class_member(definition, "__init__")
            result = isinstance(initializer, Definition) and self._call_may_load(initializer, depth, definition)
        else:
            code = without_strings(self._source(definition)).partition("(")[2]
            imported = _IMPORTS.findall(code) if "import" in code else []
            result = not all(self._is_standard(source or name) for source, name in imported)
            result = result or self.may_load(code, definition.module, definition.closure or {}, depth + 1, owner)
        self._may_load[key] = result
        return result

    def _is_standard(self, name: str) -> bool:
        return name[0] != "." and self._modules.finder.top_level(name.partition(".")[0]).kind == "stdlib"


def _peek(value: object) -> object:
    """Look through a deferred value, but only as far as the class that it is an instance of."""
    if isinstance(value, PendingName):
        value = value.module.names.get(value.name)
    if not isinstance(value, Deferred):
        return value
    if value.done:
        return value.value
    called = value.names.get(value.text.partition("(")[0].strip())
    if not isinstance(called, Definition):
        return None
    if "(" not in value.text:
        return called
    return Record({}, origin=called) if called.is_class else None
