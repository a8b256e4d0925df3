"""What programs print when they fail. The rows are in `data/signatures`, and docs/explain.md describes their format."""

import os
import re
from dataclasses import dataclass
from functools import cache

from willrun._knowledge.tables import data_lines, data_path

# Each is bounded, and a name starts only at the start of a word, so that matching stays linear.
_MACROS = {
    "<lib>": r"(?<![\w.+-])(?P<library>[\w+-][\w.+-]{0,120}?\.(?:so(?:\.\d[\w.]{0,20}(?<!\.))?|dylib|dll|pyd)\b)",
    "<dir>": r"(?:[^\s'\"`]{0,300}[/\\])?",
    "<symbol>": r"(?P<symbol>[\w?@$]{2,2000})",
    "<q>": r"""\\?[`'"\u2018\u2019\u201c\u201d]?""",
    "<v>": r"\d{1,5}(?:\.\d{1,5}){0,3}",
    "<gap>": r".{0,300}?",
}


@dataclass(frozen=True)
class Signature:
    symptom: str
    values: tuple[tuple[str, str], ...]
    """What its section says of every match, beside the pattern's named groups."""
    keyword: str
    """Lower-case text that every match contains."""
    source: str
    example: str

    @property
    def pattern(self) -> re.Pattern[str]:
        return _compile(self.source)


@cache
def _compile(source: str) -> re.Pattern[str]:
    source = re.sub(r"(?<!\?P)<\w+>", lambda macro: _MACROS[macro[0]], source.replace(" ", r"\s+"))
    return re.compile(source, re.IGNORECASE)


@cache
def signatures() -> tuple[Signature, ...]:
    found = []
    for name in sorted(os.listdir(data_path("signatures"))):
        symptom, values = "", tuple[tuple[str, str], ...]()
        for line in data_lines(f"signatures/{name}"):
            if line.startswith("[") and "  " not in line:
                symptom, *settings = line[1:-1].split()
                values = tuple((key, value) for key, _, value in (setting.partition("=") for setting in settings))
            else:
                keyword, source, example = line.split("  ", 2)
                source = " ".join(map(re.escape, keyword.split())) if source == "." else source
                found.append(Signature(symptom, values, keyword, source, example))
    return tuple(found)
