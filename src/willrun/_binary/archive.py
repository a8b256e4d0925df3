"""Object files and static archives, as far as a linker matches their symbols."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from willrun._binary import magic
from willrun._binary.elf.file import ElfFile
from willrun._binary.elf.symbols import STB_LOCAL, static_symbols
from willrun._binary.image import Image
from willrun._binary.reader import Budget, Reader, decode
from willrun._binary.store import NativeFile, Store

_HEADER = 60
_MAX_MEMBERS, _MAX_NAME = 1 << 18, 4096
_INDEXES = {b"/": 4, b"/SYM64/": 8}
_SHT_RELA, _SHT_REL = 4, 9
# A name, its group, then kind, visibility, size and slot. Kinds 2 and 3 are the undefined ones.
_LTO_ENTRY = re.compile(rb"([^\0]{1,65536})\0[^\0]{0,65536}\0(.).{13}", re.DOTALL)


class Unit(NamedTuple):
    """One object file, loose or in an archive."""

    path: str
    member: str | None
    arch: str
    defined: frozenset[bytes]
    needed: tuple[bytes, ...]


class _Entry(NamedTuple):
    """A member of an archive, as its header describes it."""

    name: bytes
    offset: int
    size: int


def read_units(store: Store, file: NativeFile) -> list[Unit]:
    """An object, or the ELF members of an archive. Raises UnreadableError."""
    reader = file.image.reader
    if file.header.kind == "object":
        return [_unit(ElfFile(reader), file.path, None)]
    thin, units, long_names = _is_thin(reader), [], b""
    seen: set[NativeFile] = set()
    for count, (name, offset, size) in enumerate(_entries(reader), 1):
        reader.limit(count, _MAX_MEMBERS, "members")
        if name == b"//" and not long_names:
            long_names = reader.read(offset, size, "list of members")
        if name == b"//" or name in _INDEXES:
            continue
        if found := re.match(rb"/(\d+)", name):
            name = long_names[int(found[1]) : int(found[1]) + _MAX_NAME].partition(b"\n")[0]
        elif found := re.fullmatch(rb"#1/(\d+)", name):  # BSD puts a long name in front of the content.
            length = int(found[1])
            name = reader.read(offset, min(length, _MAX_NAME), "member").rstrip(b"\0")
            offset, size = offset + length, size - length
        member = decode(name).removesuffix("/")
        if thin:
            named = store.get(posixpath.join(posixpath.dirname(store.tree.resolve(file.path)), member))
            if named in seen:
                continue
            seen.add(named)
            content = named.image.reader
        else:
            content = reader.window(offset, size, f"member {member}")
        if content.at_most(0, 4) == magic.ELF:
            units.append(_unit(ElfFile(content), file.path, posixpath.basename(member)))
    return units


def indexed_names(image: Image) -> frozenset[bytes]:
    """The names that an archive defines, from its index alone. That covers members of LLVM bitcode too."""
    reader = image.reader
    first = next(_entries(reader), None)
    if first is None or first.name not in _INDEXES:
        return frozenset()
    index, width = reader.read(first.offset, first.size, "index"), _INDEXES[first.name]
    return frozenset(re.findall(rb"[^\0]+", index[width * (1 + int.from_bytes(index[:width])) :]))


def _is_thin(reader: Reader) -> bool:
    """Whether an archive holds only the paths of its members."""
    return reader.at_most(0, 8) == magic.THIN_ARCHIVE


def _entries(reader: Reader) -> Iterator[_Entry]:
    thin, at = _is_thin(reader), 8
    while at < reader.size:
        header = reader.read(at, _HEADER, "list of members")
        name, size = header[:16].rstrip(), header[48:58].strip()
        if not header.endswith(b"`\n") or not size.isdigit():
            raise reader.damaged("its list of members is garbled")
        yield _Entry(name, at + _HEADER, int(size))
        held = int(size) if not thin or name == b"//" or name in _INDEXES else 0
        at += _HEADER + held + held % 2


def _unit(file: ElfFile, path: str, member: str | None) -> Unit:
    defined, needed, budget = set(), [], Budget(file.reader, "symbols and relocations")
    if table := static_symbols(file):
        used = _relocated(file, budget)
        for index, (info, section) in enumerate(zip(table.infos, table.sections, strict=True)):
            if section and info >> 4 != STB_LOCAL:
                defined.add(budget.take(table.name(index)).partition(b"@@")[0])
            elif index in used and table.is_strong(index):
                needed.append(budget.take(table.name(index)))
    # With -flto, GCC keeps the symbols in a table of its own. What such code needs may yet be optimized away.
    for lto in file.sections:
        if lto.name.startswith(".gnu.lto_.symtab"):
            content, at = budget.take(file.reader.read(lto.offset, lto.size, "symbol table")), 0
            while entry := _LTO_ENTRY.match(content, at):
                at = entry.end()
                if entry[2] not in b"\2\3":
                    defined.add(entry[1])
    return Unit(path, member, file.header.archs[0], frozenset(defined), tuple(n for n in needed if b"@" not in n))


def _relocated(file: ElfFile, budget: Budget) -> set[int]:
    """The symbols that code or data refers to. The linker ignores any other that is undefined."""
    used: set[int] = set()
    word, shift = file.word_size, 32 if file.wide else 8
    for section in file.sections:
        if section.type in (_SHT_RELA, _SHT_REL) and ".debug" not in section.name:
            rows = budget.take(file.reader.read(section.offset, section.size, "relocation table"))
            stride = word * (3 if section.type == _SHT_RELA else 2)
            used.update(info >> shift for info in set(file.reader.column(rows, file.word, word, stride)))
    return used
