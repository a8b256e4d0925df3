"""Thin and universal Mach-O files, and the analysis of their code."""

from collections.abc import Iterator
from pathlib import Path

from fuzz import binaries
from fuzz.driving import analyse, image_of


def seeds(scratch: Path) -> Iterator[bytes]:
    intel = binaries.mach_o(scratch, "x86_64", "-dylib", minimum="10.13")
    yield intel
    yield binaries.mach_o(scratch, "x86_64", "-execute")
    yield binaries.universal(intel, binaries.mach_o(scratch, "arm64", "-bundle"))


def run(data: bytes) -> None:
    analyse(image_of(data, "aarch64"))
