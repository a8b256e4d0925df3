"""Searching parts of a large file with little memory."""

from collections.abc import Iterator, Sequence

from willrun._binary.image import Span
from willrun._binary.reader import Reader

CHUNK = 1 << 20
MAX_PIECES = 1 << 17
"""Pieces of GPU code in one search, false matches included. Each may have to be unpacked."""
MAX_TARGETS = 1024
"""Distinct targets, or sets of them, in one search."""
_OVERLAP = 64
"""Longer than anything that is searched for."""


def find(reader: Reader, magics: Sequence[bytes], start: int, end: int) -> int | None:
    """The offset of the next of these magic numbers. Reads start small, since it is usually right at `start`."""
    step = 256
    while start < end:
        data = reader.at_most(start, min(step + _OVERLAP, end - start))
        if hits := [at for magic in magics if 0 <= (at := data.find(magic)) < step]:
            return start + min(hits)
        start += step
        step = min(step * 8, CHUNK)
    return None


def from_the_ends(reader: Reader, spans: Sequence[Span], budget: int) -> Iterator[bytes]:
    """Overlapping chunks, from both ends of each span inwards and the largest span first, up to `budget` bytes."""
    step = CHUNK // 4
    for start, end in sorted(spans, key=lambda span: span.start - span.end):
        offsets = range(start, min(end, reader.size), step)
        for turn in range(len(offsets)):
            if budget <= 0:
                return
            at = offsets[turn // 2] if turn % 2 else offsets[-1 - turn // 2]
            budget -= min(step, end - at)
            yield reader.at_most(at, min(step + _OVERLAP, end - at))
