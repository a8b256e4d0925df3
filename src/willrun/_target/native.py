"""Telling native files from others, by name and by their first bytes."""

import re

from willrun._binary import magic
from willrun._model.errors import UnreadableError
from willrun._tree import Tree

_LIBRARY = re.compile(r"\.(?:so(?:\.\d[\w.+-]*)?|pyd|dll|dylib)$", re.IGNORECASE)
_NOT_LIBRARY = (".py", ".pyc", ".debug", ".hmac", ".txt", ".json", ".sha256")
_PYTHON_ARCH_NAMES = {"x86": "i686", "arm": "armv7l", "x32": None, "ppc": None, "mips": None}
"""The `platform.machine()` of 32-bit programs, where their files tell it."""
HEAD = 1024


def has_library_name(path: str) -> bool:
    """Whether a file is named like a shared library."""
    return _LIBRARY.search(path) is not None and not path.endswith(_NOT_LIBRARY)


def has_native_name(path: str) -> bool:
    """Whether a file is named like a library, object file or Windows program."""
    return has_library_name(path) or path.lower().endswith((".o", ".a", ".obj", ".exe"))


def peek(tree: Tree, path: str, length: int = HEAD) -> bytes:
    """The first bytes of a file, or none if it cannot be read."""
    try:
        return tree.head(path, length)
    except UnreadableError:
        return b""


def identify(head: bytes) -> tuple[str, str | None] | None:
    """The `sys.platform` and processor that an ELF, Mach-O or PE file is for, or None for any other file."""
    if head.startswith(magic.ELF):
        little, bits = head[5:6] != b"\x02", 32 if head[4:5] == b"\x01" else 64
        machine = int.from_bytes(head[18:20], "little" if little else "big")
        platform, arch = "linux", magic.elf_arch(machine, bits, little_endian=little)
    elif head.startswith((*magic.MACH_O, *magic.MACH_O_BIG_ENDIAN)):
        platform, arch = "darwin", magic.MACH_O_ARCHS.get(int.from_bytes(head[4:8], "little"))
    elif magic.is_universal(head):
        platform, arch = "darwin", None
    elif head.startswith(magic.DOS) and head.startswith(magic.PE, start := int.from_bytes(head[60:64], "little")):
        platform, arch = "win32", magic.PE_ARCHS.get(int.from_bytes(head[start + 4 : start + 6], "little"))
    else:
        return None
    return platform, arch and _PYTHON_ARCH_NAMES.get(arch, arch)


def universal_archs(head: bytes) -> list[str]:
    """The processors in a universal binary that a Mac of today can have."""
    step = 32 if head.startswith(magic.UNIVERSAL_64) else 20
    count = int.from_bytes(head[4:8], "big") if magic.is_universal(head) else 0
    archs = {magic.MACH_O_ARCHS.get(int.from_bytes(head[8 + index * step :][:4], "big")) for index in range(count)}
    return [arch for arch in ("aarch64", "x86_64") if arch in archs]


def is_native(head: bytes) -> bool:
    """Whether these bytes begin a library, program, object file or static archive."""
    if head.startswith(magic.ARCHIVES):
        return not head.startswith(b"debian-binary", 8)
    return identify(head) is not None


def _is_elf(head: bytes, kind: int) -> bool:
    return head.startswith(magic.ELF) and head[16:18] in (kind.to_bytes(2, "little"), kind.to_bytes(2, "big"))


def is_link_input(head: bytes) -> bool:
    """Whether these bytes begin an ELF object file or a static archive."""
    return _is_elf(head, magic.ET_REL) or head.startswith(magic.ARCHIVES)


def is_core(head: bytes) -> bool:
    """Whether these bytes begin an ELF core dump."""
    return _is_elf(head, magic.ET_CORE)


def is_linker_script(head: bytes) -> bool:
    """Whether a file with a library's name is text for the linker, such as `libc.so`, which nothing loads."""
    return b"\0" not in head and re.search(rb"\b(?:GROUP|INPUT|OUTPUT_FORMAT) ?\(", head) is not None
