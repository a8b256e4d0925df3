"""A result as one HTML page, which has no scripts and loads nothing. The markup is in `templates/`."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from willrun._model.findings import Finding, Group, Report
from willrun._report.commands import command_lines
from willrun._report.coverage import coverage_tables, other_cpu_needs
from willrun._report.evidence import evidence_lines
from willrun._report.findings import idle_gpu_headline, write_report
from willrun._report.fleet import headline, write_fleet
from willrun._report.listings import write_machine
from willrun._report.matrix import VERDICTS, Row, matrix
from willrun._report.page import Page, printable
from willrun._report.placement import host_list, placement_advice, placement_text
from willrun._report.shells import pasteable
from willrun._rules.wording import counted, listing
from willrun._version import __version__

_HEADLINES = {"runs": "It will run.", "fails": "It will not run.", "unknown": "Could not tell whether it will run."}
_MAX_OPEN_FINDINGS = 4
_MAX_NAMES = 3


def as_html(result: Any, as_text: Callable[..., None], *, verbose: bool) -> str:
    """Render a check's report in full, and any other result as its terminal text."""
    if as_text in (write_report, write_fleet):
        template, context = "check.html", _check_context(result)
    else:
        template, context = "page.html", {"title": "report", "lines": _text_lines(result, as_text, verbose=verbose)}
    page = _templates().get_template(template).render(context, version=__version__)
    # With character references, the page survives a pipe of any encoding.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("willrun._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    templates.filters.update(prose=_prose, join_lines=_join_lines)
    return templates


def _prose(sentence: str) -> Markup:
    """Escape a sentence, and set the parts in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(sentence)))))


def _join_lines(lines: Iterable[str]) -> Markup:
    return Markup("\n").join(map(printable, lines))


def _text_lines(result: Any, as_text: Callable[..., None], *, verbose: bool) -> list[str]:
    page = Page(110)
    as_text(page, result, verbose=verbose)
    return page.text().splitlines()


def _title(report: Report) -> str:
    if report.groups:
        return headline(report)
    if report.verdict == "runs" and report.gpu_warnings:
        return idle_gpu_headline(report)
    only_warnings = report.verdict == "fails" and all(finding.severity != "error" for finding in report.findings)
    return "It fails on warnings." if only_warnings else _HEADLINES[report.verdict]


def _check_context(report: Report) -> dict[str, Any]:
    """The variables of `check.html`. Groups of machines are numbered from 1, in the order of the matrix."""
    groups = report.groups or (Group(names=(report.machine.name or "The machine",), report=report),)
    packages, rows = matrix(Report(machine=report.machine, findings=report.findings, groups=groups))
    findings: dict[Finding | None, object] = {
        finding: _finding(finding, number, report.groups) for number, finding in enumerate(report.findings, 1)
    }
    columns = _merge_equal_columns(len(packages), rows)
    scope = counted(report.binaries, "native file")
    if report.packages:
        scope += f" in {counted(len(report.packages), 'package')}"
    skipped = []
    for item in sorted(report.skipped, key=lambda item: not item.blocking):
        numbers = [number for number, group in enumerate(report.groups, 1) if item in group.report.skipped]
        skipped.append((numbers, item.file, item.reason))
    return {
        "report": report,
        "title": _title(report),
        "remarks": (f"Judged: {scope}.", *report.remarks),
        "verdicts": VERDICTS,
        "columns": [[packages[index] for index in column] for column in columns],
        "machines": [_machine(row, [findings.get(row.cells[column[0]]) for column in columns]) for row in rows],
        "placement": _placement(report),
        "coverage": coverage_tables(report.coverage, [group.report.machine for group in groups]),
        "other_cpus": other_cpu_needs(report.coverage),
        "findings": list(findings.values()),
        "skipped": skipped,
    }


def _merge_equal_columns(count: int, rows: Sequence[Row]) -> list[list[int]]:
    """Group the indexes of packages that have the same result on every machine, so that they share a column."""
    merged: dict[object, list[int]] = {}
    for index in range(count):
        cells = (row.cells[index] for row in rows)
        results = tuple(finding and (finding.cause, finding.severity) for finding in cells)
        merged.setdefault(results, []).append(index)
    return list(merged.values())


def _machine(row: Row, cells: Sequence[object]) -> dict[str, Any]:
    names, report = row.group.names, row.group.report
    return {
        "row": row,
        "label": listing(names, limit=_MAX_NAMES),
        "all_names": host_list(names) if len(names) > _MAX_NAMES else None,
        "verdict": report.verdict,
        "cells": cells,
        "description": _text_lines(Report(machine=report.machine), write_machine, verbose=False),
    }


def _placement(report: Report) -> dict[str, Any] | None:
    if not report.placement:
        return None
    return {"advice": placement_advice(report.placement), "lines": placement_text(report.placement).splitlines()}


def _finding(finding: Finding, number: int, groups: Sequence[Group]) -> dict[str, Any]:
    cause = finding.cause.id
    return {
        "number": number,
        "machines": [index for index, group in enumerate(groups, 1) if finding in group.report.findings],
        "is_open": finding.severity != "note" and number <= _MAX_OPEN_FINDINGS,
        "severity": finding.severity,
        "cause": cause,
        "summary": finding.summary,
        "facts": ", ".join(filter(None, (finding.severity, cause, finding.confidence, finding.file))),
        "evidence": (*evidence_lines(finding), *finding.evidence.details),
        "fixes": [(fix.summary, "\n".join(map(pasteable, command_lines(fix)))) for fix in finding.fixes],
    }
