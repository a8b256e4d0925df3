"""Gathers the GPU code of what a target loads, and has the GPU, driver and toolkit rules judge it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._knowledge.cuda.ranges import cards, driver_cuda
from willrun._knowledge.cuda.toolkits import ZSTD_FROM
from willrun._knowledge.gpus.compatibility import gfx_runs
from willrun._model import causes
from willrun._model.findings import Finding, GpuUse, Skipped
from willrun._model.machine import Machine
from willrun._model.usage import RuleContext
from willrun._rules.driver.amd import judge_amd_access
from willrun._rules.driver.container import judge_image_requirements
from willrun._rules.driver.rule import OldDriver, judge_driver, judge_no_gpu, judge_old_driver, too_old_for, unanswered
from willrun._rules.gpu.builds import gpu_builds, measured_builds
from willrun._rules.gpu.code import GpuBuild
from willrun._rules.gpu.frameworks import check_frameworks
from willrun._rules.gpu.from_start import check_starts
from willrun._rules.gpu.rule import judge_no_rocm_code, judge_targets
from willrun._rules.merge import merge_add_ons
from willrun._rules.toolkit.from_files import check_build_tools, compilations
from willrun._rules.toolkit.rule import judge_toolkit


def check_gpu(analysis: Analysis, survey: Survey) -> Iterator[Finding | Skipped | GpuUse]:
    """Whether the GPU code, and what compiles more of it at run time, suit the cards and their driver."""
    machine = analysis.machine
    has_driver = machine.driver is not None and machine.driver.state not in ("absent", "no-module", "stub")
    may_have_gpu = bool(cards(machine) or cards(machine, "amd")) or (has_driver and not machine.gpus)
    builds, unread = gpu_builds(analysis, survey, thorough=may_have_gpu)
    builds = [*measured_builds(analysis), *builds]
    yield from unread
    yield from _check_rocm([build for build in builds if build.gfx], machine)
    yield from _gpu_uses(builds, machine)
    if analysis.target.has_own_system:
        yield from judge_image_requirements(analysis.context)
    cuda = [build for build in builds if not build.gfx]
    main = [build.use for build in cuda if build.severity == "error"]
    if machine.gpus is None and main:
        reason = "it has CUDA code, and the machine's GPUs are not known; name one with --gpu, or say --gpu none"
        yield Skipped(file=main[0].file.name, reason=reason, blocking=not has_driver)
    elif not cards(machine) and not unanswered(machine):
        unloadable = {use.package for use in survey.faults.values() if use.severity() == "error"}
        if idle := [use for use in main if use.package not in unloadable]:
            is_mistake = machine.driver is not None and machine.driver.failure == "repeated-device"
            yield from judge_driver(machine) if is_mistake else [judge_no_gpu(idle, machine)]
        return
    if main and cards(machine) and machine.driver is None:
        reason = "it has CUDA code, and the machine's driver is not known"
        yield Skipped(file=main[0].file.name, reason=reason, blocking=True)
    yield from _check_cuda(analysis, survey, cuda)


def _gpu_uses(builds: Sequence[GpuBuild], machine: Machine) -> Iterator[GpuUse]:
    """The packages and lone files with kernels for the machine's kind of GPU. The findings may yet overrule them."""
    for build in builds:
        use, has_card = build.use, cards(machine, "amd" if build.gfx else "nvidia")
        is_user = build.targets or build.gfx or build.framework.name or use.package is None
        if build.severity == "error" and has_card and is_user:
            yield GpuUse.of(use.package) if use.package else GpuUse(package=use.file.name)


def _check_cuda(analysis: Analysis, survey: Survey, builds: Sequence[GpuBuild]) -> Iterator[Finding | Skipped]:
    machine = analysis.machine
    compiling, unread = compilations(analysis, survey)
    yield from unread
    runtimes = [build.runtime for build in builds if build.severity == "error"]
    runtimes += [work.cuda for work in compiling if work.severity == "error"]
    if runtimes:
        yield from judge_driver(machine, max(runtimes))
        yield from unanswered(machine)
    results = _check_code(builds, analysis.context)
    yield from results
    too_old = (found for found in results if isinstance(found, Finding) and found.cause == causes.GPU_ARCH_TOO_OLD)
    dropped = {found.package for found in too_old if found.severity == "error"}
    for work in compiling:
        is_reported = work.package is not None and work.package.name in dropped and not work.nvcc
        for found in judge_toolkit(work, machine):
            if not (is_reported and found.cause == causes.TOOLKIT_ARCH_UNSUPPORTED):
                yield found


def _check_code(builds: Sequence[GpuBuild], context: RuleContext) -> list[Finding | Skipped]:
    """Each build against the cards, and then against the driver."""
    findings, skipped, failed_packages, failed_files = [], [], set(), set()
    for build in builds:
        if build.use.package in failed_packages:
            continue
        for result in judge_targets(build, context.machine):
            if isinstance(result, Skipped):
                skipped.append(result)
                continue
            findings.append(result)
            if result.cause != causes.GPU_PTX_TOO_NEW and result.severity != "note":
                failed_files.add(build.use.file)
                if result.severity == "error" and build.use.package:
                    failed_packages.add(build.use.package)
    # A newer driver would not help a build that has no code for the only card.
    if len(set(cards(context.machine))) < 2:
        builds = [b for b in builds if b.use.package not in failed_packages and b.use.file not in failed_files]
    blocking = [item for item in skipped if item.blocking]
    return [*_check_runtimes(builds, context.machine), *merge_add_ons(findings, context), *blocking]


def _check_runtimes(builds: Sequence[GpuBuild], machine: Machine) -> Iterator[Finding]:
    """The builds that need a newer driver. The one that asks most comes first, and so speaks for all when merged."""
    has = driver_cuda(machine.driver)
    for build in sorted(builds, key=lambda b: (b.severity == "error", b.runtime[:1], b.zstd), reverse=True):
        cannot_unpack = build.zstd and has and has < ZSTD_FROM
        if cannot_unpack or too_old_for(build.runtime, machine.driver):
            fault = OldDriver(
                use=build.use,
                severity=build.severity,
                runtime=build.runtime,
                code_format=ZSTD_FROM if build.zstd else (),
                replaceable=build.use.package.name if build.use.package else build.use.file.base,
                framework=build.framework,
            )
            found = judge_old_driver(fault, machine)
            if build.framework.survives_old_driver and build.severity == "error":
                found = replace(found, severity="warning", gpu_outcome="cpu")
            packed = f"The GPU code in {build.use.file.base} is compressed with zstd, which this driver cannot unpack."
            yield found.with_facts(packed) if cannot_unpack else found


def _check_rocm(builds: Sequence[GpuBuild], machine: Machine) -> Iterator[Finding | Skipped]:
    if any(build.severity == "error" for build in builds):
        yield from judge_amd_access(machine)
    for build in builds:
        for gpu in dict.fromkeys(cards(machine, "amd")):
            if gpu.gfx and not any(gfx_runs(target, gpu.gfx) for target in build.gfx):
                yield judge_no_rocm_code(build, gpu)
            elif not gpu.gfx and build.severity == "error":
                reason = "it has ROCm code, and the GPU's target is not known; `rocminfo` gives the name for --gpu"
                yield Skipped(file=build.use.file.name, reason=reason, blocking=True)


CHECKS = (check_frameworks, check_gpu, check_starts, check_build_tools)
