"""Finds statements in a log and ranks them: tool output before prose, and the first before later ones."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate, islice
from typing import Generic, NamedTuple, TypeVar

from willrun._logs.facts.stance import stance
from willrun._logs.log import Log
from willrun._logs.symptoms import find_symptoms
from willrun._model.errors import WillrunError
from willrun._model.logs import Line

T = TypeVar("T")

TOOL, PROSE, HINT = range(3)
"""Printed by a program, said by the writer, or implied by a path or the like."""
_LATER = 1.5
"""Added to the rank of what was written after the question: in a reply, or once the machine was changed."""
_CONTEXT = 160
# A fact is stated early or not at all, and these keep the work on a log that repeats itself bounded.
_MAX_LINES = 1000
_MAX_MATCHES = 300
_MAX_LINE = 20_000
_FAILURES = (
    "error", "traceback", "failed", "illegal instruction", "exit code", "segmentation", "aborted", "fatal", "warning",
)  # fmt: skip
_CHANGES = (
    "upgraded", "downgraded", "i updated", "i tried", "switched to", "reinstalled", "same problem", "same issue",
)  # fmt: skip
# What mail programs put above the message that is answered. A long one is wrapped before its last word.
_ATTRIBUTION = r"(?:On \D*+\d.*|[^@]*+@.*|)wrote:|-+ ?Original Message ?-+"


class LogClaim(NamedTuple, Generic[T]):
    """A value that one line states. Of several for one fact, the lowest rank wins."""

    value: T
    line: Line
    rank: float

    @property
    def is_later(self) -> bool:
        return self.rank % 1 >= _LATER % 1


def best(claims: Iterable[LogClaim[T]]) -> LogClaim[T] | None:
    """The claim of the lowest rank, and of those the earliest."""
    return min(claims, key=lambda claim: (claim.rank, claim.line.number), default=None)


class FactReader:
    """Searches a log for statements, and records the line that each chosen fact came from."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.lines = log.lines
        self.sources: dict[str, Line] = {}
        lowered = [line.text[:_MAX_LINE].lower() for line in self.lines]
        self._text = "\n".join(lowered)
        self._starts = [0, *accumulate(len(text) + 1 for text in lowered)]

    def has(self, *keywords: str) -> bool:
        return any(keyword in self._text for keyword in keywords)

    def lines_with(self, *keywords: str) -> list[int]:
        """The indexes of the lines with one of these lower-case words, each text once."""
        found: dict[str, int] = {}
        for keyword in keywords:
            at, limit = self._text.find(keyword), len(found) + _MAX_LINES
            while at >= 0 and len(found) < limit:
                index = bisect_right(self._starts, at) - 1
                found.setdefault(self.lines[index].text, index)
                at = self._text.find(keyword, self._starts[index + 1])
        return sorted(found.values())

    def text(self, index: int) -> str:
        return self.lines[index].text[:_MAX_LINE] if 0 <= index < len(self.lines) else ""

    def matches(self, pattern: str, *keywords: str) -> Iterator[tuple[int, re.Match[str]]]:
        """Matches within the lines that hold a keyword. Without such a line the pattern is never compiled.

        Words are ASCII, since Chinese and Japanese put no space around a name.
        """
        found = (
            (at, match) for at in self.lines_with(*keywords) for match in re.finditer(pattern, self.text(at), re.ASCII)
        )
        return islice(found, _MAX_MATCHES)

    def claim(self, value: T, index: int, rank: float) -> LogClaim[T]:
        """A reply, and what follows a change to the machine, yield to the question, even to its prose."""
        in_question = self._question_start <= index < self._first_change
        return LogClaim(value, self.lines[index], rank if in_question else rank + _LATER)

    def printed(self, pattern: str, *keywords: str, rank: float = TOOL) -> Iterator[LogClaim[str]]:
        """The captured text of a pattern for a program's output, or with `HINT` for a path."""
        for index, match in self.matches(pattern, *keywords):
            if rank == TOOL or not self.is_code(index, match.start()):
                yield self.claim(captured(match), index, rank)

    def wrapped(self, pattern: str, keyword: str) -> Iterator[LogClaim[str]]:
        """As `printed`, for a message that is long enough to be broken across lines."""
        if self.log.has(keyword):
            for hit in islice(self.log.search(re.compile(pattern), [keyword]), _MAX_MATCHES):
                index = bisect_right(self.lines, hit.lines[0].number, key=lambda line: line.number) - 1
                yield self.claim(captured(hit.match), index, TOOL)

    def said(self, pattern: str, *keywords: str) -> Iterator[LogClaim[str]]:
        """The captured text of a pattern for prose, where the writer states it as a fact."""
        for index, match in self.matches(pattern, *keywords):
            if self.is_stated(index, *match.span()):
                yield self.claim(captured(match), index, PROSE)

    def is_stated(self, index: int, start: int, end: int) -> bool:
        if index >= self._first_answer or self.is_code(index, start):
            return False
        text = self.text(index)
        before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
        if start < _CONTEXT:
            before = self._lead_in(index) + before
        if end + _CONTEXT > len(text) and _is_wrapped(text, self.text(index + 1)):
            after += " " + self.text(index + 1)[:_CONTEXT]
        found = stance(before, after)
        return found == "fact" or (found == "change" and index <= self._first_failure)

    def _lead_in(self, index: int) -> str:
        """The start of a wrapped sentence, or the heading of the list that this line is an item of."""
        if _is_wrapped(self.text(index - 1), self.text(index)):
            return self.text(index - 1)[-_CONTEXT:] + " "
        if self.text(index).lstrip().startswith(("- ", "* ")):
            above = (self.text(at).strip() for at in range(index - 1, index - 9, -1))
            heading = next((text for text in above if text and not text.startswith(("- ", "* "))), "")
            if len(heading) < 40 and "please" not in heading.lower():
                return heading + " "
        return ""

    def is_code(self, index: int, start: int) -> bool:
        """Whether this place is in source code or one of its comments. A lone `#` line is a Markdown heading."""
        text = self.text(index).strip()
        if text.startswith("#"):
            around = [self.text(index - 1).strip(), self.text(index + 1).strip()]
            return text[1:3] in ("  ", "if", "de", "er") or any(
                near.startswith(("# ", "#\t")) or near == "#" or " := " in near or " = " in near for near in around
            )
        before = self.text(index)[max(0, start - _CONTEXT) : start]
        return (
            text.startswith(("//", "/*", "assert ", "elif ", "if (", "if(", "raise ", "print(", "echo ", "ifeq"))
            or (text.startswith("if ") and text.endswith((":", "then")))
            or "  # " in before
        )

    @cached_property
    def _question_start(self) -> int:
        """Where the question begins, if replies stand above it: at the last attribution before any symptom."""
        marks = [
            at for at in self.lines_with("wrote:", "original message") if re.fullmatch(_ATTRIBUTION, self.text(at))
        ]
        if not marks:
            return 0
        shown = (symptom.lines[0] for symptom in find_symptoms(self.log))
        first = next((line.number for line in shown if not line.text.startswith(("Subject:", "Re:"))), 0)
        return max((at for at in marks if self.lines[at].number < first), default=0)

    @cached_property
    def _first_failure(self) -> int:
        return next((at for at in self.lines_with(*_FAILURES) if at >= self._question_start), len(self.lines))

    @cached_property
    def _first_change(self) -> int:
        changes = (at for at in self.lines_with(*_CHANGES) if at > self._first_failure)
        return min(next(changes, len(self.lines)) + 1, self._first_answer)

    @cached_property
    def _first_answer(self) -> int:
        """Where a question that was copied with its page ends."""
        headings = (
            at
            for at in self.lines_with("answer")
            if self.text(at).lower().strip("#*:=- 0123456789") in ("answer", "answers")
        )
        return next((at for at in headings if at > self._first_failure), len(self.lines))

    def choose(self, fact: str, *claims: Iterable[LogClaim[T]]) -> T | None:
        """The best of these claims, whose line is kept as the source of the fact."""
        chosen = best(claim for group in claims for claim in group)
        if chosen is None:
            return None
        self.sources.setdefault(fact, chosen.line)
        return chosen.value


def captured(match: re.Match[str]) -> str:
    """The first group that matched anything, or else the whole match."""
    return next((group for group in match.groups() if group), match[0])


def _is_wrapped(first: str, second: str) -> bool:
    """Whether a mail program or a terminal broke one sentence into these two lines."""
    first, second = first.rstrip(), second.lstrip()
    last = first[-20:].rpartition(" ")[2].rstrip(",")
    labelled = ":" in second[:30]
    return len(first) > 45 and last.isalpha() and second[:1].isalnum() and not labelled and first.count(" ") > 6


def or_none(parse: Callable[[str], T], text: str) -> T | None:
    """What a parser of names or versions makes of a text, or None if it refuses the text."""
    try:
        return parse(text)
    except WillrunError:
        return None
