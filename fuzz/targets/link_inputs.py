"""What tells a linker or the loader where things are: objects, static archives and `ld.so.cache`."""

import struct
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from fuzz import binaries
from fuzz.driving import each, lasting_folder
from willrun._binary.archive import indexed_names, read_units
from willrun._binary.store import Store
from willrun._loader.platform import Platform
from willrun._tree import RootTree

_CACHES = (b"ld.so-", b"glibc-")


def seeds(scratch: Path) -> Iterator[bytes]:
    main, *members = binaries.objects(scratch)
    yield main.read_bytes()
    yield binaries.compile_object(scratch / "narrow.o", "i686-linux-gnu", "int f(); int g() { f(); }").read_bytes()
    yield binaries.archive(scratch, members)
    yield binaries.archive(scratch, members, "--thin")
    content = b"a_name_in_front.o\0\0\0" + members[0].read_bytes()
    yield b"!<arch>\n" + b"#1/20".ljust(48) + b"%-10d`\n" % len(content) + content
    names = b"libbase.so\0/x86_64-linux-gnu/libbase.so\0/main.o\0"
    rows = b"".join(struct.pack("<III12x", 0x303, 96, 96 + names.index(path)) for path in (b"/main", b"/x86"))
    new = b"glibc-ld.so.cache1.1" + struct.pack("<II20x", 2, len(names)) + rows + names
    yield from (new, b"ld.so-1.7.0\0" + struct.pack("<I16x", 1) + new)


@cache
def _root() -> Path:
    root = lasting_folder()
    binaries.objects(root)
    binaries.base_library(root)
    (root / "etc").mkdir()
    return root


def run(data: bytes) -> None:
    path = "/etc/ld.so.cache" if data.startswith(_CACHES) else "/input"
    (_root() / path[1:]).write_bytes(data)
    with closing(Store(RootTree(str(_root())))) as store:
        if data.startswith(_CACHES):
            Platform(store, "x86_64").libraries()
        elif (file := store.get(path)).header.kind == "archive":
            each(lambda: read_units(store, file), lambda: indexed_names(file.image))
        elif file.header.format == "elf" and file.header.kind == "object":
            read_units(store, file)
