"""Reads the headers of a tar archive in place.

`tarfile` is not used: it takes a damaged header for the end of the archive, and reads extended headers of any size.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from willrun._model.errors import DamagedError, UnreadableError
from willrun._tree.base import Blob, Kind
from willrun._tree.paths import MAX_PATH

BLOCK = 512
MAX_ENTRIES = 2_000_000
MAX_EXTENDED_HEADER = 1 << 20
_MAX_PADDING = 16 << 20
_WINDOW = 16 << 10
_ZEROS = bytes(BLOCK)
_HIGH_BYTES = bytes(range(128, 256))
_KINDS = {b"1": Kind.FILE, b"2": Kind.LINK, b"3": Kind.OTHER, b"4": Kind.OTHER, b"5": Kind.DIRECTORY, b"6": Kind.OTHER}
"""The types that have no content, whatever their size field says."""
_RECORD = re.compile(rb"([0-9]{1,7}) ([^=\n]+)=")
_USED_RECORDS = frozenset({b"path", b"linkpath", b"size", b"GNU.sparse.name", b"GNU.sparse.size", b"GNU.sparse.major"})


class Member(NamedTuple):
    """One entry of a tar archive. `offset` is where its content starts."""

    name: str
    kind: Kind
    offset: int
    size: int
    link: str | None
    """The text of a symbolic link, or for a file the name that it is a hard link to."""
    sparse: bool


class EntryBudget:
    """Bounds the time and memory that one archive's entries take, in all its layers together."""

    def __init__(self, path: str) -> None:
        self._path, self._spent = path, 0

    def spend(self, entries: int) -> None:
        self._spent += entries
        if self._spent > MAX_ENTRIES:
            raise UnreadableError(self._path, f"past the limit of {MAX_ENTRIES:,} entries")

    def foresee(self, archives: Sequence[Blob]) -> None:
        """Refuse at once what has too many headers. Counting them is many times quicker than reading them."""
        room = MAX_ENTRIES - self._spent
        if sum(blob.size for blob in archives) > room * BLOCK:
            for blob in archives:
                room -= _count_entries(blob, room + 1)
            if room < 0:
                self.spend(MAX_ENTRIES + 1)


def _count_entries(blob: Blob, enough: int) -> int:
    """At least so many entries are there. The count stops at anything unusual, which is for `read_members` to judge."""
    count = position = extensions = 0
    with suppress(ValueError):
        while count < enough and extensions < 2 * enough and len(window := blob.read(position, _WINDOW)) >= BLOCK:
            at, last = 0, len(window) - BLOCK
            while at <= last:
                size, flag = int(window[at + 124 : at + 135], 8), window[at + 156]
                if flag in b"xgLKS":
                    if flag in b"S" or b" size=" in blob.read(position + at + BLOCK, min(size, _WINDOW)):
                        return count
                    extensions += 1
                else:
                    count += 1
                at += BLOCK if size <= 0 or flag in b"123456" else BLOCK + size + -size % BLOCK
            position += at
    return count


class SliceBlob(Blob):
    """A part of another blob, which stays open."""

    def __init__(self, path: str, whole: Blob, start: int, size: int) -> None:
        self.path, self.size = path, size
        self._whole, self._start = whole, start
        self.version = whole.version and (*whole.version, start, size)

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        return self._whole.read(self._start + offset, length) if offset >= 0 and length > 0 else b""


