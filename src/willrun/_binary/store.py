"""The native files of one tree, each read once."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

from willrun._binary.formats import open_image
from willrun._binary.image import LASTING, Image, lasting
from willrun._model.errors import UnreadableError
from willrun._model.needs import Header, Linkage
from willrun._tree import Blob, Tree

T = TypeVar("T")
_MAX_OPEN = 96
"""Files kept open at once, well under the 256 descriptors that macOS allows by default."""


class StoredFacts(NamedTuple):
    """What earlier runs have read of a file. Whatever is added to `facts` is kept for later ones."""

    version: Hashable
    """Equal in two runs only for the same content."""
    facts: dict[Hashable, Any]


@lasting
def _outline(image: Image) -> tuple[Header, Linkage]:
    return image.header, image.linkage()


@lasting
def _is_extension(image: Image) -> bool:
    return image.header.kind == "library" and image.is_extension()


class NativeFile:
    """A file with a sound header. Two paths to one file give one object. It is opened only for a fact that is new."""

    def __init__(self, path: str, open_file: Callable[[], Image], stored: StoredFacts) -> None:
        self.path = path
        self.version, self.stored = stored
        self._open_file = open_file
        self._facts: dict[Hashable, Any] = {}
        self.header, self.linkage = self.fact(_outline)

    @cached_property
    def image(self) -> Image:
        """The parsed file. May raise UnreadableError, if it has changed since the header was read."""
        return self._open_file()

    @cached_property
    def is_extension(self) -> bool:
        """Whether Python could import it."""
        try:
            return self.fact(_is_extension)
        except UnreadableError:
            return False

    def fact(self, read: Callable[..., T], *arguments: Any) -> T:
        """`read(image, *arguments)`, computed once. May raise UnreadableError."""
        facts, key = self._slot(read, arguments)
        if key not in facts:
            facts[key] = read(self.image, *arguments)
        return cast("T", facts[key])

    def knows(self, read: Callable[..., object], *arguments: Any) -> bool:
        """Whether `fact` would answer without reading."""
        facts, key = self._slot(read, arguments)
        return key in facts

    def learn(self, value: T, read: Callable[..., T], *arguments: Any) -> None:
        """Take over a fact that another process has computed."""
        facts, key = self._slot(read, arguments)
        facts[key] = value

    def _slot(self, read: Callable[..., object], arguments: tuple[Any, ...]) -> tuple[dict[Hashable, Any], Hashable]:
        if read in LASTING:
            return self.stored, (LASTING[read], *arguments)
        return self._facts, (read, *arguments)


class Store:
    """Opens and caches native files by path, and keeps few descriptors open."""

    def __init__(
        self, tree: Tree, arch: str | None = None, stored: Callable[[str], StoredFacts | None] = lambda _: None
    ) -> None:
        self.tree = tree
        self._arch, self._stored = arch, stored
        self._files: dict[object, NativeFile | UnreadableError] = {}
        self._open: dict[str, Blob] = {}
        self._stamps: dict[str, object] = {}

    def get(self, path: str) -> NativeFile:
        """The file at a path. Raises UnreadableError, or DamagedError if it is there but is not a valid binary."""
        stat = self.tree.stat(path)
        key = stat.stamp if stat else path
        if key not in self._files:
            try:
                self._files[key] = self._new_file(path)
            except UnreadableError as error:
                self._files[key] = error
        found = self._files[key]
        if isinstance(found, UnreadableError):
            raise type(found)(path, found.reason)
        return found

    def _new_file(self, path: str) -> NativeFile:
        version, by_name = self._stored(path) or StoredFacts(None, {})
        # The name decides which function Python calls, and the architecture which slice is read.
        facts = by_name.setdefault((path.rpartition("/")[2].partition(".")[0], self._arch), {})
        return NativeFile(path, lambda: open_image(_Reopening(self, path), self._arch), StoredFacts(version, facts))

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
