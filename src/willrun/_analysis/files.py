"""What has been read of one target's files. None of it depends on more of the machine than its architecture."""

import posixpath
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from willrun._analysis.cache.facts import FactCache
from willrun._binary.store import Store
from willrun._model.environment import Package
from willrun._model.usage import FileRef
from willrun._target.base import Target
from willrun._target.records import Records


class TargetFiles:
    """The parsed binaries, package records and display names of a target, each read once."""

    def __init__(self, target: Target, arch: str | None, cache: FactCache | None = None) -> None:
        self.target, self._tree, self.cache = target, target.tree, cache
        self.store = Store(target.tree, arch, cache.of_file if cache else lambda _: None)
        self.records = Records(target)
        self.cached: set[str] = set()
        """The files that were found in compile caches."""
        self._refs: dict[str, FileRef] = {}

    def ref(self, path: str) -> FileRef:
        """A file with its display name and its package."""
        if path not in self._refs:
            folder, name = posixpath.split(path)
            if not folder:
                return FileRef(path, path)
            tidy = posixpath.join(self._tree.resolve(folder), name) if "/." in path else path
            self._refs[path] = FileRef(tidy, self.records.display(tidy), self.records.owner(tidy))
        return self._refs[path]

    def add_cached(self, path: str, package: Package) -> None:
        """Count a file in a compile cache as a package's own."""
        self.cached.add(path)
        self._refs[path] = FileRef(path, path, package)

    def size(self, path: str) -> int:
        """A file's size in bytes, or 0 if it is absent."""
        stat = self._tree.stat(path)
        return stat.size if stat else 0

    @cached_property
    def prefetchable(self) -> dict[Package | None, list[str]]:
        """The native files that may be opened before an import asks for them, by package.

        Files with two names are left out: which function imports a file depends on the name that it is first opened by.
        """
        tree = self._tree
        files: dict[Package | None, Sequence[str]] = {None: self.target.loose}
        files |= {package: self.records.native_files(package) for package in self.target.packages}
        stems: dict[object, set[str]] = {}
        for path in chain.from_iterable(files.values()):
            if stat := tree.stat(path):
                stems.setdefault(stat.stamp, set()).update((_stem(path), _stem(tree.resolve(path))))
        return {
            package: [path for path in paths if (stat := tree.stat(path)) and len(stems[stat.stamp]) == 1]
            for package, paths in files.items()
        }


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]
