"""Where functions start and end. Unwind tables list them even in stripped files."""

import struct
from array import array
from bisect import bisect_right

from willrun._binary.elf.file import PT_GNU_EH_FRAME, ElfFile
from willrun._binary.elf.symbols import DynamicSymbols, SymbolTable, static_symbols
from willrun._binary.image import MAX_FUNCTIONS

# Version 1, a 32-bit relative pointer, a 32-bit count, and a table of 32-bit offsets from the header:
# what every linker writes.
_INDEX_HEADER = b"\x01\x1b\x03\x3b"


class Functions:
    """Function starts in address order, as offsets from `base`."""

    def __init__(self, file: ElfFile) -> None:
        self._file = file
        self.base = 0
        self.starts = array("q")
        self._records: array[int] | None = None
        self._sizes: dict[int, int] = {}
        if not self._read_index():
            self._read_frames()
            self._read_symbols(static_symbols(file) or DynamicSymbols(file))
            self.starts = array("q", sorted(self._sizes))

    def _read_index(self) -> bool:
        reader, segment = self._file.reader, self._file.segment(PT_GNU_EH_FRAME)
        if segment is None or reader.at_most(segment.offset, 4) != _INDEX_HEADER:
            return False
        (count,) = reader.unpack("8xI", segment.offset, "index of functions")
        reader.require(segment.offset + 12, count * 8, "index of functions")
        reader.limit(count, MAX_FUNCTIONS, "functions")
        table = reader.read(segment.offset + 12, count * 8, "index of functions")
        self.base = segment.address
        self.starts, self._records = reader.column(table, "i", 0, 8), reader.column(table, "i", 4, 8)
        return True

    def _read_frames(self) -> None:
        """Read the unwind records themselves. Static programs often have no index of them."""
        for section in self._file.sections:
            if section.name != ".eh_frame" or not section.in_file:
                continue
            table, at = self._file.reader.read(section.offset, section.size, "unwind table"), 0
            while at + 16 <= len(table):
                length, parent, start, size = struct.unpack_from(self._file.reader.order + "IIiI", table, at)
                if not length:
                    break
                if parent and 0 <= (address := section.address + at + 8 + start) < 1 << 63:
                    self._sizes[address] = size
                at += 4 + length
            return

    def _read_symbols(self, table: SymbolTable) -> None:
        for index in table.functions():
            if table.sizes[index] and table.values[index] < 1 << 63:
                self._sizes.setdefault(table.values[index], table.sizes[index])

    def extent(self, address: int) -> tuple[int, int] | None:
        index = bisect_right(self.starts, address - self.base) - 1
        if index < 0:
            return None
        start = self.base + self.starts[index]
        if self._records is None:
            end = start + self._sizes[start]
        else:
            record = self._file.memory.read(self.base + self._records[index] + 12, 4)
            end = start + int.from_bytes(record, self._file.reader.byteorder)
            if index + 1 < len(self.starts):
                following = self.base + self.starts[index + 1]
                end = following if end == start else min(end, following)
        return (start, end) if address < end else None
