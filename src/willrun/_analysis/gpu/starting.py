"""Follows each GPU package past its import, through what it opens when it first uses an NVIDIA GPU."""

import posixpath
import re
from dataclasses import replace
from functools import cached_property

from willrun._analysis.analysis import Analysis
from willrun._analysis.gpu.choice import framework_files, has_gpu_code, has_kernels
from willrun._analysis.gpu.opening import LibraryOpener, stops_start
from willrun._analysis.gpu.values import GpuStart
from willrun._analysis.loading import LoadSimulator
from willrun._analysis.survey import Survey
from willrun._knowledge.cuda.libraries import toolkit_part
from willrun._knowledge.cuda.loading import UNLISTED, loading_of
from willrun._knowledge.frameworks import framework_of
from willrun._knowledge.variants import variant_groups
from willrun._loader.link_map import Opening
from willrun._loader.process import Process
from willrun._model.environment import Package, canonical
from willrun._model.faults import Fault, MissingLibrary, MissingSymbols
from willrun._model.loads import Load, Reach
from willrun._model.usage import Use


def with_gpu_starts(analysis: Analysis, survey: Survey) -> Survey:
    """The survey with the start of each GPU package, and without the faults that those account for."""
    simulator = _Simulator(analysis, survey)
    starts = {package: start for package in _packages(analysis, survey) if (start := simulator.start(package))}
    faults = {}
    for fault, use in survey.faults.items():
        start = starts.get(use.root.package) if use.root.package and use.reach is not Reach.REQUIRED else None
        if start is None:
            faults[fault] = use
        elif (reach := _reach_beside(start, fault, use)) is not None:
            faults[fault] = replace(use, reach=reach)
    added = {start.code: start.use for start in starts.values() if start.code not in survey.uses}
    return replace(survey, uses={**survey.uses, **added}, faults=faults, gpu_starts=tuple(starts.values()))


def _packages(analysis: Analysis, survey: Survey) -> list[Package]:
    """The packages whose files are loaded without a failure, and their GPU plugins."""
    loaded = survey.loaded_packages()
    failing = {use.root.package for use in survey.faults.values() if use.reach is Reach.REQUIRED}
    plugins = "|".join({framework_of(canonical(package.name)).plugins for package in loaded - failing})
    packages = (each for each in analysis.context.packages if each not in failing)
    return [each for each in packages if each in loaded or re.fullmatch(plugins, canonical(each.name))]


def _reach_beside(start: GpuStart, fault: Fault, use: Use) -> Reach | None:
    """How much a fault in a package's optional file still matters. None if the package's start accounts for it."""
    is_knock_on = isinstance(fault, MissingSymbols) and fault.preceded
    if use.root == start.code and (stops_start(fault) or is_knock_on):
        return None
    if not (isinstance(fault, MissingLibrary) and toolkit_part(fault.name)):
        return use.reach
    if fault.name in start.libraries:
        return None
    return use.reach if loading_of(start.package) is UNLISTED else Reach.UNUSED


class _Simulator:
    """Makes the start of one package after another, each in the process that its import leaves."""

    def __init__(self, analysis: Analysis, survey: Survey) -> None:
        self._analysis, self._survey = analysis, survey
        self._openings: list[Opening] = []
        self._loads = LoadSimulator(analysis, lambda opening, _: self._openings.append(opening))

    @cached_property
    def _in_wheels(self) -> dict[str, str]:
        """The paths of the libraries in NVIDIA's wheels, by file name."""
        analysis = self._analysis
        wheels = (each for each in analysis.context.packages if canonical(each.name).startswith("nvidia-"))
        return {posixpath.basename(path): path for wheel in wheels for path in analysis.records.native_files(wheel)}

    def start(self, package: Package) -> GpuStart | None:
        """None for a package without CUDA code."""
        paths = self._main_code(package)
        if not paths:
            return None
        process = self._process_after_import(package).fork()
        is_preloaded = self._is_preloaded(package)
        path = paths[0] if paths[1:] else self._entry_to(paths[0], package, process)
        if is_preloaded:
            files = map(self._analysis.store.get, (paths[0], path))
            for name in (name for file in files for name in file.linkage.needed if name in self._in_wheels):
                process.open(self._in_wheels[name])
        load = Load(kind="library", path=path, name=path, reach=Reach.REQUIRED, alternatives=paths[1:])
        self._loads.load(process, load, None)
        opening = self._openings[-1]
        if opening.root is None or opening.root.ref is None:
            return None
        wheels = self._in_wheels if loading_of(package).finds_wheels or is_preloaded else {}
        return LibraryOpener(self._analysis, package, process, opening, wheels).start()

    def _main_code(self, package: Package) -> tuple[str, ...]:
        """The package's largest file of CUDA code, followed by all builds of it if one is yet to be chosen."""
        analysis, uses = self._analysis, self._survey.uses
        is_listed = loading_of(package) is not UNLISTED
        paths = framework_files(analysis, package) if is_listed else analysis.records.native_files(package)
        own = [path for path in paths if not toolkit_part(posixpath.basename(path))]
        code = [path for path in own if has_kernels(analysis, path)]
        code = code or [path for path in own if is_listed and has_gpu_code(analysis, path) == "CUDA"]
        code = [path for path in code if analysis.store.get(path).header.kind == "library"]
        if not code:
            return ()

        def weight(path: str) -> tuple[bool, bool, int]:
            use = uses.get(analysis.ref(path))
            return use is not None and use.reach <= Reach.GUARDED, use is not None, analysis.size(path)

        main = max(code, key=weight)
        return (main,) if analysis.ref(main) in uses else (main, *variant_groups(code).get(main, ()))

    def _entry_to(self, code: str, package: Package, process: Process) -> str:
        """The file to open for some GPU code. A library may rely on the search path of the extension that links it."""
        store = self._analysis.store
        if any(member.file is store.get(code) for member in process.loaded()):
            return code
        files = ((path, store.find(path)) for path in self._analysis.records.native_files(package))
        linking = (path for path, file in files if file and posixpath.basename(code) in file.linkage.needed)
        return next((path for path in linking if store.get(path).is_extension), code)

    def _process_after_import(self, package: Package) -> Process:
        processes = self._survey.processes
        if self._survey.is_of_named_imports:
            return processes[-1][1]
        own = (process for module, process in processes if module in package.modules)
        return max(own, key=lambda process: len(process.loaded()), default=None) or self._loads.python

    def _is_preloaded(self, package: Package) -> bool:
        """Whether NVIDIA's wheels are loaded for a package before its GPU code, in a way that the walk did not see."""
        # One that requires them has its own way of finding them. Of the listed ones it is known whether they do.
        if loading_of(package) is UNLISTED:
            return any(line.lower().startswith(("nvidia", "cuda-toolkit")) for line in package.requires)
        script, function = self._analysis.target.imports.script, loading_of(package).preloader
        if script is None or function is None:
            return False
        text = script.text or self._analysis.tree.read_text(script.path) or ""
        return re.search(rf"(?m)^[^#\n]*\b{function}\(", text) is not None
