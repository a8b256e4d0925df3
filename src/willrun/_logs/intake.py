"""Reads a log, post or notebook from bytes, in bounded memory."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, cast

from willrun._logs.log import Log
from willrun._model.errors import WillrunError
from willrun._model.text import WIDE_ENCODINGS, decode_text, encoding_of

if TYPE_CHECKING:
    from willrun._logs.excerpt import Excerpt

MAX_WHOLE_BYTES, _MAX_WHOLE_LINES = 1 << 20, 20_000
"""A text up to this size is kept whole."""
_MAX_NOTEBOOK_BYTES = 48 << 20
"""A larger notebook is read as a plain log, where its strings are lines with escapes."""
_MAX_NOTEBOOK_TOKENS = 2_000_000
"""So is one with more quotes, braces, escapes and newlines than this, as each costs a step in Python."""
_CHUNK_BYTES = 256 << 10
_SAMPLE_BYTES = 4096
# Deflate shrinks a run of one byte a thousandfold. Logs, even repetitive ones, stay well below that.
_ALWAYS_INFLATED, _MAX_INFLATION, _MAX_INFLATED = 128 << 20, 500, 4 << 30

_GZIP = b"\x1f\x8b"
_NOTEBOOK_START = re.compile(
    rb'\s*\{\s*"(?:cells"\s*:\s*\[|nbformat(?:_minor)?"|metadata"(?s:.*?)"(?:cells|worksheets)")'
)
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32), 127])
_COMPILED = (b"\x7fELF", b"MZ\x90\x00", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_ARCHIVES = (b"PK\x03\x04", b"7z\xbc\xaf", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd", b"BZh91AY", _GZIP)
_PICTURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF89a", b"%PDF-")
_NOT_TEXT = {
    _COMPILED: "a compiled file: try `willrun check` on it",
    _ARCHIVES: "an archive: unpack it first",
    _PICTURES: "a picture or document: paste the text that it shows",
}


class LogCollector:
    """Builds a Log from bytes as they come. It accepts anything, even nothing."""

    def __init__(self, keywords: Iterable[str]) -> None:
        self._keywords = keywords
        self._start: bytes | None = b""
        """The first bytes, until there are enough to tell the encoding."""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._held = bytearray()
        self._held_lines = self._held_tokens = 0
        self._excerpt: Excerpt | None = None

    def feed(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            piece = data[start : start + _CHUNK_BYTES]
            if self._start is None:
                self._take(piece)
            else:
                self._start += piece
                if len(self._start) >= _SAMPLE_BYTES:
                    self._begin(self._start)

    def finish(self) -> Log:
        if self._start is not None:
            self._begin(self._start)
        if self._excerpt:
            return Log((number, _decode_line(line)) for number, line in self._excerpt.finish())
        if self._is_notebook():
            from willrun._logs.notebook import notebook_lines

            return self._from_notebook(notebook_lines(self._held.decode(errors="replace")))
        newline = self._newline()
        lines = bytes(self._held).removesuffix(newline).split(newline) if self._held else []
        return Log(enumerate(map(_decode_line, lines), 1))

    def _begin(self, start: bytes) -> None:
        self._start = None
        self._decoder = _wide_decoder(start)
        self._take(start.removeprefix(codecs.BOM_UTF8))

    def _take(self, data: bytes) -> None:
        if self._decoder:
            data = self._decoder.decode(data).encode()
        if b"\0" in data:
            # PowerShell's `>>` appends UTF-16 to a file in any encoding, and log rotation leaves holes.
            data = data.replace(b"\0", b"")
        if self._excerpt:
            self._excerpt.feed(data)
            return
        self._held += data
        self._held_lines += data.count(b"\n")
        self._held_tokens += len(data) - len(data.translate(None, b'"{}\\\n'))
        is_long = len(self._held) > MAX_WHOLE_BYTES or self._held_lines > _MAX_WHOLE_LINES
        fits = len(self._held) <= _MAX_NOTEBOOK_BYTES and self._held_tokens <= _MAX_NOTEBOOK_TOKENS
        if is_long and not (fits and self._is_notebook()):
            from willrun._logs.excerpt import Excerpt

            self._excerpt = Excerpt(self._keywords, self._newline())
            held, self._held = self._held, bytearray()
            for start in range(0, len(held), _CHUNK_BYTES):
                self._excerpt.feed(bytes(held[start : start + _CHUNK_BYTES]))

    def _is_notebook(self) -> bool:
        return bool(_NOTEBOOK_START.match(self._held, 0, 64 << 10))

    def _newline(self) -> bytes:
        # A long run of progress bars has no newline either, so only a whole text can be told to use carriage returns.
        return b"\r" if len(self._held) <= MAX_WHOLE_BYTES and b"\n" not in self._held else b"\n"

    def _from_notebook(self, lines: list[tuple[int, str]]) -> Log:
        if len(lines) <= _MAX_WHOLE_LINES and sum(len(text) for _, text in lines) <= MAX_WHOLE_BYTES:
            return Log(lines)
        from willrun._logs.excerpt import Excerpt

        excerpt = Excerpt(self._keywords)
        for _, text in lines:
            excerpt.feed(text.encode(errors="replace") + b"\n")
        return Log((lines[index - 1][0], line.decode(errors="replace")) for index, line in excerpt.finish())


def _wide_decoder(start: bytes) -> codecs.IncrementalDecoder | None:
    """A decoder for all of a log in UTF-16 or UTF-32. Other logs can be split into lines as bytes."""
    encoding = encoding_of(start[:_SAMPLE_BYTES]) if b"\0" in start[:_SAMPLE_BYTES] else "utf_8"
    return codecs.getincrementaldecoder(encoding)(errors="replace") if encoding in WIDE_ENCODINGS else None


def _decode_line(line: bytes) -> str:
    """Decode one line alone, as each program that writes to a log picks its own encoding."""
    return decode_text(line, wide=False)


def read_log(stream: BinaryIO, keywords: Iterable[str], name: str) -> Log:
    """Read a whole stream, gzipped or not. Of a long text, only the ends and the keywords' surroundings are kept."""
    collector = LogCollector(keywords)
    start, chunks = _peek(_chunks(stream, name))
    if start.startswith(_GZIP):
        start, chunks = _peek(_inflated(chunks, name))
    _require_text(start[:_SAMPLE_BYTES], name)
    for chunk in chunks:
        collector.feed(chunk)
    log = collector.finish()
    if not any(line.text for line in log.lines):
        raise WillrunError(f"{name} is empty: there is no text to explain")
    return log


