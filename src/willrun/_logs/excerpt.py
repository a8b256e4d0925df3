"""Keeps the parts of a long text that matter: its start, its end, and what surrounds each keyword.

Keywords are found by an Aho-Corasick automaton. One that turns out to be common leaves that automaton, and is from
then on sought only in lines of a shape that has not been seen. So the work done in Python follows the number of
different messages, not of their repeats.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick, Implementation

_BLOCK = 256 << 10
_ENDS = 48 << 10
"""The bytes kept from the start, and from the end."""
_WIDE, _NARROW = (12, 2000), (1, 400)
"""The lines and bytes kept on each side of a hit."""
_MARGIN = _WIDE[1] + 256
_FIRST_HITS = 2
"""So many messages of each keyword are always kept, with wide surroundings."""
_MESSAGES = 100
"""The most different messages kept for one keyword."""
_BUDGET = 1 << 20
_COMMON = 16
_REMEMBERED_BYTES = 8 << 20
_LONG_KEYWORD = 14

# A shape is text with every digit, decimal or hexadecimal, made a zero. It keeps positions and the lengths of numbers.
_SHAPE = bytes.maketrans(b"123456789abcdef\r", b"0" * 15 + b"\n")


class _KeywordFinder:
    """Finds many keywords in one pass."""

    def __init__(self, keywords: Iterable[bytes]) -> None:
        self._keywords = sorted(keywords)
        self._automaton = BytesAhoCorasick(self._keywords, implementation=Implementation.DFA)

    def find(self, text: bytes) -> list[tuple[bytes, int]]:
        """Each keyword that occurs, with its position."""
        matches = self._automaton.find_matches_as_indexes(text, overlapping=True) if self._keywords else ()
        return [(self._keywords[index], start) for index, start, _ in matches]


class Excerpt:
    """Collects the parts of a long text that matter. It takes ASCII-compatible bytes in pieces, in bounded memory."""

    def __init__(self, keywords: Iterable[str], newline: bytes = b"\n") -> None:
        self._newline = newline
        self._rare = {part for keyword in keywords for part in _parts(keyword.encode())}
        self._common: set[bytes] = set()
        self._find_rare, self._find_common = _KeywordFinder(self._rare), _KeywordFinder(())
        self._counts: Counter[bytes] = Counter()
        self._messages: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self._shapes: set[bytes] = set()
        self._shape_bytes = 0
        self._buffer = bytearray()
        self._offset = 0
        """Where the buffer starts in the text."""
        self._number = 1
        """The number of the buffer's first line."""
        self._scanned = 0
        self._kept: list[tuple[int, int, bytes]] = []
        """Offset, line number and bytes. They may overlap."""
        self._kept_bytes = 0

    def feed(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) - self._scanned >= _BLOCK + _MARGIN:
            limit = self._scanned + _BLOCK
            self._scan(self._buffer.rfind(b"\n", limit - _MARGIN, limit) + 1 or limit)
            done = self._scanned - _ENDS
            self._number += self._buffer.count(self._newline, 0, done)
            del self._buffer[:done]
            self._offset += done
            self._scanned -= done

    def finish(self) -> Iterator[tuple[int, bytes]]:
        """The lines kept, with their true numbers. Several parts of one enormous line share its number."""
        self._scan(len(self._buffer))
        self._keep([self._span(len(self._buffer), _ENDS, _ENDS)])
        runs: list[tuple[int, bytearray]] = []
        end = -1
        for offset, number, data in sorted(self._kept):
            if offset > end:
                runs.append((number, bytearray()))
                end = offset
            runs[-1][1].extend(data[end - offset :])
            end = max(end, offset + len(data))
        for number, run in runs:
            yield from enumerate(bytes(run).removesuffix(self._newline).split(self._newline), number)

    def _scan(self, end: int) -> None:
        start = self._scanned
        spans = [self._span(0, _ENDS, _ENDS)] if self._offset == start == 0 else []
        # The block overlaps the next, for a keyword that straddles a cut in a long line.
        text = bytes(self._buffer[start : end if self._buffer[end - 1 : end] == b"\n" else end + 256].lower())
        hits = self._find_rare.find(text)
        self._counts.update(keyword for keyword, _ in hits)
        if hits or self._common:
            shape = text.translate(_SHAPE)
            hits += self._common_hits(text, shape)
            # Within one enormous line, repeats can only be told by their surroundings.
            distinct = {(keyword, shape[max(at - 64, 0) : at + 96]): at for keyword, at in reversed(hits)}
            for at, keyword in sorted((at, keyword) for (keyword, _), at in distinct.items()):
                if reach := self._context_for(keyword, shape, at):
                    spans.append(self._span(start + at, *reach))
            self._reclassify()
        self._keep(spans)
        self._scanned = end

    def _common_hits(self, text: bytes, shape: bytes) -> list[tuple[bytes, int]]:
        if not self._common:
            return []
        lines = shape.split(b"\n")
        if self._shapes.issuperset(lines):
            return []
        if self._shape_bytes > _REMEMBERED_BYTES:
            self._shapes.clear()
            self._shape_bytes = 0
        hits = []
        for index, (line, before) in enumerate(zip(lines, accumulate(map(len, lines), initial=0), strict=False)):
            if line not in self._shapes:
                self._shapes.add(line)
                self._shape_bytes += len(line) + 64
                start = before + index
                found = self._find_common.find(text[start : start + len(line)])
                hits += [(keyword, start + at) for keyword, at in found]
        return hits

    def _context_for(self, keyword: bytes, shape: bytes, at: int) -> tuple[int, int] | None:
        """How much to keep around a hit. Nothing, when it says what an earlier one said."""
        messages = self._messages[keyword]
        if self._is_full(keyword):
            return None
        after = at + len(keyword)
        left = shape[max(at - 200, 0) : at].rpartition(b"\n")[2].translate(None, b"0 .")[-48:]
        right = shape[after : after + 200].partition(b"\n")[0]
        # Numbers are counters, except right after the keyword: "exit code 132" is no repeat of "exit code 0".
        message = b"\n".join((left, right[:6], right.translate(None, b"0 .")[:48]))
        if message in messages:
            return _NARROW if keyword in self._rare and self._counts[keyword] <= _COMMON else None
        messages.add(message)
        return _WIDE if len(messages) <= _FIRST_HITS or self._kept_bytes < _BUDGET / 8 else _NARROW

    def _is_full(self, keyword: bytes) -> bool:
        return len(self._messages[keyword]) >= (_MESSAGES if self._kept_bytes < _BUDGET else _FIRST_HITS)

    def _reclassify(self) -> None:
        frequent = {keyword for keyword in self._counts.keys() & self._rare if self._counts[keyword] > _COMMON}
        common = {keyword for keyword in self._common | frequent if not self._is_full(keyword)}
        if frequent:
            self._rare -= frequent
            self._find_rare = _KeywordFinder(self._rare)
        if common != self._common:
            self._common, self._find_common = common, _KeywordFinder(common)

    def _span(self, position: int, lines: int, size: int) -> tuple[int, int]:
        """So many whole lines on each side of a position, as far as they fit in so many bytes."""
        low = self._character_start(max(position - size, 0))
        high = self._character_start(min(position + size, len(self._buffer)))
        before = self._buffer[low:position].rsplit(self._newline, lines + 1)
        after = self._buffer[position:high].split(self._newline, lines + 1)
        if len(before) > lines + 1 or (len(before) > 1 and low > 0):
            low += len(before[0]) + 1
        if len(after) > lines + 1 or (len(after) > 1 and high < len(self._buffer)):
            high -= len(after[-1])
        return low, high

    def _character_start(self, position: int) -> int:
        """Step back to the start of a UTF-8 character, so that an excerpt of valid UTF-8 is valid too."""
        limit = max(position - 3, 0)
        while limit < position < len(self._buffer) and self._buffer[position] & 0xC0 == 0x80:
            position -= 1
        return position

    def _keep(self, spans: list[tuple[int, int]]) -> None:
        position, number, covered = 0, self._number, 0
        for start, end in sorted(spans):
            start = max(start, covered)
            if start < end:
                number += self._buffer.count(self._newline, position, start)
                self._kept.append((self._offset + start, number, bytes(self._buffer[start:end])))
                self._kept_bytes += end - start
                position, covered = start, end


def _parts(keyword: bytes) -> list[bytes]:
    """A long keyword is also sought by its halves, as a wrap or a colour change leaves one of them whole."""
    if len(keyword) < _LONG_KEYWORD:
        return [keyword] if keyword else []
    middle = len(keyword) // 2
    return [keyword, keyword[:middle].rstrip(), keyword[middle:].lstrip()]
