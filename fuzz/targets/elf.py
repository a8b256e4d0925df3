"""The tables of ELF files, and the readers of symbols, NumPy's ABI and OpenMP on top of them."""

from collections.abc import Iterator
from pathlib import Path

from fuzz import binaries
from fuzz.driving import each, image_of, read_container
from willrun._binary import numpy_abi, openmp
from willrun._binary.elf.hashes import gnu_hash
from willrun._binary.symbols import Bindings


def seeds(scratch: Path) -> Iterator[bytes]:
    files = binaries.elf_files(scratch, "x86_64")
    yield from (*files, binaries.without_sections(files[0]))
    yield binaries.elf(scratch, "aarch64-linux-gnu", "--dynamic-linker=/lib/ld.so")
    yield binaries.elf(scratch, "i686-linux-gnu", "-shared", "--hash-style=gnu")
    yield binaries.elf(scratch, "powerpc-linux-gnu", "-shared", "--hash-style=sysv")


def run(data: bytes) -> None:
    image = image_of(data)

    def bind() -> None:
        bindings = Bindings(image)
        for name in [*(reference.name for reference in bindings.references()), *bindings.exported()][:16]:
            for version in (None, *bindings.versions_of(name)[:1]):
                bindings.defines(name, gnu_hash(name), version)
        bindings.mentions({b"sum"})

    each(
        lambda: read_container(image),
        bind,
        lambda: numpy_abi.numpy_build(image),
        lambda: numpy_abi.oldest_numpy(image),
        lambda: numpy_abi.calls_python(image),
        lambda: openmp.registry(image),
        lambda: openmp.openmp_calls(image),
    )
