"""Shares the two costly kinds of reading, the import walk and the analysis of instructions, between two cores.

A helper process walks most of the imports. Meanwhile this process walks the rest and reads binaries, and then the
helper reads binaries too. Which process does what changes no result.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

from willrun._analysis.files import TargetFiles
from willrun._analysis.helper_process import Helper, Message
from willrun._analysis.walks import Import, Walks
from willrun._binary.cpu import cpu_needs
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError
from willrun._model.loads import ImportTrace, LibraryFinder
from willrun._model.needs import CpuNeeds
from willrun._tree import HostTree
from willrun._tree.observations import Observations

READ_ONCE_FAILING = 2
"""Once a package is known to crash, only this many of its largest files are searched for further features."""

_MIN_ITEMS = 4
"""With fewer packages and loose files than this, a helper process is not worth starting."""
_MAX_SHARED_FILES = 1 << 16
_FREE, _TAKEN, _FAILING = 0, 1, 2
_EXHAUSTED = object()
_STORED = ("stored",)
"""The key of the message that follows the last of the helper's walks, once they are in the cache."""


class Prefetcher:
    """Gives a target's import traces and CPU needs, each computed once. After `start`, a second core helps."""

    def __init__(self, files: TargetFiles, cpus: Sequence[frozenset[str]], finder: LibraryFinder) -> None:
        """`cpus` holds, for each machine that will ask, the features that binaries need not be searched for.

        Each binary is searched once, for all that any machine lacks. Machines without AVX get a search of their own:
        it is slow in a package that is built for AVX, but ends at that package's first files, while the other
        machines need all of them read.
        """
        self._files, self._target = files, files.target
        without_avx = [features for features in cpus if "avx" not in features]
        main = [features for features in cpus if "avx" in features] or without_avx
        self._present = frozenset.intersection(*main)
        self._present_without_avx = frozenset.intersection(*(without_avx or main))
        self._reads_failing_packages = len(main) > 1
        """A package that fails on one machine may pass on another, which needs all of it read."""
        self._results: dict[object, Any] = {}
        """Traces by package or module. CPU needs, or the error in their place, by the arguments of `_analyse`."""
        self._walks = Walks(files.target, finder)
        self._started = False
        self._wanted: Sequence[Import] = ()
        self._helper: Helper | None = None
        self._native_walks: Iterator[Message] = iter(())
        self._pure_walks: Iterator[Message] = iter(())
        self._file_analyses: Iterator[Message] = iter(())

    def start(self, imports: Sequence[str]) -> None:
        """Plan the walks of these imports, or else of all packages, and start the helper if that is worthwhile."""
        target = self._target
        if self._started:
            return
        self._started = True
        self._wanted = imports or target.packages
        self._native_walks, self._pure_walks = self._walk_group(pure=False), self._walk_group(pure=True)
        # Files in wheels would be unpacked twice.
        if target.files_are_packed or len(target.packages) + len(target.loose) < _MIN_ITEMS:
            return
        with suppress(OSError):
            self._states = mmap.mmap(-1, _MAX_SHARED_FILES)
            self._file_analyses = self._analyse_free_files()
            self._helper = Helper.start(
                lambda: chain(self._native_walks, self._file_analyses),
                target.tree.observations if isinstance(target.tree, HostTree) else Observations(),
            )

    def traces(self, what: Import, idle_work: Iterable[object] = ()) -> tuple[ImportTrace, ...]:
        """What importing a module or package would load. `idle_work` is advanced while waiting for the helper."""
        is_pure = self._walks.is_pure(what)
        if not is_pure:
            self._await(what, idle_work)
        pending = self._pure_walks if is_pure else self._native_walks
        while what not in self._results:
            walked, traces = next(pending, None) or (what, self._walks.walk(what))
            self._results.setdefault(walked, traces)
        found: tuple[ImportTrace, ...] = self._results[what]
        return found

    def cpu_needs(self, path: str, cpu: frozenset[str], *, declared_only: bool) -> CpuNeeds | None:
        """What a file needs that `cpu`, one of the constructor's `cpus`, may lack. Raises UnreadableError."""
        present = self._present if "avx" in cpu else self._present_without_avx
        file, key = self._files.store.get(path), (path, present, declared_only)
        if file.knows(cpu_needs, present, declared_only):
            return file.fact(cpu_needs, present, declared_only)
        is_shared = self._helper and present == self._present and not declared_only
        if is_shared and key not in self._results and path in self._numbers:
            if self._states[self._numbers[path]] == _FREE:
                self._states[self._numbers[path]] = _TAKEN
            else:
                self._await(key, ())
        if key not in self._results:
            self._results[key] = self._analyse(*key)
        found: CpuNeeds | UnreadableError | None = self._results[key]
        if isinstance(found, UnreadableError):
            raise found
        file.learn(found, cpu_needs, present, declared_only)
        return found

    def close(self) -> None:
        """Stop the helper. Walks that are complete are stored first."""
        if all(what in self._results for what in self._wanted):
            self._results.update(self._pure_walks)
            while self._helper and not self._helper.ended and _STORED not in self._results:
                self._results.update(self._helper.messages(wait=True))
            if not self._helper:
                self._results.update(self._native_walks)
        if self._helper:
            self._helper.close()

    def _walk_group(self, *, pure: bool) -> Iterator[Message]:
        group = [what for what in self._wanted if self._walks.is_pure(what) == pure]
        yield from self._walks.walk_group(group, self._files.cache)
        if not pure:
            yield _STORED, None

    def _await(self, key: object, idle_work: Iterable[object]) -> None:
        """Do other work until the helper has sent this result, or has ended. Block only when no work is left."""
        idle, steps = False, iter(idle_work)
        while self._helper and not self._helper.ended and key not in self._results:
            self._results.update(self._helper.messages(wait=idle))
            if key not in self._results and next(steps, _EXHAUSTED) is _EXHAUSTED:
                done = next(self._pure_walks, None) or next(self._file_analyses, None)
                idle = done is None
                if done:
                    self._results.update([done])

    def _analyse(self, path: str, present: frozenset[str], declared_only: bool) -> CpuNeeds | UnreadableError | None:
        try:
            return self._files.store.get(path).fact(cpu_needs, present, declared_only)
        except UnreadableError as error:
            return error

    @cached_property
    def _largest_first(self) -> list[tuple[str, Package | None]]:
        """The resolved paths that the two processes share out, with their packages."""
        owners = {
            self._target.tree.resolve(path): package
            for package, paths in self._files.prefetchable.items()
            for path in paths
            if package is None or ".so" in path
        }
        return sorted(owners.items(), key=lambda item: self._files.size(item[0]), reverse=True)[:_MAX_SHARED_FILES]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {path: number for number, (path, _) in enumerate(self._largest_first)}

    def _is_cached(self, path: str) -> bool:
        file = self._files.store.find(path)
        return file is not None and file.knows(cpu_needs, self._present, False)

    def _analyse_free_files(self) -> Iterator[Message]:
        """Analyse each file that neither process has taken. If both take one at once, that only wastes time."""
        states = self._states
        earlier: dict[Package | None, list[int]] = {}
        cached: set[Package] = set()
        for number, (path, package) in enumerate(self._largest_first):
            before = earlier.setdefault(package, [])
            enough = len(before) >= READ_ONCE_FAILING and any(states[each] == _FAILING for each in before)
            before.append(number)
            if states[number] == _FREE and package and (package in cached or self._is_cached(path)):
                cached.add(package)  # Its other files are cached too, or were not asked about.
                continue
            if states[number] == _FREE and (self._reads_failing_packages or package is None or not enough):
                states[number] = _TAKEN
                key = path, self._present, False
                needs = self._analyse(*key)
                if isinstance(needs, CpuNeeds) and needs.requires:
                    states[number] = _FAILING
                yield key, needs
