"""The machine code of a linked 64-bit ELF file."""

import re
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress

from willrun._binary.elf.file import ElfFile, Tag
from willrun._binary.elf.functions import Functions
from willrun._binary.elf.relocations import Relocations
from willrun._binary.elf.symbols import STB_WEAK, STT_FUNC, STT_GNU_IFUNC, DynamicSymbols, static_symbols
from willrun._binary.image import MAX_INITIALIZERS, Code
from willrun._binary.reader import Budget, decode
from willrun._model.needs import Language

_RELATIVE = {"x86_64": 8, "aarch64": 1027}
_INDIRECT = {"x86_64": 37, "aarch64": 1032}
_GLOBAL_FUNCTION = 0x10 | STT_FUNC
_NT_GNU_PROPERTY, _X86_ISA_1_NEEDED = 5, 0xC0008002
_MAX_PROPERTIES = 1024
# From the x86-64 psABI, by the bit of each level. LZCNT is left out, as old CPUs run it as BSR.
_V2 = frozenset({"sse3", "ssse3", "sse4_1", "sse4_2", "popcnt", "cx16"})
_V3 = _V2 | {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
_LEVELS = {2: _V2, 4: _V3, 8: _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}}
_GO_BUILD_INFO, _MAX_BUILD_INFO = ".go.buildinfo", 1 << 18


