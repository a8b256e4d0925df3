"""One open target to its report."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from willrun._analysis.analysis import Analysis, new_analysis
from willrun._analysis.survey import Survey, Surveyor
from willrun._model.environment import canonical
from willrun._model.findings import Finding, Report, Skipped, ranked
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._rules.cpu.from_files import cpu_findings
from willrun._rules.damage.from_files import damage_findings
from willrun._rules.gpu.from_files import gpu_findings
from willrun._rules.images import other_processor, worded_for
from willrun._rules.libraries.from_files import library_findings
from willrun._rules.libraries.from_objects import build_findings
from willrun._rules.numpy.from_files import numpy_findings
from willrun._rules.openmp.from_files import openmp_findings
from willrun._rules.systems import rosetta_finding
from willrun._target.base import Target
from willrun._target.opening import Progress

Revise = Callable[[Analysis, Survey, Report], Report]
"""Gets the report on each target while that is still open."""

# In the order in which their findings are shown. One may take faults that it explains away from a later one.
CHECKS: tuple[Callable[[Analysis, Survey], list[Finding]], ...] = (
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
    with closing(new_analysis(target, machine, options)) as analysis:
        report = judge_analysis(analysis, options.imports, progress, None)
    return replace(report, findings=ranked(report.findings))


def judge_analysis(
    analysis: Analysis,
    imports: Sequence[str],
    progress: Progress,
    revise: Revise | None = None,
    survey: Survey | None = None,
) -> Report:
    target = analysis.target
    report = Report(machine=analysis.machine)
    if mismatch := other_processor(target, analysis.machine):
        return replace(report, findings=(mismatch,))
    if not (target.packages or target.loose or imports):
        empty = Skipped(
            file=target.label, reason="there is nothing to judge: it has no packages and no binaries", blocking=True
        )
        return replace(report, skipped=(*target.skipped, empty))
    if survey is None:
        analysis.read_ahead(imports)
        survey = Surveyor(analysis, progress).run(imports)
    progress("binaries")
    findings = build_findings(analysis) + [finding for gather in CHECKS for finding in gather(analysis, survey)]
    if analysis.translated:
        findings.append(rosetta_finding(target.label, failing=any(f.cause == "cpu-isa-missing" for f in findings)))
    if imports and not analysis.context.alone and not any(finding.severity == "error" for finding in findings):
        _skip_absent(analysis, survey)
    judged = [use.file.package for use in survey.uses.values()] if imports else target.packages
    report = replace(
        report,
        findings=worded_for(target, findings),
        skipped=tuple(analysis.skipped.values()),
        packages=tuple(dict.fromkeys(package.name for package in judged if package)),
        affected=affected_by(survey, findings),
        binaries=len({ref.path for ref in survey.uses if ref.package} | {*target.loose}),
    )
    if analysis.wants_coverage:
        from willrun._rules.coverage import gather_coverage

        report = replace(report, coverage=gather_coverage(analysis, survey))
    return revise(analysis, survey, report) if revise else report


def _skip_absent(analysis: Analysis, survey: Survey) -> None:
    """An import that needs an absent module is not passed. It is no sure error: a hook may supply the module."""
    for trace in survey.traces:
        for absence in trace.absent[:1]:
            if (site := absence.site) and canonical(absence.module.partition(".")[0]) not in analysis.target.unbuilt:
                line = f"line {site.line}" if site.line else "it"
                reason = f"{line} imports {absence.module}, which is not installed, so `import {trace.module}` may fail"
                analysis.skip(analysis.ref(site.path), reason, blocking=True)


def affected_by(survey: Survey, findings: Sequence[Finding]) -> tuple[str, ...]:
    """The packages whose import fails with another's. A fault of the GPU stops no import."""
    errors = [f for f in findings if f.severity == "error" and not f.cause.startswith(_AFTER_IMPORT)]
    files = {finding.file for finding in errors}
    names = {name for ref, names in survey.importers.items() if ref.name in files for name in names}
    return tuple(sorted(names - {finding.package for finding in errors}))