def _number(field: bytes) -> int | None:
    if field[:1] == b"\x80":  # GNU's form for sizes from 8 GB.
        return int.from_bytes(field[1:], "big")
    digits = field.strip(b" \0")
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def is_header(block: bytes) -> bool:
    """Whether a block's checksum is right. Some old writers sum signed bytes."""
    if len(block) != BLOCK:
        return False
    # The low half of Adler-32 is the sum of up to 256 bytes, and is quicker than `sum`.
    total = (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)
    stated, total = _number(block[148:156]), total - sum(block[148:156]) + 8 * ord(" ")
    return stated == total or stated == total - 256 * (BLOCK - len(block.translate(None, _HIGH_BYTES)))


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _records(blob: Blob, data: bytes, budget: EntryBudget) -> Iterator[tuple[bytes, bytes]]:
    position, count = 0, 0
    while position < len(data):
        found = _RECORD.match(data, position)
        position += int(found[1]) if found else 0
        if not found or position <= found.end() or data[position - 1 : position] != b"\n":
            raise DamagedError(blob.path, "an extended tar header is damaged")
        count += 1
        if found[2] in _USED_RECORDS:
            yield found[2], data[found.end() : position - 1]
    budget.spend(count // 8)


def _check_end(blob: Blob, position: int) -> None:
    """Zeros in the middle are a hole that a failed copy left."""
    rest = blob.size - position
    if rest > _MAX_PADDING or blob.read(position, rest).strip(b"\0"):
        raise DamagedError(blob.path, f"damaged: there are zeros in place of the tar header at byte {position:,}")


def read_members(blob: Blob, budget: EntryBudget, *, needs_end: bool = False) -> Iterator[Member]:
    """The entries in order. Some builders leave the end marker off a layer, so only `needs_end` asks for it."""
    position = 0
    extended: dict[bytes, bytes] = {}
    cut = DamagedError(blob.path, f"cut short after {blob.size:,} bytes")
    while (block := blob.read(position, BLOCK)) and block != _ZEROS:
        if len(block) < BLOCK:
            raise cut
        size, flag = _number(block[124:136]), block[156:157]
        is_extension = flag in b"xgLK"
        if not is_extension and (stated := extended.get(b"size")):
            size = int(stated) if stated.isdigit() and len(stated) < 20 else None
        if size is None or not is_header(block):
            reason = f"the tar header at byte {position:,} is damaged" if position else "not a tar archive, or damaged"
            raise DamagedError(blob.path, reason)
        start, size = position + BLOCK, 0 if flag in _KINDS else size
        continued = flag == b"S" and block[482]
        while continued:  # The map of an old sparse file goes on in further blocks.
            budget.spend(1)
            continued = blob.read(start + 504, 1).strip(b"\0") != b""
            start += BLOCK
        if start + size > blob.size:
            raise cut
        position = start + size + -size % BLOCK
        if not is_extension:
            member = _member(blob, block, extended, start, size)
            budget.spend(1 + (len(member.name) + len(member.link or "")) // 256)
            yield member
            extended = {}
            continue
        if size > MAX_EXTENDED_HEADER:
            limit = f"the limit of {MAX_EXTENDED_HEADER >> 20} MB"
            raise UnreadableError(blob.path, f"an extended tar header is past {limit}")
        # The first extension is paid for by the entry that it describes.
        budget.spend(bool(extended) + size // 4096)
        extended[b""] = b""
        if flag == b"x":
            extended.update(_records(blob, blob.read(start, size), budget))
        elif flag != b"g":
            extended[b"path" if flag == b"L" else b"linkpath"] = _text(blob.read(start, size))
    if block:
        _check_end(blob, position)
    elif needs_end or extended:
        raise cut


def _member(blob: Blob, block: bytes, extended: dict[bytes, bytes], start: int, size: int) -> Member:
    flag = block[156:157]
    name = extended.get(b"GNU.sparse.name") or extended.get(b"path")
    if not name:
        prefix = _text(block[345:500]) if block[257:263] == b"ustar\0" else b""
        name = prefix + b"/" + _text(block[:100]) if prefix else _text(block[:100])
    link = (extended.get(b"linkpath") or _text(block[157:257])) if flag in b"12" else None
    if max(len(name), len(link or b"")) > MAX_PATH:
        raise UnreadableError(blob.path, f"a path in it is past the limit of {MAX_PATH:,} bytes")
    return Member(
        name.decode("utf-8", "surrogateescape"),
        _KINDS.get(flag) or (Kind.DIRECTORY if name.endswith(b"/") else Kind.FILE),
        start,
        size,
        None if link is None else link.decode("utf-8", "surrogateescape"),
        flag == b"S" or b"GNU.sparse.size" in extended or b"GNU.sparse.major" in extended,
    )
