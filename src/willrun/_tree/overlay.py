"""Archives laid over a folder, as if they had been unpacked into it."""

import posixpath
from collections.abc import Collection, Mapping, Sequence

from willrun._model.errors import UnreadableError
from willrun._tree.base import Kind, Stat, Tree, list_file
from willrun._tree.routed import RoutedTree


class OverlayTree(RoutedTree):
    """`base` without the files in `hidden`, and with each layer's files at its folder. A later layer wins.

    Layers hold no links. A folder that has lost all its files is gone too.
    """

    def __init__(self, base: Tree, layers: Sequence[tuple[str, Tree]], hidden: Collection[str] = ()) -> None:
        super().__init__()
        self._base, self._layers = base, [layer for _, layer in layers]
        self._files: dict[str, tuple[Tree, str]] = {}
        self._added: dict[str, dict[str, Kind]] = {}
        self._listings: dict[str, Mapping[str, Kind]] = {}
        self._hidden = {posixpath.join(base.resolve(folder), name) for folder, name in map(posixpath.split, hidden)}
        self._above_hidden: set[str] = set()
        for path in self._hidden:
            while (path := posixpath.dirname(path)) not in self._above_hidden:
                self._above_hidden.add(path)
        for folder, layer in layers:
            point = base.resolve(folder).rstrip("/")
            for inside in layer.walk("/"):
                self._files[point + inside] = layer, inside
                list_file(self._added, point + inside)

    def _is_gone(self, path: str) -> bool:
        return path in self._hidden or (path in self._above_hidden and not self.entries(path).keys() - {"__pycache__"})

    def entries(self, directory: str) -> Mapping[str, Kind]:
        real = self._real(directory)
        if real not in self._listings:
            present = self._base.entries(real)
            if real in self._above_hidden:
                present = {n: kind for n, kind in present.items() if not self._is_gone(posixpath.join(real, n))}
            self._listings[real] = {**present, **self._added[real]} if real in self._added else present
        return self._listings[real]

    def listing_failure(self, directory: str) -> UnreadableError | None:
        return self._base.listing_failure(self._real(directory))

    def stat(self, path: str) -> Stat | None:
        real = self._real(path)
        if real in self._files:
            layer, inside = self._files[real]
            return layer.stat(inside)
        if real in self._added:
            return self._base.stat(real) or Stat(Kind.DIRECTORY, 0, (real,))
        return None if self._is_gone(real) else self._base.stat(real)

    def link_target(self, path: str) -> str | None:
        covered = path in self._files or path in self._added or path in self._hidden
        return None if covered else self._base.link_target(path)

    def _locate(self, path: str) -> tuple[Tree, str]:
        real = self._real(path)
        if real in self._hidden and real not in self._files:
            raise UnreadableError(path, "no such file")
        return self._files.get(real, (self._base, real))

    def close(self) -> None:
        """The base stays open, as several overlays may share it."""
        for layer in self._layers:
            layer.close()
