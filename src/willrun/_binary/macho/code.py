"""The machine code of a linked 64-bit Mach-O file."""

from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice

from willrun._binary.image import MAX_FUNCTIONS, MAX_INITIALIZERS, Code, entry_names
from willrun._binary.macho.file import MachFile
from willrun._binary.reader import Budget, decode

_SYMTAB, _DYSYMTAB, _FUNCTION_STARTS, _DATA_IN_CODE = 0x2, 0xB, 0x26, 0x29
_MAIN, _CHAINED_FIXUPS = 0x80000028, 0x80000034
_SYMBOL_POINTERS, _INITIALIZER_POINTERS, _INITIALIZER_OFFSETS = (6, 7), 9, 0x16
_IN_SECTION, _EXPORTED, _IMPORTED = 0x0E, 0x0F, 0x01
_NO_SYMBOL = 0xC0000000
_CHAINED_TARGET = (1 << 36) - 1


class MachCode(Code):
    """Finds functions through `LC_FUNCTION_STARTS`, and the targets of pointers through the indirect symbols."""

    def __init__(self, file: MachFile) -> None:
        super().__init__(file.memory)
        self._file, self._reader = file, file.reader
        self._pointer_sections = [section for section in file.mach_sections if section.type in _SYMBOL_POINTERS]
        self._known_names: dict[int, str] = {}
        self._names = Budget(file.reader, "symbol names")

    def _table(self, command: int, what: str) -> bytes:
        offset, size = self._file.fields(command, "8xII")
        return self._reader.read(offset, size, what)

    @cached_property
    def _starts(self) -> "array[int]":
        """The start of each function. The file stores its distance from the one before, in ULEB128."""
        starts, address, step, shift = array("Q"), self._file.base, 0, 0
        for byte in self._table(_FUNCTION_STARTS, "list of functions")[: 5 * MAX_FUNCTIONS + 5]:
            step |= (byte & 0x7F) << shift
            shift += 7
            if shift > 35 or (byte < 0x80 and not step) or address + step >= 1 << 64:
                break
            if byte < 0x80:
                address += step
                starts.append(address)
                step = shift = 0
        self._reader.limit(len(starts), MAX_FUNCTIONS, "functions")
        return starts

    @cached_property
    def _jump_tables(self) -> list[int]:
        """Where jump tables begin. They follow the code of their function."""
        table = self._table(_DATA_IN_CODE, "list of data in code")
        return sorted(self._file.base + offset for offset in set(self._reader.column(table, "I", 0, 8)))

    def function_count(self) -> int:
        return len(self._starts)

    def function(self, index: int) -> int:
        return self._starts[index]

    def extent(self, address: int) -> tuple[int, int] | None:
        index = bisect_right(self._starts, address) - 1
        region = self.memory.at(self._starts[index]) if index >= 0 else None
        if region is None or not region.executable:
            return None
        start, table = self._starts[index], bisect_right(self._jump_tables, self._starts[index])
        following = (*self._starts[index + 1 : index + 2], *self._jump_tables[table : table + 1])
        end = min(region.address + region.size, *following, 1 << 64)
        return (start, end) if address < end else None

    @cached_property
    def spans(self) -> Sequence[tuple[int, int]]:
        return [(r.address, r.address + r.size) for r in self.memory.all if r.executable and "stub" not in r.name]

    def initializers(self) -> Sequence[int]:
        found = list(islice(self._listed_initializers(), MAX_INITIALIZERS))
        if self._file.command(_MAIN):
            found.append(self._file.base + self._file.fields(_MAIN, "8xQ")[0])
        return [address for address in found if isinstance(address, int) and self.is_code(address)]

    def _listed_initializers(self) -> Iterator[int | str | None]:
        for region, kind, _ in self._file.mach_sections:
            if kind == _INITIALIZER_POINTERS:
                yield from map(self.pointer, range(region.address, region.address + region.size, 8))
            elif kind == _INITIALIZER_OFFSETS:
                table = self.read(region.address, min(region.size, MAX_INITIALIZERS * 4))
                yield from (self._file.base + offset for offset in self._reader.column(table, "I"))

    @cached_property
    def _symbols(self) -> tuple["array[int]", "array[int]", "array[int]", int]:
        """Name offsets, types and values, and where the names are."""
        offset, count, strings = self._file.fields(_SYMTAB, "8xIII")
        table, column = self._reader.read(offset, count * 16, "symbol table"), self._reader.column
        return column(table, "I", 0, 16), column(table, "B", 4, 16), column(table, "Q", 8, 16), strings

    def _name(self, index: int) -> str:
        names, _, _, strings = self._symbols
        at = strings + names[index]
        if at not in self._known_names:
            self._known_names[at] = decode(self._names.take(self._reader.string(at, "symbol table"))).removeprefix("_")
        return self._known_names[at]

    def _of_type(self, kind: int) -> Iterator[int]:
        return compress(range(len(self._symbols[1])), map(kind.__eq__, self._symbols[1]))

    def module_entries(self) -> Sequence[int]:
        exported = list(self._of_type(_EXPORTED))
        found = []
        for name in entry_names(self._reader):  # The linker sorts the exports by name.
            at = bisect_right(exported, name, key=self._name) - 1
            if at >= 0 and self._name(exported[at]) == name:
                found.append(self._symbols[2][exported[at]])
        return found

    def interface(self) -> Sequence[int]:
        bound = set(self._indirect)
        addresses = {self._symbols[2][index] for index in self._of_type(_EXPORTED) if index not in bound}
        return sorted(filter(self.is_code, addresses))

    @cached_property
    def _indirect(self) -> "array[int]":
        offset, count = self._file.fields(_DYSYMTAB, "56xII")
        return self._reader.column(self._reader.read(offset, count * 4, "table of indirect symbols"), "I")

    def pointer(self, address: int) -> int | str | None:
        _, types, values, _ = self._symbols
        for region, _, first in self._pointer_sections:
            if 0 <= address - region.address < region.size:
                row = first + (address - region.address) // 8
                for index in self._indirect[row : row + 1]:
                    if not index & _NO_SYMBOL and index < len(types):
                        return values[index] if types[index] & _IN_SECTION == _IN_SECTION else self._name(index)
        value = int.from_bytes(self.read(address, 8), "little")
        if value and self._file.command(_CHAINED_FIXUPS):
            if value >> 63:
                return None
            value &= _CHAINED_TARGET  # An address, or in later formats an offset from the start.
            if value < self._file.base:
                value += self._file.base
        return value or None

    def imports(self) -> Iterator[str]:
        return Budget(self._reader, "symbol names").take_all(map(self._name, self._of_type(_IMPORTED)))

    def names(self, addresses: Collection[int]) -> dict[int, str]:
        _, types, values, _ = self._symbols
        hits = compress(range(len(values)), map(set(addresses).__contains__, values))
        # Types from 0x20 up are the debugger's.
        defined = (index for index in hits if types[index] < 0x20 and types[index] & 0x0E == _IN_SECTION)
        return {values[index]: self._name(index) for index in defined}
