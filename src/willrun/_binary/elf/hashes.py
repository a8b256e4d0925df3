"""The hash tables through which the loader finds a symbol by name: GNU's, and the older one of System V."""

from array import array
from collections.abc import Iterable
from functools import cached_property, lru_cache

from willrun._binary.elf.file import ElfFile, Tag
from willrun._binary.reader import MAX_TABLE

_MAX_CHAIN = 256
"""The longest chain that is followed. Beyond it, building our own index of names is quicker."""
_DIGITS = b"0123456789abcdefghijklmnopqrstuvw"
_ONES, _THIRTY_THREES = bytes(_DIGITS[b % 33] for b in range(256)), bytes(_DIGITS[b // 33] for b in range(256))
_MAX_DIGITS = 512
"""Digits converted at once. Python can be set to refuse longer numbers."""


@lru_cache(maxsize=1 << 15)
def gnu_hash(name: bytes) -> int:
    """GNU's hash, `h = h * 33 + byte` from 5381. `int` reads it as a number in base 33, far quicker than a loop."""
    total = 5381
    for at in range(0, len(name), _MAX_DIGITS):
        part = name[at : at + _MAX_DIGITS]
        total = total * pow(33, len(part), 1 << 32) + int(part.translate(_ONES), 33)
        total = total + 33 * int(part.translate(_THIRTY_THREES), 33) & 0xFFFFFFFF
    return total


class GnuHash:
    """A `DT_GNU_HASH` table."""

    def __init__(self, file: ElfFile) -> None:
        self._reader = reader = file.reader
        at = file.memory.offset(file.tags[Tag.GNU_HASH], "hash table")
        bucket_count, self._first, filter_words, self._shift = reader.unpack("IIII", at, "hash table")
        self._word_bits = 8 * file.word_size
        filter_size = filter_words * file.word_size
        self._filter = reader.column(reader.read(at + 16, filter_size, "hash table"), file.word)
        at += 16 + filter_size
        self._buckets = reader.column(reader.read(at, bucket_count * 4, "hash table"), "I")
        self._chains_at = at + bucket_count * 4
        self._count = 0

    def symbol_count(self) -> int:
        """One past the end of the last chain, or 0 when no symbol is hashed."""
        index = max(self._buckets, default=0)
        if not index or index < self._first:
            return 0
        while chunk := self._reader.column(self._reader.at_most(self._chains_at + (index - self._first) * 4, 256), "I"):
            for value in chunk:
                index += 1
                if value & 1:
                    self._count = index
                    return index
            self._reader.limit(index * 24, MAX_TABLE, "bytes in its symbol table")
        raise self._reader.damaged("its hash table has no end")

    @cached_property
    def _chains(self) -> "array[int]":
        size = max(self._count - self._first, 0) * 4
        return self._reader.column(self._reader.read(self._chains_at, size, "hash table"), "I")

    def filter(self, names: Iterable[bytes]) -> list[bytes]:
        """The names that pass the table's Bloom filter."""
        words, shift, bits = self._filter, self._shift, self._word_bits
        last = len(words) - 1
        if not words:
            return []
        passed = []
        for name in names:
            hashed = gnu_hash(name)
            word = words[hashed // bits & last]
            if word >> hashed % bits & 1 and word >> (hashed >> shift) % bits & 1:
                passed.append(name)
        return passed

    def candidates(self, hashed: int) -> list[int] | None:
        """The symbols with this hash, or None if their chain is too long to follow."""
        found: list[int] = []
        index = self._buckets[hashed % len(self._buckets)] if self._count else 0
        if not index or index < self._first:
            return found
        chains, first = self._chains, self._first
        start = index
        for index in range(start, start + _MAX_CHAIN):
            value = chains[index - first]
            if value | 1 == hashed | 1:
                found.append(index)
            if value & 1:
                return found
        return None


class SystemVHash:
    """A `DT_HASH` table."""

    def __init__(self, file: ElfFile) -> None:
        reader, at = file.reader, file.memory.offset(file.tags[Tag.HASH], "hash table")
        buckets, chains = reader.unpack("II", at, "hash table")
        words = reader.column(reader.read(at + 8, (buckets + chains) * 4, "hash table"), "I")
        self._buckets, self._chains = words[:buckets], words[buckets:]

    def candidates(self, name: bytes) -> list[int] | None:
        """The symbols in this name's chain, or None if it is too long to follow."""
        hashed = 0
        for byte in name:
            hashed = (hashed << 4) + byte
            hashed = (hashed ^ (hashed & 0xF0000000) >> 24) & 0x0FFFFFFF
        found: dict[int, None] = {}
        index = self._buckets[hashed % len(self._buckets)] if self._buckets else 0
        while 0 < index < len(self._chains) and index not in found:
            if len(found) == _MAX_CHAIN:
                return None
            found[index] = None
            index = self._chains[index]
        return list(found)
