"""What the walk knows about Python values. Strings, numbers, `None`, tuples and dicts stand for themselves."""

from dataclasses import dataclass, field
from typing import Any

from willrun._imports.scanner import Outline
from willrun._imports.steps import Module, Step

Names = dict[str, object]

MAY_FAIL = 1
"""A bit of `Frame.maybe`: something in this `try` body raises on some machines."""

MAX_ITEMS = 256
"""Longer sequences count as unknown, which bounds the work of loops."""


@dataclass(frozen=True, slots=True)
class Unknown:
    hints: frozenset[str] = frozenset()
    """The strings that went into it, from which the name of a library may be guessed."""


UNKNOWN = Unknown()


@dataclass(frozen=True, slots=True)
class Symbol:
    """A name in the standard library, or among the builtins."""

    name: str


class PathText(str):
    """A `pathlib.Path`."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Definition:
    """A function or a class."""

    module: Module
    statement: tuple[Any, ...]
    closure: Names | None = None
    members: Names | None = None
    reached: frozenset[object] = frozenset()
    wasted: int = 0


@dataclass(eq=False, slots=True)
class Record:
    """An object with attributes: an instance of `origin`, or something that the standard library returns."""

    names: Names = field(default_factory=dict)
    origin: Definition | None = None
    hints: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Method:
    owner: object
    function: Definition | str
    """A name, for a method of a string or a container."""


@dataclass(eq=False, slots=True)
class Deferred:
    """An expression that is evaluated only if something depends on it."""

    text: str
    module: Module
    names: Names
    value: object = None
    done: bool = False


@dataclass(frozen=True, slots=True)
class Member:
    """A name taken by `from module import name` that the module had not bound by then."""

    module: Module
    name: str


@dataclass(eq=False, slots=True)
class Frame:
    """A module or a call in progress."""

    module: Module
    names: Names
    steps: list[Step]
    depth: int = 0
    offset: int = 0
    globals: frozenset[str] = frozenset()
    results: list[object] = field(default_factory=list)
    maybe: int = 0
    """The jumps that may have been taken, which make what follows conditional."""
    trying: int = 0
    """The exceptions that the handlers around this code catch, within its module."""
    eager: bool = False
    failure: int = 0
    """The first exception that is surely raised."""
    names_at_failure: Names | None = None
    handling: int = 0
    """The exception that a bare `raise` raises."""
    last_resort: bool = False
    """Whether this is the last turn of a loop that raises when no turn succeeds."""
    lazy: dict[str, Module] = field(default_factory=dict)
    """Imported packages that have a `__getattr__`, by the name that they are bound to."""
    sources: dict[tuple[int, str], Module] = field(default_factory=dict)
    """The modules that unconditional `from` statements have imported, by level and name."""
    documented: set[str] = field(default_factory=set)
    """The starts of the calls that have attached a docstring to something."""
    following: Outline = ()
    """The block that holds the current statement."""


def hints(*values: object) -> frozenset[str]:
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
    return None if isinstance(value, (Unknown, Symbol)) else bool(value)


def same(first: object, second: object) -> bool:
    return first is second or (type(first) is type(second) and first == second)
