"""Tar archives laid over one another, as a container engine would unpack them. Only the names are kept in memory."""

import posixpath
from collections.abc import Callable, Mapping
from typing import NamedTuple

from willrun._model.errors import DamagedError, UnreadableError
from willrun._tree.base import MAX_LINKS, Blob, Kind, Origin, Stat, Tree
from willrun._tree.paths import MAX_DEPTH
from willrun._tree.tar import EntryBudget, Member, SliceBlob, read_members

_UNLISTED_FOLDER = 8
"""The cost in entries of a folder that has no header of its own. Builders list every folder."""
_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


class _Layer(NamedTuple):
    """A plain tar archive, and its identity."""

    blob: Blob
    stamp: tuple[int | str, ...]
    packed: Blob
    """The archive as it is stored, perhaps compressed."""


class _Leaf(NamedTuple):
    """A file, link or device in the merged tree."""

    kind: Kind
    written: int
    """The number of the layer that gave it this name. A hard link's content may be in a lower one."""
    source: _Layer
    offset: int
    size: int
    link: str | None
    sparse: bool


class _Folder:
    """A folder in the merged tree."""

    __slots__ = ("children", "cleared", "written")
    kind = Kind.DIRECTORY

    def __init__(self, written: int) -> None:
        self.children: dict[str, _Folder | _Leaf] = {}
        self.written = written
        """The last layer that wrote it, or anything below it."""
        self.cleared = 0
        """The last layer that hid what lower ones have in it."""


def _split(name: str) -> tuple[str, str]:
    """An entry's folder and name. `..` stops at the root."""
    folder, _, base = posixpath.normpath("/" + name.lstrip("/")).rpartition("/")
    return folder, base


class LayerTree(Tree):
    """The merged files of some layers, which are all added before any is read. Closing it calls `release`."""

    def __init__(self, budget: EntryBudget, release: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._budget, self._release = budget, release
        self._root = _Folder(0)
        self._number = 0
        self._listings: dict[str, Mapping[str, Kind]] = {}

    def add(
        self, blob: Blob, stamp: tuple[int | str, ...], *, packed: Blob | None = None, needs_end: bool = False
    ) -> None:
        """Lay a plain tar archive on top. `packed` is the compressed file that it was unpacked from."""
        self._number += 1
        layer = _Layer(blob, stamp, packed or blob)
        last: tuple[str, _Folder] | None = None
        for member in read_members(blob, self._budget, needs_end=needs_end):
            parent, name = _split(member.name)
            if name.startswith(_WHITEOUT):
                self._white_out(blob, parent, name)
                last = None
            elif name:
                folder = last[1] if last and last[0] == parent else self._reach(blob, parent, create=True)
                assert folder is not None
                # What is replaced may be a link on the way to this very folder.
                last = None if name in folder.children else (parent, folder)
                self._write(folder, name, member, layer)

    def _reach(self, blob: Blob, path: str, *, create: bool) -> _Folder | None:
        """The folder that a path leads to, through links as they are at this point of unpacking."""
        trail, pending, links = [self._root], path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                if name == ".." and len(trail) > 1:
                    trail.pop()
                continue
            node = trail[-1].children.get(name)
            if isinstance(node, _Leaf) and node.link is not None:
                links += 1
                if links > MAX_LINKS:
                    raise DamagedError(blob.path, f"the path {path[:200]!r} leads through a loop of links")
                steps = node.link.split("/")
                self._budget.spend(len(steps) // 8 + links // 8)
                pending += reversed(steps)
                trail = trail[:1] if node.link.startswith("/") else trail
                continue
            if not isinstance(node, _Folder):
                if not create:
                    return None
                self._budget.spend(_UNLISTED_FOLDER)
                node = trail[-1].children[name] = _Folder(self._number)
            trail.append(node)
            if len(trail) > MAX_DEPTH:
                raise UnreadableError(blob.path, f"a path in it is nested past the limit of {MAX_DEPTH} levels")
        if create:
            for folder in trail:
                folder.written = self._number
        return trail[-1]

    def _write(self, folder: _Folder, name: str, member: Member, layer: _Layer) -> None:
        if member.kind is Kind.DIRECTORY:
            present = folder.children.get(name)
            if isinstance(present, _Folder):
                present.written = self._number
            else:
                folder.children[name] = _Folder(self._number)
        elif member.kind is Kind.FILE and member.link is not None:
            parent, base = _split(member.link)
            home = self._reach(layer.blob, parent, create=False)
            original = home.children.get(base) if home else None
            if not isinstance(original, _Leaf):
                reason = f"{member.name[:200]!r} is a hard link to {member.link[:200]!r}, which is not a file in it"
                raise DamagedError(layer.blob.path, reason)
            folder.children[name] = original._replace(written=self._number)
        else:
            folder.children[name] = _Leaf(
                member.kind, self._number, layer, member.offset, member.size, member.link, member.sparse
            )

    def _white_out(self, blob: Blob, parent: str, name: str) -> None:
        folder = self._reach(blob, parent, create=name == _OPAQUE)
        if folder is not None and name == _OPAQUE:
            self._hide_all(folder)
        elif folder is not None:
            self._hide(folder, name.removeprefix(_WHITEOUT))

    def _hide(self, folder: _Folder, name: str) -> None:
        """A whiteout hides only what lower layers wrote, wherever it stands among its own layer's entries."""
        node = folder.children.get(name)
        if node is not None and node.written < self._number:
            del folder.children[name]
        elif isinstance(node, _Folder):
            self._hide_all(node)

    def _hide_all(self, folder: _Folder) -> None:
        if folder.cleared < self._number:
            folder.cleared = self._number
            for name in list(folder.children):
                self._hide(folder, name)

    def _at(self, real: str) -> _Folder | _Leaf | None:
        node: _Folder | _Leaf | None = self._root
        for name in filter(None, real.split("/")):
            node = node.children.get(name) if isinstance(node, _Folder) else None
        return node

    def entries(self, directory: str) -> Mapping[str, Kind]:
        real = self._real(directory)
        if real not in self._listings:
            node = self._at(real)
            children = node.children if isinstance(node, _Folder) else {}
            self._listings[real] = {name: child.kind for name, child in children.items()}
        return self._listings[real]

    def stat(self, path: str) -> Stat | None:
        node = self._at(self._real(path))
        if isinstance(node, _Leaf):
            return Stat(node.kind, node.size, (*node.source.stamp, node.offset))
        return None if node is None else Stat(Kind.DIRECTORY, 0, ("layers", id(node)))

    def origin(self, path: str) -> Origin | None:
        node = self._at(self._real(path))
        return Origin(node.source.packed, (node.offset,)) if isinstance(node, _Leaf) else None

    def link_target(self, path: str) -> str | None:
        node = self._at(path)
        return node.link if isinstance(node, _Leaf) else None

    def open(self, path: str) -> Blob:
        node = self._at(self._real(path))
        if node is None:
            raise UnreadableError(path, "no such file or directory")
        if not isinstance(node, _Leaf) or node.kind is not Kind.FILE:
            raise UnreadableError(path, "not a regular file")
        if node.sparse:
            raise UnreadableError(path, "stored as a sparse file, which is not read")
        return SliceBlob(path, node.source.blob, node.offset, node.size)

    def close(self) -> None:
        self._release()
