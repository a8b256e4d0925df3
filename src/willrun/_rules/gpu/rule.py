"""GPU code that does not suit the card: `gpu-arch-*`, `gpu-ptx-too-new`, `rocm-arch-not-built`, `gpu-build-missing`."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._knowledge.cuda.ranges import cards, driver_cuda, range_of
from willrun._knowledge.cuda.toolkits import cuda_of_ptx, ptx_of_cuda, release
from willrun._knowledge.frameworks import Framework
from willrun._knowledge.gpus.compatibility import arch_cause, fit, gfx_runs
from willrun._model.builds import GpuBuild
from willrun._model.environment import Package, canonical, required_names
from willrun._model.findings import Finding, Fix, Skipped
from willrun._model.gpu import Capability, Gpu
from willrun._model.machine import Machine
from willrun._model.usage import RuleContext
from willrun._model.versions import dotted
from willrun._rules.driver.advice import newer_driver_fixes
from willrun._rules.gpu.advice import arch_fixes, choose_gpu_fix, framework, rocm_fixes, target_fix
from willrun._rules.gpu.wording import capability_text, card_limits, targets_text, the_gpu
from willrun._rules.wording import finding, listing, owner

_NO_KERNEL = 'You would see "no kernel image is available for execution on the device" or "invalid device function".'


def who(build: GpuBuild) -> str:
    use = build.use
    name = owner(use.file if use.file.package else use.root)
    if build.cached:
        return f"{use.file.base}, which {name} compiled here,"
    return f"Part of {name} ({use.file.base})" if build.severity != "error" and use.package else name


def _name(build: GpuBuild) -> str:
    return build.use.package.name if build.use.package and not build.cached else build.use.file.base


def judge_targets(build: GpuBuild, machine: Machine) -> list[Finding | Skipped]:
    """Whether each NVIDIA GPU has code in a build."""
    gpus, results = list(dict.fromkeys(cards(machine))), list[Finding | Skipped]()
    usable = [gpu for gpu in gpus if gpu.capabilities and all(_fit(build, c) for c in gpu.capabilities)]
    for gpu in gpus if build.targets else ():
        lacking = [capability for capability in gpu.capabilities if not _fit(build, capability)]
        if not gpu.capabilities and not any(t.kind == "ptx" and not t.suffix for t in build.targets):
            results.append(_unsure(build, f"{the_gpu(gpu)} is newer than willrun's tables"))
        elif lacking and len(lacking) < len(gpu.capabilities):
            reason = (
                f"the name {gpu.name} is ambiguous, and there is no code for its chips of {capability_text(lacking)}"
            )
            results.append(_unsure(build, reason))
        elif lacking:
            found = _no_code(build, gpu, machine)
            results.append(replace(found, fixes=(choose_gpu_fix(machine, usable), *found.fixes)) if usable else found)
        elif compiled := [capability for capability in gpu.capabilities if _fit(build, capability) == "ptx"]:
            found = _only_ptx(build, gpu, compiled[0], machine)
            results += [found] if build.severity == "error" or found.cause == "gpu-ptx-too-new" else []
    return results


def _fit(build: GpuBuild, capability: Capability) -> str | None:
    return fit(build.targets, capability, build.runtime)


def _unsure(build: GpuBuild, reason: str) -> Skipped:
    advice = "`nvidia-smi --query-gpu=compute_cap --format=csv` gives the number for --gpu sm_XY"
    return Skipped(file=build.use.file.name, reason=f"{reason}; {advice}", blocking=build.severity == "error")


def _no_code(build: GpuBuild, gpu: Gpu, machine: Machine) -> Finding:
    capability = max(gpu.capabilities)
    cause = arch_cause(build.targets, capability)
    built = [target.capability for target in build.targets]
    reach = {
        "gpu-arch-too-old": f"the code starts at {dotted(min(built))}",
        "gpu-arch-too-new": f"the code stops at {dotted(max(built))}",
    }.get(cause, "the code skips that")
    evidence = [f"{build.use.file.base} has code for {targets_text(build.targets)}."]
    if fit(build.rare_targets, capability, build.runtime):
        evidence.append("A few of its kernels would run, but not the bulk of them.")
    last = range_of(gpu.capabilities).last_cuda
    if last and build.runtime and build.runtime[0] > last[0]:
        evidence.append(
            f"It is built with CUDA {dotted(build.runtime)}, which dropped this card. No driver changes that."
        )
    own_work = build.cached or build.use.package is None
    *fixes, on_cpu = arch_fixes(_name(build), framework(build), capability, machine, cached=own_work)
    if cause == "gpu-arch-too-old":
        fixes.append(Fix(summary=f"Or use a GPU of compute capability {_served(build)}."))
    return finding(
        cause,
        build.use,
        f"{who(build)} cannot use {the_gpu(gpu)}: the card has {capability_text(gpu.capabilities)}, and {reach}.",
        [*evidence, *card_limits(gpu), _NO_KERNEL],
        [*fixes, on_cpu],
        severity=build.severity,
    )


def _served(build: GpuBuild) -> str:
    """Only plain PTX makes a promise for all later cards."""
    built = sorted({target.capability for target in build.targets})
    if any(target.kind == "ptx" and not target.suffix for target in build.targets):
        return f"{dotted(built[0])} or later"
    whole = {target.capability[0] for target in build.targets if not target.capability[1] and target.suffix != "a"}
    names = [f"{major}.x" if major in whole else f"{major}.{minor}" for major, minor in built]
    return listing(names, joint="or", most=len(names))


def _only_ptx(build: GpuBuild, gpu: Gpu, capability: Capability, machine: Machine) -> Finding:
    row, has = framework(build), driver_cuda(machine.driver)
    rebuild = target_fix(row, capability, f"Build {_name(build)} with machine code for this GPU.")
    evidence = [f"{build.use.file.base} has code for {targets_text(build.targets)}."]
    understood = ptx_of_cuda(has) if has else None
    if has and understood and build.ptx_version and build.ptx_version > understood:
        cuda = cuda_of_ptx(build.ptx_version)
        known, driver = release(cuda) if cuda else None, machine.driver
        needed = known.drivers.get(driver.numbering) if known and driver else None
        source = f" (CUDA {dotted(cuda)})" if cuda else ""
        return finding(
            "gpu-ptx-too-new",
            build.use,
            f"{who(build)} cannot use {the_gpu(gpu)}: it has only PTX {dotted(build.ptx_version)}{source} for it, and "
            f"this driver compiles up to PTX {dotted(understood)} (CUDA {dotted(has)}).",
            [*evidence, 'You would see "the provided PTX was compiled with an unsupported toolchain".'],
            [*newer_driver_fixes(needed, _name(build), None, machine), rebuild],
            severity=build.severity,
        )
    return finding(
        "gpu-arch-not-built",
        build.use,
        f"{who(build)} has only PTX for {the_gpu(gpu)}. It runs, but compiling that makes the first start slow.",
        evidence,
        [Fix(summary="Let the driver keep what it compiles.", command="export CUDA_CACHE_MAXSIZE=4294967296"), rebuild],
        severity="note",
    )


def fold_add_ons(findings: Sequence[Finding], context: RuleContext) -> list[Finding]:
    """An add-on that fails as its framework does is replaced with it, so the two make one finding."""
    errors = {
        (found.cause, canonical(found.package)): found
        for found in findings
        if found.severity == "error" and found.package
    }
    add_ons: dict[Finding, list[Finding]] = {}
    for found in errors.values():
        package = context.package(found.package or "")
        bases = (errors.get((found.cause, canonical(name))) for name in (required_names(package) if package else ()))
        if base := next(
            (base for base in bases if base and not any(base in group for group in add_ons.values())), None
        ):
            add_ons.setdefault(base, []).extend([found, *add_ons.pop(found, ())] if base != found else [])
    folded = {found for group in add_ons.values() for found in group}
    results = []
    for found in (found for found in findings if found not in folded):
        names = listing(f"{other.package} {other.version}" for other in add_ons.get(found, ()))
        results.append(replace(found, evidence=(*found.evidence, f"The same holds for {names}.")) if names else found)
    return results


def judge_rocm(build: GpuBuild, machine: Machine) -> list[Finding]:
    findings = []
    for gpu in dict.fromkeys(cards(machine, "amd")) if build.gfx else ():
        if gpu.gfx and not any(gfx_runs(target, gpu.gfx) for target in build.gfx):
            findings.append(
                finding(
                    "rocm-arch-not-built",
                    build.use,
                    f"{who(build)} cannot use {the_gpu(gpu)}: it has no code for {gpu.gfx}.",
                    [
                        f"{build.use.file.base} has code for {', '.join(build.gfx)}.",
                        'You would see "hipErrorNoBinaryForGpu" or "HIP error: invalid device function".',
                    ],
                    rocm_fixes(_name(build), framework(build), gpu.gfx.partition(":")[0], build.gfx),
                    severity=build.severity,
                )
            )
    return findings


def judge_absent_build(package: Package, row: Framework, gpus: Sequence[Gpu], built_for: str | None) -> Finding:
    """A framework that will ignore the GPUs. `built_for` is the other vendor's platform, if it has code for that."""
    platform = "CUDA" if gpus[0].vendor == "nvidia" else "ROCm"
    how = row.gpu_build if platform == "CUDA" else f"Install the ROCm build of {row.name}, if it supports this GPU."
    how = how or f"Install a {platform} build of {package.name}."
    if last := range_of([capability for gpu in gpus for capability in gpu.capabilities]).last_cuda:
        how += f" Take a release that is built with CUDA {dotted(last)} or older: later ones have dropped the card."
    return Finding(
        cause="gpu-build-missing",
        severity="warning",
        confidence="certain",
        package=package.name,
        version=package.version,
        summary=f"{package.label} will not use {listing(map(the_gpu, gpus))}: it is a {built_for or 'CPU-only'} build.",
        evidence=(f"None of its files has {platform} code or links the {platform} runtime.", *card_limits(gpus[0])),
        fixes=(Fix(summary=how),),
    )
