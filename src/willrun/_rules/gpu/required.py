"""`--require-gpu`: not using the GPU is an error. It applies to all targets together."""

from dataclasses import replace

from willrun._model import causes
from willrun._model.findings import Finding, Fix, Report, Skipped, ranked
from willrun._model.usage import Use
from willrun._rules.driver.advice import CHECK_VISIBILITY
from willrun._rules.wording import finding


def requiring_gpu(report: Report) -> Report:
    """The report with errors for the packages that will not use the GPU, or else for there being none that does."""
    gpus = report.machine.gpus
    reason = "it is not known whether it finds the libraries that it opens on the GPU"
    doubts = {use.label: reason for use in report.gpu_use if use.outcome == "unknown"}
    failing = {use.package for use in report.gpu_use if use.outcome == "fails"}
    failing -= {found.package for found in (*report.errors, *report.gpu_warnings)}
    unloaded = (found for found in report.findings if found.package in failing and found.subjects.symbols)
    idle, added = [*report.gpu_warnings, *unloaded], []
    if gpus is None:
        doubts["the machine"] = "its GPUs are not known; name one with --gpu"
    elif not any(gpu.visible for gpu in gpus):
        added = [_no_gpu(hidden=bool(gpus))]
    elif report.verdict == "runs" and not any(use.outcome in ("gpu", "unknown") for use in report.gpu_use):
        idle += [found for found in report.findings if found.gpu_outcome]
        added = [] if idle else [_no_gpu_code()]
    findings = (replace(found, severity="error") if found in idle else found for found in report.findings)
    skipped = (Skipped(file=name, reason=reason, blocking=True) for name, reason in doubts.items())
    return replace(report, findings=ranked((*findings, *added)), skipped=(*report.skipped, *skipped))


def _no_gpu(*, hidden: bool) -> Finding:
    reason = "the GPUs are hidden from this process" if hidden else "the machine has none"
    fix = CHECK_VISIBILITY if hidden else Fix("To ask about another machine, name its GPU with --gpu.")
    return finding(causes.DRIVER_UNAVAILABLE, Use.unknown(), f"A GPU is required, and {reason}.", (), [fix])


def _no_gpu_code() -> Finding:
    summary = "A GPU is required, and nothing that was judged has code for this machine's."
    fix = Fix("Install the GPU build of the framework. Code that uses OpenCL or Vulkan is not recognized.")
    return finding(causes.GPU_BUILD_MISSING, Use.unknown(), summary, (), [fix])
