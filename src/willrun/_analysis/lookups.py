"""Answers the import walk's questions about libraries by name, from the loader model."""

import posixpath
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from willrun._analysis.files import TargetFiles
from willrun._knowledge.cuda.libraries import is_driver_library, toolkit_part
from willrun._loader.platform import GLIBC_PARTS

if TYPE_CHECKING:
    from willrun._loader.search import Search

_LINKER_FOLDERS = ("/usr/local/lib", "/usr/local/lib64", "/usr/lib", "/lib")


class Lookups:
    """The libraries of the machines that share one walk. It answers only where it is sure, and they all agree."""

    def __init__(self, files: TargetFiles, searches: Callable[[], Sequence["Search"]]) -> None:
        self._files = files
        self._searches = searches

    def lacks(self, name: str) -> bool:
        """Whether `dlopen` surely finds no file of this name."""
        if not self._on_linux or name in self._shipped or GLIBC_PARTS.fullmatch(name) or _is_nvidias(name):
            return False
        return all(names is not None and name not in names for names in self._within_reach)

    def find_library(self, stem: str) -> str | Literal[False] | None:
        """What `ctypes.util.find_library` returns: a name, or None. False if that is not known."""
        start = f"lib{stem}."
        if not self._on_linux or _is_nvidias(f"{start}so") or GLIBC_PARTS.fullmatch(f"{start}so.1"):
            return False
        answers: set[str | Literal[False] | None] = set()
        for search, names in zip(self._searches(), self._within_reach, strict=True):
            # It asks `ldconfig` first. Then it has a compiler or linker search, if one is installed.
            listed = search.described_libraries or () if search.described else search.platform.cache
            cached = max((name for name in listed if name.startswith(f"{start}so")), key=len, default=None)
            may_be_linked = names is None or any(name.startswith(start) for name in names)
            answers.add(cached or (False if may_be_linked else None))
        return answers.pop() if len(answers) == 1 else False

    @cached_property
    def _on_linux(self) -> bool:
        return all(search.machine.system.os == "linux" for search in self._searches())

    @cached_property
    def _shipped(self) -> set[str]:
        """The libraries in packages. One that is loaded already answers to its name."""
        target, records = self._files.target, self._files.records
        paths = (path for package in (*target.packages, *target.neighbours) for path in records.native_files(package))
        return {posixpath.basename(path) for path in (*paths, *target.loose)}

    @cached_property
    def _within_reach(self) -> list[set[str] | None]:
        """For each machine, the names of all files that a search might meet; None if they are not known."""
        return list(map(self._names, self._searches()))

    def _names(self, search: "Search") -> set[str] | None:
        if search.described and search.described_libraries is None:
            return None
        tree, interpreter = search.tree, self._files.target.imports.interpreter
        folders = [look.folder for look in search.looks(None, None) if look.source not in ("cache", "profile")]
        # The interpreter and its ctypes module may have search paths of their own, as conda's do.
        folders += [f"{interpreter.prefix}/lib", *map(posixpath.dirname, interpreter.stdlib)]
        dynamic = [f"{at}/{name}" for at in interpreter.stdlib for name in tree.entries(at) if "_ctypes." in name]
        for path in filter(None, (interpreter.executable, *dynamic)):
            file, origin = search.store.find(path), posixpath.dirname(tree.resolve(path))
            for entry in (*file.linkage.rpath, *file.linkage.runpath) if file else ():
                folders.append(entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
        folders += search.variables.get("LIBRARY_PATH", "").split(":")
        folders += () if search.described else _LINKER_FOLDERS
        names = set(search.described_libraries or () if search.described else search.platform.cache)
        names.update(map(posixpath.basename, search.variables.get("LD_PRELOAD", "").replace(":", " ").split()))
        return names.union(*(tree.entries(posixpath.normpath(folder)) for folder in folders if folder.startswith("/")))


def _is_nvidias(name: str) -> bool:
    """A machine that is named by its driver or toolkit has libraries that no folder shows."""
    return is_driver_library(name) or toolkit_part(name) is not None
