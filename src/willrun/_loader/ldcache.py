"""glibc's `/etc/ld.so.cache`."""

import struct

from willrun._binary.reader import decode
from willrun._model.errors import UnreadableError
from willrun._tree import Tree

PATH = "/etc/ld.so.cache"
_OLD, _NEW = b"ld.so-1.7.0\0", b"glibc-ld.so.cache1.1"
_MAX_PATH = 4096
_MAX_ENTRIES, _MAX_OVERLAP = 1 << 17, 16


def read_cache(tree: Tree) -> dict[str, list[str]]:
    """Each library name with its files, best first. A broken cache counts as empty, as it does for the loader."""
    try:
        data = tree.read_bytes(PATH)
        start = 0
        if data.startswith(_OLD):  # Up to glibc 2.31, a table in the old format comes first.
            start = 16 + struct.unpack_from("<I", data, 12)[0] * 12 + 7 & ~7
        if not data.startswith(_NEW, start):
            return {}
        (count,) = struct.unpack_from("<I", data, start + 20)
        if count > _MAX_ENTRIES:
            return {}
        rows = list(struct.iter_unpack("<4xII12x", data[start + 48 : start + 48 + count * 24]))
    except (UnreadableError, struct.error):
        return {}

    def text(offset: int) -> str:
        return decode(data[start + offset : max(data.find(b"\0", start + offset, start + offset + _MAX_PATH), 0)])

    cache: dict[str, list[str]] = {}
    left = _MAX_OVERLAP * len(data)  # Entries share their strings, which must not multiply the file.
    for name_at, path_at in rows:
        name, path = text(name_at), text(path_at)
        if (left := left - len(name) - len(path)) < 0:
            return {}
        cache.setdefault(name, []).append(path)
    return cache
