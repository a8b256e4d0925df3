"""Recognises and opens core files, also those that gzip or systemd's zstd has compressed."""

import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from willrun._binary.reader import Reader
from willrun._model.errors import UnreadableError
from willrun._target import native
from willrun._tree import HostTree
from willrun._tree.writing import scratch_folder

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PIECE = 1 << 16
_ZEROS = bytes(_PIECE)
_MAX_UNPACKED = 16 << 30
_FREE_DISK, _DISK_PER_BYTE = 256 << 20, 256
"""What a compressed core may take of the disk: a fixed allowance, plus this much for each compressed byte."""


class CoreFile(NamedTuple):
    """An open core file, unpacked if it was compressed."""

    reader: Reader
    partial: str | None = None
    """Why only its start can be read."""


def is_core_file(path: str) -> bool:
    """Whether a path is a core file. Pipes are not looked into, since that would consume their first bytes."""
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(64)
        return native.is_core(next(_unpacked(path, head), b"") if head.startswith((_GZIP, _ZSTD)) else head)
    return False


@contextmanager
def open_core(path: str) -> Iterator[CoreFile]:
    """Open a core file. A compressed one is unpacked into a temporary folder, up to a limit."""
    with HostTree().open(os.path.abspath(path)) as blob:
        head = blob.read(0, 4)
        if not head.startswith((_GZIP, _ZSTD)):
            yield CoreFile(Reader(blob))
            return
        disk, partial = _FREE_DISK + _DISK_PER_BYTE * blob.size, None
    with scratch_folder() as scratch:
        copy = os.path.join(scratch, "core")
        try:
            with open(copy, "wb") as file:
                for piece in _unpacked(path, head):
                    if disk <= 0 or file.tell() >= _MAX_UNPACKED:
                        megabytes = file.tell() >> 20
                        partial = f"only its first {megabytes:,} MB were unpacked: unpack it to have it all read"
                        break
                    if _ZEROS.startswith(piece):  # Most of a core is zeros, and a hole takes no disk space.
                        file.seek(len(piece), os.SEEK_CUR)
                    else:
                        disk -= file.write(piece)
                file.truncate()
        except OSError as error:
            raise UnreadableError(path, f"cannot unpack it in {scratch}: {error.strerror}") from error
        with HostTree().open(copy) as blob:
            blob.path = os.path.abspath(path)
            yield CoreFile(Reader(blob), partial)


def _unpacked(path: str, head: bytes) -> Iterator[bytes]:
    """The content up to its end, or up to the damage."""
    stream: Any
    failure: type[Exception]
    if head.startswith(_GZIP):
        import gzip

        stream, failure = gzip.open(path), gzip.BadGzipFile  # noqa: SIM115 - closed below
    elif sys.version_info >= (3, 14):
        from compression import zstd

        stream, failure = zstd.open(path), zstd.ZstdError
    else:
        import zstandard

        stream, failure = zstandard.open(path), zstandard.ZstdError
    with stream, suppress(failure, EOFError, zlib.error):
        while piece := stream.read(_PIECE):
            yield piece
