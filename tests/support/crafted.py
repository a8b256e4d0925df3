"""Writes ELF files that no linker would, for tests of the readers' limits."""

import struct

from willrun._binary.elf.file import Tag
from willrun._binary.formats import open_image
from willrun._tree import Blob

CONTENT = 1 << 16
"""Where the content of `elf` starts, in the file and in memory."""


class Sparse(Blob):
    """These bytes and then zeros up to any size. It counts what is read."""

    def __init__(self, data, size=None):
        self.path, self.data, self.size, self.taken = "/lib.so", bytes(data), size or len(data), 0

    def read(self, offset, length):
        length = max(min(length, self.size - offset), 0)
        self.taken += length
        return self.data[offset : offset + length].ljust(length, b"\0")


def image_of(data, size=None):
    return open_image(Sparse(data, size))


def elf(content=b"", tags=(), segments=(), sections=(), kind=3, size=None):
    """One executable segment holds it all. Segments are (type, offset, size), sections (name, type, offset, size)."""
    names = b"\0" + b"".join(name + b"\0" for name in dict.fromkeys(row[0] for row in sections))
    dynamic = b"".join(struct.pack("<QQ", *tag) for tag in (*tags, (0, 0)))
    dynamic_at = CONTENT + len(content)
    names_at = dynamic_at + len(dynamic)
    rows = [(names.index(name + b"\0"), *rest) for name, *rest in sections]
    rows = [(0, 3, names_at, len(names)), *rows] if rows else []
    table = b"".join(struct.pack("<II4Q24x", name, role, 0, at, at, length) for name, role, at, length in rows)
    table_at = names_at + len(names)
    listed = [(1, 0, size or table_at + len(table)), (2, dynamic_at, len(dynamic)), *segments]
    fields = (kind, 62, 1, 0, 64, table_at if rows else 0, 0, 64, 56, len(listed), 64, len(rows), 0)
    header = struct.pack("<16sHHI3QI6H", b"\x7fELF\2\1\1", *fields)
    header += b"".join(struct.pack("<II6Q", role, 5, at, at, 0, length, length, 4) for role, at, length in listed)
    return header.ljust(CONTENT, b"\0") + content + dynamic + names + table


def symbol(name, section=0, value=0, size=0):
    """A global function."""
    return struct.pack("<IBxHQQ", name, 0x12, section, value, size)


def with_symbols(rows, names, *, tags=(), after=b"", **more):
    """A library with these dynamic symbols, and a System V hash table that only counts them."""
    table = b"".join(rows)
    content = struct.pack("<II", 0, len(rows)) + table + names + after
    places = {Tag.HASH: CONTENT, Tag.SYMTAB: CONTENT + 8, Tag.STRTAB: CONTENT + 8 + len(table), Tag.STRSZ: len(names)}
    return elf(content, [*places.items(), *tags], **more)
