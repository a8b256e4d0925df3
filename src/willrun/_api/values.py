"""The values of the public API. They mirror the JSON alone, so that the model behind them is free to change."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["runs", "fails", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Fix:
    """One way out of a finding, and how far it was checked."""

    summary: str
    command: str | None
    requirements: tuple[str, ...]
    checked: Literal["ran", "inspected", "advice"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause in one package, however many files show it."""

    cause: str
    severity: Literal["error", "warning", "note"]
    confidence: Literal["certain", "likely", "possible"]
    package: str | None
    version: str | None
    file: str | None
    summary: str
    evidence: tuple[str, ...]
    details: tuple[str, ...]
    fixes: tuple[Fix, ...]


@dataclass(frozen=True, kw_only=True)
class Skipped:
    """Something that could not be judged. If it is `blocking`, the verdict cannot be `runs`."""

    file: str
    reason: str
    blocking: bool


@dataclass(frozen=True, kw_only=True)
class _Answer:
    """What a report and each of its groups have in common."""

    verdict: Verdict
    machine: Mapping[str, Any] = field(repr=False, hash=False)
    """A profile, as in the JSON."""
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]
    packages: tuple[str, ...]
    affected: tuple[str, ...]
    """Packages that have no error of their own, but import one that has."""
    gpu_use: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    """For each framework its `package`, `version` and `outcome`, as in the JSON."""


@dataclass(frozen=True, kw_only=True)
class Group(_Answer):
    """Machines that are alike, with the answer for each of them."""

    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Report(_Answer):
    """The answer for one machine, or with `groups` for many. `to_json` gives every field of the command's JSON."""

    groups: tuple[Group, ...]
    _json: str = field(repr=False)


def report_from(document: dict[str, Any]) -> Report:
    """The report that a command's JSON describes."""
    from willrun._report.as_json import well_formed

    groups = tuple(Group(**_answer(group), names=tuple(group["names"])) for group in document["groups"])
    return Report(**_answer(document), groups=groups, _json=json.dumps(well_formed(document)))


def to_json(report: Report) -> dict[str, Any]:
    """A report as its command gives it with `--format json`."""
    document: dict[str, Any] = json.loads(report._json)
    return document


def _answer(part: dict[str, Any]) -> dict[str, Any]:
    return {
        "verdict": part["verdict"],
        "machine": part["machine"],
        "findings": tuple(map(_finding, part["findings"])),
        "skipped": tuple(Skipped(**item) for item in part["skipped"]),
        "packages": tuple(part["packages"]),
        "affected": tuple(part["affected"]),
        "gpu_use": tuple(part["gpu_use"]),
    }


def _finding(part: dict[str, Any]) -> Finding:
    fields = _frozen(part)
    fields["fixes"] = tuple(Fix(**_frozen(fix)) for fix in part["fixes"])
    return Finding(**fields)


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
