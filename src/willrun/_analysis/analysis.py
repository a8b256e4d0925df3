"""One target on one machine, with the caches of everything that is read to judge it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from willrun._analysis.cache.facts import FactCache
from willrun._analysis.files import TargetFiles
from willrun._analysis.lookups import Lookups
from willrun._analysis.prefetch import Prefetcher
from willrun._binary.store import NativeFile
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._loader.platform import Platform, is_system_path
from willrun._machine.gpu.toolkits import host_compiler, probe_toolkits
from willrun._machine.os.flags import with_glibc
from willrun._machine.os.probe import linux_system
from willrun._machine.resolve import is_described
from willrun._model.findings import Skipped
from willrun._model.machine import Machine, runs_on
from willrun._model.needs import CpuNeeds
from willrun._model.options import Options
from willrun._model.usage import FileRef, RuleContext
from willrun._model.versions import numbers
from willrun._target.base import TableUse, Target
from willrun._target.environment.conda_program import conda_program
from willrun._target.opening import Progress, opened
from willrun._tree import HostTree
from willrun._tree.drives import WINDOWS
from willrun._tree.observations import current_folder

if TYPE_CHECKING:
    from willrun._loader.search import Search, WorkingFolder

_FIRST_ROSETTA_WITH_AVX2 = (15,)


class Analysis:
    """One target on one machine. `files` and `prefetcher` may serve other machines too; see `new_analyses`."""

    def __init__(
        self, files: TargetFiles, prefetcher: Prefetcher, machine: Machine, options: Options, *, translated: bool
    ) -> None:
        self.files, self.prefetcher, self.machine = files, prefetcher, machine
        self.target, self.tree = files.target, files.target.tree
        self.store, self.records, self.cached = files.store, files.records, files.cached
        self.ref, self.size = files.ref, files.size
        self.described = not self.target.has_own_system and is_described(machine, options)
        """Whether the system's libraries come from the machine's profile, and not from the tree."""
        self.translated = translated
        """Whether `machine` is the x86-64 one that Rosetta presents, and not the real one."""
        self.machine_is_named = any((options.machine, options.cpu, options.gpu, options.os, options.glibc))
        self.wants_coverage = options.coverage
        self.skipped: dict[str, Skipped] = {item.file: item for item in self.target.skipped}
        self._options = options
        self.searches: dict[tuple[str, str | None], Search] = {}
        """The library searches used so far, by architecture and loader."""

    @cached_property
    def context(self) -> RuleContext:
        """What the rules know about the target and the machine."""
        target = self.target
        return RuleContext(
            machine=self.machine,
            interpreter=target.imports.interpreter,
            manager=target.manager,
            conda_program=conda_program(target.imports) if target.manager == "conda" else "conda",
            packages=(*target.packages, *target.neighbours),
            variables=target.imports.variables,
            alone=target.imports.interpreter.executable is None and not target.includes_dependencies,
            unbuilt=(*target.unbuilt, *(wheel.package.name for wheel in target.unread)),
            unread=tuple(wheel.package for wheel in target.unread),
        )

    def search(self, program: NativeFile | None) -> "Search":
        """The library search of a program's loader, or of the machine's default one."""
        arch = self.machine.cpu.arch or self.target.imports.interpreter.cpu_arch or "x86_64"
        loader = None
        if program is not None and program.header.archs and runs_on(program.header.archs[0], arch):
            arch, loader = program.header.archs[0], program.linkage.interpreter
        if (arch, loader) not in self.searches:
            from willrun._loader.search import Search

            self.searches[arch, loader] = Search(
                Platform(self.store, arch, loader),
                self.machine,
                self.target.imports.variables,
                self.ref,
                cwd=self._working_folder(),
                described=self.described,
                whole=self.target.has_own_system,
                named_toolkit=self._options.cuda is not None,
            )
        return self.searches[arch, loader]

    def _working_folder(self) -> "WorkingFolder":
        from willrun._loader.search import WorkingFolder

        tree, named = self.tree, self.target.working_folder
        if named or self._options.root is not None:
            return WorkingFolder(lambda: named or "/")
        if isinstance(tree, HostTree) and tree.is_host and not WINDOWS:
            return WorkingFolder(tree.working_folder, lambda relative: tree.stat(relative) is not None)
        return WorkingFolder(current_folder)

    def read_ahead(self, imports: Sequence[str]) -> None:
        """Start reading on the second core, if that is worthwhile and has not started yet."""
        self.prefetcher.start(self.target.imports_to_judge(imports))

    def instruction_needs(self, ref: FileRef, *, declared_only: bool = False) -> CpuNeeds | None:
        """The CPU features that a file needs and the machine may lack. Raises UnreadableError.

        A distribution builds its libraries for its own baseline, so only what they declare is read.
        """
        system = ref.package is None and ref.path not in self.target.loose and is_system_path(ref.path)
        present = _present_features(self.machine, self._options)
        return self.prefetcher.cpu_needs(self.tree.resolve(ref.path), present, declared_only=system or declared_only)

    def skip(self, ref: FileRef, reason: str, *, blocking: bool) -> None:
        """Add to `skipped`. A file keeps its first reason, unless a later one blocks a pass and that does not."""
        known = self.skipped.get(ref.name)
        if known is None or (blocking and not known.blocking):
            self.skipped[ref.name] = Skipped(file=ref.name, reason=reason, blocking=blocking)

    def close(self) -> None:
        """Stop the helper, save the cache and close the binaries, also for the analyses that share them."""
        self.prefetcher.close()
        self.store.close()
        if self.files.cache:
            self.files.cache.save()


def new_analyses(target: Target, machines: Sequence[tuple[Machine, Options]]) -> list[Analysis]:
    """An analysis for each machine, all sharing what they read. The machines must have one architecture."""
    views = [(*_as_seen_by(target, machine, options), options) for machine, options in machines]
    files = TargetFiles(target, views[0][0].cpu.arch, FactCache.open(target, machines[0][1]))
    lookups = Lookups(files, cache(lambda: [analysis.search(None) for analysis in analyses]))
    prefetcher = Prefetcher(files, [_present_features(machine, options) for machine, _, options in views], lookups)
    analyses: list[Analysis] = [
        Analysis(files, prefetcher, machine, options, translated=translated) for machine, translated, options in views
    ]
    return analyses


def new_analysis(target: Target, machine: Machine, options: Options) -> Analysis:
    """The analysis of a target for one machine. The caller closes it."""
    return new_analyses(target, [(machine, options)])[0]


@contextmanager
def open_analyses(
    specs: Sequence[str],
    options: Options,
    machine: Machine,
    progress: Progress = lambda _: None,
    table: TableUse | None = None,
) -> Iterator[list[Analysis]]:
    """Open the targets that the arguments name, with an analysis for each."""
    with opened(specs, options, machine, progress, table) as targets, ExitStack() as stack:
        yield [stack.enter_context(closing(new_analysis(target, machine, options))) for target in targets]


def _present_features(machine: Machine, options: Options) -> frozenset[str]:
    """The CPU features that binaries need not be searched for. A coverage report needs them all."""
    return frozenset() if options.coverage else machine.cpu.features or frozenset()


def _as_seen_by(target: Target, machine: Machine, options: Options) -> tuple[Machine, bool]:
    """The machine as the target's programs see it, and whether Rosetta translates them."""
    if target.has_own_system:
        machine = _inside(target, machine, options)
    interpreter = target.imports.interpreter
    on_apple_silicon = (machine.system.os, machine.cpu.arch) == ("macos", "aarch64")
    if on_apple_silicon and (interpreter.platform, interpreter.arch) == ("darwin", "x86_64"):
        return _under_rosetta(machine), True
    return machine, False


