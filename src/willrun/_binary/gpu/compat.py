"""The note in which a forward-compatibility copy of libcuda lists the driver branches that it works over."""

import re
from typing import NamedTuple

from willrun._binary.image import Image

_SECTION = ".note.cuda.fwd_compatibility"
_MAX_NOTE = 4096


class CompatNote(NamedTuple):
    """What the note says."""

    cuda: str | None
    branches: tuple[int, ...]


def compat_note(image: Image) -> CompatNote | None:
    """The note, which is JSON after an ELF note's header. None if there is none, as in older copies."""
    section = next((section for section in image.sections() if section.name == _SECTION), None)
    if section is None:
        return None
    text = image.reader.at_most(section.offset, min(section.size, _MAX_NOTE))
    cuda = re.search(rb'(?i)"CUDA version"\s*:\s*"(\d{1,2}\.\d{1,2})', text)
    listed = re.search(rb'(?i)"driver"\s*:\s*\[([^]]*)\]', text)
    branches = tuple(map(int, re.findall(rb"\d{1,4}", listed[1]))) if listed else ()
    return CompatNote(cuda[1].decode() if cuda else None, branches)