class ElfCode(Code):
    """Finds functions through the unwind tables, and the targets of pointers through the dynamic relocations."""

    def __init__(self, file: ElfFile) -> None:
        super().__init__(file.memory)
        self._file = file
        self._imported: dict[int, str] = {}
        self._names = Budget(file.reader, "symbol names")

    @cached_property
    def _symbols(self) -> DynamicSymbols:
        return DynamicSymbols(self._file)

    @cached_property
    def _functions(self) -> Functions:
        return Functions(self._file)

    @cached_property
    def _relocations(self) -> Relocations:
        return Relocations(self._file)

    def function_count(self) -> int:
        return len(self._functions.starts)

    def function(self, index: int) -> int:
        return self._functions.base + self._functions.starts[index]

    def extent(self, address: int) -> tuple[int, int] | None:
        return self._functions.extent(address)

    @cached_property
    def spans(self) -> Sequence[tuple[int, int]]:
        # Old linkers put read-only data in the executable segment, so sections are more exact.
        file = self._file
        spans = [(s.address, s.address + s.size) for s in file.sections if s.executable and s.in_file and s.size]
        if not 0 < len(spans) <= 64:
            spans = [(s.address, s.address + s.size) for s in self.memory.all[:64] if s.executable]
        inside = ((start, end, self.memory.at(start)) for start, end in spans)
        return [(start, min(end, load.address + load.size)) for start, end, load in inside if load]

    def initializers(self) -> Sequence[int]:
        tags = self._file.tags
        table, size = tags.get(Tag.INIT_ARRAY, 0), tags.get(Tag.INIT_ARRAYSZ, 0)
        if not tags:  # A static program runs the table itself.
            table, size = next(((s.address, s.size) for s in self._file.sections if s.name == ".init_array"), (0, 0))
        held = len(self.read(table, min(size, MAX_INITIALIZERS * 8)))
        found: list[int | str | None] = [tags.get(Tag.INIT)]
        found += [self.pointer(slot) for slot in range(table, table + held, 8)]
        if self._file.header.kind == "program":
            found += [self._file.entry, self._main()]
        return [address for address in found if isinstance(address, int) and self.is_code(address)]

    def _main(self) -> int | str | None:
        """Find `main`, which the entry code passes to the C library as its first argument."""
        entry = self._file.entry
        if self._file.header.archs == ("aarch64",):
            from willrun._binary.arm.words import references, words_of

            taken = references(words_of(self.read(entry, 64)), entry)
            return next((self.pointer(at) if loads else at for register, at, loads in taken if register == 0), None)
        code = self.read(entry, 64) if self._file.header.archs == ("x86_64",) else b""
        for opcode in (b"\x48\x8d\x3d", b"\x48\x8b\x3d", b"\x48\xc7\xc7"):  # lea, load and mov into rdi
            if 0 <= (at := code.find(opcode)) <= len(code) - 7:
                value = int.from_bytes(code[at + 3 : at + 7], "little", signed=True)
                if opcode[1] == 0xC7:
                    return value
                return entry + at + 7 + value if opcode[1] == 0x8D else self.pointer(entry + at + 7 + value)
        return None

    def module_entries(self) -> Sequence[int]:
        return [self._symbols.values[index] for index in self._symbols.module_entries()]

    def interface(self) -> Sequence[int]:
        symbols, relocations = self._symbols, self._relocations
        used = relocations.call_symbols | relocations.data_symbols
        exported = compress(range(symbols.count), map(_GLOBAL_FUNCTION.__eq__, symbols.infos))
        return sorted({symbols.values[index] for index in exported if symbols.sections[index] and index not in used})

    def pointer(self, address: int) -> int | str | None:
        relocation, symbols = self._relocations.at(address), self._symbols
        if relocation is None:  # Packed relocations and fixed addresses keep the value in place.
            word = self.read(address, 8)
            value = int.from_bytes(word, self._file.reader.byteorder)
            return value if value and len(word) == 8 else None
        if not relocation.symbol:
            return relocation.addend if relocation.type == _RELATIVE.get(self._file.header.archs[0]) else None
        if relocation.symbol >= symbols.count or symbols.infos[relocation.symbol] & 15 == STT_GNU_IFUNC:
            return None
        if symbols.sections[relocation.symbol]:
            return symbols.values[relocation.symbol] + relocation.addend
        if relocation.symbol not in self._imported:
            self._imported[relocation.symbol] = decode(self._names.take(symbols.name(relocation.symbol)))
        return self._imported[relocation.symbol]

    def imports(self) -> Iterator[str]:
        return self._named(self._symbols.undefined)

    def _named(self, indexes: Iterable[int]) -> Iterator[str]:
        return map(decode, Budget(self._file.reader, "symbol names").take_all(map(self._symbols.name, indexes)))

    def unversioned_imports(self) -> Iterator[str]:
        symbols, versions = self._symbols, self._symbols.version_indexes
        strong = (index for index in symbols.undefined if symbols.infos[index] >> 4 != STB_WEAK)
        return self._named(index for index in strong if versions is None or versions[index] <= 1)

    def names(self, addresses: Collection[int]) -> dict[int, str]:
        found: dict[int, str] = {}
        wanted, budget = set(addresses), Budget(self._file.reader, "symbol names")
        for table in (self._symbols, static_symbols(self._file)):
            if table is None or not wanted:
                continue
            for index in table.with_values(wanted):
                if (function := table.function_at(index)) and function[0] not in found:
                    found[function[0]] = decode(budget.take(function[1]))
            wanted -= found.keys()
        return found

    def symbol_count(self) -> int:
        return self._symbols.count

    def has_resolvers(self) -> bool:
        symbols = self._symbols
        if any(info & 15 == STT_GNU_IFUNC and symbols.sections[index] for index, info in enumerate(symbols.infos)):
            return True
        return _INDIRECT.get(self._file.header.archs[0]) in self._relocations.types()

    def declared(self) -> frozenset[str]:
        needed = 0
        for owner, kind, body in self._file.notes():
            if (owner, kind) != (b"GNU", _NT_GNU_PROPERTY):
                continue
            at = 0
            while at + 12 <= min(len(body), _MAX_PROPERTIES):
                tag, size, value = struct.unpack_from(self._file.reader.order + "III", body, at)
                if tag == _X86_ISA_1_NEEDED:
                    needed |= value
                at += 8 + (size + 7 & ~7)
        if go_level := re.search(rb"\nbuild\tGOAMD64=v([2-4])\n", self._section(_GO_BUILD_INFO)):
            needed |= (1 << int(go_level[1])) - 1  # Its runtime refuses to start below that level.
        return frozenset(feature for bit, level in _LEVELS.items() if needed & bit for feature in level)

    def language(self) -> Language | None:
        if self._section(_GO_BUILD_INFO):
            return "go"
        return "rust" if b"rustc version" in self._section(".comment") else None

    def _section(self, name: str) -> bytes:
        """The start of a section that says how the file was built."""
        section = next((each for each in self._file.sections if each.name == name and each.in_file), None)
        return self._file.reader.at_most(section.offset, min(section.size, _MAX_BUILD_INFO)) if section else b""
