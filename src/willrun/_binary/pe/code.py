"""The machine code of a 64-bit PE file. It has no symbols but its exports, and lists no leaf functions."""

import re
import struct
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from willrun._binary.image import MAX_FUNCTIONS, MAX_INITIALIZERS, Code
from willrun._binary.pe.file import DEBUG, EXCEPTIONS, TLS, PeFile

_POGO = 13
_CONTRIBUTION = re.compile(rb"(....)(....)\.CRT\$X[CI][A-Z]+\0", re.DOTALL)
# `_initterm(first, last)`: the C runtime's call that runs a table of initializers.
_TABLE_CALL = re.compile(rb"\x48\x8d\x15(....)\x48\x8d\x0d(....)(?:\xc7\x05.{8})?\xe8", re.DOTALL)
_START_UP_CODE = 4096
_MAX_IMPORTS = 1 << 16


class PeCode(Code):
    """Finds functions through the exception table, and the targets of pointers through the import table."""

    lists_leaves = False

    def __init__(self, file: PeFile) -> None:
        super().__init__(file.memory)
        self._file, self._reader = file, file.reader

    @cached_property
    def _functions(self) -> tuple["array[int]", "array[int]"]:
        """Starts and ends, from the exception table. On ARM a function runs to the next."""
        address, size = self._file.directory(EXCEPTIONS)
        row = 12 if self._file.header.archs[0] == "x86_64" else 8
        table = self.read(address, min(size, (MAX_FUNCTIONS + 1) * row))
        self._reader.limit(len(table) // row, MAX_FUNCTIONS, "functions")
        if row == 12:
            return self._reader.column(table, "I", 0, 12), self._reader.column(table, "I", 4, 12)
        starts = self._reader.column(table, "I", 0, 8)
        return starts, starts[1:] + starts[-1:]

    def function_count(self) -> int:
        return len(self._functions[0])

    def function(self, index: int) -> int:
        return self._functions[0][index]

    def extent(self, address: int) -> tuple[int, int] | None:
        starts, ends = self._functions
        index = bisect_right(starts, address) - 1
        return (starts[index], ends[index]) if index >= 0 and address < ends[index] else None

    @cached_property
    def spans(self) -> Sequence[tuple[int, int]]:
        return [(s.address, s.address + s.size) for s in self.memory.all if s.executable and s.size]

    def _pointers(self, address: int, size: int) -> list[int]:
        table = self._reader.column(self.read(address, min(size, MAX_INITIALIZERS * 8)), "Q")
        return [value - self._file.base if value else 0 for value in table]

    def initializers(self) -> Sequence[int]:
        found = [self._file.entry]
        for start, size in self._listed_tables() or self._called_tables():
            found += self._pointers(start, min(size, (MAX_INITIALIZERS - len(found)) * 8))
        if (tls := self._file.directory(TLS)[0]) and isinstance(callbacks := self.pointer(tls + 24), int):
            pointers = [*self._pointers(callbacks, 512), 0]
            found += pointers[: pointers.index(0)]
        return [address for address in found[:MAX_INITIALIZERS] if self.is_code(address)]

    def _listed_tables(self) -> list[tuple[int, int]]:
        """The tables of initializers, from the linker's record of where it merged the `.CRT` sections."""
        address, size = self._file.directory(DEBUG)
        entries = self.read(address, min(size, 64 * 28))
        for kind, length, offset in struct.iter_unpack("<12xII4xI", entries[: len(entries) - len(entries) % 28]):
            if kind == _POGO:
                rows = _CONTRIBUTION.findall(self._reader.at_most(offset, min(length, 1 << 20)))[:64]
                return [(int.from_bytes(start, "little"), int.from_bytes(size, "little")) for start, size in rows]
        return []

    def _called_tables(self) -> list[tuple[int, int]]:
        entry = self._file.entry
        section_start = next((start for start, end in self.spans if start <= entry < end), 0)
        start = max(entry - _START_UP_CODE, section_start)
        tables = []
        for call in list(_TABLE_CALL.finditer(self.read(start, 2 * _START_UP_CODE)))[:16]:
            last, first = (start + call.end(n) + int.from_bytes(call[n], "little", signed=True) for n in (1, 2))
            pointers = self._pointers(first, last - first) if first < last else [1]
            if pointers and not pointers[0] and all(not pointer or self.is_code(pointer) for pointer in set(pointers)):
                tables.append((first, last - first))
        return tables

    def module_entries(self) -> Sequence[int]:
        return self._file.module_entries()

    def interface(self) -> Sequence[int]:
        return sorted({address for _, address in self._file.exports if self.is_code(address)})

    @cached_property
    def _imports(self) -> dict[int, int]:
        """For each pointer that the loader fills, the address of the name; none for an import by number."""
        found: dict[int, int] = {}
        for _, names, slots in self._file.libraries:
            while len(found) < _MAX_IMPORTS and slots not in found:
                entry = int.from_bytes(self.read(names, 8), "little")
                if not entry:
                    break
                found[slots] = 0 if entry >> 63 else entry + 2
                names, slots = names + 8, slots + 8
        return found

    def pointer(self, address: int) -> int | str | None:
        if address in self._imports:
            return self._file.name_at(self._imports[address], "import table") if self._imports[address] else None
        return next((value for value in self._pointers(address, 8) if value > 0), None)

    def imports(self) -> Iterator[str]:
        return (self._file.name_at(name, "import table") for name in self._imports.values() if name)

    def has_resolvers(self) -> bool:
        """Always true: Microsoft's runtime asks the CPU, and its compiler puts both versions in one function."""
        return True

    def names(self, addresses: Collection[int]) -> dict[int, str]:
        wanted = set(addresses)
        return {at: self._file.name_at(name, "export table") for name, at in self._file.exports if at in wanted}
