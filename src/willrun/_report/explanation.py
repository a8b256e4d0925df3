"""The diagnosis of a log as text."""

from willrun._model.causes import UNEXPLAINED_CRASH
from willrun._model.findings import Report
from willrun._report.evidence import evidence_lines
from willrun._report.findings import write_findings, write_fixes
from willrun._report.page import Page

_MAX_NOTES = 4


def write_explanation(page: Page, report: Report, *, verbose: bool) -> None:
    """The causes that a log shows, then the lines that only look like one."""
    faults = [finding for finding in report.findings if finding.severity != "note"]
    notes = [finding for finding in report.findings if finding.severity == "note"]
    if not faults:
        page.paragraph("Could not tell: the text shows no compatibility problem that willrun knows.", style="warning")
    hidden = write_findings(page, report.findings if verbose else faults, verbose=verbose)
    page.gap()
    # People take these lines for the cause, so the report says that they are not.
    if not verbose:
        for note in notes[:_MAX_NOTES]:
            page.paragraph(f"note: {note.summary}  [{note.cause}]", style="note")
            page.paragraph(evidence_lines(note)[0], "  ")
            if note.cause == UNEXPLAINED_CRASH and not faults:
                write_fixes(page, note)
    page.gap()
    if hidden or (not verbose and len(notes) > _MAX_NOTES):
        page.paragraph("--verbose shows everything.", style="dim")
    if faults:
        command = f"willrun explain --cause {faults[0].cause}"
        if len(pointer := f"More on this cause: {command}") <= page.width:
            page.paragraph(pointer, style="dim")
        else:
            page.paragraph("More on this cause:", style="dim")
            page.command(command, "  ")
    else:
        page.paragraph("To check the installed packages themselves, run `willrun check` on the machine that failed.")
