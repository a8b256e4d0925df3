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
_WITHOUT_ERRORS = {
    "runs": "There is nothing to fix.",
    "unknown": "No fix was searched for, because willrun could not tell whether one is needed.",
    "fails": "No error was found to fix.",
}
_MAX_OTHERS = 4


def write_fixes(page: Page, result: FixReport, *, verbose: bool) -> None:
    """The answer of `fix` as text."""
    if result.report.to_fix:
        _write_answer(page, result, verbose=verbose)
    else:
        write_report(page, result.report, verbose=verbose)
        page.paragraph(_WITHOUT_ERRORS[result.report.verdict])
    for sentence in _outcome(result):
        page.gap()
        page.paragraph(sentence, style="bold")


def _write_answer(page: Page, result: FixReport, *, verbose: bool) -> None:
    errors, joint = result.report.to_fix, result.joint
    kind = "error" if result.errors else "warning"
    if not result.errors:
        page.paragraph(idle_gpu_headline(result.report), style="warning")
    mended = [error for error in errors if joint in error.fixes]
    if joint and mended:
        part = "all" if len(mended) == len(errors) else f"{len(mended)} of"
        share = "it" if len(errors) == 1 else f"{part} {len(errors)} {kind}s".replace("all 2 ", "both ")
        verb = "fixed" if result.applied else "fixes"
        how = "it passes the checks" if result.outcome and joint.checked == "inspected" else _HOW_CHECKED[joint.checked]
        page.paragraph(f"This {verb} {share} ({joint.checked}: {how}).", style="good")
        page.gap()
        page.paragraph(joint.summary, "  ")
        for command in command_lines(joint):
            page.command(command, "    ")
    elif all(fix.checked == "advice" for error in errors for fix in error.fixes):
        page.paragraph(f"No fix could be checked for {counted(len(errors), kind)}.", style=kind)
    # Advice on one of several errors is no way out of them all, and the search has followed that on dependencies.
    is_searched = all(error.cause.family in ("dependencies", "runtime") for error in mended)
    is_brief = not verbose and (len(mended) > 1 or is_searched or bool(result.applied))
    if is_brief and mended:
        page.gap()
        page.paragraph("What was wrong:" if result.applied else "What is wrong:")
        for error in mended:
            page.paragraph(f"{error.summary}  [{error.cause}]", "  ", marker="- ")
    shown: list[Fix] = []
    for finding in errors:
        if not (is_brief and finding in mended):
            _write_error(page, finding, joint, shown, verbose=verbose)
    unjudged = [item for item in result.report.skipped if item.blocking]
    write_skipped(page, "Not judged, so there may be more to fix:", unjudged, verbose=verbose)
    is_proved = joint is not None and joint.checked == "ran" and len(mended) == len(errors)
    if result.not_searched and (verbose or not is_proved):
        page.gap()
        page.paragraph("About the search:")
        for note in result.not_searched:
            page.paragraph(note, "  ", marker="- ")


def _outcome(result: FixReport) -> list[str]:
    """What `--verify` and `--apply` did, and what they must leave to the user."""
    if not result.left_to_shell:
        return list(result.outcome)
    command = command_of(result.left_to_shell)
    return [*result.outcome, f"{result.left_to_shell.summary}: {command}"]


def _write_error(page: Page, finding: Finding, joint: Fix | None, shown: list[Fix], *, verbose: bool) -> None:
    """One error with its fixes, except those in `shown`, to which it adds its own."""
    page.gap()
    page.paragraph(f"{finding.summary}  [{finding.cause}]", style=finding.severity)
    if verbose:
        for sentence in evidence_lines(finding):
            page.paragraph(sentence, "  ")
    is_mended = joint in finding.fixes
    others = [fix for fix in finding.fixes if fix != joint]
    new = [fix for fix in others if not any(_says_the_same(fix, other) for other in shown)]
    if is_mended:
        page.paragraph(f"The change above fixes this.{' Other ways:' if new else ''}", "  ")
    elif len(new) < len(others):
        page.paragraph(f"The advice above is for this too.{' Also:' if new else ''}", "  ")
    for number, fix in enumerate(new[:_MAX_OTHERS] if is_mended and not verbose else new, 1):
        shown.append(fix)
        page.paragraph(f"{fix.summary} ({fix.checked})", "  ", marker=f"{number}. ")
        for command in command_lines(fix):
            page.command(command, "       ")


def _says_the_same(fix: Fix, other: Fix) -> bool:
    return fix == other or (bool(fix.steps) and fix.steps == other.steps)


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
