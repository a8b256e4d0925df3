"""A cleaned text, and searches in it that see through wrapped lines."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from willrun._logs.cleaning import clean
from willrun._logs.wrapping import Passage, passages
from willrun._model.logs import Line


class Hit(NamedTuple):
    """One match of a pattern, with the lines that it spans."""

    match: re.Match[str]
    """Its string is the line, or the wrapped lines joined."""
    lines: tuple[Line, ...]


class _Span(NamedTuple):
    """A match, from and to a (row, column)."""

    start: tuple[int, int]
    end: tuple[int, int]
    match: re.Match[str]

    @property
    def rows(self) -> range:
        return range(self.start[0], self.end[0] + 1)


class Log:
    """The lines of a text, or of the parts of a long one that matter."""

    def __init__(self, numbered: Iterable[tuple[int, str]]) -> None:
        self._rows = clean(numbered)
        self.lines: Sequence[Line] = [row.line for row in self._rows]
        """In order and stripped, blank ones included. Lines share a number where the text had escaped newlines."""
        self._texts = [line.text for line in self.lines]

    def has(self, keyword: str) -> bool:
        """Whether a lower-case literal may occur. Spaces and line breaks are ignored."""
        return keyword.replace(" ", "") in self._without_spaces[0]

    def search(self, pattern: re.Pattern[str], keywords: Iterable[str] | None = None) -> Iterator[Hit]:
        """Each occurrence once and in order, within a line or across wrapped lines.

        Giving keywords, one of which is in every match, confines the search to their lines and makes it much faster.
        """
        rows, readings = self._scope(keywords)
        by_row: defaultdict[int, list[_Span]] = defaultdict(list)
        for row, first in zip(rows, map(pattern.search, map(self._texts.__getitem__, rows)), strict=True):
            if first:
                matches = pattern.finditer(first.string, first.start())
                by_row[row] = [_Span((row, match.start()), (row, match.end()), match) for match in matches]
        for passage in readings:
            for found in _across_rows(pattern, passage):
                rivals = {
                    other
                    for row in found.rows
                    for other in by_row[row]
                    if other.start < found.end and found.start < other.end
                }
                if not rivals or (len(rivals) == 1 and _completes(found, next(iter(rivals)), passage)):
                    for rival in rivals:
                        for row in rival.rows:
                            by_row[row].remove(rival)
                    for row in found.rows:
                        by_row[row].append(found)
        for found in sorted({found for row in by_row.values() for found in row}, key=lambda found: found[:2]):
            yield Hit(found.match, tuple(self.lines[row] for row in found.rows))

    def around(self, line: Line, before: int, after: int) -> Sequence[Line]:
        """One of `lines` with its neighbours. It stops where part of a long text was left out."""
        index = self._indexes.get(id(line))
        if index is None:
            index = self.lines.index(line, bisect_left(self.lines, line.number, key=lambda other: other.number))
        nearby = self.lines[max(index - before, 0) : index + after + 1]
        return [other for other in nearby if -before <= other.number - line.number <= after]

    def _scope(self, keywords: Iterable[str] | None) -> tuple[Sequence[int], Sequence[Passage]]:
        if keywords is None:
            return range(len(self._texts)), self._passages
        text, ends = self._without_spaces
        rows = set()
        for keyword in keywords:
            literal, position = keyword.replace(" ", ""), 0
            while position < len(text) and (position := text.find(literal, position)) >= 0:
                row = bisect_right(ends, position)
                rows.add(row)
                position = ends[row]
        chosen = {index for row in rows for index in self._passages_by_row.get(row, ())}
        return sorted(rows), [self._passages[index] for index in sorted(chosen)]

    @cached_property
    def _without_spaces(self) -> tuple[str, list[int]]:
        """The text in lower case without any spaces, and where each row ends in it."""
        parts = [text.lower().replace(" ", "") for text in self._texts]
        return "".join(parts), list(accumulate(map(len, parts)))

    @cached_property
    def _passages(self) -> list[Passage]:
        return passages(self._rows)

    @cached_property
    def _passages_by_row(self) -> dict[int, list[int]]:
        by_row = defaultdict(list)
        for index, passage in enumerate(self._passages):
            for row in range(passage.first, passage.first + len(passage.starts)):
                by_row[row].append(index)
        return by_row

    @cached_property
    def _indexes(self) -> dict[int, int]:
        # By identity, as equal lines can share a number.
        return {id(line): index for index, line in enumerate(self.lines)}


def _across_rows(pattern: re.Pattern[str], passage: Passage) -> Iterator[_Span]:
    starts = passage.starts
    for match in pattern.finditer(passage.text):
        # The space that stands for a line break belongs to neither row.
        start, end = match.end() - len(match[0].lstrip()), match.start() + len(match[0].rstrip())
        first, last = bisect_right(starts, start) - 1, bisect_left(starts, end) - 1
        if first < last:
            first_row, last_row = passage.first + first, passage.first + last
            yield _Span((first_row, start - starts[first]), (last_row, end - starts[last]), match)


def _completes(found: _Span, rival: _Span, passage: Passage) -> bool:
    """Whether a match across rows is the whole of which the rival is a part, and not just a greedier one."""
    if found.start > rival.start or found.end < rival.end:
        return False
    added = [row for row in found.rows[:-1] if row not in rival.rows[:-1]]
    if added and passage.mended.issuperset(added):
        return True
    return found.start == rival.start and found.match.groups().count(None) < rival.match.groups().count(None)
