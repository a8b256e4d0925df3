"""The one bounded reader under every container format."""

import struct
import sys
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, AnyStr, Literal

from willrun._model.errors import DamagedError, TruncatedError, UnreadableError
from willrun._tree import Blob

MAX_TABLE = 256 << 20
"""Bytes of one table. The largest symbol and relocation tables in real wheels are near 100 MB."""
MAX_STRING = 1 << 16
_MAX_OVERLAP = 4
"""Linkers let a name share the end of a longer one, so names can add up to more than their file."""


class Reader:
    """Reads a window of a blob. Every read is whole, or raises DamagedError that names what was being read."""

    def __init__(self, blob: Blob, start: int = 0, size: int | None = None) -> None:
        self.blob = blob
        self.start = start
        self.size = blob.size - start if size is None else size
        self.order = "<"

    @property
    def byteorder(self) -> Literal["little", "big"]:
        return "little" if self.order == "<" else "big"

    def damaged(self, reason: str) -> DamagedError:
        return DamagedError(self.blob.path, reason)

    def require(self, offset: int, length: int, what: str, error: type[DamagedError] = TruncatedError) -> None:
        """Raise `error` unless a range lies inside the file."""
        if offset < 0 or length < 0 or offset + length > self.size:
            reason = f"cut short: it has {self.size:,} bytes, but the end of its {what} is at {offset + length:,}"
            raise error(self.blob.path, reason)

    def limit(self, count: int, maximum: int, what: str) -> None:
        """Raise UnreadableError if a count is past its limit. Such a file may be sound, so it is not called damaged."""
        if count > maximum:
            raise UnreadableError(self.blob.path, f"it has more than {maximum:,} {what}, which is too many to read")

    def steps(self, maximum: int, what: str) -> Iterator[int]:
        """An iterator that counts the turns of one or more loops, and raises once they pass the limit."""
        yield from range(maximum)
        self.limit(maximum + 1, maximum, what)

    def require_table(self, offset: int, length: int, what: str) -> None:
        """Check a table's place and also its size, since a sparse file has room for any table."""
        self.require(offset, length, what)
        self.limit(length, MAX_TABLE, f"bytes in its {what}")

    def window(self, offset: int, size: int, what: str) -> "Reader":
        self.require(offset, size, what)
        return Reader(self.blob, self.start + offset, size)

    def read(self, offset: int, length: int, what: str) -> bytes:
        if offset < 0 or not 0 <= length <= MAX_TABLE or offset + length > self.size:
            self.require_table(offset, length, what)
        data = self.blob.read(self.start + offset, length)
        if len(data) != length:
            raise self.damaged("it shrank while it was being read")
        return data

    def at_most(self, offset: int, length: int) -> bytes:
        """Read a range, or as much of it as the file has."""
        length = min(length, self.size - offset)
        return self.read(offset, length, "table") if offset >= 0 and length > 0 else b""

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def rows(self, layout: str, offset: int, count: int, what: str) -> list[tuple[Any, ...]]:
        layout = self.order + layout
        return list(struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what)))

    def column(self, table: bytes, code: str, offset: int = 0, stride: int | None = None) -> "array[int]":
        """One field of every row of a table, without a Python object per row."""
        values = array(code)
        values.frombytes(memoryview(table)[: len(table) - len(table) % (stride or values.itemsize)])
        if stride is not None:
            values = values[offset // values.itemsize :: stride // values.itemsize]
        if self.byteorder != sys.byteorder:
            values.byteswap()
        return values

    def string(self, offset: int, what: str) -> bytes:
        """Read up to a NUL."""
        for length in (256, MAX_STRING):
            text, found, _ = self.at_most(offset, length).partition(b"\0")
            if found:
                return text
        raise self.damaged(f"its {what} has a name without an end")


class Budget:
    """Bounds the total of tables or names. Those of a damaged file can overlap, and so multiply its size."""

    def __init__(self, reader: Reader, what: str, maximum: int = _MAX_OVERLAP * MAX_TABLE) -> None:
        self._reader, self._what = reader, what
        self._spent = 0
        self._maximum = min(_MAX_OVERLAP * reader.size + MAX_STRING, maximum)

    def spend(self, length: int) -> None:
        self._spent += length
        if self._spent > self._maximum:
            self._reader.limit(self._spent, self._maximum, f"bytes of {self._what}")

    def take(self, piece: AnyStr) -> AnyStr:
        """Count a piece against the budget, and return it."""
        self.spend(len(piece))
        return piece

    def take_all(self, pieces: Iterable[AnyStr]) -> Iterator[AnyStr]:
        return map(self.take, pieces)


def decode(name: bytes) -> str:
    """Decode a name from a binary. Bytes that are not UTF-8 survive as they do in file names."""
    return name.decode("utf-8", "surrogateescape")


def encode(name: str) -> bytes:
    """The inverse of `decode`."""
    return name.encode("utf-8", "surrogateescape")
