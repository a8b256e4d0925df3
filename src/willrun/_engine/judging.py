"""One open target to its report."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from willrun._engine.builds import build_findings
from willrun._engine.cpu import cpu_findings
from willrun._engine.damage import damage_findings
from willrun._engine.gpu import gpu_findings
from willrun._engine.images import other_processor, worded_for
from willrun._engine.libraries import library_findings
from willrun._engine.numpy_abi import numpy_findings
from willrun._engine.opening import Progress
from willrun._engine.openmp import openmp_findings
from willrun._engine.options import Options
from willrun._engine.session import Session, new_session
from willrun._engine.survey import Survey, Surveyor
from willrun._model.findings import Finding, Report, Skipped, ranked
from willrun._model.machine import Machine
from willrun._model.usage import canonical
from willrun._rules.systems import rosetta_finding
from willrun._target.base import Target

Revise = Callable[[Session, Survey, Report], Report]
"""Gets the report on each target while that is still open."""

# In the order in which their findings are shown. One may take faults that it explains away from a later one.
CHECKS: tuple[Callable[[Session, Survey], list[Finding]], ...] = (
    damage_findings,
    library_findings,
    cpu_findings,
    gpu_findings,
    numpy_findings,
    openmp_findings,
)
_AFTER_IMPORT = ("gpu-", "rocm-", "driver-", "toolkit-")


def judge(target: Target, machine: Machine, options: Options, progress: Progress = lambda _: None) -> Report:
    """Judge a target that is already open, and leave it open."""
    with closing(new_session(target, machine, options)) as session:
        report = judge_session(session, options.imports, progress, None)
    return replace(report, findings=ranked(report.findings))


def judge_session(
    session: Session,
    imports: Sequence[str],
    progress: Progress,
    revise: Revise | None = None,
    survey: Survey | None = None,
) -> Report:
    target = session.target
    report = Report(machine=session.machine)
    if mismatch := other_processor(target, session.machine):
        return replace(report, findings=(mismatch,))
    if not (target.packages or target.loose or imports):
        empty = Skipped(
            file=target.label, reason="there is nothing to judge: it has no packages and no binaries", blocking=True
        )
        return replace(report, skipped=(*target.skipped, empty))
    if survey is None:
        session.read_ahead(imports)
        survey = Surveyor(session, progress).run(imports)
    progress("binaries")
    findings = build_findings(session) + [finding for gather in CHECKS for finding in gather(session, survey)]
    if session.translated:
        findings.append(rosetta_finding(target.label, failing=any(f.cause == "cpu-isa-missing" for f in findings)))
    if imports and not session.setting.alone and not any(finding.severity == "error" for finding in findings):
        _skip_absent(session, survey)
    judged = [use.file.package for use in survey.uses.values()] if imports else target.packages
    report = replace(
        report,
        findings=worded_for(target, findings),
        skipped=tuple(session.skipped.values()),
        packages=tuple(dict.fromkeys(package.name for package in judged if package)),
        affected=affected_by(survey, findings),
        binaries=len({place.path for place in survey.uses if place.package} | {*target.loose}),
    )
    if session.wants_coverage:
        from willrun._engine.coverage import gather_coverage

        report = replace(report, coverage=gather_coverage(session, survey))
    return revise(session, survey, report) if revise else report


def _skip_absent(session: Session, survey: Survey) -> None:
    """An import that needs an absent module is not passed. It is no sure error: a hook may supply the module."""
    for trace in survey.traces:
        for absence in trace.absent[:1]:
            if (site := absence.site) and canonical(absence.module.partition(".")[0]) not in session.target.unbuilt:
                line = f"line {site.line}" if site.line else "it"
                reason = f"{line} imports {absence.module}, which is not installed, so `import {trace.module}` may fail"
                session.skip(session.place(site.path), reason, blocking=True)


def affected_by(survey: Survey, findings: Sequence[Finding]) -> tuple[str, ...]:
    """The packages whose import fails with another's. A fault of the GPU stops no import."""
    errors = [f for f in findings if f.severity == "error" and not f.cause.startswith(_AFTER_IMPORT)]
    files = {finding.file for finding in errors}
    names = {name for place, names in survey.importers.items() if place.name in files for name in names}
    return tuple(sorted(names - {finding.package for finding in errors}))
