"""An ELF file's header, segments, sections and dynamic tags, in either width and byte order."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

from willrun._binary.image import AddressMap, Section
from willrun._binary.magic import ET_CORE, ET_DYN, ET_EXEC, ET_REL, elf_arch
from willrun._binary.reader import Budget, Reader, decode
from willrun._model.errors import TruncatedSegmentError
from willrun._model.needs import Header

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
PT_GNU_EH_FRAME, PT_GNU_STACK = 0x6474E550, 0x6474E551
PF_X = 1
SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
MAX_SEGMENTS = 512
"""The limit for any file but a core, which has a segment for each mapping."""
MAX_SECTIONS, MAX_LINKED_SECTIONS = 1 << 19, 1 << 16
MAX_NOTES, MAX_NOTE = 1 << 18, 32 << 20
MAX_DYNAMIC_TAGS = 1 << 14
_DF_1_PIE = 0x08000000
_KINDS: dict[int, Literal["object", "program", "core"]] = {ET_REL: "object", ET_EXEC: "program", ET_CORE: "core"}
_SYSTEMS = {2: "netbsd", 6: "solaris", 9: "freebsd", 12: "openbsd"}


class Tag(IntEnum):
    """The `DT_` tags of the dynamic section."""

    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    INIT = 12
    SONAME = 14
    RPATH = 15
    REL = 17
    RELSZ = 18
    PLTREL = 20
    JMPREL = 23
    BIND_NOW = 24
    INIT_ARRAY = 25
    INIT_ARRAYSZ = 27
    RUNPATH = 29
    FLAGS = 30
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    RELACOUNT = 0x6FFFFFF9
    RELCOUNT = 0x6FFFFFFA
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    size: int
    """Its size in the file, which may be less than in memory."""
    align: int


class ElfSection(NamedTuple):
    """A section header."""

    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int

    @property
    def executable(self) -> bool:
        return bool(self.flags & 4)

    @property
    def in_file(self) -> bool:
        return self.type not in (0, SHT_NOBITS)


class ElfFile:
    """An ELF file whose header, segments and dynamic tags have been read and checked."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        identity = reader.read(0, 16, "ELF header")
        if identity[4] not in (1, 2) or identity[5] not in (1, 2):
            raise reader.damaged("its ELF header names no known word size or byte order")
        self.wide = identity[4] == 2
        self.word, self.word_size = ("Q", 8) if self.wide else ("I", 4)
        reader.order = "<" if identity[5] == 1 else ">"
        fields = reader.unpack(f"HHI3{self.word}I6H", 16, "ELF header")
        self._type, machine, _, self.entry, segments_at, self._sections_at = fields[:6]
        segment_size, segment_count, _, self._section_count, self._names_section = fields[8:]
        if segment_count and segment_size != (56 if self.wide else 32):
            raise reader.damaged("its program headers have the wrong size")
        self.segments = self._read_segments(segments_at, segment_count)
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        loaded = [Section("", load.address, load.size, load.offset, bool(load.flags & PF_X)) for load in self.loads]
        self.memory = AddressMap(reader, loaded, "segments")
        self.dynamic: list[tuple[int, int]] = []
        if self._type != ET_CORE:  # Cores are often cut short on purpose.
            for segment in self.loads:
                if segment.size:
                    reader.require(segment.offset, segment.size, "code and data", TruncatedSegmentError)
            reader.limit(segment_count, MAX_SEGMENTS, "segments")
            self.dynamic = self._read_dynamic()
        self.tags = dict(self.dynamic)
        bits = 8 * self.word_size
        self.header = Header(
            format="elf",
            kind=self._kind(),
            archs=(elf_arch(machine, bits, little_endian=reader.order == "<") or f"machine {machine}",),
            os=_SYSTEMS.get(identity[7], "linux"),
            bits=bits,
        )

    def _read_segments(self, offset: int, count: int) -> list[Segment]:
        if self.wide:
            return [Segment(*row) for row in self.reader.rows("IIQQ8xQ8xQ", offset, count, "list of segments")]
        rows = self.reader.rows("III4xI4xII", offset, count, "list of segments")
        return [Segment(kind, flags, at, address, size, align) for kind, at, address, size, flags, align in rows]

    def _read_dynamic(self) -> list[tuple[int, int]]:
        segment = self.segment(PT_DYNAMIC)
        if segment is None:
            return []
        count = min(segment.size // (2 * self.word_size), MAX_DYNAMIC_TAGS + 1)
        entries = []
        for tag, value in self.reader.rows(self.word * 2, segment.offset, count, "dynamic section"):
            if tag == 0:
                break
            entries.append((tag, value))
        self.reader.limit(len(entries), MAX_DYNAMIC_TAGS, "entries in its dynamic section")
        return entries

    def _kind(self) -> Literal["library", "program", "object", "core", "other"]:
        if self._type in (ET_EXEC, ET_DYN) and not self.loads:
            raise self.reader.damaged("it has no segment to load")
        if self._type == ET_DYN:
            flagged = self.tags.get(Tag.FLAGS_1, 0) & _DF_1_PIE
            return "program" if flagged or (self.segment(PT_INTERP) and Tag.SONAME not in self.tags) else "library"
        return _KINDS.get(self._type, "other")

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, type and content of each note."""
        budget, steps = Budget(self.reader, "notes"), self.reader.steps(MAX_NOTES, "notes")
        for segment in self.segments:
            if segment.type != PT_NOTE:
                continue
            mask = 7 if segment.align == 8 else 3
            at, end = segment.offset, segment.offset + segment.size
            while at + 12 <= end <= self.reader.size:
                name_size, size, kind = self.reader.unpack("III", at, "notes")
                body = at + (12 + name_size + mask & ~mask)
                if body + size > end or not name_size:
                    break
                next(steps)
                self.reader.limit(body + size - at, MAX_NOTE, "bytes in one note")
                budget.spend(body + size - at)
                owner = self.reader.read(at + 12, name_size, "notes").rstrip(b"\0")
                yield owner, kind, self.reader.read(body, size, "notes")
                at = body + (size + mask & ~mask)

    @cached_property
    def sections(self) -> list[ElfSection]:
        """The section headers. A linked file may lack them, since the loader does not need them."""
        layout, size = ("II4QI20x", 64) if self.wide else ("II4II12x", 40)
        at, count, names_at = self._sections_at, self._section_count, self._names_section
        linked = self._type != ET_REL
        if not at or (linked and at + max(count, 1) * size > self.reader.size):
            return []
        if count == 0 or names_at == 0xFFFF:  # The real numbers did not fit, and are in the first header.
            first = self.reader.unpack(layout, at, "list of sections")
            count = count or first[5]
            names_at = first[6] if names_at == 0xFFFF else names_at
        if linked and not names_at < count <= MAX_LINKED_SECTIONS:
            return []
        if names_at >= count:
            raise self.reader.damaged("its list of sections contradicts itself")
        self.reader.require(at, count * size, "list of sections")
        self.reader.limit(count, MAX_SECTIONS, "sections")
        rows = self.reader.rows(layout, at, count, "list of sections")
        names = self.reader.at_most(rows[names_at][4], min(rows[names_at][5], 1 << 26))
        return [ElfSection(decode(names[row[0] : row[0] + 256].partition(b"\0")[0]), *row[1:]) for row in rows]
