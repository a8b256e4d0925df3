"""Python modules and names that releases have removed, and the packages that provide well-known modules."""

from functools import cache
from typing import NamedTuple

from willrun._knowledge.tables import find_row, read_table, split_list
from willrun._model.versions import numbers

PYTHON = "python"
"""The `package` of the standard library."""


class Removal(NamedTuple):
    """A module, or some of its names, that a range of releases lacks."""

    module: str
    names: tuple[str, ...]
    """Empty for the whole module. One that ends in `()` is still there, but fails when it is called."""
    package: str
    since: tuple[int, ...]
    until: tuple[int, ...]
    unless: str
    """A variable that turns the failure off."""
    instead: str
    """A requirement that supplies it, if one does."""

    def holds_for(self, version: tuple[int, ...]) -> bool:
        return self.since <= version and not (self.until and self.until <= version)


@cache
def removals() -> dict[str, list[Removal]]:
    """The rows of the table, by module."""
    found: dict[str, list[Removal]] = {}
    for module, names, package, since, until, unless, instead in read_table("removed_names.tsv"):
        row = Removal(module, split_list(names), package, numbers(since), numbers(until), unless, instead)
        found.setdefault(module, []).append(row)
    return found


def removal_of(module: str, name: str | None = None) -> Removal | None:
    """The row for a name in a module, or with None for the module itself."""
    for row in removals().get(module, ()):
        if (name in row.names or f"{name}()" in row.names) if name else not row.names:
            return row
    return None


def package_of(module: str) -> str | None:
    """The package that provides a well-known module."""
    parts = module.split(".")
    row = find_row("module_packages.tsv", parts[0]) or find_row("module_packages.tsv", ".".join(parts[:2]))
    return row[1] if row else None


class Move(NamedTuple):
    """The release of a package with which a name came or went."""

    package: str
    change: str
    """`added` or `removed`."""
    version: str


def move_of(module: str, name: str | None = None) -> Move | None:
    """When a name in a module came or went, or with None the module itself or one above it."""
    for own, names, *move in read_table("moved_names.tsv"):
        is_gone_whole = not names and f"{module}.{name or ''}.".startswith(f"{own}.")
        if is_gone_whole or (own == module and name in split_list(names)):
            return Move(*move)
    return None
