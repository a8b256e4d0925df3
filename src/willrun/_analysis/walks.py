"""Walks a target's imports in two independent groups, so that two processes can take one each."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from willrun._analysis.cache.facts import FactCache
from willrun._analysis.extent import is_for_an_extra
from willrun._model.environment import Package, all_required, canonical, main_modules, required_names
from willrun._model.loads import ImportTrace, LibraryFinder
from willrun._target.base import Target
from willrun._tree import Tree

if TYPE_CHECKING:
    from willrun._imports import ImportWalker

Import = Package | str
"""A module, or each of a package's default imports."""
Traces = tuple[ImportTrace, ...]


class Walks:
    """One import walker for pure Python packages, and one for the rest.

    The imports of a group share the modules that they have run, so walk the packages in their order.
    """

    def __init__(self, target: Target, finder: LibraryFinder | None = None) -> None:
        self._target, self._finder = target, finder
        self._walkers: dict[bool, ImportWalker] = {}

    def walk(self, what: Import) -> Traces:
        """The trace of a module's import, or those of a package's default imports."""
        walker = self._walker(self.is_pure(what))
        with walker.dependencies.running(self._key(what)):
            return self._walk(what, walker)

    def walk_group(self, group: Sequence[Import], cache: FactCache | None) -> Iterator[tuple[Import, Traces]]:
        """Walk the imports of one group in order, apart from those that are cached. The cache is updated at the end."""
        if cache is None or self._finder is None or not group:
            yield from ((what, self.walk(what)) for what in group)
            return
        from willrun._analysis.cache.walks import WalkCache

        pure, keys = self.is_pure(group[0]), {what: self._key(what) for what in group}
        modules = tuple(what for what in group if isinstance(what, str))
        stored = WalkCache(cache, self._target, self._finder, (pure, modules))
        known = stored.valid_walks(keys.values())
        if known:
            new = {keys[what]: self.walk(what) for what in group if keys[what] not in known}
            if new and not stored.may_join(new, self._walker(pure).dependencies):
                known, new = {}, {}
                stored.clear()
                del self._walkers[pure]
            known |= new
        for what, key in keys.items():
            if key not in known:
                known[key] = self.walk(what)
            yield what, known[key]
        if pure in self._walkers:
            stored.save(known, self._walkers[pure].dependencies)

    def _walker(self, pure: bool) -> "ImportWalker":
        from willrun._imports import ImportWalker

        if pure not in self._walkers:
            self._walkers[pure] = ImportWalker(self._target.imports, self._finder)
        return self._walkers[pure]

    def _key(self, what: Import) -> Hashable:
        """All that decides a walk, besides what the walker is asked."""
        return what, isinstance(what, Package) and canonical(what.name) in self._required

    def _walk(self, what: Import, walker: "ImportWalker") -> Traces:
        if isinstance(what, str):
            return (walker.trace(what),)
        names = [name for top in what.modules for name in walker.default_imports(top)]
        # What matters of a dependency is what the packages that require it import.
        tops = () if canonical(what.name) in self._required else main_modules(what)
        guesses = [name for top in tops for name in walker.entry_imports(top) if name not in names]
        traces = {name: walker.trace(name) for name in names}
        traces |= {name: replace(walker.trace(name), is_guess=True) for name in guesses}
        for name in _command_modules(what, walker.tree) if guesses else ():
            trace = walker.trace(name)
            if trace.found and not any(is_for_an_extra(absence, what) for absence in trace.absent):
                traces[name] = replace(trace, is_guess=name not in names, is_command=True)
        return tuple(traces.values())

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


def _command_modules(package: Package, tree: Tree) -> list[str]:
    """The public modules that a package's commands start with."""
    text = tree.read_text(f"{package.metadata}/entry_points.txt") if package.metadata else None
    section = (text or "").partition("[console_scripts]")[2].partition("\n[")[0]
    return [name for name in re.findall(r"(?m)= *([\w.]+):\w+\s*$", section) if "._" not in name]
