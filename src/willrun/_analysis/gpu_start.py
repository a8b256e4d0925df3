"""Follows each GPU package past its import, through what it opens when it first uses an NVIDIA GPU."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from string import Template

from willrun._analysis.analysis import Analysis
from willrun._analysis.gpu_choice import framework_files, has_gpu_code, has_kernels
from willrun._analysis.gpu_versions import built_with
from willrun._analysis.loading import LoadSimulator
from willrun._analysis.survey import Survey
from willrun._binary.gpu.names import named_libraries
from willrun._knowledge.cuda.cudnn import cudnn_parts
from willrun._knowledge.cuda.libraries import toolkit_library, toolkit_part
from willrun._knowledge.cuda.loading import UNLISTED, loading_of
from willrun._knowledge.frameworks import framework_of
from willrun._knowledge.variants import variant_groups
from willrun._loader.link_map import Opening
from willrun._loader.process import Process
from willrun._loader.search import Loaded
from willrun._model.environment import Package, canonical
from willrun._model.errors import UnreadableError
from willrun._model.faults import Fault, MissingLibrary, MissingSymbols
from willrun._model.gpu_start import BuiltWith, GpuStart
from willrun._model.loads import Load, Reach
from willrun._model.usage import Use
from willrun._model.versions import numbers

_CUDNN = re.compile(r"libcudnn(?:-[0-9a-f]{8})?\.so.*")


def with_gpu_starts(analysis: Analysis, survey: Survey) -> Survey:
    """The survey with the start of each GPU package, and without the faults that those account for."""
    simulator = _Simulator(analysis, survey)
    starts = {package: start for package in _packages(analysis, survey) if (start := simulator.start(package))}
    uses = {start.code: Use(file=start.code, root=start.code, reach=Reach.LATER) for start in starts.values()}
    faults = {}
    for fault, use in survey.faults.items():
        start = starts.get(use.root.package) if use.root.package and use.reach is not Reach.REQUIRED else None
        if start is None:
            faults[fault] = use
        elif (reach := _reach_beside(start, fault, use)) is not None:
            faults[fault] = replace(use, reach=reach)
    added = {ref: use for ref, use in uses.items() if ref not in survey.uses}
    return replace(survey, uses={**survey.uses, **added}, faults=faults, gpu_starts=tuple(starts.values()))


def _packages(analysis: Analysis, survey: Survey) -> list[Package]:
    """The packages whose files are loaded without a failure, and their GPU plugins."""
    loaded = {use.file.package for use in survey.uses.values()}
    failing = {use.root.package for use in survey.faults.values() if use.reach is Reach.REQUIRED}
    plugins = "|".join({framework_of(canonical(package.name)).plugins for package in loaded - failing if package})
    packages = (each for each in analysis.context.packages if each not in failing)
    return [each for each in packages if each in loaded or re.fullmatch(plugins, canonical(each.name))]


def _reach_beside(start: GpuStart, fault: Fault, use: Use) -> Reach | None:
    """How much a fault in a package's optional file still matters. None if the package's start accounts for it."""
    is_knock_on = isinstance(fault, MissingSymbols) and fault.preceded
    if use.root == start.code and (_stops_start(fault) or is_knock_on):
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
        if is_preloaded:
            for name in self._analysis.store.get(paths[0]).linkage.needed:
                if name in self._in_wheels:
                    process.open(self._in_wheels[name])
        load = Load(kind="library", path=paths[0], name=paths[0], reach=Reach.REQUIRED, alternatives=paths[1:])
        self._loads.load(process, load, None)
        opening = self._openings[-1]
        if opening.root is None or opening.root.ref is None:
            return None
        wheels = self._in_wheels if loading_of(package).finds_wheels or is_preloaded else {}
        return _Opener(self._analysis, package, process, opening, wheels).start()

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

    def _process_after_import(self, package: Package) -> Process:
        processes = self._survey.processes
        if self._survey.is_of_named_imports:
            return processes[-1][1]
        own = (process for module, process in processes if module in package.modules)
        return max(own, key=lambda process: len(process.loaded()), default=None) or self._loads.python

    def _is_preloaded(self, package: Package) -> bool:
        """Whether the script that is judged calls the function that loads NVIDIA's wheels for a package."""
        script, function = self._analysis.target.imports.script, loading_of(package).preloader
        if script is None or function is None:
            return False
        text = script.text or self._analysis.tree.read_text(script.path) or ""
        return re.search(rf"(?m)^[^#\n]*\b{function}\(", text) is not None


