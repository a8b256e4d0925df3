"""The names of NVIDIA's libraries among a file's strings, which it may pass to `dlopen`."""

import re

from willrun._binary.gpu.search import from_the_ends
from willrun._binary.image import Image, lasting

_NAME = re.compile(rb"lib(?:cu|nv)[A-Za-z]{2,12}\.so(?:\.[0-9]{1,2}){1,2}(?=\0)")
_MAX_SEARCHED = 64 << 20
"""Beyond this much constant data, the middle is tables or GPU code."""


@lasting
def named_libraries(image: Image) -> frozenset[str]:
    """The versioned names in an ELF file's constant data, such as `libcublas.so.12`."""
    spans = [section.span for section in image.sections() if section.name.startswith(".rodata")]
    chunks = from_the_ends(image.reader, spans, _MAX_SEARCHED)
    return frozenset(name.decode() for chunk in chunks for name in _NAME.findall(chunk))
