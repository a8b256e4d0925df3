"""Walks a target's imports in two independent groups, so that two processes can take one each."""

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from willrun._analysis.extent import is_for_an_extra
from willrun._model.environment import Package, all_required, canonical, main_modules, required_names
from willrun._model.loads import ImportTrace, LibraryFinder
from willrun._target.base import Target

if TYPE_CHECKING:
    from willrun._imports import ImportWalker

Import = Package | str
"""A module, or each of a package's default imports."""


class Walks:
    """One import walker for pure Python packages, and one for the rest.

    What one import has run affects later imports of its group, so walk the packages in their order.
    """

    def __init__(self, target: Target, finder: LibraryFinder | None = None) -> None:
        self._target, self._finder = target, finder
        self._walkers: dict[bool, ImportWalker] = {}

    def walk(self, what: Import) -> tuple[ImportTrace, ...]:
        """The trace of a module's import, or those of a package's default imports."""
        from willrun._imports import ImportWalker

        pure = self.is_pure(what)
        if pure not in self._walkers:
            self._walkers[pure] = ImportWalker(self._target.imports, self._finder)
        walker = self._walkers[pure]
        if isinstance(what, str):
            return (walker.trace(what),)
        names = [name for top in what.modules for name in walker.default_imports(top)]
        # What matters of a dependency is what the packages that require it import.
        tops = () if canonical(what.name) in self._required else main_modules(what)
        guesses = [name for top in tops for name in walker.entry_imports(top) if name not in names]
        traces = {name: walker.trace(name) for name in names}
        traces |= {name: replace(walker.trace(name), is_guess=True) for name in guesses}
        for name in self._command_modules(what) if guesses else ():
            trace = walker.trace(name)
            if trace.found and not any(is_for_an_extra(absence, what) for absence in trace.absent):
                traces[name] = replace(trace, is_guess=name not in names, is_command=True)
        return tuple(traces.values())

    def _command_modules(self, package: Package) -> list[str]:
        """The public modules that a package's commands start with."""
        text = self._target.tree.read_text(f"{package.metadata}/entry_points.txt") if package.metadata else None
        section = (text or "").partition("[console_scripts]")[2].partition("\n[")[0]
        return [name for name in re.findall(r"(?m)= *([\w.]+):\w+\s*$", section) if "._" not in name]

    @cached_property
    def _required(self) -> set[str]:
        return all_required((*self._target.packages, *self._target.neighbours))

    def is_pure(self, what: Import) -> bool:
        """Whether the package and all its dependencies are pure Python. It then shares few modules with the rest."""
        return isinstance(what, Package) and canonical(what.name) not in self._using_native_code

    @cached_property
    def _using_native_code(self) -> set[str]:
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
