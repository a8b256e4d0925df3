"""Replays a target's imports in the loader model, and notes what is loaded and what stops it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.loading import LoadSimulator
from willrun._analysis.unimported import UnimportedFiles, without_test_programs
from willrun._analysis.walks import Walks
from willrun._binary.numpy_abi import numpy_build
from willrun._loader.link_map import Opening
from willrun._loader.process import Process
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.faults import Fault
from willrun._model.findings import Skipped
from willrun._model.loads import ImportTrace, Reach
from willrun._model.usage import FileRef, Use


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What a target would load on a machine, and what would stop the loader."""

    uses: dict[FileRef, Use]
    """Each file that is loaded, with its most certain use, in the order in which initializers run."""
    faults: dict[Fault, Use]
    importers: dict[FileRef, set[str]]
    """The packages that cannot be imported without a file."""
    traces: Sequence[ImportTrace]
    processes: Sequence[tuple[str, Process]]
    """Each import that was judged, with the process that it leaves behind."""
    skipped: tuple[Skipped, ...]
    """What could not be read on the way. A file may be listed more than once."""
    depends_on_hardware: bool
    """Whether the CPU or GPU decided which files were loaded."""
    depends_on_driver: bool
    """Whether any file asked for one of the driver's libraries."""


class Surveyor:
    """Makes the survey of one analysis."""

    def __init__(self, analysis: Analysis, progress: Callable[[str], None] = lambda _: None) -> None:
        self._analysis = analysis
        self._progress = progress
        self._uses: dict[FileRef, Use] = {}
        self._faults: dict[Fault, Use] = {}
        self._importers: dict[FileRef, set[str]] = {}
        self._traces: list[ImportTrace] = []
        self._processes: list[tuple[str, Process]] = []
        self._importer: Package | None = None
        self._simulator = LoadSimulator(analysis, self._add)
        self._unimported = UnimportedFiles(analysis, self._simulator)
        self._idle_work = self._prepare()

    def run(self, imports: Sequence[str]) -> Survey:
        """Survey these imports, made in order by one process; or else each package, in a process of its own."""
        if imports:
            self._survey_imports(imports)
        else:
            self._survey_everything()
        searches = self._analysis.searches.values()
        survey = Survey(
            uses=self._uses,
            faults=self._faults,
            importers=self._importers,
            traces=tuple(self._traces),
            processes=tuple(self._processes),
            skipped=tuple(self._simulator.skipped),
            depends_on_hardware=self._simulator.chose_build or any(search.chose_by_cpu for search in searches),
            depends_on_driver=any(search.wanted_driver for search in searches),
        )
        note_skipped(self._analysis, survey)
        return survey

    def _add(self, opening: Opening, use: Use) -> None:
        loaded = [member.ref for member in opening.in_initializer_order() if member.ref]
        earlier = [member.ref for member in opening.scope if member.ref and member.ref in self._uses]
        for ref in (*loaded, *earlier):
            if ref not in self._uses or use.reach < self._uses[ref].reach:
                self._uses[ref] = replace(use, file=ref)
        for fault in opening.faults:
            if fault not in self._faults or use.reach < self._faults[fault].reach:
                self._faults[fault] = replace(use, file=fault.file)
        if self._importer is not None and use.reach <= Reach.GUARDED:
            failed = [fault.file for fault in opening.faults if use.reach is Reach.REQUIRED]
            for ref in (*loaded, *failed):
                self._importers.setdefault(ref, set()).add(self._importer.name)

    def _survey_imports(self, imports: Sequence[str]) -> None:
        process = self._simulator.python.fork()
        for module in imports:
            trace = self._analysis.prefetcher.traces(module)[0]
            if not (trace.found or trace.loads or self._is_lost(module.partition(".")[0])):
                raise WillrunError(f"--import {module}: no such module in {self._analysis.target.label}")
            process = self._import(process, trace)
        tops = {module.partition(".")[0] for module in imports}
        for package in self._analysis.target.packages:
            if tops.intersection(package.modules):
                self._unimported.judge_cache(package, process)

    def _survey_everything(self) -> None:
        analysis = self._analysis
        homes = {package: self._import_package(package) for package in analysis.target.packages}
        self._unimported.judge_files(analysis.target.loose, None, named=True)
        for package, home in homes.items():
            self._progress(package.name)
            self._unimported.judge_files(analysis.records.native_files(package), home, named=False)
            self._unimported.judge_cache(package, home)

    def _is_lost(self, top: str) -> bool:
        """Whether a module was installed and is gone, which is damage rather than a mistyped name."""
        analysis = self._analysis
        recorded = any(top in package.modules for package in analysis.context.packages)
        return recorded and not Walks(analysis.target).walk(top)[0].found

    def _prepare(self) -> Iterator[object]:
        """Work that can be done before it is known what the imports load."""
        analysis = self._analysis
        numpy = analysis.context.package("numpy")
        for package in analysis.target.packages:
            paths = without_test_programs(analysis.files.prefetchable[package])
            yield from self._simulator.prepare(paths)
            for file in filter(None, map(analysis.store.find, paths)):
                if file.is_extension and package is not numpy and numpy is not None:
                    with suppress(UnreadableError):
                        yield file.fact(numpy_build)

    def _import_package(self, package: Package) -> Process | None:
        """Import each of its modules afresh, and return the process that loaded most."""
        self._progress(package.name)
        self._importer = package
        traces = self._analysis.prefetcher.traces(package, self._idle_work)
        processes = [self._import(self._simulator.python.fork(), trace) for trace in traces]
        self._importer = None
        return max(processes, key=lambda process: len(process.loaded()), default=None)

    def _import(self, process: Process, trace: ImportTrace) -> Process:
        self._traces.append(trace)
        for path, reason in trace.unreadable:
            self._simulator.skipped.append(Skipped(file=self._analysis.ref(path).name, reason=reason, blocking=True))
        for load in {load.alternatives or load: load for load in trace.loads}.values():
            process = self._simulator.load(process, load, trace.module)
        self._processes.append((trace.module, process))
        return process


def note_skipped(analysis: Analysis, survey: Survey) -> None:
    """Add what a survey skipped to `analysis.skipped`."""
    for item in survey.skipped:
        analysis.skip(FileRef(item.file, item.file), item.reason, blocking=item.blocking)