class _Opener:
    """Opens the libraries that one package asks for by name, once its GPU code is in the process."""

    def __init__(
        self, analysis: Analysis, package: Package, process: Process, code: Opening, wheels: dict[str, str]
    ) -> None:
        """`wheels` has the paths of the libraries that the package finds by a search of its own."""
        assert code.root is not None and code.root.file is not None
        self._analysis, self._package, self._process, self._wheels = analysis, package, process, wheels
        self._row, self._code, self._root, self._file = loading_of(package), code, code.root, code.root.file
        self._libraries: dict[str, str] = {}
        self._members = list(code.scope)
        self._cudnn: Loaded | None = None
        self._is_complete = True

    def start(self) -> GpuStart:
        assert self._root.ref is not None
        linked = {name for member in self._code.scope if member.file for name in member.file.linkage.needed}
        self._libraries |= {name: name for name in linked if toolkit_part(name)}
        built = built_with(self._analysis, self._package, (*self._libraries, *self._strings))
        faults = [*self._code.faults, *self._open_all(self._row.needs, built)]
        partial = list(self._open_all(self._row.wants, built))
        return GpuStart(
            package=self._package,
            code=self._root.ref,
            built_with=built,
            faults=_telling(faults),
            partial_faults=_telling(partial),
            libraries=self._libraries,
            cudnn=self._cudnn.ref if self._cudnn else None,
            is_complete=self._is_complete,
        )

    @cached_property
    def _strings(self) -> frozenset[str]:
        if self._row.names == "strings":
            with suppress(UnreadableError):
                return self._file.fact(named_libraries)
        return frozenset()

    @cached_property
    def _caller(self) -> Loaded:
        """The object whose search path counts."""
        pattern = re.compile(self._row.caller)
        for member in self._process.loaded():
            if member.ref and pattern.fullmatch(member.ref.base):
                return member
        paths = self._analysis.records.native_files(self._package)
        path = next((path for path in paths if pattern.fullmatch(posixpath.basename(path))), None)
        return (self._process.open(path).root if path else None) or self._root

    def _open_all(self, stems: Sequence[str], built: BuiltWith) -> Iterator[Fault]:
        """Open the libraries, and then the parts of any cuDNN that has come in."""
        for stem in stems:
            if not any(name.startswith(f"lib{stem}.so") for name in self._libraries):
                yield from self._open_one_of(self._names(stem, built))
        entry = next((member for member in self._members if member.ref and _CUDNN.fullmatch(member.ref.base)), None)
        if entry and entry.ref and entry.file and self._cudnn is None:
            self._cudnn = entry
            major = numbers((entry.file.linkage.soname or entry.ref.base).partition(".so")[2])
            for name in cudnn_parts(major[0]) if major else ():
                self._libraries[name] = name
                opening = self._open(name, entry)
                yield from opening.faults
                self._cudnn = opening.root if opening.root and opening.root.ref and "_ops" in name else self._cudnn

    def _names(self, stem: str, built: BuiltWith) -> dict[str, str]:
        """The names under which the package asks for a library, each with the file that serves. Any one will do."""
        if self._row.names == "strings":
            return {name: name for name in sorted(self._strings, reverse=True) if name.startswith(f"lib{stem}.so")}
        if stem == "cudnn":
            name = f"libcudnn.so.{built.cudnn[0]}" if built.cudnn else None
        else:
            name = toolkit_library(stem, built.cuda)
        if name is None:
            # An old toolkit lacks some of the later libraries, but every one has cuBLAS.
            self._is_complete &= stem != "cudnn" and toolkit_library("cublas", built.cuda) is not None
            return {}
        return {f"lib{stem}.so" if self._row.names == "unversioned" else name: name}

    def _open_one_of(self, names: dict[str, str]) -> list[Fault]:
        self._libraries |= names
        failures = []
        for name in names:
            opening = self._open(self._wheels.get(name, name), self._caller)
            if opening.root is None and (path := self._in_own_folders(name)):
                opening = self._open(path, self._caller)
            if opening.root is not None:
                return opening.faults
            failures.append(opening.faults)
        return failures[0] if failures else []

    def _in_own_folders(self, name: str) -> str | None:
        analysis = self._analysis
        folders = (Template(folder).safe_substitute(analysis.context.variables) for folder in self._row.folders)
        paths = (f"{folder}/{name}" for folder in folders if folder.startswith("/"))
        usable = (path for path in paths if not self._process.search.is_other_toolkit(path))
        return None if analysis.described else next(filter(analysis.tree.is_file, usable), None)

    def _open(self, name: str, caller: Loaded) -> Opening:
        opening = self._process.open(name, caller=caller, lazy=True)
        self._process.check(opening)
        self._members += opening.scope
        return opening


def _telling(faults: Sequence[Fault]) -> tuple[Fault, ...]:
    return tuple(dict.fromkeys(filter(_stops_start, faults)))


def _stops_start(fault: Fault) -> bool:
    """Whether a fault surely stops a load. A plugin's host supplies some symbols, so only NVIDIA's count."""
    if not isinstance(fault, MissingSymbols):
        return True
    libraries = (fault.file.base, *(symbol.supplier.name for symbol in fault.symbols if symbol.supplier))
    return not (fault.preceded or fault.lazy) and any(map(toolkit_part, libraries))
