"""The analysis of x86-64 and ARM code, with each decoder."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fuzz import binaries
from fuzz.driving import each, image_of
from willrun._binary.cpu import cpu_needs, guards_calls
from willrun._binary.isa.analysis import analyse
from willrun._binary.x86.capstone import CapstoneDecoder

_capstone = cache(CapstoneDecoder)
# Enough functions for a sample to be taken, with a feature that loading does not reach.
_LATE = {"x86_64": "vfmadd132ss %xmm0, %xmm1, %xmm2", "aarch64": ".inst 0x1ac14000"}
_FUNCTION = 'int _ZN4late4f%03dEi(int n) { if (n > flag) __asm__ volatile("%s"); return n + helper(); }\n'


def seeds(scratch: Path) -> Iterator[bytes]:
    for arch in ("x86_64", "aarch64"):
        yield from binaries.elf_files(scratch, arch)
        for count, asks in ((100, True), (4, True), (4, False)):
            more = "".join(_FUNCTION % (number, _LATE[arch]) for number in range(count))
            yield binaries.elf(scratch, f"{arch}-linux-gnu", "-shared", "--eh-frame-hdr", "-s", asks=asks, more=more)


def run(data: bytes) -> None:
    image = image_of(data)

    def with_capstone() -> None:
        if image.header.archs == ("x86_64",) and (code := image.code()):
            analyse(code, _capstone())

    each(lambda: cpu_needs(image), lambda: guards_calls(image, image), with_capstone)
