"""Takes off what terminals, mailers, log collectors and Markdown add to a program's output."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from willrun._logs.escapes import unescape, without_sequences
from willrun._model.logs import Line

MAX_LINE = 4000
"""Longer lines are cut into pieces with the same number, so that no pattern can take quadratic time."""
CUT_WITHIN = 400
"""How far back from there a space is sought to cut at."""


class Row(NamedTuple):
    """A cleaned line, with what its layout says about wrapping."""

    line: Line
    width: int
    """The columns that it filled, prefixes included."""
    space_before: bool
    space_after: bool
    stamped: bool
    """Whether it began with a time of its own."""


_LOOKALIKES = {
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a\u201b\u2032"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u201f\u2033"), '"'),
    **dict.fromkeys([0x09, 0x0B, 0x0C, 0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    **dict.fromkeys([0x2010, 0x2011, 0x2012, 0x2013, 0x2212], "-"),
    **dict.fromkeys([0x85, 0x2028, 0x2029], "\n"),
    **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)},
    0x2026: "...",
}
_TIME = r"\d\d?:\d\d:\d\d(?:[.,:]\d+)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_DATE = r"(?:\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d{2,4}|(?:[A-Z][a-z]{2} )?[A-Z][a-z]{2} [ \d]?\d)"
_STAMP = rf"(?:{_DATE}[ T_-])?{_TIME}(?: \d{{4}}(?=\]))?"
_PREFIX = re.compile(
    r" *(?:"
    rf"(?P<stamp>\[{_STAMP}\]:?|{_STAMP}(?::| [|-])?(?= |$)|\[ *\d+\.\d{{6}}\])"
    r"|(?P<quote>>+)"
    r"|\[(?:rank ?\d+|default\d+|\d+,\d+|pod/[^\] ]+)\](?:<std(?:out|err)>)?:?"  # torchrun, Open MPI, kubectl
    r"|\d{1,4}:(?= |$)|\d{1,3}>(?!=)"  # srun and CTest, MSBuild
    r"|\([\w.:-]+(?: [\w=]+)? pid=\d+[^)]{0,60}\)"  # Ray, vLLM
    r"|\#\d+ \d+\.\d{1,3}(?= |$)|\#\#\[[a-z]+\]|::(?:error|warning)::"  # docker build, GitHub Actions
    r"|std(?:out|err) [FP](?= )"  # containerd
    r"|E(?=   )"  # pytest
    r"|[\u2502\u2503\u2551]"  # the side of a box
    r") ?"
)
_SERVICE = re.compile(r" *([a-z][a-z0-9_-]{0,80}) +\|(?: |$)")
_BOX_RULE = re.compile(r"[\u2500-\u257f]+")
_FENCE = re.compile(r"(?:```+|^~~~+(?=[a-z]*$))(?:[a-z+-]{1,14}$)?")
# GNU tools quote `like this', and that backtick is part of the message.
_GNU_QUOTED = r"(?<!\S)`[^`']*[^`' ]'(?!\w)"
_BACKTICKS = re.compile(rf"(?P<gnu>{_GNU_QUOTED})|`(?P<code>[^`]*)(?!{_GNU_QUOTED})`|^`|`$")
_BOLD = re.compile(r"(?<![\w*])\*\*(?=[^\s*])(?!kw)([^*]*[^\s*])\*\*(?!\*)")
_BREAK = re.compile(r"<br ?/?>|</(?:p|div|li|tr)>", re.IGNORECASE)
_TAG = re.compile(r"</?(?:pre|code|details|summary|b|strong|em|p|div|span|font|blockquote)(?: [a-z]+=[^<>]*)?>")
_ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")


def clean(numbered: Iterable[tuple[int, str]]) -> list[Row]:
    """Clean numbered lines. One that holds carriage returns or escaped newlines gives several rows."""
    parts = [(number, part) for number, text in numbered for part in _split(text)]
    named = Counter(match[1] for _, part in parts if "|" in part and (match := _SERVICE.match(part)))
    services = {name for name, count in named.items() if count > 1}
    return [_row(number, part, services) for number, part in parts]


def _split(text: str) -> Iterator[str]:
    text = without_sequences(text)
    if "\\" in text:
        text = without_sequences(unescape(text))
    if "<" in text:
        text = _TAG.sub("", _BREAK.sub("\n", text))
    if "&" in text and _ENTITY.search(text):
        import html

        # Twice, as forums escape what mailers have escaped.
        for _ in range(2):
            text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if not (text.isascii() and text.isprintable()):
        text = text.translate(_LOOKALIKES)
    # A progress bar may overwrite an error on the screen, so every state of the line is kept.
    for part in text.strip("\r\n").replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        yield from _pieces(part if part.isprintable() else "".join(filter(str.isprintable, part)))


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > MAX_LINE:
        limit = start + MAX_LINE
        end = text.rfind(" ", limit - CUT_WITHIN, limit) + 1 or limit
        yield text[start:end]
        start = end
    yield text[start:]


def _row(number: int, text: str, services: set[str]) -> Row:
    width = len(text)
    text, stamped = _without_prefixes(text, services)
    if "`" in text or "**" in text or text.startswith("~~~"):
        bare = _BOLD.sub(r"\1", _FENCE.sub("", text))
        bare = _BACKTICKS.sub(lambda match: match["gnu"] or match["code"] or "", bare)
        text, stamped_inside = _without_prefixes(bare, services)
        stamped |= stamped_inside
    if not text.isascii() and _BOX_RULE.search(text):
        # A box's padding says nothing of where its text was wrapped.
        text = _BOX_RULE.sub(" ", text).strip().removeprefix("> ")
        width = len(text)
    return Row(Line(number, text.strip()), width, text.startswith(" "), text.endswith(" "), stamped)


def _without_prefixes(text: str, services: set[str]) -> tuple[str, bool]:
    position, stamped = 0, False
    while True:
        if match := _PREFIX.match(text, position):
            stamped |= bool(match["stamp"])
        elif not (match := _SERVICE.match(text, position)) or not _is_service(match, services):
            return text[position:], stamped
        position = match.end()


def _is_service(match: re.Match[str], services: set[str]) -> bool:
    """Tell Compose's `web-1  | text` from a table's `torch | 2.1.0`."""
    name, rest = match[1], match.string[match.end() :]
    if name in services or re.search(r"[_-]\d$", name):
        return True
    return "|" not in rest and len(rest.split()) > 3
