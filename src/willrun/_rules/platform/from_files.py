"""Gathers what the files of a wheel need beyond its platform tag, whatever the machine has."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from willrun._analysis.analysis import Analysis
from willrun._analysis.extent import optional_imports
from willrun._analysis.survey import Survey
from willrun._binary.image import Image, lasting
from willrun._binary.store import NativeFile
from willrun._binary.symbols import Bindings
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._knowledge.cuda.libraries import is_driver_library
from willrun._knowledge.wheel_policies import Policy, oldest_tags, policy_of
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError
from willrun._model.faults import Look, MissingLibrary, MissingVersions
from willrun._model.findings import Finding
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, Use
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.libraries.missing import is_left_to_dependencies
from willrun._rules.platform.tags import Excess, judge_tag
from willrun._target.wheels import interpreter_for

_ORIGIN = re.compile(r"\$(?:ORIGIN\b|\{ORIGIN\})")
_OTHER_GPU_LIBRARY = re.compile(r"lib(?:amdhip|hip|hsa-|roc[a-z]{3}|rccl|MIOpen|ze_loader|OpenCL|vulkan)")
"""What comes with the drivers of AMD and Intel, or finds a driver. From general knowledge."""
_FPECTL = "PyFPE_jbuf"
"""Only a Python 2 or 3.6 that was built with a rare option has it. PEP 513 forbids it."""


def check_tag(analysis: Analysis, survey: Survey) -> Iterator[Finding]:
    """Hold a wheel that the user named to its own tag."""
    for package in analysis.target.packages:
        wheel = _Wheel(analysis, survey, package)
        tags = oldest_tags(package.tags)
        for tag in tags:
            excesses = list(wheel.excesses(policy_of(tag), is_only_arch=len({each.arch for each in tags}) == 1))
            if excesses := wheel.with_real_reach([excess for excess in excesses if not wheel.fails_here(excess)]):
                # A wheel that links a dependency's libraries runs on no older system than that does.
                is_spared = analysis.machine_is_named or wheel.links_dependencies(policy_of(tag))
                yield judge_tag(tag, excesses, spare_old_tags=is_spared)


class _Wheel:
    """The ELF files of one wheel, and why each is loaded."""

    def __init__(self, analysis: Analysis, survey: Survey, package: Package) -> None:
        self._analysis, self._survey, self._package = analysis, survey, package

    @cached_property
    def _files(self) -> dict[FileRef, NativeFile]:
        analysis = self._analysis
        found = ((path, analysis.store.find(path)) for path in analysis.records.native_files(self._package))
        return {analysis.ref(path): file for path, file in found if file and file.header.format == "elf"}

    @cached_property
    def _uses(self) -> dict[FileRef, Use]:
        """With named imports, only what they load."""
        survey = self._survey
        uses = {ref: Use(file=ref, root=ref, reach=Reach.UNUSED) for ref in self._files}
        uses = {} if survey.is_of_named_imports else uses
        for use in sorted((*survey.faults.values(), *survey.uses.values()), key=lambda use: -use.reach):
            if use.file in self._files:
                uses[use.file] = use
        return uses

    @cached_property
    def _by_name(self) -> dict[str | None, list[FileRef]]:
        found: dict[str | None, list[FileRef]] = {}
        for ref, file in self._files.items():
            for name in {ref.base, file.linkage.soname}:
                found.setdefault(name, []).append(ref)
        return found

    @cached_property
    def _inherited_folders(self) -> set[str]:
        """An RPATH also serves the libraries that a file loads."""
        entries = ((ref, entry) for ref, file in self._files.items() for entry in file.linkage.rpath)
        return {posixpath.normpath(_expanded(entry, ref)) for ref, entry in entries}

    @cached_property
    def _in_other_wheels(self) -> set[str]:
        """The libraries of the Python packages in the environment behind the wheel."""
        packages = (each for each in self._analysis.target.neighbours if each.modules or not each.conda_record)
        return {posixpath.basename(path) for each in packages for path in self._analysis.records.native_files(each)}

    def excesses(self, policy: Policy, *, is_only_arch: bool) -> Iterator[Excess]:
        arch = interpreter_for([f"py3-none-linux_{policy.tag.arch}"]).cpu_arch
        for ref, use in self._uses.items():
            file = self._files[ref]
            if arch and arch not in file.header.archs:
                # Some wheels carry helpers for other processors.
                if is_only_arch and use.reach is Reach.REQUIRED and file.header.archs:
                    yield Excess(use=use, kind="arch", name=file.header.archs[0])
            elif file.header.kind in ("library", "program"):
                yield from self._libraries(file, use, policy)
                yield from self._versions(file, use, policy)
                with suppress(UnreadableError):  # The checks that need the same tables report it.
                    yield from _symbols(file, use, policy)
                    yield from _features(file, use)

    def _libraries(self, file: NativeFile, use: Use, policy: Policy) -> Iterator[Excess]:
        entries = (*file.linkage.rpath, *file.linkage.runpath)
        folders = [_expanded(entry, use.file) for entry in entries]
        outside = tuple(entry for entry in entries if entry.startswith("/"))
        for name in file.linkage.needed:
            if policy.has_library(name):
                continue
            if copies := self._by_name.get(posixpath.basename(name)):
                if name.startswith("/") or not any(self._is_reached(copy, use, name, folders) for copy in copies):
                    yield Excess(use=use, kind="unreached", name=name, outside=outside)
            elif not self._comes_from_elsewhere(name, use, folders):
                yield Excess(use=use, kind="library", name=name, outside=outside)

    def _is_reached(self, copy: FileRef, use: Use, name: str, folders: list[str]) -> bool:
        """Whether the loader gets the wheel's own copy of a library: by a search path, or as it is already loaded."""
        searched = {*map(posixpath.normpath, folders), *self._inherited_folders}
        if posixpath.dirname(copy.path) in searched or _ORIGIN.match(name) or use.reach is Reach.UNUSED:
            return True
        loaded = self._uses.get(copy)
        return loaded is not None and (loaded.module is not None or loaded.root != copy)

    def _comes_from_elsewhere(self, name: str, use: Use, folders: list[str]) -> bool:
        """Whether a library is the GPU vendor's, which other rules look for, or that of a declared dependency."""
        if is_driver_library(name) or is_cuda_library(name) or _OTHER_GPU_LIBRARY.match(name):
            return True
        return self._comes_from_dependency(name, use, folders)

    def links_dependencies(self, policy: Policy) -> bool:
        return any(
            self._comes_from_dependency(name, use, [])
            for ref, use in self._uses.items()
            for name in self._files[ref].linkage.needed
            if not (policy.has_library(name) or name in self._by_name)
        )

    def _comes_from_dependency(self, name: str, use: Use, folders: list[str]) -> bool:
        looked = tuple(Look(folder, "RPATH") for folder in folders if folder.startswith(self._package.location))
        missing = MissingLibrary(file=use.file, name=name, looked=looked)
        return is_left_to_dependencies(missing, use, self._analysis.context) or name in self._in_other_wheels

    def _versions(self, file: NativeFile, use: Use, policy: Policy) -> Iterator[Excess]:
        for library, versions in file.linkage.version_needs:
            if policy.has_library(library) and library not in self._by_name:
                absent = (version for version in versions if not policy.has_version(version))
                yield from (Excess(use=use, kind="version", name=name, library=library) for name in absent)

    @cached_property
    def _lacking_here(self) -> set[tuple[FileRef, str]]:
        lacking = set()
        for fault in self._survey.faults:
            if isinstance(fault, MissingLibrary):
                lacking.add((fault.file, fault.name))
            elif isinstance(fault, MissingVersions):
                lacking.add((fault.file, fault.provider.name))
        return lacking

    def fails_here(self, excess: Excess) -> bool:
        """Whether the machine has the same lack, so that another rule reports it."""
        if excess.kind == "feature":
            features = self._analysis.machine.cpu.features
            return features is not None and excess.name not in features
        name = excess.library if excess.kind == "version" else excess.name
        return (excess.use.file, name) in self._lacking_here

    def with_real_reach(self, excesses: list[Excess]) -> list[Excess]:
        """The survey counts a submodule as optional while it works. Those that would fail may be the whole package."""
        traces = [trace for trace in self._survey.traces if trace.module.partition(".")[0] in self._tops]
        roots = {excess.use.root.path for excess in excesses}
        needed = {
            trace.module: {load.path for load in trace.loads if load.reach is Reach.REQUIRED and load.path in roots}
            for trace in traces
        }
        failing = {module for module, paths in needed.items() if paths}
        essential = failing - optional_imports(self._package, traces, failing)
        required = {path for module in essential for path in needed[module]}
        return [
            replace(excess, use=replace(excess.use, reach=Reach.REQUIRED))
            if excess.use.root.path in required or self._is_whole_purpose(excess.use)
            else excess
            for excess in excesses
        ]

    @cached_property
    def _tops(self) -> set[str]:
        return {module.partition(".")[0] for module in self._package.modules}

    def _is_whole_purpose(self, use: Use) -> bool:
        """Whether it is a command that the wheel installs, in a wheel with no extension module."""
        is_command = re.search(r"\.data/scripts/[^/]+$", use.root.path) is not None
        return is_command and not any(file.is_extension for file in self._files.values())


def _expanded(entry: str, ref: FileRef) -> str:
    return _ORIGIN.sub(lambda _: posixpath.dirname(ref.path), entry)


def _symbols(file: NativeFile, use: Use, policy: Policy) -> Iterator[Excess]:
    absent = {name: library for library in file.linkage.needed for name in policy.absent_symbols.get(library, ())}
    absent[_FPECTL] = ""
    for name in file.fact(_imported_among, tuple(sorted(absent))):
        yield Excess(use=use, kind="symbol", name=name, library=absent[name])


@lasting
def _imported_among(image: Image, names: tuple[str, ...]) -> list[str]:
    wanted = set().union(*Bindings(image).wanted().values())
    return [name for name in names if name.encode() in wanted]


def _features(file: NativeFile, use: Use) -> Iterator[Excess]:
    """Only what the file is marked with. A tag does not forbid instructions, and `--cpu` judges those."""
    if file.header.archs == ("x86_64",):
        marked = file.fact(_declared_features) - (lookup_cpu("x86-64").features or frozenset())
        yield from (Excess(use=use, kind="feature", name=name) for name in sorted(marked))


@lasting
def _declared_features(image: Image) -> frozenset[str]:
    code = image.code()
    return code.declared() if code else frozenset()
