"""Unpacking the start of a compressed stream."""

import sys
import zlib
from typing import Any, Literal

from willrun._binary.image import Span
from willrun._binary.reader import Reader

Method = Literal["lz4", "zlib", "zstd"]
_STEP = 1 << 16
_WINDOW_LOG = 30
"""Clang compresses a bundle with a window as large as the bundle. Only the part that is written takes memory."""


class _Source:
    """A span of a file, read as a stream."""

    def __init__(self, reader: Reader, span: Span) -> None:
        self._reader = reader
        self._at, self._end = span

    def read(self, size: int = _STEP) -> bytes:
        data = self._reader.at_most(self._at, min(size, self._end - self._at))
        self._at += len(data)
        return data


def unpack(method: Method, reader: Reader, span: Span, limit: int) -> bytes:
    """The first `limit` bytes of a stream's content. Fewer, or none, if it is shorter or damaged."""
    # No sound stream needs more input than this, but a damaged one could go on without output.
    max_input = 2 * limit + (256 << 10)
    source = _Source(reader, Span(span.start, min(span.end, span.start + max_input)))
    if method == "lz4":
        return _lz4_block(source.read(max_input), limit)
    if method == "zlib":
        return _drain(zlib.decompressobj(), zlib.error, source, limit)
    if sys.version_info >= (3, 14):
        from compression import zstd

        options = {zstd.DecompressionParameter.window_log_max: _WINDOW_LOG}
        return _drain(zstd.ZstdDecompressor(options=options), zstd.ZstdError, source, limit)
    else:  # noqa: RET505 - mypy picks a branch by the Python version
        import zstandard

        stream: Any = source
        try:
            return zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_LOG).stream_reader(stream).read(limit)
        except zstandard.ZstdError:
            return b""


def _drain(decompressor: Any, failure: type[Exception], source: _Source, limit: int) -> bytes:
    content = b""
    try:
        while len(content) < limit and not decompressor.eof and (data := source.read()):
            content += decompressor.decompress(data, limit - len(content))
    except failure:
        return b""
    return content


def _lz4_block(data: bytes, limit: int) -> bytes:
    """Unpack an LZ4 block. Only entries of a few kilobytes are unpacked, which does not justify a dependency."""
    content = bytearray()
    at = 0

    def length(nibble: int) -> int:
        nonlocal at
        total, more = nibble, nibble == 15
        while more and at < len(data):
            total, more = total + data[at], data[at] == 255
            at += 1
        return total

    while at < len(data) and len(content) < limit:
        token = data[at]
        at += 1
        literals = length(token >> 4)
        content += data[at : at + literals]
        at += literals + 2
        distance = int.from_bytes(data[at - 2 : at], "little")
        if not 0 < distance <= len(content):
            break
        count = min(length(token & 15) + 4, limit)
        start = len(content) - distance
        content += (content[start : start + count] * (count // distance + 1))[:count]
    return bytes(content[:limit])
