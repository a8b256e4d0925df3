"""Says for each framework whether it will use the GPU, and makes an error of not doing so where that is required."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._knowledge.frameworks import framework_of
from willrun._model import causes
from willrun._model.environment import canonical, required_names
from willrun._model.findings import Finding, Fix, GpuOutcome, GpuUse, Report, Skipped
from willrun._model.usage import RuleContext, Use
from willrun._rules.driver.advice import CHECK_VISIBILITY
from willrun._rules.wording import finding

_WORST_FIRST: tuple[GpuOutcome, ...] = ("fails", "cpu", "unknown", "gpu")


def settle_gpu_use(uses: Sequence[GpuUse], report: Report, context: RuleContext) -> tuple[GpuUse, ...]:
    """One entry for each framework, with the worst that the findings say of it or of a framework that it requires."""
    own: dict[str, list[GpuOutcome]] = {}
    for use in uses:
        own.setdefault(canonical(use.package), []).extend([use.outcome, *_outcomes(use, report)])
    settled: dict[str, GpuUse] = {}
    for use in uses:
        name, package = canonical(use.package), context.package(use.package)
        below = [canonical(other) for other in required_names(package)] if package and use.outcome == "gpu" else []
        # A framework does without a compiler that it brings along.
        below = [other for other in below if other in own and not framework_of(other).compiler]
        outcome = min((each for key in (name, *below) for each in own[key]), key=_WORST_FIRST.index)
        key = framework_of(name).name or name
        first = settled.setdefault(key, replace(use, outcome=outcome))
        settled[key] = replace(first, outcome=min(first.outcome, outcome, key=_WORST_FIRST.index))
    return tuple(settled.values())


def _outcomes(use: GpuUse, report: Report) -> list[GpuOutcome]:
    outcomes: list[GpuOutcome] = ["fails"] if use.package in report.affected else []
    for found in report.findings:
        is_own = use.package in (found.package, found.file) or use.label in found.evidence.other_packages
        is_of_machine = found.cause.family == "driver" and not (found.package or found.file) and use.outcome != "cpu"
        if found.gpu_outcome and is_own:
            outcomes.append(found.gpu_outcome)
        elif found.severity == "error" and (is_own or is_of_machine):
            outcomes.append("fails")
    return outcomes


def requiring_gpu(report: Report, label: str) -> Report:
    """The report under `--require-gpu`."""
    findings = [
        replace(found, severity="error") if found in report.gpu_warnings else found for found in report.findings
    ]
    reason = "it is not known whether it finds the libraries that it opens on the GPU"
    doubts = [
        Skipped(file=use.label, reason=reason, blocking=True) for use in report.gpu_use if use.outcome == "unknown"
    ]
    gpus, uses_gpu = report.machine.gpus, any(use.outcome in ("gpu", "unknown") for use in report.gpu_use)
    if gpus is None:
        doubts.append(
            Skipped(file=label, reason="the machine's GPUs are not known; name one with --gpu", blocking=True)
        )
    elif not any(gpu.visible for gpu in gpus):
        reason = "the GPUs are hidden from this process" if gpus else "the machine has none"
        fix = CHECK_VISIBILITY if gpus else Fix("To ask about another machine, name its GPU with --gpu.")
        findings.append(
            finding(causes.DRIVER_UNAVAILABLE, Use.unknown(), f"A GPU is required, and {reason}.", (), [fix])
        )
    elif not uses_gpu and all(found.severity != "error" for found in findings):
        idle = [replace(found, severity="error") for found in findings if found.gpu_outcome]
        findings = [found for found in findings if not found.gpu_outcome] + (idle or [_nothing_for_gpu(label)])
    return replace(report, findings=tuple(findings), skipped=(*report.skipped, *doubts))


def _nothing_for_gpu(label: str) -> Finding:
    summary = f"A GPU is required, and nothing that was judged in {label} has code for this machine's."
    fix = Fix("Install the GPU build of the framework. Code that uses OpenCL or Vulkan is not recognized.")
    return finding(causes.GPU_BUILD_MISSING, Use.unknown(), summary, (), [fix])
