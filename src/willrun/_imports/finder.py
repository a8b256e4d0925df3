"""Python's rules for finding the file of a module."""

import re
import sys
from collections.abc import Iterable
from typing import Literal, NamedTuple

from willrun._imports.dependencies import Dependencies
from willrun._knowledge.import_quirks import BUILT_IN_MODULES, FORMER_STDLIB, PYTHON2_MODULES, WINDOWS_MODULES
from willrun._knowledge.packages.modules import removal_of
from willrun._model.environment import canonical
from willrun._model.versions import numbers
from willrun._target.base import ImportPath
from willrun._tree import Kind

_EXTENSION = re.compile(r"(\w+)(?:\.(?:abi3|cpython-|cp\d|pypy|graalpy)[\w-]*)?\.(?:so|pyd)")


class Spec(NamedTuple):
    """Where and what a module is. A `foreign` one is an extension for another Python.

    An `opaque` one may well exist at run time, although no file shows it.
    """

    kind: Literal["source", "extension", "foreign", "bytecode", "namespace", "stdlib", "opaque", "absent"]
    path: str = ""
    folders: tuple[str, ...] = ()
    """A package's `__path__`."""


ABSENT = Spec("absent")
OPAQUE = Spec("opaque")
STDLIB = Spec("stdlib")


class Finder:
    """Finds modules on one import path, from the listings of its folders."""

    def __init__(self, path: ImportPath) -> None:
        self._path = path
        self._tree = path.tree
        self._extensions: dict[str, dict[str, list[str]]] = {}
        listed = {name.partition(".")[0] for folder in path.interpreter.stdlib for name in path.tree.entries(folder)}
        version = path.interpreter.version
        if listed:
            self._stdlib = listed | BUILT_IN_MODULES
        elif version and version < (3, 8):
            # Backports such as `dataclasses` and `enum` must be found on the path there.
            self._stdlib = set(BUILT_IN_MODULES)
        else:
            self._stdlib = set(sys.stdlib_module_names)
        if path.interpreter.platform != "win32":
            self._stdlib -= WINDOWS_MODULES
        self._listed = bool(listed)

    def top_level(self, name: str) -> Spec:
        """Find a name without dots, in the standard library or on the path."""
        is_removed = self._is_removed(name)
        if name in self._stdlib and not is_removed:
            return STDLIB
        spec = self.below(name, self._path.folders)
        if is_removed:
            # setuptools has a hook that supplies its own copy.
            has_hook = name == "distutils" and self.search("_distutils_hack", self._path.folders) is not ABSENT
            return OPAQUE if has_hook else spec
        if spec.kind == "absent" and (name in sys.stdlib_module_names or name in FORMER_STDLIB):
            unlisted = not self._listed and name in sys.stdlib_module_names and name not in WINDOWS_MODULES
            return STDLIB if unlisted else OPAQUE
        return spec

    def releases(self, place: str) -> list[tuple[int, ...]]:
        """The versions of a package that have metadata in a folder. `place` is the folder and its canonical name."""
        folder, _, package = place.rpartition("/")
        records = (entry.split("-") for entry in self._tree.entries(folder) if entry.endswith(".dist-info"))
        return sorted(numbers(parts[1]) for parts in records if len(parts) > 1 and canonical(parts[0]) == package)

    def _is_removed(self, name: str) -> bool:
        """Say whether a name was in the standard library of an earlier Python, and is not in this one's."""
        version = self._path.interpreter.version or ()
        if name not in FORMER_STDLIB or version < (3,) or (self._listed and name in self._stdlib):
            return False
        row = removal_of(name)
        return row.holds_for(version) if row else name in PYTHON2_MODULES

    def below(self, name: str, folders: Iterable[str]) -> Spec:
        """Find a dotted name in its parent's folders, or where an editable install points."""
        spec = self.search(name.rpartition(".")[2], folders)
        if spec.kind in ("absent", "namespace"):
            if target := self._path.redirects.get(name):
                folder, _, last = target.rstrip("/").rpartition("/")
                return self.search(last, (folder,))
            if spec.kind == "absent" and any(key.startswith(f"{name}.") for key in self._path.redirects):
                return Spec("namespace")
        return spec

    def search(self, name: str, folders: Iterable[str]) -> Spec:
        """Find a name without dots in these folders."""
        portions = []
        foreign = None
        for folder in folders:
            folder = folder.rstrip("/")
            inner = f"{folder}/{name}"
            kind = self._tree.entries(folder or "/").get(name)
            if kind is Kind.DIRECTORY or (kind is Kind.LINK and self._tree.is_dir(inner)):
                if self._tree.listing_error(inner):  # Reading this fails too, and is reported.
                    return Spec("source", f"{inner}/__init__.py", (inner,))
                if spec := self._file(inner, "__init__"):
                    if spec.kind != "foreign":
                        return Spec(spec.kind, spec.path, (inner,))
                    foreign = foreign or spec
                portions.append(inner)
            if spec := self._file(folder, name):
                if spec.kind != "foreign":
                    return spec
                foreign = foreign or spec
        version = self._path.interpreter.version
        # Stubs are often kept in a folder beside their extension. As a namespace it would have none of the names.
        if foreign and not any(name.endswith(".py") for inner in portions for name in self._tree.entries(inner)):
            return foreign
        if portions and not (version and version < (3, 3)):
            return Spec("namespace", "", tuple(portions))
        return foreign or ABSENT

    def _file(self, folder: str, name: str) -> Spec | None:
        entries = self._tree.entries(folder or "/")
        built = self.extensions(folder).get(name)
        if built:
            for suffix in self._path.interpreter.suffixes:
                if name + suffix in built:
                    return Spec("extension", f"{folder}/{name}{suffix}")
            if not self._path.interpreter.suffixes:
                return Spec("extension", f"{folder}/{built[0]}")
        if entries.get(f"{name}.py", Kind.DIRECTORY) is not Kind.DIRECTORY:
            return Spec("source", f"{folder}/{name}.py")
        if f"{name}.pyc" in entries:
            return Spec("bytecode", f"{folder}/{name}.pyc")
        return Spec("foreign", f"{folder}/{built[0]}") if built else None

    def extensions(self, folder: str) -> dict[str, list[str]]:
        """List the files in a folder that are named like extension modules of any Python, by module name."""
        found = self._extensions.get(folder)
        if found is None:
            found = self._extensions[folder] = {}
            for file in sorted(name for name in self._tree.entries(folder or "/") if name.endswith((".so", ".pyd"))):
                if named := _EXTENSION.fullmatch(file):
                    found.setdefault(named[1], []).append(file)
                if file.endswith("module.so") and "module.so" in self._path.interpreter.suffixes:
                    found.setdefault(file.removesuffix("module.so"), []).append(file)
        return found


class WatchedFinder(Finder):
    """A finder that records what is asked of it.

    A search of the whole import path is one question. Otherwise each walk would depend on all that is installed.
    """

    def __init__(self, path: ImportPath, dependencies: Dependencies) -> None:
        super().__init__(dependencies.watching(path))
        self._unwatched, self._dependencies = Finder(path), dependencies

    def top_level(self, name: str) -> Spec:
        self._dependencies.uses(name)
        return self._unwatched.top_level(name)

    def releases(self, place: str) -> list[tuple[int, ...]]:
        self._dependencies.asked.add(("releases", place))
        return self._unwatched.releases(place)
