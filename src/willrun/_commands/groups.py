"""Combines the reports on several targets, or on several groups of machines."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model.coverage import united
from willrun._model.findings import Group, Report, ranked
from willrun._model.machine import Machine


def merged(machine: Machine, reports: Sequence[Report]) -> Report:
    """The reports on several targets as one."""
    return Report(
        machine=machine,
        findings=ranked(found for report in reports for found in report.findings),
        skipped=tuple(dict.fromkeys(item for report in reports for item in report.skipped)),
        packages=tuple(dict.fromkeys(name for report in reports for name in report.packages)),
        affected=tuple(dict.fromkeys(name for report in reports for name in report.affected)),
        binaries=sum(report.binaries for report in reports),
        coverage=united(part for report in reports for part in report.coverage),
    )


def worst_first(groups: Sequence[Group]) -> tuple[Group, ...]:
    """The groups by verdict, and then by size."""
    verdicts = ("fails", "unknown", "runs")
    return tuple(sorted(groups, key=lambda group: (verdicts.index(group.report.verdict), -len(group.names))))


def of_groups(groups: Sequence[Group]) -> Report:
    """The report on many machines. Equal findings keep the order of the groups as they are given."""
    return replace(
        merged(Machine(), [group.report for group in groups]),
        binaries=max(group.report.binaries for group in groups),
        groups=worst_first(groups),
    )
