"""Recognizes the OpenMP runtimes that refuse to share a process: LLVM's, and Intel's, from which it descends."""

import re

from willrun._binary.elf import ElfImage
from willrun._binary.elf.hashes import gnu_hash
from willrun._binary.image import Image, lasting

_ENTRY = b"__kmpc_fork_call"
_ENTRY_HASH = gnu_hash(_ENTRY)
_REGISTRY = re.compile(rb"__KMP_REGISTERED_LIB(?:_%d){1,8}")
_CALLS = (b"__kmpc_", b"GOMP_", b"omp_", b"kmp_")
_MAX_READ = 64 << 20


@lasting
def registry(image: Image) -> str | None:
    """The name under which a runtime announces itself as it starts. Only copies that use one name see each other.

    None for any other file, which includes GCC's runtime and Intel's stubs.
    """
    if not isinstance(image, ElfImage) or not image.symbols.lookup(_ENTRY, _ENTRY_HASH):
        return None
    spans = [(section.offset, section.size) for section in image.sections() if section.name.startswith(".rodata")]
    for offset, size in spans[:8] or [(0, image.reader.size)]:
        if found := _REGISTRY.search(image.reader.at_most(offset, min(size, _MAX_READ))):
            return found[0].decode()
    return None


@lasting
def openmp_calls(image: Image) -> list[bytes]:
    """The functions of an OpenMP runtime that a file imports."""
    if not isinstance(image, ElfImage):
        return []
    return [name for name in image.imported_names() if name.startswith(_CALLS)]


@lasting
def defines(image: Image, name: bytes) -> bool:
    """Whether an ELF file defines a dynamic symbol."""
    return isinstance(image, ElfImage) and bool(image.symbols.lookup(name))
