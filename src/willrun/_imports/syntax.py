"""The statements of an outline. Expressions stay text until something depends on them.

Each statement has its `offset` in the module's text, because counting lines would cost a pass over every file.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

Outline = tuple["Statement", ...]
Clause = tuple[str, Outline]
"""The test of an `if` or `elif`, or the classes of an `except`, and its body."""
Aliases = tuple[tuple[str, str], ...]
"""Each imported name, and its alias or an empty string."""
SimpleKind = Literal["expression", "return", "yield", "raise", "break", "continue", "global"]


class Import(NamedTuple):
    """`import a.b as c`"""

    offset: int
    names: Aliases


class ImportFrom(NamedTuple):
    """`from ..module import a as b`, where `level` counts the dots."""

    offset: int
    level: int
    module: str
    names: Aliases


class Def(NamedTuple):
    """A function. Its body is scanned when it is called."""

    offset: int
    name: str
    end: int
    decorators: str


class Class(NamedTuple):
    """A class. `body` is empty unless it might load something."""

    offset: int
    name: str
    end: int
    body: Outline


class Assign(NamedTuple):
    """`target = text`. An augmented assignment is written out in full."""

    offset: int
    target: str
    text: str


class Simple(NamedTuple):
    """A keyword and the text after it, or an expression that holds a call."""

    offset: int
    kind: SimpleKind
    text: str


class If(NamedTuple):
    """`if` with its `elif` clauses and its `else`."""

    offset: int
    clauses: tuple[Clause, ...]
    orelse: Outline = ()


class Try(NamedTuple):
    """`try` with its `except` clauses, its `else` and its `finally`."""

    offset: int
    body: Outline
    handlers: tuple[Clause, ...] = ()
    orelse: Outline = ()
    final: Outline = ()


class Compound(NamedTuple):
    """Any other statement with a body. `header` is the text between the keyword and the colon."""

    offset: int
    kind: Literal["for", "while", "with", "case"]
    header: str
    body: Outline
    orelse: Outline = ()


Statement = Import | ImportFrom | Def | Class | Assign | Simple | If | Try | Compound


def walk(outline: Outline) -> Iterator[Statement]:
    """Yield these statements and all those inside them, in the order of the source."""
    for statement in outline:
        yield statement
        match statement:
            case If():
                for _, body in statement.clauses:
                    yield from walk(body)
                yield from walk(statement.orelse)
            case Try():
                handlers = tuple(each for _, body in statement.handlers for each in body)
                yield from walk(statement.body + handlers + statement.orelse + statement.final)
            case Compound():
                yield from walk(statement.body + statement.orelse)
            case Class():
                yield from walk(statement.body)
