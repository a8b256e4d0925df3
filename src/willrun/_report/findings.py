"""A report as text: the verdict first, on one screen."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model.findings import Finding, Report, Skipped
from willrun._report.commands import command_lines
from willrun._report.evidence import evidence_lines
from willrun._report.mismatches import one_for_each_pair
from willrun._report.page import Page
from willrun._rules.wording import counted, listing

_SHOWN_IN_FULL = 3
_MAX_LISTED = 8
_MAX_LONE_NOTES = 2
_MAX_ALIKE = 2
"""More files than this that were left out for one reason share a line."""
_GPU_OUTCOMES = {
    "gpu": "Will use the GPU",
    "cpu": "Will fall back to the CPU",
    "fails": "Will fail when asked to use the GPU",
    "unknown": "May or may not find its GPU libraries",
}


def write_report(page: Page, report: Report, *, verbose: bool) -> None:
    """The verdict, the findings, and what was not judged."""
    if report.verdict == "runs":
        if report.gpu_warnings:
            page.paragraph(idle_gpu_headline(report), style="warning")
            page.paragraph(f"Otherwise willrun {_scope(report)}.", style="dim")
        else:
            page.paragraph(f"It will run: {_scope(report)}.", style="good")
        if report.judged:
            ran = " Nothing was run." if report.imported is None else ""
            page.paragraph(f"Judged: {listing(report.judged, limit=2)}.{ran}", style="dim")
    elif report.verdict == "unknown":
        page.paragraph("Could not tell whether it will run.", style="warning")
        _list_skipped(page, [item for item in report.skipped if item.blocking], verbose=verbose)
    findings = report.findings if verbose else one_for_each_pair(report.findings)
    hidden = write_findings(page, findings, verbose=verbose, merged=len(report.findings) - len(findings))
    rest = [item for item in report.skipped if report.verdict != "unknown" or not item.blocking]
    write_skipped(page, "Not judged:", rest, verbose=verbose)
    page.gap()
    _write_gpu_use(page, report)
    if report.affected:
        verb = "imports a package that fails" if len(report.affected) == 1 else "import a package that fails"
        page.paragraph(f"{listing(report.affected, limit=_MAX_LISTED)} {verb}, and will fail too.")
    troubled = {finding.package for finding in report.findings if finding.severity != "note"} | set(report.affected)
    if report.verdict == "fails" and (fine := len(set(report.packages) - troubled)):
        unsure = " as far as could be told" if any(item.blocking for item in report.skipped) else ""
        page.paragraph(f"{counted(fine, 'other package')} {'is' if fine == 1 else 'are'} fine{unsure}.")
    if report.imported:
        page.paragraph(f"Imported without a failure: {listing(report.imported, limit=_MAX_LISTED)}.")
    elif report.imported is not None and report.verdict == "runs":
        page.paragraph("There was no module to import. --import names one to try.")
    for remark in report.remarks:
        page.paragraph(remark)
    if hidden:
        page.paragraph(f"{hidden}: --verbose shows everything.", style="dim")


def idle_gpu_headline(report: Report) -> str:
    """The verdict on code that runs, although some of it does not use the GPU."""
    failing = [each for each in report.gpu_warnings if each.gpu_outcome == "fails"]
    idle = [each for each in report.gpu_warnings if each.gpu_outcome == "cpu"]
    if not failing:
        what = "will not use the GPU"
    elif {each.package for each in idle} <= {each.package for each in failing}:
        what = "will fail if asked to use the GPU"
    else:
        what = "cannot use the GPU"
    names = listing((f"{each.package} {each.version or ''}".strip() for each in (*failing, *idle)), limit=3)
    return f"It will run, but {names} {what}."


def _write_gpu_use(page: Page, report: Report) -> None:
    for outcome, phrase in _GPU_OUTCOMES.items():
        if names := [use.label for use in report.gpu_use if use.outcome == outcome]:
            page.paragraph(f"{phrase}: {listing(names, limit=_MAX_LISTED)}.")


def _scope(report: Report) -> str:
    read = [counted(report.binaries, "native file")] if report.binaries else []
    read += [f"the imports of {counted(len(report.packages), 'package')}"] if report.packages else []
    return f"checked {listing(read or ['its imports'])}{',' * (len(read) > 1)} and found no errors"


def write_findings(page: Page, findings: Sequence[Finding], *, verbose: bool, merged: int = 0) -> str:
    """Write the most important in full and the rest as one line each. Say what was left out.

    `merged` counts further findings that these only mention.
    """
    shown = [finding for finding in findings if finding.severity != "note"]
    if verbose or (not shown and len(findings) <= _MAX_LONE_NOTES):
        shown = list(findings)
    full = [f for f in shown if f.severity == shown[0].severity][:_SHOWN_IN_FULL]
    brief = 0
    for finding in shown:
        in_full = verbose or (finding in full and finding.severity != "note")
        if in_full or not brief:
            page.gap()
        label = "" if finding.severity == "error" else f"{finding.severity}: "
        doubt = "" if finding.confidence == "certain" else f", {finding.confidence}"
        page.paragraph(f"{label}{finding.summary}  [{finding.cause}{doubt}]", style=finding.severity)
        if in_full:
            _write_body(page, finding, verbose=verbose)
        else:
            brief += 1
    left_out = [(brief + merged, "finding", "shortened"), (len(findings) - len(shown), "note", "hidden")]
    return listing(f"{counted(count, noun)} {how}" for count, noun, how in left_out if count)


def _write_body(page: Page, finding: Finding, *, verbose: bool) -> None:
    page.gap()
    for sentence in (*evidence_lines(finding), *(finding.evidence.details if verbose else ())):
        page.paragraph(sentence, "  ")
    write_fixes(page, finding)


def write_fixes(page: Page, finding: Finding) -> None:
    """The numbered fixes, each with its commands."""
    page.gap()
    for number, fix in enumerate(finding.fixes, 1):
        page.paragraph(fix.summary, "  ", marker=f"{number}. ")
        for command in command_lines(fix):
            page.command(command, "       ")


def write_skipped(page: Page, title: str, skipped: Sequence[Skipped], *, verbose: bool) -> None:
    """A list of what could not be judged, under its title, unless it is empty."""
    if skipped:
        page.gap()
        page.paragraph(title)
        _list_skipped(page, skipped, verbose=verbose)


def _list_skipped(page: Page, skipped: Sequence[Skipped], *, verbose: bool) -> None:
    skipped = skipped if verbose else grouped_by_reason(skipped)
    shown = skipped if verbose else sorted(skipped, key=lambda item: not item.blocking)[:_MAX_LISTED]
    for item in shown:
        page.paragraph(f"{item.file}: {item.reason}", "  ", marker="- ")
    if len(shown) < len(skipped):
        page.paragraph(f"and {len(skipped) - len(shown)} more (--verbose lists them)", "    ")


def grouped_by_reason(skipped: Sequence[Skipped]) -> list[Skipped]:
    """One item for the releases, or the many files, that were left out for the same reason."""
    groups: dict[Skipped, list[Skipped]] = {}
    for item in skipped:
        groups.setdefault(replace(item, file=""), []).append(item)
    shown = []
    for first, *rest in groups.values():
        if first.is_release:
            shown.append(replace(first, file=listing((item.file for item in (first, *rest)), limit=3)))
        elif len(rest) >= _MAX_ALIKE:
            shown.append(
                replace(first, reason=f"{first.reason} (the same for {len(rest):,} more; --verbose lists them)")
            )
        else:
            shown += [first, *rest]
    return shown
