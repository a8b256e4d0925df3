"""Gathers the GPU code of what a target loads, and has the rules judge it."""

import re
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.gpu_choice import has_gpu_code
from willrun._analysis.survey import Survey
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.frameworks import framework_of
from willrun._model.builds import GpuBuild
from willrun._model.environment import canonical
from willrun._model.findings import Finding, Skipped
from willrun._rules.driver.rule import judge_driver, judge_runtime, no_gpu_note, one_old_driver
from willrun._rules.gpu.builds import gpu_builds
from willrun._rules.gpu.rule import fold_add_ons, judge_absent_build, judge_rocm, judge_targets
from willrun._rules.loading import fold
from willrun._rules.machine import unanswered
from willrun._rules.toolkit.from_files import compilations
from willrun._rules.toolkit.rule import judge_toolkit


def gpu_findings(analysis: Analysis, survey: Survey) -> list[Finding]:
    machine = analysis.machine
    has_driver = machine.driver is not None and machine.driver.state not in ("absent", "no-module", "stub")
    wanted = bool(cards(machine) or cards(machine, "amd")) or (has_driver and not machine.gpus)
    builds = gpu_builds(analysis, survey, thorough=wanted)
    cuda = [build for build in builds if not build.gfx]
    main = [build for build in cuda if build.severity == "error"]
    findings = [found for build in builds for found in judge_rocm(build, machine)] + _absent_builds(analysis, survey)
    unknown_amd = any(gpu.gfx is None for gpu in cards(machine, "amd"))
    for build in builds if unknown_amd else ():
        if build.severity == "error" and build.gfx:
            reason = "it has ROCm code, and the GPU's target is not known; `rocminfo` gives the name for --gpu"
            analysis.skip(build.use.file, reason, blocking=True)
    if machine.gpus is None and main:
        reason = "it has CUDA code, and the machine's GPUs are not known; name one with --gpu, or say --gpu none"
        analysis.skip(main[0].use.file, reason, blocking=not has_driver)
    elif not cards(machine) and not unanswered(machine):
        unloadable = {use.package for use in survey.faults.values() if use.severity() == "error"}
        idle = [build for build in main if build.use.package not in unloadable]
        return findings + ([no_gpu_note(idle, machine)] if idle else [])
    if main and cards(machine) and machine.driver is None:
        analysis.skip(main[0].use.file, "it has CUDA code, and the machine's driver is not known", blocking=True)
    compiling = compilations(analysis, survey)
    verdicts = fold_add_ons(_judge_code(analysis, cuda), analysis.context)
    no_code = {found.package for found in verdicts if found.cause == "gpu-arch-too-old" and found.severity == "error"}
    essential = [work.cuda for work in compiling if work.severity == "error"]
    if main or essential:
        findings += judge_driver(machine, max([*(build.runtime for build in main), *essential]))
        analysis.skipped.update((item.file, item) for item in unanswered(machine))
    findings += verdicts
    for work in compiling:
        judged = judge_toolkit(work, machine)
        said = work.package is not None and work.package.name in no_code and not work.nvcc
        findings += [found for found in judged if not (said and found.cause == "toolkit-arch-unsupported")]
    return fold(one_old_driver(findings))


def _judge_code(analysis: Analysis, builds: list[GpuBuild]) -> list[Finding]:
    findings: list[Finding] = []
    hopeless = set()
    for build in builds:
        for result in judge_targets(build, analysis.machine) if build.use.package not in hopeless else ():
            if isinstance(result, Skipped):
                if result.blocking:
                    analysis.skipped.setdefault(result.file, result)
            else:
                findings.append(result)
                if result.severity == "error" and result.cause != "gpu-ptx-too-new" and build.use.package:
                    hopeless.add(build.use.package)
    # A newer driver would not help a build that has no code for the card, and brings a newer PTX compiler with it.
    files = {found.file for found in findings if found.cause.startswith("gpu-arch") and found.severity != "note"}
    rest = [build for build in builds if build.use.package not in hopeless and build.use.file.name not in files]
    too_old = judge_runtime(rest if len(set(cards(analysis.machine))) < 2 else builds, analysis.machine)
    covered = {found.package or found.file for found in too_old}
    ptx = [f for f in findings if f.cause == "gpu-ptx-too-new" and (f.package or f.file) in covered]
    return [*too_old, *(found for found in findings if found not in ptx)]


def _absent_builds(analysis: Analysis, survey: Survey) -> list[Finding]:
    gpus = cards(analysis.machine) or cards(analysis.machine, "amd")
    loaded = {use.file.package for use in survey.uses.values()}
    findings = []
    for package in analysis.context.packages if gpus else ():
        row = framework_of(canonical(package.name))
        if row.gpu_build is None or package not in loaded:
            continue
        kin = [p for p in analysis.context.packages if p == package or re.fullmatch(row.plugins, canonical(p.name))]
        platforms = {has_gpu_code(analysis, path) for p in kin for path in analysis.records.native_files(p)} - {None}
        if not any(cards(analysis.machine, "nvidia" if platform == "CUDA" else "amd") for platform in platforms):
            found = judge_absent_build(package, row, gpus, next(iter(platforms), None))
            # Most machines with AMD graphics have them inside the CPU, and their owners expect nothing of them.
            findings.append(found if gpus[0].vendor == "nvidia" or platforms else replace(found, severity="note"))
    return findings
