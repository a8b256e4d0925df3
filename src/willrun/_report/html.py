"""A result as one HTML page, which has no scripts and loads nothing."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from willrun._commands.placement import host_list, placement_advice
from willrun._model.findings import Finding, Group, Report
from willrun._report.coverage import pictures, text
from willrun._report.findings import write_report
from willrun._report.fleet import headline, write_fleet
from willrun._report.html_style import STYLE
from willrun._report.listings import write_machine
from willrun._report.matrix import VERDICTS, Row, matrix
from willrun._report.page import Page
from willrun._report.shells import pasteable
from willrun._rules.wording import counted, listing
from willrun._version import __version__

_HEADLINES = {"runs": "It will run.", "fails": "It will not run.", "unknown": "Could not tell whether it will run."}
_COLOURS = {"runs": "good", "fails": "none", "unknown": "part", "error": "none", "warning": "part"}
_MAX_OPEN = 4
_MAX_NAMES = 3


def as_html(result: Any, as_text: Callable[..., None], *, verbose: bool) -> str:
    if as_text in (write_report, write_fleet):
        title = _title(result)
        body = f'<h1 class="{result.verdict}">{text(title)}</h1>{_check(result)}'
    else:
        title, body = "report", f"<h1>willrun</h1>{_wrapped(result, as_text, verbose=verbose)}"
    page = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>willrun: {text(title)}</title>\n<style>{STYLE}</style></head>\n"
        f"<body><main>{body}</main>\n<footer>willrun {__version__}</footer></body></html>\n"
    )
    # Character references keep the page whole in a pipe of any encoding.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _title(report: Report) -> str:
    if report.groups:
        return headline(report)
    only_warnings = report.verdict == "fails" and all(finding.severity != "error" for finding in report.findings)
    return "It fails on warnings." if only_warnings else _HEADLINES[report.verdict]


def _wrapped(result: Any, as_text: Callable[..., None], *, verbose: bool) -> str:
    page = Page(110)
    as_text(page, result, verbose=verbose)
    return "<pre>" + "\n".join(map(text, page.text().splitlines())) + "</pre>"


def _prose(sentence: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", text(sentence))


def _mark(number: int) -> str:
    return f'<span class="mark">{number}</span>'


def _check(report: Report) -> str:
    groups = report.groups or (Group(names=(report.machine.name or "The machine",), report=report),)
    columns, rows = matrix(Report(machine=report.machine, findings=report.findings, groups=groups))
    numbers = {finding: number for number, finding in enumerate(report.findings, 1)}
    scope = counted(report.binaries, "native file")
    scope += f" in {counted(len(report.packages), 'package')}" if report.packages else ""
    parts = [f'<p class="dim">{_prose(sentence)}</p>' for sentence in (f"Judged: {scope}.", *report.remarks)]
    parts.append(_matrix(columns, rows, numbers))
    if report.affected:
        parts.append(
            f"<p>These import a package that fails, and fail wherever it does: {text(', '.join(report.affected))}.</p>"
        )
    if report.imported:
        parts.append(f"<p>Imported without a failure: {text(', '.join(report.imported))}.</p>")
    if report.placement:
        lines = "\n".join(map(text, report.placement.splitlines()))
        parts.append(f"<h2>What to paste</h2><p>{placement_advice(report.placement)}</p>")
        parts.append(f'<pre class="paste">{lines}</pre>')
    parts.append(pictures(report.coverage, [(_mark(n), group.report.machine) for n, group in enumerate(groups, 1)]))
    if report.findings:
        parts.append("<h2>Findings</h2>")
        parts += [_finding(finding, number, report.groups) for finding, number in numbers.items()]
    if report.skipped:
        parts.append("<h2>Not judged</h2><ul>")
        for item in sorted(report.skipped, key=lambda item: not item.blocking):
            marks = [_mark(n) for n, group in enumerate(report.groups, 1) if item in group.report.skipped]
            parts.append(f"<li>{' '.join(marks)} {text(item.file)}: {_prose(item.reason)}</li>")
        parts.append("</ul>")
    parts.append("<h2>Machines</h2>")
    for number, row in enumerate(rows, 1):
        facts = _wrapped(Report(machine=row.group.report.machine), write_machine, verbose=False)
        names = f"<p>{text(host_list(row.group.names))}</p>" if len(row.group.names) > _MAX_NAMES else ""
        parts.append(f'<details class="note"><summary>{_label(number, row)}</summary>{names}{facts}</details>')
    return "\n".join(parts)


def _label(number: int, row: Row) -> str:
    return f"{_mark(number)} {text(listing(row.group.names, most=_MAX_NAMES))}"


def _matrix(columns: Sequence[str], rows: Sequence[Row], numbers: Mapping[Finding, int]) -> str:
    # Packages that fare alike on every machine share a column.
    alike: dict[object, list[int]] = {}
    for index in range(len(columns)):
        fate = tuple(found and (found.cause, found.severity) for found in (row.cells[index] for row in rows))
        alike.setdefault(fate, []).append(index)
    head = '<th scope="col">Machines</th><th scope="col">Verdict</th>'
    for first, *rest in alike.values():
        others = [columns[index] for index in rest]
        who = text(others[0]) if len(others) == 1 else f"{len(others)} more"
        more = f'<small title="{text(", ".join(others))}">and {who}</small>' if rest else ""
        head += f'<th scope="col">{text(columns[first])}{more}</th>'
    body = []
    for number, row in enumerate(rows, 1):
        verdict = row.group.report.verdict
        cells = [
            f'<a class="pill {_COLOURS[found.severity]}" href="#finding-{numbers[found]}">{text(found.cause)}</a>'
            if found
            else f'<span class="dim">{row.no_finding}</span>'
            for found in (row.cells[first] for first, *_ in alike.values())
        ]
        body.append(
            f'<tr><th scope="row">{_label(number, row)}<small>{text(row.hardware)}</small></th>'
            f'<td><span class="pill {_COLOURS[verdict]}">{VERDICTS[verdict]}</span></td>'
            + "".join(f"<td>{cell}</td>" for cell in cells)
            + "</tr>"
        )
    return f'<div class="wide"><table class="matrix"><thead><tr>{head}</tr></thead>{"".join(body)}</table></div>'


def _finding(finding: Finding, number: int, groups: Sequence[Group]) -> str:
    marks = " ".join(_mark(n) for n, group in enumerate(groups, 1) if finding in group.report.findings)
    facts = ", ".join(filter(None, (finding.severity, finding.cause, finding.confidence, finding.file)))
    evidence = "".join(f"<p>{_prose(sentence)}</p>" for sentence in (*finding.evidence, *finding.details))
    fixes = "".join(
        f"<li>{_prose(fix.summary)}"
        + (f'<pre class="paste">{text(pasteable(fix.command))}</pre>' if fix.command else "")
        + "</li>"
        for fix in finding.fixes
    )
    is_open = " open" if finding.severity != "note" and number <= _MAX_OPEN else ""
    # A link to something inside a closed `details` opens it.
    return (
        f'<details class="{finding.severity}"{is_open}><summary>{marks} {_prose(finding.summary)}'
        f'<small>{text(facts)}</small></summary><div id="finding-{number}">{evidence}'
        f"{fixes and f'<ol>{fixes}</ol>'}</div></details>"
    )
