"""The interface of a tree, and what all trees share."""

import io
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple, Self

from willrun._model.errors import ForbiddenError, UnreadableError
from willrun._tree.paths import MAX_DEPTH

MAX_LINKS = 40
"""Links followed in one path, as in Linux."""
MAX_TEXT = 64 << 20
"""Bytes of a source or metadata file that are read into memory."""


class Kind(Enum):
    """The type of a directory entry."""

    FILE = "file"
    DIRECTORY = "directory"
    LINK = "link"
    OTHER = "other"
    """A FIFO, socket or device. These are never opened."""


class Stat(NamedTuple):
    """The type, size and identity of a file."""

    kind: Kind
    size: int
    stamp: tuple[int | str, ...]
    """Equal for two paths to one file, and different once its content has changed."""


class Blob(ABC):
    """An open file with random access. Reads are copies, so a file that shrinks cannot raise SIGBUS."""

    path: str
    size: int
    stamp: tuple[int, ...] = ()
    """Of a file that can change: different at its next opening if it has."""
    version: tuple[int, ...] | None = None
    """The same in a later run only if the content is. None if nothing but reading it could show that."""

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """Return up to `length` bytes; fewer only at the end of the file."""

    def close(self) -> None:  # noqa: B027 - blobs in memory have nothing to release
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Origin(NamedTuple):
    """Where a file's content comes from, in terms that last from one run to the next."""

    archive: Blob | None
    """The wheel or image layer that holds it, or None for a file of this host."""
    key: tuple[int | str, ...]
    """Its place in the archive, or else its version."""


class BytesBlob(Blob):
    """A blob over bytes in memory."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.size = len(data)
        self._data = data

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length] if offset >= 0 and length > 0 else b""


class BlobStream(io.RawIOBase):
    """A blob as a file, for the standard library's readers."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self.position = blob, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self.position, self._blob.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._blob.read(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def list_file(listings: dict[str, dict[str, Kind]], path: str) -> None:
    """Enter a file in its folder's listing, and each folder that is new in the one above."""
    kind, known = Kind.FILE, False
    while path != "/" and not known:
        path, name = posixpath.split(path)
        known = path in listings
        listings.setdefault(path, {})[name] = kind
        kind = Kind.DIRECTORY


class Tree(ABC):
    """A snapshot of files: listings are read once, so make a new tree to see changes."""

    is_host = False
    """Whether its paths are this host's own, so that a program in it could be started."""

    def __init__(self) -> None:
        self._resolved: dict[str, str] = {"/": "/"}

    @abstractmethod
    def entries(self, directory: str) -> Mapping[str, Kind]:
        """List a folder without following the links in it. Empty if it is absent or cannot be listed."""

    @abstractmethod
    def stat(self, path: str) -> Stat | None:
        """Describe what the path leads to, or return None if that is nothing."""

    @abstractmethod
    def link_target(self, path: str) -> str | None:
        """Return the text of a link whose folder is already resolved, or None if it is no link."""

    @abstractmethod
    def open(self, path: str) -> Blob:
        """Open a regular file, or raise UnreadableError."""

    def origin(self, path: str) -> Origin | None:
        """Where a file's content comes from. None if a later run could not tell whether it is the same."""
        return None

    def listing_failure(self, directory: str) -> UnreadableError | None:
        """The error that listing an existing folder gave, if any."""
        return None

    def listing_error(self, directory: str) -> str | None:
        """Why an existing folder could not be listed, in words for a message."""
        failure = self.listing_failure(directory)
        return failure.reason if failure else None

    def is_forbidden(self, directory: str) -> bool:
        """Whether this user may not look into a folder, or into one above it."""
        return isinstance(self.listing_failure(directory), ForbiddenError)

    def close(self) -> None:  # noqa: B027 - only archives hold anything
        """Release archives and temporary files."""

    def is_file(self, path: str) -> bool:
        stat = self.stat(path)
        return stat is not None and stat.kind is Kind.FILE

    def is_dir(self, path: str) -> bool:
        stat = self.stat(path)
        return stat is not None and stat.kind is Kind.DIRECTORY

    def resolve(self, path: str) -> str:
        """Follow links and `..` without ever leaving the tree. A loop resolves to the path itself."""
        return self._follow(path, [MAX_LINKS]) or path

    def _real(self, path: str) -> str:
        """As `resolve`, but a loop leads to a name that no file has."""
        return self._follow(path, [MAX_LINKS]) or "/\0"

    def _follow(self, path: str, budget: list[int]) -> str | None:
        """`budget` holds the number of links that may yet be followed. None if that runs out."""
        known = self._resolved.get(path)
        if known is not None:
            return known
        if path.count("/") > 2 * MAX_DEPTH:  # Every folder on the way is remembered. A link adds a path to a path.
            return None
        current = "/"
        for name in path.split("/"):
            if name in ("", "."):
                continue
            if name == "..":
                current = posixpath.dirname(current)
                continue
            child = f"{current}/{name}" if current != "/" else f"/{name}"
            step = self._resolved.get(child)
            if step is None:
                step = child
                if (target := self.link_target(child)) is not None:
                    budget[0] -= 1
                    step = self._follow(posixpath.join(current, target), budget) if budget[0] >= 0 else None
                    if step is None:
                        return None
                self._resolved[child] = step
            current = step
        self._resolved[path] = current
        return current

    def head(self, path: str, length: int) -> bytes:
        """Read the first bytes of a file. In an archive this does not unpack the rest."""
        with self.open(path) as blob:
            return blob.read(0, length)

    def read_bytes(self, path: str, limit: int = MAX_TEXT) -> bytes:
        with self.open(path) as blob:
            if blob.size > limit:
                raise UnreadableError(path, f"larger than {limit >> 20} MB")
            return blob.read(0, blob.size)

    def read_or_empty(self, path: str, limit: int = MAX_TEXT) -> bytes:
        """A file's bytes, or none if it cannot be read."""
        try:
            return self.read_bytes(path, limit)
        except UnreadableError:
            return b""

    def read_text(self, path: str) -> str | None:
        """Read a small UTF-8 file whose absence is ordinary. Bytes that are not UTF-8 survive as in file names."""
        try:
            return self.read_bytes(path).decode("utf-8-sig", "surrogateescape")
        except UnreadableError:
            return None

    def walk(self, directory: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        """Yield the files below a folder in a stable order. Links to files count; links to folders are not entered."""
        pending = [directory]
        while pending:
            folder = pending.pop()
            below = []
            for name, kind in sorted(self.entries(folder).items()):
                path = posixpath.join(folder, name)
                if kind is Kind.DIRECTORY:
                    if enter(path):
                        below.append(path)
                elif kind is Kind.FILE or (kind is Kind.LINK and self.is_file(path)):
                    yield path
            pending.extend(reversed(below))
