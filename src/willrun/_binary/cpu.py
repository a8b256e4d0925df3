"""A binary's CPU needs, by its architecture."""

from collections.abc import Collection
from functools import cache

from willrun._binary.elf import ElfImage
from willrun._binary.image import Image, lasting
from willrun._binary.isa.decoder import Decoder
from willrun._binary.reader import encode
from willrun._model.needs import CpuNeeds, Language

_ANALYSED = ("x86_64", "aarch64")


@cache
def decoder_for(arch: str) -> Decoder | None:
    """The decoder for an architecture, or None if its code is not analysed."""
    if arch == "aarch64":
        from willrun._binary.arm.decoder import ArmDecoder

        return ArmDecoder()
    if arch != "x86_64":
        return None
    # iced-x86 is ten times quicker than Capstone, but is not installed everywhere.
    try:
        from willrun._binary.x86.iced import IcedDecoder
    except ImportError:
        from willrun._binary.x86.capstone import CapstoneDecoder

        return CapstoneDecoder()
    return IcedDecoder()


@lasting
def cpu_needs(image: Image, present: Collection[str] = (), declared_only: bool = False) -> CpuNeeds | None:
    """The CPU features that a file requires beyond those in `present`. None if its kind is not analysed."""
    archs = image.header.archs
    code = image.code() if archs and archs[0] in _ANALYSED else None
    if code is None:
        return None
    if declared_only:
        return CpuNeeds(requires=code.declared_needs())
    from willrun._binary.isa.analysis import analyse

    decoder = decoder_for(archs[0])
    return analyse(code, decoder, present) if decoder else None


def guards_calls(caller: Image, library: Image) -> bool | None:
    """Whether a file tests the CPU before it calls a library. None where that cannot be told."""
    decoder = decoder_for(caller.header.archs[0]) if len(caller.header.archs) == 1 else None
    code = caller.code() if decoder else None
    if code is None or decoder is None or not isinstance(library, ElfImage):
        return None
    from willrun._binary.isa.dispatch import guards_imports
    from willrun._binary.isa.program import Program

    return guards_imports(Program(code, decoder), lambda name: bool(library.symbols.lookup(encode(name))))


@lasting
def language_of(image: Image) -> Language | None:
    """The language of a file, if that has other flags for the CPU than C."""
    code = image.code()
    return code.language() if code else None
