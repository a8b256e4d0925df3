"""What `fix` concludes."""

from dataclasses import dataclass

from willrun._model.environment import Interpreter
from willrun._model.findings import Finding, Fix, Report, Skipped
from willrun._model.steps import Plan


def new_doubts(before: Report, after: Report) -> list[Skipped]:
    """What a change leaves without a verdict that had one. Such a change has not passed."""
    known = {item.file for item in before.skipped}
    return [item for item in after.skipped if item.blocking and item.file not in known]


@dataclass(frozen=True, kw_only=True)
class FixReport:
    """The answer of `willrun fix`."""

    report: Report
    """What `check` says, with the checked fixes first in each finding."""
    joint: Fix | None = None
    """The first checked fix of every error as one change, which was judged as a whole."""
    not_searched: tuple[str, ...] = ()
    """Sentences on what the search left out, and why."""
    downloads: tuple[str, ...] = ()
    """The file names of the wheels that were read, whether or not they were in the cache."""
    interpreter: Interpreter | None = None
    outcome: tuple[str, ...] = ()
    """Sentences on what `--verify` and `--apply` did."""
    left_to_shell: Fix | None = None
    """The variables that `--apply` cannot set for the user."""
    applied: bool | None = None
    """Whether `--apply` left the change in place; None if it was not asked for."""

    @property
    def plan(self) -> Plan | None:
        return self.joint.plan if self.joint else None

    @property
    def errors(self) -> list[Finding]:
        return self.report.errors

    @property
    def unsolved(self) -> tuple[Finding, ...]:
        """The errors that have advice only."""
        return tuple(error for error in self.errors if all(fix.checked == "advice" for fix in error.fixes))

    @property
    def solved(self) -> bool:
        """Whether nothing needs fixing, or every error has a fix that was checked. "Could not tell" is neither."""
        return not self.unsolved and self.report.verdict != "unknown"


@dataclass(frozen=True)
class Restoration:
    """What `fix --restore` did."""

    prefix: str
    restored: bool
    """False if there was no backup."""
    taken_out: str | None = None
    """The folder with what had been added or replaced since the backup, if anything was."""
    edited: tuple[str, ...] = ()
    """The files that were edited in place since, and stay as they are."""
