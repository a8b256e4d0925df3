"""Judges the native files that no import loads: those that the user names, and packages' optional parts."""

import posixpath
import re
from collections.abc import Sequence

from willrun._analysis.analysis import Analysis
from willrun._analysis.compile_caches import cached_binaries
from willrun._analysis.loading import Loading
from willrun._binary.store import NativeFile
from willrun._knowledge.variants import variant_groups
from willrun._loader.process import Process
from willrun._model.environment import Package
from willrun._model.loads import Reach

_TEST_PROGRAM = re.compile(r"/tests?/[^/.]+\Z")


def without_test_programs(paths: Sequence[str]) -> list[str]:
    """No use of a package starts the programs of its own test suite. torch ships over a hundred."""
    return [path for path in paths if not _TEST_PROGRAM.search(path)]


class Unimported:
    """`home` is the process that importing the files' package leaves behind."""

    def __init__(self, analysis: Analysis, loading: Loading) -> None:
        self._analysis = analysis
        self._loading = loading

    def judge_files(self, paths: Sequence[str], home: Process | None, *, named: bool) -> None:
        """`named` files are the target itself, so they must load."""
        loading, store = self._loading, self._analysis.store
        files = self._readable(paths if named else without_test_programs(paths), named=named)
        in_use = any(file in loading.seen for file in files.values())
        needed = {name for file in files.values() for name in file.linkage.needed}
        groups = variant_groups(list(files))
        system_folders = self._system_folders(paths) if named and self._analysis.target.kind == "folder" else ()

        def order(path: str) -> tuple[bool, bool]:
            # A library that another one needs is judged in that one's context.
            file = files[path]
            return posixpath.basename(path) in needed or file.linkage.soname in needed, not file.is_extension

        for path in sorted(files, key=order):
            file, variants = files[path], groups.get(path, ())
            if file in loading.seen or any(store.find(other) in loading.seen for other in variants):
                continue
            if file.header.kind not in ("library", "program"):
                continue
            reach = Reach.REQUIRED if named else self._optional_reach(path, file, in_use=in_use)
            if file.header.kind == "library" and posixpath.dirname(path).startswith(system_folders):
                reach = Reach.UNUSED  # Below the system's libraries lie programs' plugins and private parts.
            if reach is None:
                continue
            if file.header.kind == "program":
                loading.start(file, path, reach)
            else:
                loading.open_library(home, path, reach, variants)

    def judge_cache(self, package: Package, home: Process | None) -> None:
        """What the package compiled on an earlier run."""
        for path in cached_binaries(self._analysis, package):
            if self._analysis.store.find(path):  # What a stopped build left behind is compiled again.
                self._analysis.adopt(path, package)
                self._loading.open_library(home, path, Reach.LATER)

    def _system_folders(self, paths: Sequence[str]) -> tuple[str, ...]:
        """Those of the loader's default folders that hold some of these files, each with a final slash."""
        resolve = self._analysis.tree.resolve
        defaults = set(map(resolve, self._loading.python.search.platform.default_folders))
        return tuple(f"{folder}/" for folder in set(map(posixpath.dirname, paths)) if resolve(folder) in defaults)

    def _readable(self, paths: Sequence[str], *, named: bool) -> dict[str, NativeFile]:
        """The others are opened all the same, so that the reason becomes a fault."""
        files = {}
        for path in paths:
            if file := self._analysis.store.find(path):
                files[path] = file
            elif path not in self._loading.unreadable:
                self._loading.open_library(None, path, Reach.REQUIRED if named else Reach.UNUSED)
        return files

    def _optional_reach(self, path: str, file: NativeFile, *, in_use: bool) -> Reach | None:
        """How much a package depends on a file; None if it is not to be judged."""
        analysis = self._analysis
        interpreter, package = analysis.target.imports.interpreter, analysis.ref(path).package
        if package is not None and package.conda_record and not package.modules:
            # Conda's native packages are there for others to link. Only their programs stand alone.
            if file.header.kind != "program" or not posixpath.dirname(path).endswith("/bin"):
                return None
            return Reach.UNUSED if interpreter.executable else Reach.REQUIRED
        if file.is_extension:
            suffix = "." + posixpath.basename(path).partition(".")[2]
            return Reach.LATER if not interpreter.suffixes or suffix in interpreter.suffixes else None
        for_others = package is not None and not package.modules and file.header.kind == "library"
        return Reach.UNUSED if in_use or for_others else Reach.LATER
