"""Gathers what surrounds each loader fault, and has the rules judge it."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._knowledge.cuda.libraries import is_optional_library
from willrun._knowledge.import_quirks import BRIDGE_SYMBOLS
from willrun._knowledge.windows import visual_runtime
from willrun._loader.platform import is_system_path
from willrun._model.environment import all_required
from willrun._model.faults import Fault, MissingLibrary, MissingSymbols, UnknownLibrary, Unreadable
from willrun._model.findings import Finding, Skipped
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, Use
from willrun._rules.libraries.cuda import cpu_counterpart, is_cuda_library
from willrun._rules.libraries.from_objects import check_link
from willrun._rules.libraries.rule import judge_faults

_USUAL_FOLDERS = ("/usr/local/lib", "/usr/local/lib64", "/usr/local/cuda/lib64", "/opt/rocm/lib")
_MAX_NAMED = 4


def check_libraries(analysis: Analysis, survey: Survey) -> Iterator[Finding | Skipped]:
    """Judge every fault that the loader model met."""
    at_hand = LibraryIndex(analysis)
    faults: list[tuple[Fault, Use]] = []
    uninstalled: list[tuple[MissingLibrary, Use]] = []
    examined = {fault: at_hand.with_near_misses(fault) for fault in survey.faults if isinstance(fault, MissingLibrary)}
    self_loaded = _loaded_by_their_package(analysis, [(each, survey.faults[fault]) for fault, each in examined.items()])
    for fault, use in survey.faults.items():
        if use.reach is Reach.LATER and use.root in self_loaded:
            use = replace(use, reach=Reach.UNUSED)
        blocking = use.reach is Reach.REQUIRED
        if isinstance(fault, Unreadable):
            yield Skipped(file=fault.file.name, reason=fault.reason, blocking=blocking)
        elif isinstance(fault, UnknownLibrary) and analysis.machine.system.runtime_libraries:
            if not _is_part_of_python(fault.file, analysis):
                missing = MissingLibrary(file=fault.file, name=fault.name, looked=fault.looked)
                uninstalled.append((at_hand.with_near_misses(missing), use))
        elif isinstance(fault, UnknownLibrary) and not visual_runtime(fault.name):
            reason = f"it needs {fault.name}, and the machine's libraries are not known"
            yield Skipped(file=fault.file.name, reason=reason, blocking=blocking)
        elif isinstance(fault, MissingLibrary):
            missing = examined[fault]
            if use.reach is Reach.LATER and use.root.package and is_optional_library(fault.name):
                use = replace(use, reach=Reach.UNUSED)
            elif use.reach is Reach.LATER and use.root.package and not is_cuda_library(fault.name):
                from willrun._rules.libraries.optional import is_always_guarded

                use = replace(use, reach=Reach.UNUSED) if is_always_guarded(analysis, use.root) else use
            # Whatever loads an unused library would load its neighbours first.
            if use.reach is not Reach.UNUSED or not any(ref.package for ref in missing.elsewhere):
                faults.append((missing, use))
        elif use.reach is Reach.LATER and _is_bridge(fault, use):
            faults.append((fault, replace(use, reach=Reach.UNUSED)))
        elif not (isinstance(fault, MissingSymbols) and fault.file.base.endswith(".node")):  # Node.js supplies those.
            faults.append((fault, use))
    yield from judge_faults(faults, analysis.context)
    if uninstalled:
        from willrun._rules.libraries.uninstalled import judge_uninstalled

        yield from judge_uninstalled(uninstalled, analysis.context)


def _loaded_by_their_package(analysis: Analysis, missing: list[tuple[MissingLibrary, Use]]) -> set[FileRef]:
    """The files that no import reached, and that their package loads only after opening a library for them."""
    later = [(fault, use.root) for fault, use in missing if use.reach is Reach.LATER and use.module is None]
    if not later:
        return set()
    from willrun._rules.libraries.optional import is_opened_by_package

    return {root for fault, root in later if is_opened_by_package(analysis, fault)}


def _is_part_of_python(file: FileRef, analysis: Analysis) -> bool:
    """Whether a file is part of Python, of which another distribution would have its own build."""
    folders = tuple(f"{folder}/" for folder in analysis.target.imports.interpreter.stdlib)
    return file.package is None and file.path.startswith(folders) and "-packages/" not in file.path


def _is_bridge(fault: Fault, use: Use) -> bool:
    """Whether a file lacks only symbols of a package that its own does not require."""
    if not isinstance(fault, MissingSymbols):
        return False
    required = all_required(filter(None, [use.package]))
    starts = tuple(start for start, supplier in BRIDGE_SYMBOLS.items() if supplier not in required)
    return all(each.symbol.startswith(starts) for each in fault.symbols)


def library_stem(name: str) -> str:
    """A library's name without its version, and without the hash that wheel builders add."""
    stem = re.sub(r"[-.][0-9a-f]{8}(?=[-.])", "", posixpath.basename(name)).partition(".so")[0]
    return re.sub(r"(?<=[a-z])-?\d+(?:\.\d+)+[a-z]?$", "", stem)


