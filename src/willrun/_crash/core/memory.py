"""The memory of a dead process, and the files that were mapped into it."""

import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from willrun._binary.elf.file import PT_DYNAMIC, PT_LOAD, PT_NOTE, ElfFile, Segment
from willrun._binary.reader import decode
from willrun._crash import procfs
from willrun._model.errors import UnreadableError
from willrun._tree import Tree

Read = Callable[[int, int], bytes]
AT_PHDR, AT_ENTRY, AT_EXECFN = 3, 9, 31
_DT_DEBUG = 21
_MAX_OBJECTS, _MAX_MAPPINGS = 4096, 1 << 18
_address_of = attrgetter("address")
_PAGE = 4096


class CodeBytes(NamedTuple):
    """The machine code at an address."""

    data: bytes
    stale: str | None = None
    """Why the file on this disk cannot stand for the one that was mapped."""


class Memory:
    """The memory of a little-endian 64-bit process. Whatever the core lacks reads as no bytes."""

    def __init__(self, core: ElfFile, tree: Tree, file_note: bytes | None, vector: Mapping[int, int]) -> None:
        self._reader = core.reader
        self._loads = sorted((segment for segment in core.loads if segment.size), key=_address_of)
        self._tree = tree
        self._folder = os.path.dirname(core.reader.blob.path)
        self.program = self._path(vector.get(AT_EXECFN, 0))
        self._maps = _mappings_from_note(file_note) if file_note is not None else self._mappings_from_link_map(vector)
        self._real_paths = file_note is not None
        self.program = self.locate(vector.get(AT_ENTRY))[0] or self.program

    def read(self, address: int, length: int) -> bytes:
        index = bisect_right(self._loads, address, key=_address_of) - 1
        if index < 0:
            return b""
        segment = self._loads[index]
        inside = address - segment.address
        return self._reader.at_most(segment.offset + inside, min(length, segment.size - inside))

    def locate(self, address: int | None) -> tuple[str | None, int | None]:
        """The file that was mapped at an address, and the offset in it. The loader's list names links, not files."""
        path, offset = procfs.locate(self._maps, address)
        return path if path is None or self._real_paths else self._tree.resolve(path), offset

    def code(self, address: int, length: int) -> CodeBytes:
        """The code at an address. Cores leave out mapped code, so it may be read from the file on disk."""
        in_core = self.read(address, length)
        path, offset = procfs.locate(self._maps, address)
        if path is None or offset is None:
            return CodeBytes(in_core)
        on_disk = partial(self._from_file, path)
        if not self._tree.is_file(path):
            return CodeBytes(in_core, "is not on this machine")
        starts = (m.start for m in self._maps if m.path == path and m.offset == 0 and m.start <= address)
        start = max(starts, default=None)
        old_id = None if start is None else _build_id(lambda at, size: self.read(start + at, size))
        new_id = _build_id(on_disk)
        if old_id and old_id != new_id:
            return CodeBytes(
                in_core, f"is not the one that ran: its build id was {old_id}, and is now {new_id or 'absent'}"
            )
        return CodeBytes(in_core if len(in_core) == length else on_disk(offset, length) or in_core)

    def _from_file(self, path: str, offset: int, length: int) -> bytes:
        with suppress(UnreadableError), self._tree.open(path) as blob:
            return blob.read(offset, length) if 0 <= offset < blob.size else b""
        return b""

    def _path(self, address: int) -> str | None:
        """The path stored at an address. A relative one starts from the core's folder, as qemu writes it there."""
        name = decode(self.read(address, _PAGE).partition(b"\0")[0])
        return os.path.normpath(os.path.join(self._folder, name)) if name else None

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(address, count * 8).ljust(count * 8, b"\0"))

    def _segments(self, path: str, base: int) -> list[Segment]:
        return _segments(lambda at, size: self.read(base + at, size)) or _segments(partial(self._from_file, path))

    def _mappings_from_link_map(self, vector: Mapping[int, int]) -> list[procfs.Mapping]:
        """The mapped files, from the loader's own list in memory. qemu's cores have no note of them."""
        headers = vector.get(AT_PHDR, 0)
        base = headers - headers % _PAGE
        segments = self._segments(self.program or "", base)
        bias = base - next((s.address - s.offset for s in segments if s.type == PT_LOAD), 0)
        maps = _load_mappings(self.program or "", bias, segments)
        dynamic = next((bias + segment.address for segment in segments if segment.type == PT_DYNAMIC), None)
        tags = self._words(dynamic, 256) if dynamic else ()
        debug = next((value for tag, value in zip(tags[::2], tags[1::2], strict=True) if tag == _DT_DEBUG), 0)
        link, seen = self._words(debug, 2)[1], set[int]()
        while link and link not in seen and len(seen) < _MAX_OBJECTS:
            seen.add(link)
            start, name, its_dynamic, link = self._words(link, 4)
            if its_dynamic != dynamic and b"/" in self.read(name, _PAGE).partition(b"\0")[0]:
                path = self._path(name) or ""
                # With no headers anywhere: code lies before the dynamic section, at its offset from the start.
                guess = procfs.Mapping(start, its_dynamic, 0, path)
                maps += _load_mappings(path, start, self._segments(path, start)) or [guess]
        return [mapping for mapping in maps if mapping.path]


def _load_mappings(path: str, bias: int, segments: list[Segment]) -> list[procfs.Mapping]:
    loads = (segment for segment in segments if segment.type == PT_LOAD)
    return [procfs.Mapping(bias + s.address, bias + s.address + s.size, s.offset, path) for s in loads]


def _mappings_from_note(note: bytes) -> list[procfs.Mapping]:
    """NT_FILE: a count, the unit of offsets, the ranges, then their paths."""
    count, unit = struct.unpack("<QQ", note[:16].ljust(16, b"\0"))
    names_at = 16 + count * 24
    if names_at > len(note):
        return []
    count = min(count, _MAX_MAPPINGS)
    names = note[names_at:].split(b"\0", count)[:count]
    rows = zip(struct.iter_unpack("<3Q", note[16:names_at]), names, strict=False)
    return [
        procfs.Mapping(start, end, offset * unit, decode(name).removesuffix(" (deleted)"))
        for (start, end, offset), name in rows
        if name.startswith(b"/") and len(name) <= _PAGE
    ]


def _segments(read: Read) -> list[Segment]:
    """The program headers of an ELF file, of which only the first page may be at hand."""
    header = read(0, 64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\x02\x01"):
        return []
    at, count = struct.unpack_from("<Q16xH", header, 32)
    table = read(at, min(count, 64) * 56)
    return [Segment(*row) for row in struct.iter_unpack("<IIQQ8xQ8xQ", table[: len(table) // 56 * 56])]


def _build_id(read: Read) -> str | None:
    for segment in _segments(read):
        notes = read(segment.offset, min(segment.size, _PAGE)) if segment.type == PT_NOTE else b""
        at = notes.find(b"\3\0\0\0GNU\0")
        if at >= 8:
            return notes[at + 8 :][: min(int.from_bytes(notes[at - 4 : at], "little"), 64)].hex()
    return None
