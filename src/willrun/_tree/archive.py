"""A tree over a zip archive, such as a wheel. Members are unpacked one at a time, when they are read."""

import io
import os
import posixpath
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from willrun._model.errors import DamagedError, UnreadableError
from willrun._tree.base import MAX_TEXT, Blob, BlobStream, BytesBlob, Kind, Origin, Stat, Tree, list_file
from willrun._tree.host import FileBlob, describe_error
from willrun._tree.paths import PATH_LIMITS, is_overlong

MAX_MEMBERS = 500_000
"""Files and folders."""
MAX_DIRECTORY = 128 << 20
MAX_MEMBER_SIZE = 16 << 30
MAX_RATIO = 200
"""How much an archive may expand beyond FREE_BYTES. Real libraries stay under 20; zeros reach 1,000."""
FREE_BYTES = 512 << 20
_FREE_TEXT = 4 << 20
"""A text costs far more than its size once it is parsed, so a larger one is held to the ratio on its own."""
_IN_MEMORY = 2 << 20
_KEEP_BYTES = 2 << 30
_KEEP_FILES = 64
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""zipfile unpacks the others without any bound on memory, and `zipimport` does not take them."""


class _LimitError(Exception):
    """An archive is larger than a limit allows."""


class _ZipStream(BlobStream):
    """The stream that `zipfile` reads. It makes an object of each entry of the directory, so limits apply first."""

    listing = True

    def read(self, size: int = -1) -> bytes:
        size = self._blob.size - self.position if size < 0 else size
        if self.listing and size > MAX_DIRECTORY:
            raise _LimitError(f"its list of members is past the limit of {MAX_DIRECTORY >> 20} MB")
        data = self._blob.read(self.position, size)
        if self.listing and data.count(b"PK\x01\x02") > MAX_MEMBERS:
            raise _LimitError(f"more than {MAX_MEMBERS:,} members")
        self.position += len(data)
        return data


class ZipTree(Tree):
    """The members of a zip file. `place` says where each would be installed."""

    def __init__(self, source: Tree | Blob, path: str, place: Callable[[str], str] = lambda name: name) -> None:
        super().__init__()
        self.path = path
        self._blob = source.open(path) if isinstance(source, Tree) else source
        stat = source.stat(path) if isinstance(source, Tree) else None
        self._stamp = stat.stamp if stat else (path, self._blob.size)
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._folders: dict[str, dict[str, Kind]] = {"/": {}}
        self._unpacked: dict[str, tuple[IO[bytes], int]] = {}
        self._put: dict[str, bytes] = {}
        stream = _ZipStream(self._blob)
        try:
            self._zip = zipfile.ZipFile(stream)
            stream.listing = False
            self._list(place)
        except _LimitError as error:
            self._blob.close()
            raise UnreadableError(path, str(error)) from None
        except (*_ZIP_ERRORS, OSError, UnreadableError) as error:
            self._blob.close()
            raise DamagedError(path, f"not a whole zip archive ({describe_error(error)})") from error

    def _list(self, place: Callable[[str], str]) -> None:
        # Members may share their compressed bytes, so only the archive's own size says how far it expands.
        if (total := sum(member.file_size for member in self._zip.filelist)) > FREE_BYTES + MAX_RATIO * self._blob.size:
            raise _LimitError(f"would unpack to {total >> 20:,} MB, past the limit of {MAX_RATIO} times its size")
        for member in self._zip.filelist:
            if is_overlong(member.filename):
                raise _LimitError(f"a path in it is past {PATH_LIMITS}")
            if member.filename.strip("./") and not member.is_dir():
                self._add(posixpath.normpath("/" + place(member.filename).lstrip("/")), member)
            if len(self._members) + len(self._folders) > MAX_MEMBERS:
                raise _LimitError(f"more than {MAX_MEMBERS:,} members")

    def _add(self, path: str, member: zipfile.ZipInfo) -> None:
        self._members[path] = member
        list_file(self._folders, path)

    def put(self, path: str, data: bytes) -> None:
        """Show these bytes as a file. The archive itself is not changed."""
        member = zipfile.ZipInfo(self.member_name(path) or path.lstrip("/"))
        member.file_size = member.compress_size = len(data)
        self._add(path, member)
        self._put[path] = data
        if unpacked := self._unpacked.pop(path, None):
            unpacked[0].close()

    def member_name(self, path: str) -> str | None:
        """The name that a file has inside the archive."""
        member = self._members.get(self.resolve(path))
        return member.filename if member else None

    def entries(self, directory: str) -> Mapping[str, Kind]:
        return self._folders.get(self.resolve(directory), {})

    def stat(self, path: str) -> Stat | None:
        path = self.resolve(path)
        if member := self._members.get(path):
            return Stat(Kind.FILE, member.file_size, (*self._stamp, member.filename))
        return Stat(Kind.DIRECTORY, 0, (*self._stamp, path)) if path in self._folders else None

    def origin(self, path: str) -> Origin | None:
        path = self.resolve(path)
        # Hashing a wheel that is read in pieces from a server would download it.
        if path not in self._members or path in self._put or not isinstance(self._blob, FileBlob):
            return None
        return Origin(self._blob, (self._members[path].filename,))

    def link_target(self, path: str) -> str | None:
        return None

    @contextmanager
    def _stream(self, path: str) -> Iterator[IO[bytes]]:
        member = self._members.get(path)
        if member is None:
            raise UnreadableError(path, "no such file in the archive")
        if member.compress_type not in _METHODS:
            raise UnreadableError(path, "compressed with another method than deflate, which is not read")
        try:
            with io.BytesIO(self._put[path]) if path in self._put else self._zip.open(member) as stream:
                yield stream
        except _ZIP_ERRORS as error:
            raise DamagedError(path, f"damaged in the archive ({describe_error(error)})") from error
        except OSError as error:
            raise UnreadableError(path, f"could not be unpacked ({describe_error(error)})") from error

    def head(self, path: str, length: int) -> bytes:
        with self._stream(self.resolve(path)) as stream:
            return stream.read(length)

    def read_bytes(self, path: str, limit: int = MAX_TEXT) -> bytes:
        if member := self._members.get(self.resolve(path)):
            if member.file_size > limit:
                raise UnreadableError(path, f"larger than {limit >> 20} MB")
            if member.file_size > max(_FREE_TEXT, MAX_RATIO * member.compress_size):
                raise UnreadableError(path, f"expands past the limit of {MAX_RATIO} times its size")
        return super().read_bytes(path, limit)

    def open(self, path: str) -> Blob:
        path = self.resolve(path)
        if path not in self._unpacked:
            with self._stream(path) as stream:
                member = self._members[path]
                if member.file_size <= _IN_MEMORY:
                    return BytesBlob(path, stream.read(_IN_MEMORY + 1))
                if member.file_size > MAX_MEMBER_SIZE:
                    raise UnreadableError(path, f"would unpack to {member.file_size >> 20:,} MB, past the limit")
                self._make_room(member.file_size)
                self._unpacked[path] = _spool(stream)
        file, size = self._unpacked[path] = self._unpacked.pop(path)
        return FileBlob(path, os.dup(file.fileno()), size)

    def _make_room(self, size: int) -> None:
        """Drop the members that were read longest ago. Open blobs keep their own descriptors."""
        while self._unpacked and (
            len(self._unpacked) >= _KEEP_FILES or size + sum(n for _, n in self._unpacked.values()) > _KEEP_BYTES
        ):
            self._unpacked.pop(next(iter(self._unpacked)))[0].close()

    def close(self) -> None:
        self._make_room(_KEEP_BYTES + 1)
        self._blob.close()


def _spool(stream: IO[bytes]) -> tuple[IO[bytes], int]:
    file = tempfile.TemporaryFile(prefix="willrun-")  # noqa: SIM115 - the tree closes it
    try:
        shutil.copyfileobj(stream, file, 1 << 20)
        file.flush()
    except BaseException:
        file.close()
        raise
    return file, file.tell()
