"""Dynamic relocations: which symbols the loader must bind, and what pointers will hold."""

from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

from willrun._binary.elf.file import ElfFile, Tag

_ROWS_PER_READ = 1 << 15
_ROWS_PER_PAGE = 512
_COPY_TYPES = {"x86_64": 5, "x86": 5, "aarch64": 1024, "arm": 20, "ppc64": 19, "ppc64le": 19, "s390x": 9, "riscv64": 4}


class Relocation(NamedTuple):
    """One dynamic relocation."""

    type: int
    symbol: int
    addend: int


class _Table(NamedTuple):
    """Where a table of relocations lies in the file."""

    offset: int
    rows: int
    stride: int


class Relocations:
    """A file's dynamic relocations, read only as far as each question needs."""

    def __init__(self, file: ElfFile) -> None:
        self._file = file
        tags = file.tags
        if Tag.RELA in tags or tags.get(Tag.PLTREL) == Tag.RELA:
            start, size, relative, stride = Tag.RELA, Tag.RELASZ, Tag.RELACOUNT, 3 * file.word_size
        else:
            start, size, relative, stride = Tag.REL, Tag.RELSZ, Tag.RELCOUNT, 2 * file.word_size
        data = self._table(start, size, stride)
        # Linkers put the relocations without a symbol first, sorted by address. They are most of the table.
        leading = min(tags.get(relative, 0), data.rows)
        self._relative = data._replace(rows=leading)
        self._data = _Table(data.offset + leading * stride, data.rows - leading, stride)
        self._calls = self._table(Tag.JMPREL, Tag.PLTRELSZ, stride)
        self._page_starts: dict[int, int] = {}
        self._pages_read: set[tuple[_Table, int]] = set()
        self._known: dict[int, int] = {}

    def _table(self, start: Tag, size: Tag, stride: int) -> _Table:
        file = self._file
        count = file.tags.get(size, 0) // stride if start in file.tags else 0
        offset = file.memory.offset(file.tags[start], "relocation table") if count else 0
        file.reader.require_table(offset, count * stride, "relocation table")
        return _Table(offset, count, stride)

    def _rows(self, table: _Table, first: int, count: int) -> bytes:
        length = min(count, table.rows - first) * table.stride
        return self._file.reader.read(table.offset + first * table.stride, length, "relocation table")

    def _distinct(self, table: _Table, offset: int) -> set[int]:
        """The values of one 32-bit field."""
        found: set[int] = set()
        for first in range(0, table.rows, _ROWS_PER_READ):
            found.update(self._file.reader.column(self._rows(table, first, _ROWS_PER_READ), "I", offset, table.stride))
        return found

    def _symbols(self, table: _Table) -> set[int]:
        if not self._file.wide:
            return {info >> 8 for info in self._distinct(table, 4)} - {0}
        return self._distinct(table, 12 if self._file.reader.order == "<" else 8) - {0}

    def types(self) -> set[int]:
        """The kinds of relocation in a 64-bit file, apart from the plain relative one."""
        offset = 8 if self._file.reader.order == "<" else 12
        return self._distinct(self._data, offset) | self._distinct(self._calls, offset)

    @cached_property
    def data_symbols(self) -> set[int]:
        """Symbols that are bound when the file loads, whatever the binding mode."""
        return self._symbols(self._data)

    @cached_property
    def call_symbols(self) -> set[int]:
        """Symbols that lazy binding leaves until their first call."""
        return self._symbols(self._calls)

    def copied_symbols(self) -> set[int]:
        """Variables whose first value a program copies from a library."""
        file, table = self._file, self._data
        shift, copy = 32 if file.wide else 8, _COPY_TYPES.get(file.header.archs[0])
        infos = file.reader.column(self._rows(table, 0, table.rows), file.word, file.word_size, table.stride)
        return {info >> shift for info in infos if info & (1 << shift) - 1 == copy}

    def at(self, address: int) -> Relocation | None:
        """The relocation of a pointer, in a 64-bit file."""
        if self._calls.stride != 24:
            return None
        offset = self._known.get(address) or self._search(self._calls, address) or self._search(self._relative, address)
        offset = offset or self._unsorted.get(address)
        if offset is None:
            return None
        info, addend = self._file.reader.unpack("8xQq", offset, "relocation table")
        return Relocation(info & 0xFFFFFFFF, info >> 32, addend)

    def _row_offsets(self, table: _Table, first: int, count: int) -> dict[int, int]:
        addresses = self._file.reader.column(self._rows(table, first, count), "Q", 0, 24)
        start = table.offset + first * 24
        return dict(zip(addresses, range(start, start + len(addresses) * 24, 24), strict=True))

    def _search(self, table: _Table, address: int) -> int | None:
        def first_address(page: int) -> int:
            at = table.offset + page * _ROWS_PER_PAGE * 24
            if at not in self._page_starts:
                self._page_starts[at] = self._file.reader.unpack("Q", at, "relocation table")[0]
            return self._page_starts[at]

        page = bisect_left(range(-(-table.rows // _ROWS_PER_PAGE)), address + 1, key=first_address) - 1
        if page >= 0 and (table, page) not in self._pages_read:
            self._pages_read.add((table, page))
            self._known.update(self._row_offsets(table, page * _ROWS_PER_PAGE, _ROWS_PER_PAGE))
        return self._known.get(address)

    @cached_property
    def _unsorted(self) -> dict[int, int]:
        return self._row_offsets(self._data, 0, self._data.rows) | self._row_offsets(self._calls, 0, self._calls.rows)
