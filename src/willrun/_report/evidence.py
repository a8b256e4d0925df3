"""A finding's evidence as sentences."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from willrun._model.credentials import hide_credentials
from willrun._model.findings import Finding
from willrun._rules.wording import counted, listing

if TYPE_CHECKING:
    from willrun._model.logs import Quote

_MAX_QUOTED_LINES = 5
_MAX_LINES_OF_A_QUOTE = 3
_MAX_QUOTE_LENGTH = 200
_MAX_OTHER_FILES = 3
_TAGGED_MODULE = re.compile(r"(\w+)\.(?:cpython-|cp\d|pypy\d)[\w-]+\.(?:so|pyd)")
_LEAD = 60
"""How much of a long line is shown before the part that matched."""
_FACT_NAMES = {"cpu": "CPU", "gpu": "GPU", "cuda": "CUDA version", "os": "system", "built_for": "architecture list"}


def evidence_lines(finding: Finding) -> list[str]:
    """Quotes first, then facts. Someone who has seen the failure is not told how it would look."""
    evidence = finding.evidence
    lines = [*_quoted_lines(evidence.quotes), *evidence.facts]
    if evidence.symptom and finding.source == "files" and not evidence.quotes:
        lines.append(f"You would see {evidence.symptom}.")
    if evidence.other_files:
        lines.append(_also_in(evidence.other_files))
    if evidence.other_packages:
        lines.append(f"The same holds for {listing(evidence.other_packages)}.")
    if evidence.log_facts:
        used = (f"{_FACT_NAMES.get(name, name)} (line {number})" for name, number in evidence.log_facts)
        lines.append(f"Facts used: {listing(used, limit=6)}.")
    return lines


def _also_in(files: Sequence[str]) -> str:
    """The first few files by the shortest names that tell them apart. Compiled modules go without their long tags."""
    shown = files if len(files) <= _MAX_OTHER_FILES + 1 else files[:_MAX_OTHER_FILES]
    noun, names = "other file", [path.rpartition("/")[2] for path in shown]
    if len(set(names)) < len(names) or "__init__.py" in names:
        names = list(shown)
    elif all(_TAGGED_MODULE.fullmatch(path.rpartition("/")[2]) for path in files):
        modules = [name.partition(".")[0] for name in names]
        if len(set(modules)) == len(modules):
            noun, names = "other compiled module", modules
    rest = [f"{len(files) - len(shown)} more"] if len(shown) < len(files) else []
    return f"Also in {counted(len(files), noun)}: {listing([*names, *rest])}."


def _quoted_lines(quotes: Sequence["Quote"]) -> list[str]:
    """Each distinct line once."""
    shown: dict[int, str] = {}
    matches = set()
    for quote in quotes:
        if quote.text not in matches and len(shown) < _MAX_QUOTED_LINES:
            matches.add(quote.text)
            for line in quote.lines[:_MAX_LINES_OF_A_QUOTE]:
                shown.setdefault(line.number, _excerpt(line.text.strip(), quote.text))
    lines = [f"line {number}: {text}" for number, text in sorted(shown.items())]
    if more := len({line.number for quote in quotes for line in quote.lines}) - len(shown):
        lines.append(f"And {counted(more, 'more line')} like these.")
    return lines


def _excerpt(line: str, match: str) -> str:
    line = hide_credentials(line)  # Once it is cut, a password may no longer look like one.
    if len(line) <= _MAX_QUOTE_LENGTH:
        return line
    start = max(line.find(match[:40]) - _LEAD, 0)
    end = start + _MAX_QUOTE_LENGTH
    return ("..." if start else "") + line[start:end] + ("..." if end < len(line) else "")
