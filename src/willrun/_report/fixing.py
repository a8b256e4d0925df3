"""What `willrun fix` says: the change to make, then the other ways, then what was not searched."""

from typing import Any

from willrun._model.findings import Finding, Fix
from willrun._model.fixing import FixReport, Restoration
from willrun._report.as_json import SCHEMA, fix_json, report_json
from willrun._report.commands import command_lines, command_of
from willrun._report.evidence import evidence_lines
from willrun._report.findings import idle_gpu_headline, write_report, write_skipped
from willrun._report.page import Page
from willrun._rules.wording import counted

_HOW_CHECKED = {
    "ran": "installed in a scratch environment and imported",
    "inspected": "it passes the checks; nothing was run",
}
_MAX_OTHERS = 4


def write_fixes(page: Page, result: FixReport, *, verbose: bool) -> None:
    """The answer of `fix` as text."""
    errors = result.report.to_fix
    if not errors:
        write_report(page, result.report, verbose=verbose)
        page.paragraph("There is nothing to fix." if result.report.verdict == "runs" else "No error was found to fix.")
        return
    kind = "error" if result.errors else "warning"
    if not result.errors:
        page.paragraph(idle_gpu_headline(result.report), style="warning")
    mended = sum(result.joint in error.fixes for error in errors)
    if result.joint and mended:
        part = "all" if mended == len(errors) else f"{mended} of"
        share = "it" if len(errors) == 1 else f"{part} {len(errors)} {kind}s"
        page.paragraph(
            f"This fixes {share} ({result.joint.checked}: {_HOW_CHECKED[result.joint.checked]}).", style="good"
        )
        page.gap()
        page.paragraph(result.joint.summary, "  ")
        for command in command_lines(result.joint):
            page.command(command, "    ")
    elif all(fix.checked == "advice" for error in errors for fix in error.fixes):
        page.paragraph(f"No fix could be checked for {counted(len(errors), kind)}.", style=kind)
    for finding in errors:
        _write_error(page, finding, result.joint, verbose=verbose)
    unjudged = [item for item in result.report.skipped if item.blocking]
    write_skipped(page, "Not judged, so there may be more to fix:", unjudged, verbose=verbose)
    if result.not_searched:
        page.gap()
        page.paragraph("About the search:")
        for note in result.not_searched:
            page.paragraph(note, "  ", marker="- ")
    for sentence in _outcome(result):
        page.gap()
        page.paragraph(sentence, style="bold")


def _outcome(result: FixReport) -> list[str]:
    """What `--verify` and `--apply` did, and what they must leave to the user."""
    if not result.left_to_shell:
        return list(result.outcome)
    command = command_of(result.left_to_shell)
    return [*result.outcome, f"{result.left_to_shell.summary}: {command}"]


def _write_error(page: Page, finding: Finding, joint: Fix | None, *, verbose: bool) -> None:
    page.gap()
    page.paragraph(f"{finding.summary}  [{finding.cause}]", style=finding.severity)
    if verbose:
        for sentence in evidence_lines(finding):
            page.paragraph(sentence, "  ")
    others = [fix for fix in finding.fixes if fix != joint]
    is_mended = len(others) < len(finding.fixes)
    if is_mended:
        page.paragraph(f"The change above ends this.{' Other ways:' if others else ''}", "  ")
    for number, fix in enumerate(others[:_MAX_OTHERS] if is_mended and not verbose else others, 1):
        page.paragraph(f"{fix.summary} ({fix.checked})", "  ", marker=f"{number}. ")
        for command in command_lines(fix):
            page.command(command, "       ")


def fixes_json(result: FixReport) -> dict[str, Any]:
    """The JSON of `fix`."""
    return {
        **report_json(result.report),
        "solved": result.solved,
        "fix": fix_json(result.joint) if result.joint else None,
        "not_searched": list(result.not_searched),
        "downloads": list(result.downloads),
        "outcome": _outcome(result),
        "applied": result.applied,
    }


def write_restoration(page: Page, result: Restoration, *, verbose: bool) -> None:
    """The answer of `fix --restore` as text."""
    page.line(
        "The environment is back as it was." if result.restored else f"There is nothing to restore in {result.prefix}."
    )
    for path in result.edited:
        page.line(f"{path} was edited since, and stays as it is.")
    if result.taken_out:
        page.line(f"What had been added or replaced since is in {result.taken_out}.")


def restoration_json(result: Restoration) -> dict[str, Any]:
    """The JSON of `fix --restore`."""
    return {
        "schema": SCHEMA,
        "environment": result.prefix,
        "restored": result.restored,
        "taken_out": result.taken_out,
        "edited": list(result.edited),
    }