def _inside(target: Target, machine: Machine, options: Options) -> Machine:
    """The machine inside a container: the image's system and toolkits, on the machine's processor, GPUs and driver."""
    tree, variables = target.tree, target.imports.variables
    system = linux_system(tree, target.arch or machine.cpu.arch or "x86_64", libraries=False)
    machine = replace(machine, system=system if options.glibc is None else with_glibc(system, options.glibc))
    if machine.gpus:
        from willrun._machine.gpu.container import with_image_driver

        machine = with_image_driver(tree, machine, variables, hooks=not target.runs_under_apptainer)
    if options.cuda is None:
        return probe_toolkits(tree, machine, variables)
    return replace(
        machine, gcc=host_compiler(tree, variables, machine.toolkits[0].version) if machine.toolkits else None
    )


def _under_rosetta(machine: Machine) -> Machine:
    """An Apple silicon Mac as an x86-64 program sees it. From Apple's "About the Rosetta translation environment"."""
    recent = numbers(machine.system.version or "") >= _FIRST_ROSETTA_WITH_AVX2
    cpu = lookup_cpu("haswell" if recent else "westmere")
    name = f"{machine.cpu.name or 'Apple silicon'}, under Rosetta"
    return replace(machine, cpu=replace(cpu, name=name, generation=None))
