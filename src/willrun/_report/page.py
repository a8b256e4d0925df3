"""Lines for a terminal. Whatever comes from a file or a log stays text."""

import re
import textwrap
from collections.abc import Sequence

_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;36", "good": "1;32", "bold": "1", "dim": "2"}
_UNBROKEN = re.compile(r"`[^`]{1,300}`|\[[\w-]+, \w+\]$")
"""Code, and the tag that ends a headline."""
_MIN_WIDTH = 20
_MIN_TABLE_WIDTH = 80
"""On a page at least this wide, a table stays one even if it does not fit."""


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and bytes that are not text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _spelled(c) for c in text)


def _spelled(character: str) -> str:
    is_stray_byte = "\udc80" <= character <= "\udcff"
    return f"\\x{ord(character) & 0xFF:x}" if is_stray_byte else character.encode("unicode_escape").decode()


class Page:
    """Text that is wrapped and coloured for a terminal."""

    def __init__(self, width: int = 100, *, colour: bool = False, encoding: str = "utf-8") -> None:
        self.width = max(width, _MIN_WIDTH)
        self._colour = colour
        self._encoding = encoding
        self._lines: list[str] = []

    def _styled(self, text: str, style: str | None) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and self._colour else text

    def paragraph(self, text: str, indent: str = "", *, marker: str = "", style: str | None = None) -> None:
        """Wrap at spaces only, and never inside backticks, so that paths, symbols and commands can be copied."""
        if len(marker) > 4 and self.width - len(indent + marker) < _MIN_WIDTH + 4:  # No room for two columns.
            self.line(indent + marker.rstrip(), style)
            indent, marker = indent + "  ", ""
        shown = printable(text).encode(self._encoding, "backslashreplace").decode(self._encoding)
        lines = textwrap.wrap(
            _UNBROKEN.sub(lambda code: code[0].replace(" ", "\0"), shown),
            self.width,
            initial_indent=indent + marker,
            subsequent_indent=indent + " " * len(marker),
            break_long_words=False,
            break_on_hyphens=False,
        )
        self._lines += [self._styled(line.replace("\0", " "), style) for line in lines]

    def command(self, text: str, indent: str = "") -> None:
        """One line that does the same when pasted, whatever characters the names in it have."""
        from willrun._report.shells import pasteable

        self.line(indent + pasteable(text, self._encoding), "bold")

    def line(self, text: str, style: str | None = None) -> None:
        """A line that is never wrapped."""
        self._lines.append(self._styled(printable(text), style))

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """The first row names the columns."""
        rows = [[printable(cell) for cell in row] for row in rows]
        widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
        if self.width < min(sum(widths) + 2 * (len(widths) - 1), _MIN_TABLE_WIDTH):
            for first, *rest in rows[1:]:
                self.paragraph(first, style="bold")
                for name, cell in zip(rows[0][1:], rest, strict=True):
                    self.paragraph(f"{name}: {cell}", "  ")
            return
        for number, cells in enumerate(rows):
            self.line("  ".join(map(str.ljust, cells, widths)).rstrip(), None if number else "bold")

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def text(self) -> str:
        return "\n".join(self._lines).rstrip("\n") + "\n"
