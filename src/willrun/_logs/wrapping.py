"""Guesses where a mailer or a terminal broke a line, and puts the pieces together again."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from willrun._logs.cleaning import CUT_WITHIN, MAX_LINE, Row

_MIN_WIDTH, _MAX_WIDTH = 20, 320
_TERMINAL_WIDTHS = (80, 120)
_WINDOW, _OVERLAP = 24, 8
"""Rows are joined a window at a time, which keeps a search linear. A match may span the overlap."""
_SEAM = 300
"""The characters that are searched on each side of a cut in a very long line."""

_NEW_RECORD = re.compile(
    r'File "|Traceback \(|[IWEF]\d{4} \d\d:|[\w.]+(?:Error|Warning|Exception): |\$ |[|+][ |=-]|\#\d+ +0x|[-=*]{4}'
)
_PLAIN_WORD = re.compile(r"\(?[A-Za-z][a-z]*[:,.]? |[A-Z][a-z]+$")


class Passage(NamedTuple):
    """One reading of neighbouring rows as a single line."""

    text: str
    first: int
    """The index of its first row."""
    starts: tuple[int, ...]
    """Where each row starts in the text: before its start, if only the end of the first row is there."""
    mended: frozenset[int]
    """The rows whose last word clearly goes on in the next."""


def passages(rows: Sequence[Row]) -> list[Passage]:
    """Every reading worth a search. Among those of the same rows, the likelier comes first."""
    full = _full_rows(rows)
    wrapped = [passage for window in _windows(rows, full) for passage in _readings(rows, window, full)]
    return [*wrapped, *_seams(rows)]


def _seams(rows: Sequence[Row]) -> Iterator[Passage]:
    """What surrounds each place where a very long line was cut into pieces."""
    for index, (row, following) in enumerate(pairwise(rows)):
        if row.width < MAX_LINE - CUT_WITHIN or row.line.number != following.line.number:
            continue
        left, right = row.line.text, following.line.text
        start, end = left.rfind(" ", 0, -_SEAM) + 1, right.find(" ", _SEAM)
        for gap in (" ",) if row.space_after or following.space_before else (" ", ""):
            before = left[start:] + gap
            yield Passage(before + (right if end < 0 else right[:end]), index, (-start, len(before)), frozenset())


def _full_rows(rows: Sequence[Row]) -> set[int]:
    """The rows that reach a terminal's right edge: none nearby is wider, and the width is no accident."""
    widths = [row.width for row in rows]
    by_width = defaultdict(list)
    for index, width in enumerate(widths):
        if _MIN_WIDTH <= width <= _MAX_WIDTH and width == max(widths[max(index - 1, 0) : index + 3]):
            by_width[width].append(index)
    full: set[int] = set()
    for width, indexes in by_width.items():
        # Repeats of one message are equally wide without any wrapping.
        openings = {re.sub(r"\d", "", rows[index].line.text[:12]) for index in indexes[:50]}
        if width in _TERMINAL_WIDTHS or (len(openings) > 1 and sum(w > width for w in widths[:2000]) < len(indexes)):
            full.update(indexes)
    return full


def _windows(rows: Sequence[Row], full: set[int]) -> Iterator[range]:
    start = 0
    for index in range(len(rows)):
        if index + 1 < len(rows) and _may_continue(rows, index, index in full):
            if index + 1 - start == _WINDOW:
                yield range(start, index + 1)
                start = index + 1 - _OVERLAP
            continue
        if index > start:
            yield range(start, index + 1)
        start = index + 1


def _may_continue(rows: Sequence[Row], index: int, full: bool) -> bool:
    row, following = rows[index], rows[index + 1]
    text, step = following.line.text, following.line.number - row.line.number
    if not (row.line.text and text) or step > 1 or row.width > _MAX_WIDTH:
        return False
    if _NEW_RECORD.match(text) or (following.stamped and not (full and row.stamped)):
        return False
    # A line is only wrapped when the next word does not fit.
    reach = row.width + 1 + len(text.partition(" ")[0])
    if reach >= max(_MIN_WIDTH, min(following.width, 80) * 0.6):
        return True
    # A mail that is wrapped a second time alternates long lines and stubs.
    return index > 0 and 60 <= rows[index - 1].width <= 80 and row.line.text[0].islower() and text[0].islower()


def _readings(rows: Sequence[Row], window: range, full: set[int]) -> Iterator[Passage]:
    breaks = [index for index in window[:-1] if not (rows[index].space_after or rows[index + 1].space_before)]
    at_edge = frozenset(full.intersection(breaks))
    mended = frozenset(index for index in at_edge if not _PLAIN_WORD.match(rows[index + 1].line.text))
    # Where the widths do not tell, each break is tried as one inside a word, between two that are not.
    possible = [index for index in breaks if rows[index].width >= _MIN_WIDTH or index == window[0]]
    alternatives = [frozenset(index for index in possible if index % 2 == parity) for parity in (0, 1)]
    widest = max(rows[index].width for index in window)
    alternatives.insert(0, frozenset(index for index in possible if rows[index].width == widest))
    for glued in dict.fromkeys([frozenset(), at_edge, *alternatives]):
        parts = [rows[index].line.text + ("" if index in glued else " ") for index in window]
        starts = tuple(accumulate(map(len, parts[:-1]), initial=0))
        yield Passage("".join(parts).rstrip(), window[0], starts, mended & glued)
