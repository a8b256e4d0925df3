"""Combines the reports on several groups of machines."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model.findings import Group, Report, combined
from willrun._model.machine import Machine


def worst_first(groups: Sequence[Group]) -> tuple[Group, ...]:
    """The groups by verdict, and then by size."""
    verdicts = ("fails", "unknown", "runs")
    return tuple(sorted(groups, key=lambda group: (verdicts.index(group.report.verdict), -len(group.names))))


def of_groups(groups: Sequence[Group]) -> Report:
    """The report on many machines. Equal findings keep the order of the groups as they are given."""
    return replace(
        combined(Machine(), [group.report for group in groups]),
        binaries=max(group.report.binaries for group in groups),
        groups=worst_first(groups),
    )
