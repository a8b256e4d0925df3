"""A Mach-O file's header, load commands and sections. The layouts are those of Apple's `loader.h` and `fat.h`."""

import struct
from typing import Literal, NamedTuple

from willrun._binary.image import AddressMap, Section, within_limits
from willrun._binary.magic import MACH_O, MACH_O_64, MACH_O_ARCHS, MAX_SLICES, UNIVERSAL, UNIVERSAL_64
from willrun._binary.reader import Reader, decode
from willrun._model.needs import Header, Linkage

_KINDS: dict[int, Literal["object", "program", "library"]] = {1: "object", 2: "program", 6: "library", 8: "library"}
_MAX_COMMANDS, _MAX_COMMAND_BYTES, _MAX_SECTIONS = 1 << 14, 1 << 22, 255
_SEGMENT, _ID, _RPATH, _MINIMUM, _BUILD = 0x19, 0xD, 0x8000001C, 0x24, 0x32
_LOADS = (0xC, 0x8000001F, 0x80000023)  # plain, re-exported and upward; a weak one may be absent
_SYSTEMS = {1: "macos", 2: "ios", 7: "ios"}
_HAS_CODE, _ZERO_FILLED = 0x80000400, (1, 0xC, 0x12)


class MachSection(NamedTuple):
    """A section, with its type and its first row in the table of indirect symbols."""

    region: Section
    type: int
    first_indirect: int


class MachFile:
    """A thin file, or one slice of a universal file."""

    def __init__(self, whole: Reader, arch: str | None = None) -> None:
        self.reader, others = _slice(whole, arch)
        reader = self.reader
        magic, cpu, kind, count, size = reader.unpack("4sI4xIII", 0, "Mach-O header")
        if magic not in MACH_O or size > _MAX_COMMAND_BYTES:
            raise reader.damaged("its Mach-O header makes no sense")
        wide = magic == MACH_O_64
        table, at = reader.read(32 if wide else 28, size, "list of load commands"), 0
        self.commands: list[tuple[int, bytes]] = []
        while len(self.commands) < count:
            command, length = struct.unpack("<II", table[at : at + 8].ljust(8, b"\0"))
            if length < 8 or at + length > size:
                raise reader.damaged("its load commands do not add up")
            # Padding lets a command that is too short read as zeros.
            self.commands.append((command, table[at : at + length].ljust(80, b"\0")))
            reader.limit(len(self.commands), _MAX_COMMANDS, "load commands")
            at += length
        self._first_commands = dict(reversed(self.commands))
        self.base = 0
        self.mach_sections = self._read_sections()
        self.memory = AddressMap(reader, [section.region for section in self.mach_sections])
        self.header = Header(
            format="macho",
            kind=_KINDS.get(kind, "other"),
            archs=tuple(dict.fromkeys((MACH_O_ARCHS.get(cpu, "unknown"), *others))),
            os=_SYSTEMS.get(self.fields(_BUILD, "8xI")[0], "macos"),
            bits=64 if wide else 32,
        )

    def command(self, kind: int) -> bytes | None:
        return self._first_commands.get(kind)

    def fields(self, kind: int, layout: str) -> tuple[int, ...]:
        """Numbers from the first load command of a kind. They are zero if there is none."""
        return struct.unpack_from("<" + layout, self.command(kind) or bytes(80))

    def _read_sections(self) -> list[MachSection]:
        sections: list[MachSection] = []
        for body in (body for command, body in self.commands if command == _SEGMENT):
            segment, address, offset, size, count = struct.unpack_from("<8x16sQ8xQQ8xI", body)
            self.reader.require(offset if size else 0, size, "code and data")
            if segment.rstrip(b"\0") == b"__TEXT":
                self.base = address
            for row in range(72, min(len(body) - 79, 72 + count * 80), 80):
                name, address, size, offset, flags, first = struct.unpack_from("<16s16xQQI12xII", body, row)
                if flags & 0xFF not in _ZERO_FILLED and offset and len(sections) < _MAX_SECTIONS:
                    self.reader.require(offset, size, "code and data")
                    region = Section(decode(name.rstrip(b"\0")), address, size, offset, bool(flags & _HAS_CODE))
                    sections.append(MachSection(region, flags & 0xFF, first))
        return sections

    def _names(self, *kinds: int) -> tuple[str, ...]:
        bodies = (body for command, body in self.commands if command in kinds)
        return tuple(decode(body[struct.unpack_from("<8xI", body)[0] :].partition(b"\0")[0]) for body in bodies)

    def linkage(self) -> Linkage:
        (packed,) = self.fields(_BUILD, "12xI") if self.command(_BUILD) else self.fields(_MINIMUM, "8xI")
        linkage = Linkage(
            soname=next(iter(self._names(_ID)), None),
            needed=self._names(*_LOADS),
            rpath=self._names(_RPATH),
            minimum_os=(packed >> 16, packed >> 8 & 0xFF) if packed else (),
        )
        return within_limits(self.reader, linkage)


def _slice(whole: Reader, arch: str | None) -> tuple[Reader, list[str]]:
    magic = whole.read(0, 4, "Mach-O header")
    if magic not in UNIVERSAL:
        return whole, []
    whole.order = ">"
    layout = "I4xQQ8x" if magic == UNIVERSAL_64 else "I4xII4x"
    (count,) = whole.unpack("4xI", 0, "Mach-O header")
    if not 0 < count <= MAX_SLICES:
        raise whole.damaged("its Mach-O header makes no sense")
    rows = whole.rows(layout, 8, count, "list of slices")
    windows = {
        MACH_O_ARCHS.get(cpu, "unknown"): whole.window(offset, size, "slice") for cpu, offset, size in reversed(rows)
    }
    preferred = (name for name in (arch, "x86_64", "aarch64", *windows) if name in windows)
    return windows[next(preferred) or ""], sorted(windows)
