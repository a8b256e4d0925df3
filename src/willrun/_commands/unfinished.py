"""Adds to a report that a change to the environment was left unfinished."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model.findings import Report, Skipped
from willrun._target.base import Target
from willrun._target.environment.unfinished import left_unfinished


def with_unfinished_changes(report: Report, targets: Sequence[Target]) -> Report:
    """An environment in which `fix --apply` was killed may be half changed, so it cannot pass."""
    prefixes = [target.imports.interpreter.prefix for target in targets if not target.why_not_changeable()]
    reasons = dict.fromkeys(filter(None, map(left_unfinished, prefixes)))
    doubts = (Skipped(file="the environment", reason=reason, blocking=True) for reason in reasons)
    return replace(report, skipped=(*doubts, *report.skipped))
