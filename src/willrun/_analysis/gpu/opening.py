"""Opens the libraries that a package asks for by name, once its GPU code is in the process."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from string import Template

from willrun._analysis.analysis import Analysis
from willrun._analysis.gpu.values import BuiltWith, GpuStart
from willrun._analysis.gpu.versions import built_with
from willrun._binary.gpu.names import named_libraries
from willrun._knowledge.cuda.cudnn import cudnn_parts
from willrun._knowledge.cuda.libraries import toolkit_library, toolkit_part
from willrun._knowledge.cuda.loading import loading_of
from willrun._loader.link_map import Opening
from willrun._loader.process import Process
from willrun._loader.search import Loaded
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError
from willrun._model.faults import Fault, MissingSymbols
from willrun._model.versions import numbers

_CUDNN = re.compile(r"libcudnn(?:-[0-9a-f]{8})?\.so.*")


class LibraryOpener:
    """Follows one package from the opening of its GPU code to its start."""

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
            faults=_stopping(faults),
            partial_faults=_stopping(partial),
            libraries=self._libraries,
            cudnn=self._cudnn.ref if self._cudnn else None,
            # Toolkits before 10.1 have no cuBLASLt.
            is_complete=all(self._has_asked_for(stem) for stem in self._row.needs if stem != "cublasLt"),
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

    def _has_asked_for(self, stem: str) -> bool:
        return any(name.startswith(f"lib{stem}.so") for name in self._libraries)

    def _open_all(self, stems: Sequence[str], built: BuiltWith) -> Iterator[Fault]:
        """Open the libraries, and then the parts of any cuDNN that has come in."""
        for stem in stems:
            if not self._has_asked_for(stem):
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
        return {f"lib{stem}.so" if self._row.names == "unversioned" else name: name} if name else {}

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


def _stopping(faults: Sequence[Fault]) -> tuple[Fault, ...]:
    return tuple(dict.fromkeys(filter(stops_start, faults)))


def stops_start(fault: Fault) -> bool:
    """Whether a fault surely stops a load. A plugin's host supplies some symbols, so only NVIDIA's count."""
    if not isinstance(fault, MissingSymbols):
        return True
    libraries = (fault.file.base, *(symbol.supplier.name for symbol in fault.symbols if symbol.supplier))
    return not (fault.preceded or fault.lazy) and any(map(toolkit_part, libraries))