class LibraryIndex:
    """The libraries that are at hand, on the loader's path or off it."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._folders: dict[str, dict[str, list[str]]] = {}

    def _in_folder(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._folders:
            names = self._analysis.tree.entries(folder)
            self._folders[folder] = _by_stem([f"{folder}/{name}" for name in names if ".so" in name])
        return self._folders[folder]

    @cached_property
    def _installed(self) -> dict[str, list[str]]:
        analysis = self._analysis
        paths = [*analysis.target.loose]
        paths += [p for package in analysis.context.packages for p in analysis.records.native_files(package)]
        return _by_stem([path for path in paths if ".so" in path])

    def _candidates(self, fault: MissingLibrary, stem: str) -> list[str]:
        """The paths of files that may be the library, in any version."""
        analysis = self._analysis
        folders = [look.folder for look in fault.looked if look.source not in ("cache", "profile")]
        home = posixpath.dirname(analysis.tree.resolve(fault.file.path))
        # A program may be shipped with its libraries and no RPATH.
        nearby = (home, posixpath.join(posixpath.dirname(home), "lib"))
        folders += [folder for folder in nearby if not is_system_path(f"{folder}/")]
        paths = list(self._installed.get(stem, ()))
        if not analysis.described:
            cache = analysis.search(None).platform.cache
            paths += [path for name, files in cache.items() if name.startswith(stem) for path in files]
            folders += _USUAL_FOLDERS
            folders += [f"/usr/local/{name}/lib64" for name in analysis.tree.entries("/usr/local") if "cuda" in name]
        if prefix := analysis.target.imports.interpreter.prefix:
            folders.append(f"{prefix}/lib")
        return paths + [path for folder in dict.fromkeys(folders) for path in self._in_folder(folder).get(stem, ())]

    def with_near_misses(self, fault: MissingLibrary) -> MissingLibrary:
        """The fault with the copies that the loader does not see, and the library's other versions."""
        analysis, stem = self._analysis, library_stem(fault.name)
        paths = [path for path in self._candidates(fault, stem) if not analysis.search(None).is_other_toolkit(path)]
        passed_over = {ref.path for ref, _ in fault.foreign}
        same: dict[object, FileRef] = {}
        other: dict[object, FileRef] = {}
        for path in sorted(dict.fromkeys(paths), key=lambda path: posixpath.basename(path) != fault.name):
            file = analysis.store.find(path) if library_stem(path) == stem and path not in passed_over else None
            if file is None or file.header.archs != (analysis.search(None).platform.arch,) or "/stubs/" in path:
                continue
            if posixpath.basename(path) == fault.name or file.linkage.soname == fault.name:
                same.setdefault(file, analysis.ref(path))
            else:
                soname = posixpath.join(posixpath.dirname(path), file.linkage.soname or "")
                other.setdefault(file, analysis.ref(soname if analysis.tree.is_file(soname) else path))
        halves = self._installed.get(cpu_counterpart(fault.name) or "", [])
        return replace(
            fault,
            counterpart=analysis.ref(halves[0]) if halves else None,
            elsewhere=tuple(same.values())[:_MAX_NAMED],
            relatives=tuple(other.values())[:_MAX_NAMED],
        )


def _by_stem(paths: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in paths:
        found.setdefault(library_stem(path), []).append(path)
    return found


CHECKS = (check_link, check_libraries)
