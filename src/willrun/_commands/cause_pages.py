"""The page of each cause."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from willrun._model.causes import BY_ID
from willrun._model.errors import WillrunError

_WIDTH = 79
_BLOCK = re.compile(r"^```.*?^```$|(?:^[^\n]+\n?)+", re.MULTILINE | re.DOTALL)
_CAUSE_LINK = re.compile(r"\[`([a-z-]+)`\]\(\1\.md\)")
_WORD = re.compile(r"(?:`[^`]{1,60}`|\S)+")
"""A short span of code counts as one word, so that it can be copied."""


def _folder() -> Path:
    """A wheel holds the pages inside the package; a checkout has them in docs."""
    package = Path(__file__).resolve().parents[1]
    shipped = package / "_knowledge" / "data" / "causes"
    return shipped if shipped.is_dir() else package.parents[1] / "docs" / "causes"


def cause_id(typed: str) -> str:
    """The id that was meant, also when it was copied from a report as `[driver-too-old, likely]`."""
    name, known = typed.strip("[] ").partition(",")[0].lower().replace("_", "-"), sorted(BY_ID)
    if name in known:
        return name
    from difflib import get_close_matches

    close = [cause for cause in known if name and name in cause] or get_close_matches(name, known)
    advice = f"did you mean {' or '.join(close)}?" if close else f"the causes are {', '.join(known)}"
    raise WillrunError(f"there is no cause {typed!r}: {advice}")


def cause_page(cause: str) -> str:
    """The page in the form of Markdown that reads as plain text: underlined headings, short lines, no links."""
    source = (_folder() / f"{cause_id(cause)}.md").read_text(encoding="utf-8")
    source = _CAUSE_LINK.sub(r"`willrun explain --cause \1`", source)
    return "\n\n".join("\n".join(_lines(block.strip())) for block in _BLOCK.findall(source)) + "\n"


def _lines(block: str) -> Iterator[str]:
    if block.startswith("```"):
        yield from (f"    {line}".rstrip() for line in block.splitlines()[1:-1])
    elif block.startswith("#"):
        level, title = block.replace("`", "").split(" ", 1)
        yield from (title, ("=" if level == "#" else "-") * len(title))
    elif block.startswith("|"):
        for row in block.splitlines()[2:]:
            yield from _wrapped(": ".join(cell.strip() for cell in row.strip("|").split("|")) + ".", "- ")
    elif block.startswith("- "):
        for item in block[2:].split("\n- "):
            yield from _wrapped(item, "- ")
    else:
        yield from _wrapped(block)


def _wrapped(text: str, marker: str = "") -> Iterator[str]:
    words = (word.replace(" ", "\0") for word in _WORD.findall(" ".join(text.split())))
    for line in textwrap.wrap(
        " ".join(words),
        _WIDTH,
        initial_indent=marker,
        subsequent_indent=" " * len(marker),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        yield line.replace("\0", " ")
