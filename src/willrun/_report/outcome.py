"""What `willrun run` says after the command has ended."""

from typing import Any

from willrun._model.crashes import Crash, Outcome, signal_name
from willrun._report.as_json import report_json
from willrun._report.findings import write_findings, write_skipped
from willrun._report.page import Page


def has_news(outcome: Outcome) -> bool:
    """Whether there is anything to say. A command that succeeded, or failed for its own reasons, speaks for itself."""
    report = outcome.report
    return bool(
        outcome.crashes or any(f.severity != "note" for f in report.findings) or (report.skipped and outcome.traced)
    )


def write_outcome(page: Page, outcome: Outcome, *, verbose: bool) -> None:
    """How the command ended, and why."""
    report = outcome.report
    page.paragraph(f"willrun: the command ended with status {outcome.status}.", style="bold")
    write_findings(page, report.findings, verbose=verbose or bool(outcome.crashes))
    write_skipped(page, "Not seen:", report.skipped, verbose=verbose)


def write_core(page: Page, outcome: Outcome, *, verbose: bool) -> None:
    """Why the process in a core file died."""
    write_findings(page, outcome.report.findings, verbose=True)
    write_skipped(page, "Not seen:", outcome.report.skipped, verbose=verbose)


def core_json(outcome: Outcome) -> dict[str, Any]:
    """The JSON of `explain` on a core file."""
    return {**report_json(outcome.report), "crashes": [crash_json(crash) for crash in outcome.crashes]}


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    """The JSON of `run`."""
    return {
        **report_json(outcome.report),
        "status": outcome.status,
        "traced": outcome.traced,
        "crashes": [crash_json(crash) for crash in outcome.crashes],
    }


def crash_json(crash: Crash) -> dict[str, Any]:
    """One crash."""
    death, package = crash.death, crash.ref.package if crash.ref else None
    return {
        "signal": signal_name(death.signal),
        "program": death.program,
        "child": death.child,
        "instruction": crash.instruction,
        "features": list(crash.features),
        "trap": crash.trap,
        "function": crash.function,
        "file": death.file,
        "offset": death.offset,
        "package": package.name if package else None,
        "version": package.version if package else None,
        "python_stack": [{"file": frame.file, "line": frame.line, "function": frame.function} for frame in crash.stack],
    }
