"""Any result as Markdown for a bug report: without user names, and with quoted text staying text."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from textwrap import dedent
from typing import Any

from willrun._model.findings import Report
from willrun._report.listings import write_machine
from willrun._report.matrix import VERDICTS
from willrun._report.page import Page, printable
from willrun._report.redaction import Redactor
from willrun._version import __version__

# Forges find mentions, issue numbers and addresses even in escaped text, but never in code. So such words become code.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~@#&$]|:\S|www\.|\bGH-\d", re.IGNORECASE)
_WORD = re.compile(
    r"""(?<!\S)(?P<open>[("']*)(?:`(?P<code>[^`]+)`|(?P<word>\[[a-z-]+, [a-z]+\]|\S+?))"""
    r"""(?P<close>[)"'.,;:]{0,4})(?!\S)"""
)
Clean = Callable[[str], str]


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _word(found: re.Match[str]) -> str:
    text = found["code"] or found["word"]
    if not found["code"] and not _ACTIVE.search(text):
        return found[0]
    fence, pad = _fence(text, 1), " " * ("`" in text)
    return f"{found['open']}{fence}{pad}{text}{pad}{fence}{found['close']}"


def inline(text: str) -> str:
    """One line of Markdown that shows as this text."""
    text = _WORD.sub(_word, printable(text).strip())
    return re.sub(r"^(?=[-+=])|^\d+(?=[.)](?: |$))", lambda found: found[0] + "\\", text)


class MarkdownPage(Page):
    """A page in Markdown. It keeps all lines until the end, since a name that one reveals has to leave them all."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[Callable[[Clean], str]] = []
        self._code: list[str] | None = None
        self._raw: list[str] = []

    def _add(self, block: Callable[[Clean], str], *texts: str) -> None:
        self._blocks.append(block)
        self._raw += texts
        self._code = None

    def heading(self, text: str) -> None:
        self._add(lambda _: f"### {text}")

    def paragraph(self, text: str, indent: str = "", *, marker: str = "", style: str | None = None) -> None:
        self._add(partial(_paragraph, text, marker.strip(), style), text)

    def line(self, text: str, style: str | None = None) -> None:
        lines = self._code
        if lines is None:
            lines = []
            self._add(partial(_code_block, lines))
        lines.append(text)
        self._raw.append(text)
        self._code = lines

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        self._add(partial(_table, rows), *(cell for row in rows for cell in row))

    def gap(self) -> None:
        self._code = None

    def redacted(self, keep: Sequence[str]) -> str:
        clean = Redactor("\n".join(self._raw), keep)
        text = "\n\n".join(block(clean) for block in self._blocks) + "\n"
        return re.sub(r"(?m)^(- \*\*.*\n)\n(?=- \*\*)", r"\1", text)


def _paragraph(text: str, marker: str, style: str | None, clean: Clean) -> str:
    text = inline(clean(text))
    if marker:
        return f"{marker} {text}" if re.fullmatch(r"-|\d+\.", marker) else f"- **{marker}:** {text}"
    return f"**{text}**" if text and style in ("error", "warning", "good", "bold") else text


def _code_block(lines: Sequence[str], clean: Clean) -> str:
    text = dedent("\n".join(printable(clean(line)) for line in lines))
    return f"{_fence(text, 3)}\n{text}\n{_fence(text, 3)}"


def _table(rows: Sequence[Sequence[str]], clean: Clean) -> str:
    head, *body = ([inline(clean(cell)).replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def as_markdown(result: Any, as_text: Callable[..., None], *, verbose: bool) -> str:
    """What `as_text` would write, as Markdown, followed by the machine."""
    if isinstance(result, str):  # The page of a cause is Markdown already.
        return result
    page, report = MarkdownPage(), getattr(result, "report", result)
    judged = isinstance(report, Report) and as_text is not write_machine
    page.heading(f"willrun {__version__}" + (f": {VERDICTS[report.verdict]}" if judged else ""))
    as_text(page, result, verbose=verbose)
    if judged and not report.groups:
        write_machine(page, Report(machine=report.machine), verbose=False)
    return page.redacted(getattr(report, "packages", ()))
