"""What the walk knows about Python values. Strings, numbers, `None`, tuples and dicts stand for themselves."""

import ast
from dataclasses import dataclass

from willrun._imports import syntax
from willrun._imports.steps import Module

Names = dict[str, object]

MAX_ITEMS = 256
"""Longer sequences count as unknown, which bounds the work of loops."""


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value known only at run time. `hints` are the strings that went into it, which may name a library."""

    hints: frozenset[str] = frozenset()


UNKNOWN = Unknown()


@dataclass(frozen=True, slots=True)
class StdlibName:
    """A name in the standard library, or among the builtins."""

    name: str


class PathText(str):
    """A `pathlib.Path`."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Definition:
    """A function or a class."""

    module: Module
    statement: syntax.Def | syntax.Class
    closure: Names | None = None
    members: Names | None = None
    reached: frozenset[object] = frozenset()
    """What its calls have imported or opened so far."""
    wasted_fuel: int = 0

    @property
    def is_class(self) -> bool:
        """Whether it is a class."""
        return type(self.statement) is syntax.Class


@dataclass(eq=False, slots=True)
class Record:
    """An object with attributes: an instance of `origin`, or something that the standard library returns."""

    names: Names
    origin: Definition | None = None
    hints: frozenset[str] = frozenset()


NO_LIBRARY = Record({})
"""What `CDLL` returns for a library that `find_library` did not find."""


@dataclass(frozen=True, slots=True)
class Method:
    """A bound method. `function` is a name if the owner is a string or a container."""

    owner: object
    function: Definition | str


@dataclass(eq=False, slots=True)
class Thunk:
    """A lambda without parameters."""

    body: ast.expr
    names: Names


@dataclass(eq=False, slots=True)
class Deferred:
    """An expression that is evaluated only if something depends on it."""

    text: str
    module: Module
    names: Names
    value: object = None
    done: bool = False


@dataclass(frozen=True, slots=True)
class PendingName:
    """A name taken by `from module import name` that the module had not bound by then."""

    module: Module
    name: str


def hints(*values: object) -> frozenset[str]:
    """Collect the strings that are in these values, or went into them."""
    found: set[str] = set()
    for value in values:
        if isinstance(value, str):
            found.add(value)
        elif isinstance(value, (Unknown, Record)):
            if value.hints:
                found |= value.hints
        elif isinstance(value, tuple):
            found |= hints(*value)
        elif isinstance(value, dict):
            found |= hints(*value.values())
    return frozenset(found if len(found) <= MAX_ITEMS else sorted(found)[:MAX_ITEMS])


def unknown_from(*values: object) -> Unknown:
    """Make an unknown value out of these."""
    return Unknown(found) if (found := hints(*values)) else UNKNOWN


def is_plain(value: object) -> bool:
    """Say whether a value is known in full, and can be handed to Python's own operators."""
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    return value is None or isinstance(value, (str, int, float))


def truth(value: object) -> bool | None:
    """Return the truth of a value, or None if it is unknown."""
    return None if isinstance(value, (Unknown, StdlibName)) else bool(value)


def same(first: object, second: object) -> bool:
    """Say whether two values are equal and of one type."""
    return first is second or (type(first) is type(second) and first == second)
