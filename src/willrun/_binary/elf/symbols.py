"""Symbol tables, held as columns: real ones have up to a million rows."""

import re
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress

from willrun._binary.elf.file import SHT_DYNSYM, SHT_SYMTAB, ElfFile, Tag
from willrun._binary.elf.hashes import GnuHash, SystemVHash, gnu_hash
from willrun._binary.image import entry_names
from willrun._binary.reader import MAX_STRING, Budget, encode

STT_FUNC, STT_GNU_IFUNC = 2, 10
STB_LOCAL, STB_WEAK = 0, 2
_STRINGS_IN_MEMORY = 1 << 20
_FEW_SYMBOLS = 4096
_FEW_VALUES = 8
_ZEROS = re.compile(rb"\0\0+")
_ROWS_PER_READ = 4096
"""Few enough to stay in the processor's cache."""
_BYTES_PER_READ = 4096
"""Reading one name from the file takes as long as copying this much of the table."""


class SymbolTable:
    """A symbol table whose columns are each read on first use."""

    def __init__(self, file: ElfFile, offset: int, count: int, strings: int, strings_size: int) -> None:
        self.file = file
        self.count = count
        self._offset, self._strings_at, self._strings_size = offset, strings, strings_size
        self._stride = 24 if file.wide else 16
        file.reader.require_table(offset, count * self._stride, "symbol table")

    def _pages(self) -> Iterator[tuple[int, bytes]]:
        for first in range(0, self.count, _ROWS_PER_READ):
            length = min(self.count - first, _ROWS_PER_READ) * self._stride
            yield first, self.file.reader.read(self._offset + first * self._stride, length, "symbol table")

    def _column(self, code: str, wide_offset: int, narrow_offset: int) -> "array[int]":
        values, offset = array(code), wide_offset if self.file.wide else narrow_offset
        for _, rows in self._pages():
            values += self.file.reader.column(rows, code, offset, self._stride)
        return values

    @cached_property
    def name_offsets(self) -> "array[int]":
        return self._column("I", 0, 0)

    @cached_property
    def infos(self) -> "array[int]":
        """Binding in the high four bits, type in the low four."""
        return self._column("B", 4, 12)

    @cached_property
    def sections(self) -> "array[int]":
        """The section index of each symbol, which is zero if it is undefined."""
        return self._column("H", 6, 14)

    @cached_property
    def values(self) -> "array[int]":
        return self._column(self.file.word, 8, 4)

    @cached_property
    def sizes(self) -> "array[int]":
        return self._column(self.file.word, 16, 8)

    @cached_property
    def _strings(self) -> bytes | None:
        if self._strings_size > _STRINGS_IN_MEMORY:
            return None
        return self.file.reader.read(self._strings_at, self._strings_size, "symbol names")

    def strings(self) -> bytes:
        """All the names at once. A large table is not kept."""
        return self._strings or self.file.reader.read(self._strings_at, self._strings_size, "symbol names")

    def name(self, index: int) -> bytes:
        return self._name_at(self.name_offsets[index])

    def _name_at(self, start: int) -> bytes:
        if self._strings is None:
            return self.file.reader.string(self._strings_at + start, "symbol table")
        end = self._strings.find(b"\0", start, start + MAX_STRING)
        if end < 0:
            raise self.file.reader.damaged("its symbol table has a name without an end")
        return self._strings[start:end]

    def names(self, indexes: list[int]) -> list[bytes]:
        """The names of many symbols, read at less cost than one by one."""
        budget = Budget(self.file.reader, "symbol names")
        if self._strings is None and len(indexes) * _BYTES_PER_READ < self._strings_size:
            return list(budget.take_all(map(self.name, indexes)))
        strings, starts = self.strings(), [self.name_offsets[index] for index in indexes]
        ends = [strings.find(b"\0", start, start + MAX_STRING) for start in starts]
        if -1 in ends:
            raise self.file.reader.damaged("its symbol table has names without an end")
        budget.spend(sum(ends) - sum(starts))
        return [strings[start:end] for start, end in zip(starts, ends, strict=True)]

    @cached_property
    def undefined(self) -> list[int]:
        """The rows without a section, found as runs of zero bytes in that column."""
        runs = _ZEROS.finditer(self.sections.tobytes(), 2)
        return [index for run in runs for index in range(run.start() + 1 >> 1, run.end() >> 1)]

    def with_values(self, values: set[int]) -> Iterator[int]:
        """The rows that have one of these values. For a few, a search of the bytes spares building the column."""
        if len(values) > _FEW_VALUES or self.count <= _ROWS_PER_READ:
            yield from compress(range(self.count), map(values.__contains__, self.values))
            return
        order, width = self.file.reader.byteorder, self.file.word_size
        patterns = [value.to_bytes(width, order) for value in values if 0 <= value < 1 << 8 * width]
        for first, rows in self._pages():
            found = []
            for pattern in patterns:
                at = rows.find(pattern)
                while at >= 0:
                    if at % self._stride == width:
                        found.append(first + at // self._stride)
                    at = rows.find(pattern, at + 1)
            yield from sorted(found)

    def function_at(self, index: int) -> tuple[int, bytes] | None:
        """The address and name in one row, if it defines a function. No column is built."""
        layout = "IB1xHQ" if self.file.wide else "II4xB1xH"
        row = self.file.reader.unpack(layout, self._offset + index * self._stride, "symbol table")
        name, info, section, value = row if self.file.wide else (row[0], row[2], row[3], row[1])
        return (value, self._name_at(name)) if info & 15 == STT_FUNC and section else None

    def is_strong(self, index: int) -> bool:
        """Whether a symbol is neither local nor weak."""
        return self.infos[index] >> 4 not in (STB_LOCAL, STB_WEAK)

    def functions(self) -> Iterator[int]:
        """Defined functions, without those that a resolver picks at load time."""
        sections = self.sections
        return (index for index, info in enumerate(self.infos) if info & 15 == STT_FUNC and sections[index])


class DynamicSymbols(SymbolTable):
    """The table that the loader uses, with look-up by name."""

    def __init__(self, file: ElfFile) -> None:
        tags = file.tags
        self._has_long_chains = False
        self._hash = GnuHash(file) if Tag.GNU_HASH in tags else None
        if Tag.SYMTAB not in tags or Tag.STRTAB not in tags:
            self._hash = None
            super().__init__(file, 0, 0, 0, 0)
            return
        symbols = file.memory.offset(tags[Tag.SYMTAB], "symbol table")
        strings = file.memory.offset(tags[Tag.STRTAB], "string table")
        super().__init__(file, symbols, self._count(file), strings, tags.get(Tag.STRSZ, file.reader.size - strings))

    def _count(self, file: ElfFile) -> int:
        if self._hash is not None and (count := self._hash.symbol_count()):
            return count
        if Tag.HASH in file.tags:
            at = file.memory.offset(file.tags[Tag.HASH], "hash table")
            return int(file.reader.unpack("4xI", at, "hash table")[0])
        # A GNU hash table with no exports does not tell how many imports there are.
        stride = 24 if file.wide else 16
        for section in file.sections:
            if section.type == SHT_DYNSYM:
                return section.size // stride
        start = file.tags[Tag.SYMTAB]
        after = [file.tags[tag] for tag in (Tag.STRTAB, Tag.VERSYM, Tag.GNU_HASH) if file.tags.get(tag, 0) > start]
        return (min(after, default=start) - start) // stride

    @cached_property
    def version_indexes(self) -> "array[int] | None":
        file = self.file
        if Tag.VERSYM not in file.tags:
            return None
        at = file.memory.offset(file.tags[Tag.VERSYM], "table of symbol versions")
        return file.reader.column(file.reader.read(at, self.count * 2, "table of symbol versions"), "H")

    @cached_property
    def _by_name(self) -> dict[bytes, list[int]]:
        found: dict[bytes, list[int]] = {}
        defined = list(compress(range(self.count), self.sections))
        for index, name in zip(defined, self.names(defined), strict=True):
            found.setdefault(name, []).append(index)
        return found

    def lookup(self, name: bytes, hashed: int | None = None) -> list[int]:
        """The definitions of a name: one for each of its versions. Pass `gnu_hash(name)` to ask many files."""
        if self._has_long_chains:
            return self._by_name.get(name, [])
        if self._hash is not None:
            candidates = self._hash.candidates(gnu_hash(name) if hashed is None else hashed)
        elif Tag.HASH in self.file.tags and self.count > _FEW_SYMBOLS:
            candidates = self._old_hash.candidates(name)
        else:
            return self._by_name.get(name, [])
        if candidates is None:
            self._has_long_chains = True
            return self.lookup(name)
        return [index for index in candidates if self.sections[index] and self.name(index) == name]

    def may_define(self, names: Iterable[bytes]) -> Iterable[bytes]:
        """Those of the names that the loader would look up here. Its filter turns most others away at little cost."""
        return names if self._hash is None else self._hash.filter(names)

    def module_entries(self) -> list[int]:
        return [index for name in entry_names(self.file.reader) for index in self.lookup(encode(name))]

    @cached_property
    def _old_hash(self) -> SystemVHash:
        return SystemVHash(self.file)


def static_symbols(file: ElfFile) -> SymbolTable | None:
    """The full table of a file that was not stripped."""
    for section in file.sections:
        if section.type == SHT_SYMTAB and section.link < len(file.sections):
            strings = file.sections[section.link]
            if max(section.offset + section.size, strings.offset + strings.size) <= file.reader.size:
                count = section.size // (24 if file.wide else 16)
                return SymbolTable(file, section.offset, count, strings.offset, strings.size)
    return None
