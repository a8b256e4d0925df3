"""One target on one machine, with everything that is read along the way."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from willrun._analysis.images import seen_from, under_rosetta
from willrun._analysis.prefetch import Files, Prefetcher
from willrun._binary.store import NativeFile, Store
from willrun._loader.platform import Platform, is_system_path
from willrun._machine.resolve import is_described
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError
from willrun._model.findings import Skipped
from willrun._model.machine import Machine, runs_on
from willrun._model.needs import CpuNeeds
from willrun._model.options import Options
from willrun._model.usage import FileRef, RuleContext
from willrun._target.base import Target
from willrun._target.opening import Progress, opened
from willrun._target.records import Records

if TYPE_CHECKING:
    from willrun._loader.search import Search

_FEWEST_FOR_TWO_CORES = 4


class Analysis:
    def __init__(self, target: Target, machine: Machine, *, rooted: bool = False, described: bool = False) -> None:
        """`described` says that the system's libraries come from the machine's profile."""
        self.target, self.machine = target, machine
        self.tree = target.tree
        self.store = Store(target.tree, machine.cpu.arch)
        self.records = Records(target)
        own_root = target.container is not None
        self.rooted, self.described = rooted or own_root, described and not own_root
        self.skipped: dict[str, Skipped] = {item.file: item for item in target.skipped}
        self.translated = False
        """Whether `machine` is what Rosetta makes of the real one."""
        self.present = machine.cpu.features or frozenset()
        """The features that binaries need not be searched for."""
        self.wants_coverage = False
        self.chose_build = False
        self.cached: set[str] = set()
        self._reading_ahead = False
        self._refs: dict[str, FileRef] = {}
        self._searches: dict[tuple[str, str | None], Search] = {}

    @cached_property
    def context(self) -> RuleContext:
        target = self.target
        return RuleContext(
            machine=self.machine,
            interpreter=target.imports.interpreter,
            manager=target.manager,
            packages=(*target.packages, *target.neighbours),
            variables=target.imports.variables,
            alone=target.imports.interpreter.executable is None and target.kind != "environment",
            unbuilt=target.unbuilt,
        )

    @cached_property
    def ahead(self) -> Prefetcher:
        return Prefetcher(self.target, self.store, self.present)

    @cached_property
    def instructions(self) -> Prefetcher:
        """Where CPU needs come from."""
        return self.ahead

    def share(self, other: "Analysis") -> None:
        """Use what a session for the same target and architecture has read."""
        self.store, self.records, self.ahead, self.cached = other.store, other.records, other.ahead, other.cached
        self._refs, self._reading_ahead = other._refs, other._reading_ahead

    def hardware_mattered(self) -> bool:
        """Whether the CPU or GPU decided which files were loaded."""
        return self.chose_build or any(search.chose_by_cpu for search in self._searches.values())

    def driver_mattered(self) -> bool:
        """Whether any file asked for one of the driver's libraries."""
        return any(search.wanted_driver for search in self._searches.values())

    def ref(self, path: str) -> FileRef:
        if path not in self._refs:
            folder, name = posixpath.split(path)
            if not folder:
                return FileRef(path, path)
            tidy = posixpath.join(self.tree.resolve(folder), name) if "/." in path else path
            self._refs[path] = FileRef(tidy, self.records.display(tidy), self.records.owner(tidy))
        return self._refs[path]

    def adopt(self, path: str, package: Package) -> None:
        """Count a file in a compile cache as a package's own."""
        self.cached.add(path)
        self._refs[path] = FileRef(path, path, package)

    def search(self, program: NativeFile | None) -> "Search":
        """The loader for a program, or for libraries that bring none."""
        arch = self.machine.cpu.arch or self.target.imports.interpreter.cpu_arch or "x86_64"
        loader = None
        if program is not None and program.header.archs and runs_on(program.header.archs[0], arch):
            arch, loader = program.header.archs[0], program.linkage.interpreter
        if (arch, loader) not in self._searches:
            from willrun._loader.search import Search

            self._searches[arch, loader] = Search(
                Platform(self.store, arch, loader),
                self.machine,
                self.target.imports.variables,
                self.ref,
                cwd=self._working_folder(),
                described=self.described,
                whole=self.target.container is not None,
            )
        return self._searches[arch, loader]

    def _working_folder(self) -> str:
        if container := self.target.container:
            return container.working_folder
        return "/" if self.rooted else _current_folder()

    def skip(self, ref: FileRef, reason: str, *, blocking: bool) -> None:
        known = self.skipped.get(ref.name)
        if known is None or (blocking and not known.blocking):
            self.skipped[ref.name] = Skipped(file=ref.name, reason=reason, blocking=blocking)

    def read_ahead(self, imports: Sequence[str], *, shared: bool = False) -> None:
        """Put the second core to work, but not on files in archives, which would be unpacked twice.

        If the results are `shared` with other machines, a package that fails on this one is still read in full.
        """
        packed = self.target.kind == "wheel" or self.target.planned
        many = len(self.target.packages) + len(self.target.loose) >= _FEWEST_FOR_TWO_CORES
        if many and not packed and not self._reading_ahead:
            self._reading_ahead = True
            self.ahead.start(imports, self._largest_first, whole=shared)

    @cached_property
    def ready_to_read(self) -> dict[Package | None, list[str]]:
        """The native files that may be opened before their turn, by package.

        Not those with two names: which function imports a file depends on the name that it is first opened by.
        """
        tree = self.tree
        files: dict[Package | None, Sequence[str]] = {None: self.target.loose}
        files |= {package: self.records.native_files(package) for package in self.target.packages}
        stems: dict[object, set[str]] = {}
        for path in chain.from_iterable(files.values()):
            if stat := tree.stat(path):
                stems.setdefault(stat.stamp, set()).update((_stem(path), _stem(tree.resolve(path))))
        return {
            package: [path for path in paths if (stat := tree.stat(path)) and len(stems[stat.stamp]) == 1]
            for package, paths in files.items()
        }

    def _largest_first(self) -> Files:
        owners = {
            self.tree.resolve(path): package
            for package, paths in self.ready_to_read.items()
            for path in paths
            if package is None or ".so" in path
        }
        return sorted(owners.items(), key=lambda item: self.size(item[0]), reverse=True)

    def size(self, path: str) -> int:
        stat = self.tree.stat(path)
        return stat.size if stat else 0

    def instruction_needs(self, ref: FileRef, *, declared_only: bool = False) -> CpuNeeds | None:
        """What a file needs and the CPU may lack. Raises UnreadableError.

        A distribution builds its libraries for its own baseline, so only what they declare is read.
        """
        system = ref.package is None and ref.path not in self.target.loose and is_system_path(ref.path)
        return self.instructions.cpu_needs(self.tree.resolve(ref.path), declared_only=system or declared_only)

    def cpu_needs(self, ref: FileRef, *, blocking: bool, declared_only: bool = False) -> CpuNeeds | None:
        """`instruction_needs`, with an unreadable file noted as skipped."""
        try:
            return self.instruction_needs(ref, declared_only=declared_only)
        except UnreadableError as error:
            self.skip(ref, error.reason, blocking=blocking)
            return None

    def close(self) -> None:
        self.ahead.close()
        self.store.close()


def new_analysis(target: Target, machine: Machine, options: Options) -> Analysis:
    machine = seen_from(target, machine, options)
    on_apple_silicon = (machine.system.os, machine.cpu.arch) == ("macos", "aarch64")
    interpreter = target.imports.interpreter
    translated = on_apple_silicon and (interpreter.platform, interpreter.arch) == ("darwin", "x86_64")
    seen = under_rosetta(machine) if translated else machine
    analysis = Analysis(target, seen, rooted=options.root is not None, described=is_described(machine, options))
    analysis.translated = translated
    if options.coverage:
        analysis.wants_coverage, analysis.present = True, frozenset()
    return analysis


@contextmanager
def open_analyses(
    specs: Sequence[str], options: Options, machine: Machine, progress: Progress = lambda _: None
) -> Iterator[list[Analysis]]:
    with opened(specs, options, machine, progress) as targets, ExitStack() as stack:
        yield [stack.enter_context(closing(new_analysis(target, machine, options))) for target in targets]


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"
