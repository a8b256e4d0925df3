"""PE files, and the analysis of their code."""

import struct
from collections.abc import Iterator
from pathlib import Path

from fuzz import binaries
from fuzz.driving import analyse, image_of


def seeds(scratch: Path) -> Iterator[bytes]:
    yield from (binaries.pe(scratch, arch) for arch in ("x86_64", "aarch64", "i686"))
    yield _with_contributions(binaries.pe(scratch, "x86_64", "/Brepro"))


def _with_contributions(data: bytes) -> bytes:
    """Microsoft's linker lists where the tables of initializers went. LLD does not, so its debug entry is reused."""
    entry = data.index(struct.pack("<I12x", 16), 1024)
    rows = b"LTCG" + struct.pack("<II", 0x2000, 64) + b".CRT$XCU\0"
    return data[:entry] + struct.pack("<II4xI", 13, len(rows), len(data)) + data[entry + 16 :] + rows


def run(data: bytes) -> None:
    analyse(image_of(data))
