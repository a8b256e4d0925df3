"""The two costly kinds of reading, the import walk and the analysis of instructions, shared between two cores.

The helper walks most of the imports. Meanwhile this process walks the rest and reads binaries, and then the helper
joins in. Who does what changes no result.
"""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

from willrun._analysis.helper_process import Helper, Message
from willrun._analysis.walks import Import, Walks
from willrun._binary.store import Store
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError
from willrun._model.loads import ImportTrace
from willrun._model.needs import CpuNeeds
from willrun._target.base import Target
from willrun._tree import HostTree
from willrun._tree.observations import Observations

READ_ONCE_FAILING = 2
"""Of a package that is known to crash, only its largest files are searched for further features."""

Files = Sequence[tuple[str, Package | None]]
"""Resolved paths with their owners, in the order in which to read them."""

_FREE, _TAKEN, _FAILING = 0, 1, 2
_MAX_SHARED = 1 << 16


class Prefetcher:
    def __init__(self, target: Target, store: Store, present: frozenset[str]) -> None:
        """`present` holds the CPU features that binaries need not be searched for."""
        self._target, self._store, self._present = target, store, present
        self._known: dict[object, Any] = {}
        """Traces by package or module. CPU needs, or the error in their place, by path and `declared_only`."""
        self._helper: Helper | None = None
        self._walks = Walks(target)
        self._lanes: tuple[Iterator[Message], ...] = (iter(()), iter(()))
        """The walks that are still to do: the helper's, and those aside."""
        self._analyses: Iterator[Message] = iter(())

    def start(self, imports: Sequence[str], files: Callable[[], Files], *, whole: bool) -> None:
        """With `whole`, a package that fails is still read in full."""
        wanted: Sequence[Import] = imports or self._target.packages
        tree = self._target.tree
        with suppress(OSError):
            self._files = files
            self._states = mmap.mmap(-1, _MAX_SHARED)
            self._lanes = self._lane(wanted, aside=False), self._lane(wanted, aside=True)
            self._analyses = self._analyse_free_files(whole)
            self._helper = Helper.start(
                lambda: chain(self._lanes[False], self._analyses),
                tree.observations if isinstance(tree, HostTree) else Observations(),
            )

    def close(self) -> None:
        if self._helper:
            self._helper.close()

    def traces(self, what: Import, chores: Iterator[object]) -> tuple[ImportTrace, ...]:
        """`chores` are done while the helper is at it."""
        aside = self._walks.is_aside(what)
        if not aside:
            self._await(what, chores)
        while what not in self._known:
            self._known.setdefault(*next(self._lanes[aside], None) or (what, self._walks.walk(what)))
        traces: tuple[ImportTrace, ...] = self._known[what]
        return traces

    def _lane(self, wanted: Sequence[Import], *, aside: bool) -> Iterator[Message]:
        return ((what, self._walks.walk(what)) for what in wanted if self._walks.is_aside(what) == aside)

    def cpu_needs(self, path: str, *, declared_only: bool) -> CpuNeeds | None:
        """Raises UnreadableError."""
        key = path, declared_only
        if self._helper and key not in self._known and not declared_only and path in self._numbers:
            if self._states[self._numbers[path]] == _FREE:
                self._states[self._numbers[path]] = _TAKEN
            else:
                self._await(key, iter(()))
        if key not in self._known:
            self._known[key] = self._analyse(*key)
        found: CpuNeeds | UnreadableError | None = self._known[key]
        if isinstance(found, UnreadableError):
            raise found
        return found

    def _await(self, key: object, chores: Iterator[object]) -> None:
        """Keep busy until the helper has sent something, or has ended."""
        idle = False
        while self._helper and not self._helper.ended and key not in self._known:
            self._known.update(self._helper.messages(wait=idle))
            if key not in self._known and next(chores, self) is self:
                done = next(self._lanes[True], None) or next(self._analyses, None)
                self._known.update([done] if done else [])
                idle = done is None

    def _analyse(self, path: str, declared_only: bool) -> CpuNeeds | UnreadableError | None:
        from willrun._binary.cpu import cpu_needs

        try:
            return cpu_needs(self._store.get(path).image, self._present, declared_only=declared_only)
        except UnreadableError as error:
            return error

    @cached_property
    def _listed(self) -> Files:
        return self._files()[:_MAX_SHARED]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {path: number for number, (path, _) in enumerate(self._listed)}

    def _analyse_free_files(self, whole: bool) -> Iterator[Message]:
        """Both processes see each file's state. If they take one at the same moment, that only wastes time."""
        states = self._states
        earlier: dict[Package | None, list[int]] = {}
        for number, (path, package) in enumerate(self._listed):
            before = earlier.setdefault(package, [])
            enough = len(before) >= READ_ONCE_FAILING and any(states[each] == _FAILING for each in before)
            before.append(number)
            if states[number] == _FREE and (whole or package is None or not enough):
                states[number] = _TAKEN
                needs = self._analyse(path, False)
                if isinstance(needs, CpuNeeds) and needs.requires:
                    states[number] = _FAILING
                yield (path, False), needs