def _chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    try:
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk
            # A terminal would wait for a second end-of-file.
            if len(chunk) < _CHUNK_BYTES and stream.isatty():
                return
    except OSError as error:
        raise WillrunError(f"cannot read {name}: {error.strerror or error}") from error


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    while len(start) < _SAMPLE_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    return start, chain([start], chunks)


class _ChunkReader:
    """Chunks as a file that `gzip` can read, counting the bytes that it has taken in."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()
        self.size = 0

    def read(self, size: int) -> bytes:
        data = self._chunk.read(size)
        while len(data) < size and (chunk := next(self._chunks, b"")):
            self.size += len(chunk)
            self._chunk = io.BytesIO(chunk)
            data += self._chunk.read(size - len(data))
        return data


def _inflated(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Unpack gzip data. A file that is cut short gives what it has, as a crash often leaves one."""
    import gzip
    import zlib

    packed, unpacked = _ChunkReader(chunks), 0
    try:
        with gzip.GzipFile(fileobj=cast(BinaryIO, packed), mode="rb") as file:
            while data := file.read1(_CHUNK_BYTES):
                unpacked += len(data)
                if unpacked > min(max(_ALWAYS_INFLATED, packed.size * _MAX_INFLATION), _MAX_INFLATED):
                    size = f"{unpacked >> 20} MB"
                    raise WillrunError(f"{name} unpacks to over {size}: if it is a log, pipe it through zcat")
                yield data
    except EOFError:
        if not unpacked:
            raise WillrunError(f"{name} is a gzip file that is cut short before any text") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        # Other data after the last member does no harm, but has the same class of error as a wrong checksum.
        if not str(error).startswith("Not a gzipped file"):
            raise WillrunError(f"{name} is a damaged gzip file: {str(error).rpartition(': ')[2]}") from error


def _require_text(start: bytes, name: str) -> None:
    for marks, what in _NOT_TEXT.items():
        if start.startswith(marks):
            raise WillrunError(f"{name} is not text but {what}")
    if decoder := _wide_decoder(start):
        start = decoder.decode(start).encode()
    controls = len(start) - len(start.translate(None, _CONTROLS))
    # Random bytes are one tenth control characters. Docker frames each line with one.
    if controls > max(len(start) / 20, 2) or (start and len(start) < _SAMPLE_BYTES and not start.strip(b"\0")):
        raise WillrunError(f"{name} is binary data, not text")
