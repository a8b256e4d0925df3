"""The native files of one tree, each read once."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from willrun._binary.formats import open_image
from willrun._binary.image import Image
from willrun._model.errors import UnreadableError
from willrun._tree import Blob, Tree

T = TypeVar("T")
_MAX_OPEN = 96
"""Files kept open at once, well under the 256 descriptors that macOS allows by default."""


class NativeFile:
    """A file with a sound header. Two paths to one file give one object."""

    def __init__(self, path: str, image: Image) -> None:
        self.path = path
        self.image = image
        self.header = image.header
        self.linkage = image.linkage()
        self._facts: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def is_extension(self) -> bool:
        """Whether Python could import it."""
        try:
            return self.header.kind == "library" and self.image.is_extension()
        except UnreadableError:
            return False

    def fact(self, read: Callable[..., T], *arguments: Any) -> T:
        """`read(image, *arguments)`, computed once. May raise UnreadableError."""
        key = (read, *arguments)
        if key not in self._facts:
            self._facts[key] = read(self.image, *arguments)
        return cast("T", self._facts[key])


class Store:
    """Opens and caches native files by path, and keeps few descriptors open."""

    def __init__(self, tree: Tree, arch: str | None = None) -> None:
        self.tree = tree
        self._arch = arch
        self._files: dict[object, NativeFile | UnreadableError] = {}
        self._open: dict[str, Blob] = {}
        self._stamps: dict[str, object] = {}

    def get(self, path: str) -> NativeFile:
        """The file at a path. Raises UnreadableError, or DamagedError if it is there but is not a valid binary."""
        stat = self.tree.stat(path)
        key = stat.stamp if stat else path
        if key not in self._files:
            try:
                self._files[key] = NativeFile(path, open_image(_Reopening(self, path), self._arch))
            except UnreadableError as error:
                self._files[key] = error
        found = self._files[key]
        if isinstance(found, UnreadableError):
            raise type(found)(path, found.reason)
        return found

    def find(self, path: str) -> NativeFile | None:
        """Like `get`, but None if the file cannot be read."""
        try:
            return self.get(path)
        except UnreadableError:
            return None

    def blob(self, path: str) -> Blob:
        blob = self._open.get(path)
        if blob is None:
            if len(self._open) >= _MAX_OPEN:
                self._open.pop(next(iter(self._open))).close()
            blob = self.tree.open(path)
            if self._stamps.setdefault(path, blob.stamp) != blob.stamp:
                blob.close()
                raise UnreadableError(path, "it changed while it was being read")
            self._open[path] = blob
        return blob

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _Reopening(Blob):
    """Lets thousands of files stay readable with few of them open."""

    def __init__(self, store: Store, path: str) -> None:
        self._store = store
        self.path = path
        self.size = store.blob(path).size

    def read(self, offset: int, length: int) -> bytes:
        return self._store.blob(self.path).read(offset, length)
