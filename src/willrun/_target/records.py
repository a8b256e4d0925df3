"""Which package owns a file, and what its record says about it."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from willrun._model.environment import Package, RecordedFile
from willrun._target.base import Target
from willrun._target.environment.metadata import conda_files, conda_names, locate, recorded_files, recorded_names
from willrun._target.native import HEAD, has_library_name, identify, is_linker_script, peek
from willrun._target.system import is_below, join
from willrun._tree import Kind, MountedTree

_DATA_FOLDERS = re.compile(r"(?:\.dist-info|\.egg-info|/include|/terminfo|/zoneinfo|/tzdata)/")
"""Where thousands of files have no suffix, and none is a program."""
_REPACKAGERS = ("conda", "debian", "dpkg", "rpm")
"""Installers that strip or relocate files after RECORD was written."""
MAX_GONE = 1000
"""Missing libraries of one package that are looked at one by one, although nothing needs them."""


class Records:
    """The records of a target's packages, each read when it is first needed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._tree = target.tree
        self._packages = (*target.packages, *target.neighbours)
        self._files: dict[Package, Sequence[RecordedFile]] = {}
        self._paths: dict[Package, Sequence[str]] = {}
        self._native: dict[Package, Sequence[str]] = {}

    def owner(self, path: str) -> Package | None:
        """The package that installed a file. A link is its own package's, or else that of the file it leads to."""
        if not path.startswith("/"):
            return None  # Code has named it from whichever folder it is run in.
        folder, name = posixpath.split(path)
        for spelling in (path, join(self._tree.resolve(folder), name), self._tree.resolve(path)):
            if package := self._owners.get(spelling):
                return package
        # A file that was added to a package's folder later, or built in place.
        for folder in (join(path, ".."), join(self._tree.resolve(path), "..")):
            while folder != "/":
                if package := self._folder_owners.get(folder):
                    return package
                folder = posixpath.dirname(folder)
        return None

    def files(self, package: Package) -> Sequence[RecordedFile]:
        """The installed files, without bytecode. With no record, the files that are there, with no size or hash."""
        if package not in self._files:
            listed: list[RecordedFile] = []
            if package.conda_record:
                listed = conda_files(self._tree, package.conda_record)
            elif package.metadata and package.installer not in _REPACKAGERS:
                listed = recorded_files(self._tree, package.metadata) or []
            known = {file.path: file for file in listed}
            self._files[package] = [known.get(path) or RecordedFile(path=path) for path in self._paths_of(package)]
        return self._files[package]

    def recorded_native_files(self, package: Package) -> Sequence[str]:
        """Its libraries, by name and even if they are gone, and its programs, by their first bytes."""
        if package not in self._native:
            self._native[package] = [path for path in self._paths_of(package) if self._is_native(path)]
        return self._native[package]

    def native_files(self, package: Package) -> Sequence[str]:
        """The recorded native files that are worth opening: all that exist, and up to MAX_GONE missing ones."""
        paths = self.recorded_native_files(package)
        if len(paths) <= MAX_GONE:
            return paths
        surplus = set([path for path in paths if self._tree.stat(path) is None][MAX_GONE:])
        return [path for path in paths if path not in surplus]

    def display(self, path: str) -> str:
        """The short name of a file in a report."""
        for spelling in (join(path), self._tree.resolve(path)):
            if name := self._member_name(spelling):
                return name
            for base in self._bases:
                if spelling.startswith(base + "/"):
                    return spelling[len(base) + 1 :]
        return path

    def _member_name(self, path: str) -> str | None:
        tree = self._tree
        while isinstance(tree, MountedTree):
            if is_below(path, tree.point) and (member_name := getattr(tree.inner, "member_name", None)):
                return str(member_name(path[len(tree.point) :]) or "")
            tree = tree.base
        return None

    @cached_property
    def _bases(self) -> list[str]:
        bases = {*self._target.imports.folders, *(package.location for package in self._packages)}
        bases.update(join(package.conda_record, "../..") for package in self._packages if package.conda_record)
        bases.update(map(self._tree.resolve, list(bases)))
        return sorted(bases, key=len, reverse=True)

    def _is_native(self, path: str) -> bool:
        name = path[path.rfind("/") + 1 :]
        if "." not in name:
            return not _DATA_FOLDERS.search(path) and identify(peek(self._tree, path)) is not None
        if name.endswith((".py", ".h")) or not has_library_name(name):
            return False
        stat = self._tree.stat(path)
        return not (stat and stat.size < HEAD and is_linker_script(peek(self._tree, path)))

    def _paths_of(self, package: Package) -> Sequence[str]:
        if package not in self._paths:
            tree, folder = self._tree, "/"
            names: list[str] = []
            if package.conda_record:
                folder = join(package.conda_record, "../..")
                names = conda_names(tree.read_text(package.conda_record) or "")
            elif package.metadata:
                folder, names = posixpath.dirname(package.metadata), recorded_names(tree, package.metadata) or []
            paths = [locate(tree, folder, name) for name in names if name and not name.endswith(("/", ".pyc", ".pyo"))]
            for root in self._roots(package):
                # An editable install's record lists only its hook.
                if not names or not is_below(root, folder):
                    paths += self._present(root)
            self._paths[package] = list(dict.fromkeys(paths))
        return self._paths[package]

    def _roots(self, package: Package) -> list[str]:
        """Each module's folder, or its path less the suffix."""
        redirects = self._target.imports.redirects if package.metadata else {}
        return [redirects.get(module) or join(package.location, *module.split(".")) for module in package.modules]

    def _present(self, root: str) -> Iterator[str]:
        folder, stem = posixpath.split(root)
        for name, kind in sorted(self._tree.entries(folder).items()):
            is_module = name.startswith(f"{stem}.") and name.endswith((".py", ".so", ".pyd"))
            path = join(folder, name)
            if name in (stem, f"{stem}.libs") and self._tree.is_dir(path):
                yield from self._tree.walk(path, lambda below: not below.endswith(("/__pycache__", "/.git")))
            elif is_module and kind in (Kind.FILE, Kind.LINK):
                yield path

    @cached_property
    def _owners(self) -> dict[str, Package]:
        owners: dict[str, Package] = {}
        for package in reversed(self._packages):
            paths = self._paths_of(package)
            owners.update(dict.fromkeys(paths, package))
            location = join(package.conda_record, "../..") if package.conda_record else package.location
            if (real := self._tree.resolve(location)) != location:
                owners.update((real + path[len(location) :], package) for path in paths if is_below(path, location))
        return owners

    @cached_property
    def _folder_owners(self) -> dict[str, Package]:
        return {
            spelling: package
            for package in reversed(self._packages)
            for root in self._roots(package)
            for spelling in (root, self._tree.resolve(root))
        }
