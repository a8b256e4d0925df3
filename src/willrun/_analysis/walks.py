"""The import walk of a target, in two lanes that know nothing of each other and so can run side by side."""

from functools import cached_property
from typing import TYPE_CHECKING

from willrun._model.environment import Package, canonical, required_names
from willrun._model.loads import ImportTrace
from willrun._target.base import Target

if TYPE_CHECKING:
    from willrun._imports import ImportWalker

Import = Package | str
"""A module, or each of a package's default imports."""


class Walks:
    """What one import has run counts in the next of its lane, so keep to the order of the packages."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._walkers: dict[bool, ImportWalker] = {}

    def walk(self, what: Import) -> tuple[ImportTrace, ...]:
        from willrun._imports import ImportWalker

        lane = self.is_aside(what)
        if lane not in self._walkers:
            self._walkers[lane] = ImportWalker(self._target.imports)
        walker = self._walkers[lane]
        if isinstance(what, str):
            return (walker.trace(what),)
        return tuple(walker.trace(name) for top in what.modules for name in walker.default_imports(top))

    def is_aside(self, what: Import) -> bool:
        """Whether it is in the second lane: pure Python that requires only its like, and so shares few modules."""
        return isinstance(what, Package) and canonical(what.name) not in self._near_native_code

    @cached_property
    def _near_native_code(self) -> set[str]:
        users: dict[str, list[str]] = {}
        found = []
        for package in (*self._target.packages, *self._target.neighbours):
            for name in required_names(package):
                users.setdefault(canonical(name), []).append(canonical(package.name))
            if not (package.tags and package.tags[0].endswith("-none-any")):
                found.append(canonical(package.name))
        for name in found:
            found += users.pop(name, ())
        return set(found)
