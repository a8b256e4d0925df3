"""Replays a target's imports in the loader model, and notes what is loaded and what stops it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.loading import Loading
from willrun._analysis.unimported import Unimported, without_test_programs
from willrun._analysis.walks import Walks
from willrun._binary.numpy_abi import numpy_build
from willrun._loader.link_map import Opening
from willrun._loader.process import Process
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.faults import Fault
from willrun._model.loads import ImportTrace, Reach
from willrun._model.usage import FileRef, Use


@dataclass
class Survey:
    uses: dict[FileRef, Use] = field(default_factory=dict)
    """Each file that is loaded, with its surest use, in the order in which initializers run."""
    faults: dict[Fault, Use] = field(default_factory=dict)
    importers: dict[FileRef, set[str]] = field(default_factory=dict)
    """The packages that cannot be imported without a file."""
    traces: list[ImportTrace] = field(default_factory=list)
    processes: list[tuple[str, Process]] = field(default_factory=list)
    """Each import that was judged, with the process that it leaves behind."""

    def add(self, opening: Opening, use: Use, importer: Package | None) -> None:
        loaded = [member.ref for member in opening.in_initializer_order() if member.ref]
        earlier = [member.ref for member in opening.scope if member.ref and member.ref in self.uses]
        for ref in (*loaded, *earlier):
            if ref not in self.uses or use.reach < self.uses[ref].reach:
                self.uses[ref] = replace(use, file=ref)
        for fault in opening.faults:
            if fault not in self.faults or use.reach < self.faults[fault].reach:
                self.faults[fault] = replace(use, file=fault.file)
        if importer is not None and use.reach <= Reach.GUARDED:
            failed = [fault.file for fault in opening.faults if use.reach is Reach.REQUIRED]
            for ref in (*loaded, *failed):
                self.importers.setdefault(ref, set()).add(importer.name)


class Surveyor:
    def __init__(self, analysis: Analysis, progress: Callable[[str], None] = lambda _: None) -> None:
        self._analysis = analysis
        self._progress = progress
        self._survey = Survey()
        self._importer: Package | None = None
        self._loading = Loading(analysis, lambda opening, use: self._survey.add(opening, use, self._importer))
        self._unimported = Unimported(analysis, self._loading)
        self._chores = self._prepare()

    def run(self, imports: Sequence[str]) -> Survey:
        """With `imports`, one process imports them in order. Otherwise each package gets a process of its own."""
        if imports:
            self._survey_imports(imports)
        else:
            self._survey_everything()
        return self._survey

    def _survey_imports(self, imports: Sequence[str]) -> None:
        process = self._loading.python.fork()
        for module in imports:
            trace = self._trace(module)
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

    def _trace(self, module: str) -> ImportTrace:
        return self._analysis.ahead.traces(module, iter(()))[0]

    def _prepare(self) -> Iterator[object]:
        """Work that can be done before it is known what the imports load."""
        analysis = self._analysis
        numpy = analysis.context.package("numpy")
        for package in analysis.target.packages:
            paths = without_test_programs(analysis.ready_to_read[package])
            yield from self._loading.prepare(paths)
            for file in filter(None, map(analysis.store.find, paths)):
                if file.is_extension and package is not numpy and numpy is not None:
                    with suppress(UnreadableError):
                        yield file.fact(numpy_build)

    def _import_package(self, package: Package) -> Process | None:
        """Import each of its modules afresh, and return the process that loaded most."""
        self._progress(package.name)
        self._importer = package
        traces = self._analysis.ahead.traces(package, self._chores)
        processes = [self._import(self._loading.python.fork(), trace) for trace in traces]
        self._importer = None
        return max(processes, key=lambda process: len(process.loaded()), default=None)

    def _import(self, process: Process, trace: ImportTrace) -> Process:
        analysis = self._analysis
        self._survey.traces.append(trace)
        for path, reason in trace.unreadable:
            analysis.skip(analysis.ref(path), reason, blocking=True)
        for load in {load.alternatives or load: load for load in trace.loads}.values():
            process = self._loading.load(process, load, trace.module)
        self._survey.processes.append((trace.module, process))
        return process
