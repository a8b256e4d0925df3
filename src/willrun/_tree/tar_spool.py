"""Unpacks compressed tar archives into nameless temporary files, in bounded memory."""

import gzip
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator

from willrun._model.errors import DamagedError, UnreadableError
from willrun._tree.base import Blob, BlobStream
from willrun._tree.host import FileBlob, describe_error
from willrun._tree.tar import BLOCK, is_header

MAX_UNPACKED = 256 << 30
MAX_RATIO = 200
"""How much an archive may expand beyond FREE_BYTES. Real images stay under 10; zeros reach 1,000 and more."""
FREE_BYTES = 512 << 20
_BUFFER = 64 << 10
_ZSTD_STEP = 2 << 10
"""Bytes fed at a time: few enough that they cannot expand past 64 MB."""
_UNSUPPORTED = {b"\xfd7zXZ\0": "xz", b"BZh91AY": "bzip2"}


def _compression(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    is_skippable_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5
    return "zstd" if head.startswith(b"\x28\xb5\x2f\xfd") or is_skippable_frame else None


def _gzip_pieces(stream: BlobStream) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BufferedReader(stream, _BUFFER), mode="rb") as file:
        while piece := file.read1(_BUFFER):
            yield piece


def _zstd_pieces(stream: BlobStream) -> Iterator[bytes]:
    """Unpack frame after frame. zstandard's own file reader would not notice that the last one is cut short."""
    if sys.version_info >= (3, 14):
        from compression import zstd

        new_frame = zstd.ZstdDecompressor
    else:
        import zstandard as zstd

        new_frame = zstd.ZstdDecompressor().decompressobj
    frame, file = new_frame(), io.BufferedReader(stream, _BUFFER)
    while data := file.read(_ZSTD_STEP):
        # Tools that write to tapes and pipes pad the stream with zeros.
        while data and not (frame.eof and not data.strip(b"\0")):
            frame = new_frame() if frame.eof else frame
            try:
                yield frame.decompress(data)
            except zstd.ZstdError as error:
                raise ValueError(error) from error
            data = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise EOFError


def _expand(blob: Blob, compression: str) -> Iterator[tuple[int, bytes]]:
    """Each unpacked piece, after the number of compressed bytes that were read for it."""
    stream, taken = BlobStream(blob), 0
    try:
        for piece in _gzip_pieces(stream) if compression == "gzip" else _zstd_pieces(stream):
            yield stream.position - taken, piece
            taken = stream.position
    except EOFError:
        raise DamagedError(blob.path, f"cut short after {blob.size:,} bytes of {compression} data") from None
    except (gzip.BadGzipFile, zlib.error, ValueError) as error:
        raise DamagedError(blob.path, f"its {compression} data is damaged") from error


class Spool:
    """The unpacked parts of one archive, which share its limits."""

    def __init__(self) -> None:
        self._files: list[Blob] = []
        self._taken = self._given = 0

    def plain(self, blob: Blob, *, nested: bool = False) -> Blob:
        """The blob itself unless it is compressed. One `nested` in unpacked data earns no further room to expand."""
        head = blob.read(0, BLOCK)
        if is_header(head):
            return blob
        for magic, name in _UNSUPPORTED.items():
            if head.startswith(magic):
                raise UnreadableError(blob.path, f"compressed with {name}; only gzip and zstd are read")
        if (compression := _compression(head)) is None:
            return blob
        try:
            with tempfile.TemporaryFile(prefix="willrun-", buffering=1 << 20) as file:
                head = b""
                for taken, output in _expand(blob, compression):
                    self._count(blob, 0 if nested else taken, len(output))
                    if len(head) < BLOCK:
                        head += output[: BLOCK - len(head)]
                        if len(head) == BLOCK and any(head) and not is_header(head):
                            raise DamagedError(blob.path, f"{compression} data, but not a tar archive")
                    file.write(output)
                file.flush()
                self._files.append(FileBlob(blob.path, os.dup(file.fileno()), file.tell()))
        except OSError as error:
            reason = f"could not be unpacked ({describe_error(error)}); set TMPDIR to a folder with room for it"
            raise UnreadableError(blob.path, reason) from error
        return self._files[-1]

    def _count(self, blob: Blob, taken: int, given: int) -> None:
        self._taken += taken
        self._given += given
        if self._given > MAX_UNPACKED:
            raise UnreadableError(blob.path, f"unpacks past the limit of {MAX_UNPACKED >> 30} GB")
        if self._given > FREE_BYTES + MAX_RATIO * self._taken:
            raise UnreadableError(blob.path, f"expands past the limit of {MAX_RATIO} times its size")

    def close(self) -> None:
        while self._files:
            self._files.pop().close()
