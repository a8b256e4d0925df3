"""One tree shown inside another."""

import posixpath
from collections.abc import Mapping

from willrun._model.errors import UnreadableError
from willrun._tree.base import Kind, Stat, Tree
from willrun._tree.routed import RoutedTree


class MountedTree(RoutedTree):
    """The folder `source` of `inner` at `point` of `base`, like a bind mount. Links lead across it in both directions.

    The folders above `point` need not exist in `base`.
    """

    def __init__(self, base: Tree, point: str, inner: Tree, source: str = "/") -> None:
        super().__init__()
        self.base, self.point, self.inner = base, base.resolve(point), inner
        self._source = inner.resolve(source).rstrip("/")
        self._toward_mount: dict[str, str] = {}
        path = self.point
        while path != "/":
            path, name = posixpath.split(path)
            self._toward_mount[path] = name

    def _side(self, path: str) -> tuple[Tree, str]:
        if path == self.point or path.startswith(self.point + "/"):
            return self.inner, self._source + path[len(self.point) :] or "/"
        return self.base, path

    def _locate(self, path: str) -> tuple[Tree, str]:
        return self._side(self._real(path))

    def entries(self, directory: str) -> Mapping[str, Kind]:
        tree, path = self._locate(directory)
        if tree is self.base and path in self._toward_mount:
            return {**tree.entries(path), self._toward_mount[path]: Kind.DIRECTORY}
        return tree.entries(path)

    def listing_failure(self, directory: str) -> UnreadableError | None:
        tree, path = self._locate(directory)
        return tree.listing_failure(path)

    def stat(self, path: str) -> Stat | None:
        tree, path = self._locate(path)
        found = tree.stat(path)
        if found is None and tree is self.base and path in self._toward_mount:
            return Stat(Kind.DIRECTORY, 0, (path,))
        return found

    def link_target(self, path: str) -> str | None:
        tree, path = self._side(path)
        return tree.link_target(path)

    def close(self) -> None:
        self.inner.close()
        self.base.close()
