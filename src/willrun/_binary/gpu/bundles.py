"""Clang's offload bundles, in which ROCm keeps its code."""

import re
import struct
from collections.abc import Sequence

from willrun._binary.gpu.compression import Method, unpack
from willrun._binary.gpu.search import MAX_PIECES, MAX_TARGETS, find
from willrun._binary.image import Span
from willrun._binary.reader import Reader

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_HEADERS = {1: struct.Struct("<12x8x"), 2: struct.Struct("<8xI4x8x"), 3: struct.Struct("<8xQ8x8x")}
"""The header of a compressed bundle, by version. The one field read is the total size, which version 1 lacks."""
_METHODS: dict[int, Method] = {0: "zlib", 1: "zstd"}
_ENTRY = struct.Struct("<QQQ")
_MAX_INDEX = 16 << 10
"""Bytes read of a bundle's index, which is room for some 200 targets."""
_MAX_LOOK_ALIKES = 1024
"""False starts that are tolerated. Unlike a real bundle, each may read through those that follow it."""
_MAX_TARGET = 96
_TARGET = re.compile(rb"-(gfx[0-9][\w:+-]*|amdgcnspirv)\Z")


def bundle_targets(reader: Reader, spans: Sequence[Span], *, certain: bool) -> set[str]:
    """The targets of the bundles in these spans. An unreadable one is damage only if the spans are `certain`."""
    targets: set[str] = set()
    pieces = look_alikes = 0
    for at, end in spans:
        while (start := find(reader, (_PLAIN, _COMPRESSED), at, end)) is not None:
            bundle = _bundle(reader, Span(start, end))
            if bundle is None and certain:
                raise reader.damaged(f"its ROCm code bundle at offset {start:,} cannot be read")
            found, size = bundle or ([], 0)
            targets.update(found)
            pieces += max(len(found), 1)
            look_alikes += bundle is None
            reader.limit(pieces, MAX_PIECES, "pieces of ROCm code")
            reader.limit(look_alikes, _MAX_LOOK_ALIKES, "false starts of ROCm code bundles")
            reader.limit(len(targets), MAX_TARGETS, "ROCm targets")
            # After a bundle of unknown size, the search passes through its compressed bytes.
            certain = certain and size > 0
            at = start + max(size, len(_COMPRESSED))
    return targets


def _bundle(reader: Reader, span: Span) -> tuple[list[str], int] | None:
    """The targets and size of the bundle that starts the span. The size is 0 if it is not recorded."""
    room = span.end - span.start
    head = reader.at_most(span.start, min(room, _MAX_INDEX))
    if head.startswith(_PLAIN):
        index = _index(head)
        return index if index and index[1] <= room else None
    version, method = struct.unpack("<HH", head[4:8].ljust(4, b"\0"))
    header = _HEADERS.get(version)
    if header is None or method not in _METHODS or len(head) < header.size:
        return None
    (size,) = header.unpack_from(head) or (None,)
    if size is not None and not header.size < size <= room:
        return None
    stream = Span(span.start + header.size, span.start + (size or room))
    index = _index(unpack(_METHODS[method], reader, stream, _MAX_INDEX))
    return (index[0], size or 0) if index else None


def _index(head: bytes) -> tuple[list[str], int] | None:
    """The targets that a plain bundle lists, and where its last code object ends."""
    at = len(_PLAIN) + 8
    if not head.startswith(_PLAIN) or len(head) < at:
        return None
    targets, extent = [], at
    for _ in range(int.from_bytes(head[len(_PLAIN) : at], "little")):
        if at + _ENTRY.size > len(head):
            return None
        offset, size, name_size = _ENTRY.unpack_from(head, at)
        name_at = at + _ENTRY.size
        at = name_at + name_size
        if at > len(head) or not name_size:
            return None
        extent = max(extent, at, offset + size if size else 0)
        if match := _TARGET.search(head, max(name_at, at - _MAX_TARGET), at):
            targets.append(match[1].decode("ascii"))
    return targets, extent
