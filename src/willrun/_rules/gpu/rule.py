"""GPU code that does not suit the card: `gpu-arch-*`, `gpu-ptx-too-new`, `rocm-arch-not-built`, `gpu-build-missing`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from willrun._knowledge.cuda.ranges import cards, driver_cuda, machine_range, main_cards, range_of
from willrun._knowledge.cuda.toolkits import cuda_of_ptx, ptx_of_cuda
from willrun._knowledge.gpus.compatibility import fit
from willrun._model import causes
from willrun._model.findings import Finding, Fix, Skipped, Subjects
from willrun._model.gpu import PLATFORMS, Capability, Gpu
from willrun._model.machine import Machine
from willrun._model.steps import Run
from willrun._model.usage import Use
from willrun._model.versions import dotted
from willrun._rules.driver.advice import driver_of, newer_driver_fixes
from willrun._rules.gpu import advice
from willrun._rules.gpu.code import GpuBuild
from willrun._rules.gpu.wording import capability_text, card_limits, gpu_names, targets_text, the_gpu
from willrun._rules.installing import variable_fix
from willrun._rules.wording import Explanation, finding, listing, owner

_NO_KERNEL = '"no kernel image is available for execution on the device" or "invalid device function"'


@dataclass(frozen=True)
class NoCode:
    """A card for which a build has no code. Where its targets are not known, a log may still give the last fields."""

    build: GpuBuild
    gpu: Gpu
    age: Literal["old", "new"] | None = None
    """Whether the card is too old or too new for the build."""
    limit: tuple[int, ...] | None = None
    """The compute capability at which the code starts, for an old card, or stops, for a new one."""


def judge_targets(build: GpuBuild, machine: Machine) -> Iterator[Finding | Skipped]:
    """Whether each NVIDIA GPU has code in a build."""
    if not build.targets:
        return
    fits = {gpu: {each: fit(build.targets, each, build.runtime) for each in gpu.capabilities} for gpu in cards(machine)}
    usable = [gpu for gpu, kinds in fits.items() if kinds and all(kinds.values())]
    for gpu, kinds in fits.items():
        lacking = [capability for capability, kind in kinds.items() if not kind]
        if not kinds and not any(target.kind == "ptx" and not target.suffix for target in build.targets):
            yield _unsure(build, f"{the_gpu(gpu)} is newer than willrun's tables")
        elif lacking and len(lacking) < len(kinds):
            chips = capability_text(lacking)
            yield _unsure(build, f"the name {gpu.name} is ambiguous, and there is no code for its chips of {chips}")
        elif lacking:
            found = judge_no_code(NoCode(build, gpu), machine)
            yield replace(found, fixes=(advice.choose_gpu_fix(machine, usable), *found.fixes)) if usable else found
        elif compiled := [capability for capability, kind in kinds.items() if kind == "ptx"]:
            yield from _judge_ptx(build, gpu, compiled[0], machine)


def _unsure(build: GpuBuild, reason: str) -> Skipped:
    how = "`nvidia-smi --query-gpu=compute_cap --format=csv` gives the number for --gpu sm_XY"
    return Skipped(file=build.use.file.name, reason=f"{reason}; {how}", blocking=build.severity == "error")


def judge_ambiguous_name(gpu: Gpu) -> Finding:
    """A note on a card whose name was sold with unlike chips."""
    summary = f"The name {gpu.name} is ambiguous: such cards have {capability_text(gpu.capabilities)}."
    query = Run(("nvidia-smi", "--query-gpu=compute_cap", "--format=csv"))
    fixes, subjects = [Fix("Ask the driver, and give that as --gpu sm_XY.", (query,))], Subjects(gpus=gpu_names(gpu))
    found = finding(causes.GPU_ARCH_NOT_BUILT, Use.unknown(), summary, (), fixes, subjects=subjects)
    return replace(found, severity="note", confidence="possible")


def judge_no_code(fault: NoCode, machine: Machine) -> Finding:
    """A card that is too old or too new for a build, or that the build skips."""
    build, gpu, facts = fault.build, fault.gpu, []
    if build.targets:
        fault = _placed_among_targets(build, gpu)
    if fault.age == "old":
        cause, reason = causes.GPU_ARCH_TOO_OLD, "the build has no code for a card so old"
    elif fault.age == "new":
        cause, reason = causes.GPU_ARCH_TOO_NEW, "the build has no code for a card so new"
    else:
        cause = causes.GPU_ARCH_NOT_BUILT
        reason = "this build has no code for it" if build.targets else "some of the code that ran was not built for it"
    if fault.limit:
        unit = "" if gpu.capabilities else "compute capability "
        reason = (
            f"this build {'needs at least' if fault.age == 'old' else 'supports at most'} {unit}{dotted(fault.limit)}"
        )
    if gpu.capabilities:
        reason = f"the card has {capability_text(gpu.capabilities)}, and {reason}"
    if build.rare_targets and fit(build.rare_targets, max(gpu.capabilities), build.runtime):
        facts.append("A few of its kernels would run, but most would not.")
    suits, cuda = range_of(gpu.capabilities), f"CUDA {dotted(build.runtime)}"
    if suits.last_cuda and build.runtime > suits.last_cuda:
        facts.append(f"It is built with {cuda}, which dropped this card. No driver changes that.")
    elif fault.age == "new" and build.runtime and not build.targets:
        facts.append(f"It is built with {cuda}, which is older than this card.")
    fixes = advice.arch_fixes(build, gpu, machine)
    if fault.age == "old" and build.targets:
        fixes.append(advice.newer_gpu_fix(build))
    explanation = Explanation(cause, reason, [*fixes, advice.cpu_fix(build.framework)])
    return _cannot_use(build, gpu, explanation, _NO_KERNEL).with_facts(*facts, *card_limits(gpu))


def _placed_among_targets(build: GpuBuild, gpu: Gpu) -> NoCode:
    """Where a card lies among targets of which none runs on it."""
    capability, built = max(gpu.capabilities), [target.capability for target in build.targets]
    if capability < min(built):
        return NoCode(build, gpu, "old", min(built))
    newest = max(built)
    if newest < capability and (newest[0] < capability[0] or all(target.suffix for target in build.targets)):
        return NoCode(build, gpu, "new", newest)
    return NoCode(build, gpu)


def _judge_ptx(build: GpuBuild, gpu: Gpu, capability: Capability, machine: Machine) -> Iterator[Finding]:
    """A card for which there is only PTX, which the driver must compile."""
    has = driver_cuda(machine.driver)
    understood = ptx_of_cuda(has) if has else None
    if understood and build.ptx_version and build.ptx_version > understood:
        yield judge_new_ptx(build, replace(gpu, capabilities=(capability,)), has, machine)
    elif build.severity == "error":
        fixes = [
            variable_fix("Let the driver keep what it compiles.", CUDA_CACHE_MAXSIZE="4294967296"),
            advice.target_fix(build.framework, capability, f"Build {build.name} with machine code for this GPU."),
        ]
        summary = f"{_who(build)} has only PTX for {the_gpu(gpu)}."
        summary += " It runs, but compiling that makes the first start slow."
        yield replace(_finding(build, gpu, causes.GPU_ARCH_NOT_BUILT, summary, fixes), severity="note")


def judge_new_ptx(build: GpuBuild, gpu: Gpu, limit: tuple[int, ...] | None, machine: Machine) -> Finding:
    """PTX that is too new for its compiler, which stops at the CUDA version `limit`."""
    cuda = (cuda_of_ptx(build.ptx_version) if build.ptx_version else build.runtime) or ()
    if limit and cuda <= limit:
        cuda = ()
    ptx = f"PTX {dotted(build.ptx_version)}" if build.ptx_version else "PTX"
    source = f"CUDA {dotted(cuda)}" if cuda else "a newer CUDA"
    compiler = "this driver" if build.use.file.name else "the driver or ptxas that compiles it"
    reach = f"stops at CUDA {dotted(limit)}" if limit else "is too old for that"
    reason = f"it has only {ptx} from {source} for the card, and {compiler} {reach}"
    rebuild = Fix(f"Or build {build.name} with machine code for this GPU, so that no PTX is compiled.")
    if gpu.capabilities:
        rebuild = advice.target_fix(build.framework, max(gpu.capabilities), rebuild.summary)
    replaceable = build.name if build.use.package or build.use.file.name else None
    fixes = [*newer_driver_fixes(driver_of(cuda, machine.driver), replaceable, None, machine), rebuild]
    symptom = '"the provided PTX was compiled with an unsupported toolchain"'
    return _cannot_use(build, gpu, Explanation(causes.GPU_PTX_TOO_NEW, reason, fixes), symptom)


def judge_no_rocm_code(build: GpuBuild, gpu: Gpu) -> Finding:
    """An AMD card for which a build has no code."""
    fixes = advice.rocm_fixes(build, (gpu.gfx or "").partition(":")[0])
    explanation = Explanation(causes.ROCM_ARCH_NOT_BUILT, f"it has no ROCm code for {gpu.gfx or 'the card'}", fixes)
    return _cannot_use(build, gpu, explanation, '"hipErrorNoBinaryForGpu" or "HIP error: invalid device function"')


def judge_absent_build(use: Use, machine: Machine, built_for: str | None = None, *, asked: bool = False) -> Finding:
    """A build without support for the machine's GPUs. That is an error once it is `asked` to use one.

    `built_for` is the other vendor's platform, if it has code for that.
    """
    row, gpus = GpuBuild(use=use).framework, main_cards(machine)
    platform = PLATFORMS[gpus[0].vendor] if gpus else "CUDA"
    how = row.gpu_build or "Install a GPU build of it, or build it again where the CUDA toolkit is found."
    if platform != "CUDA":
        how = f"Install the {platform} build of {row.name or 'it'}, if it supports this GPU."
    if last := machine_range(machine).last_cuda:
        how += f" Take a release that is built with CUDA {dotted(last)} or older: later ones have dropped the card."
    facts = card_limits(*gpus[:1]) if last or asked else []
    fixes, the_gpus = [Fix(how)], listing(map(the_gpu, gpus)) or "the GPU"
    if asked:
        summary = f"{owner(use.file)} cannot use {the_gpus}: this build of it, or of an extension, has no GPU support."
        fixes.append(Fix("Without an NVIDIA GPU, have the program ask for the CPU."))
    else:
        summary = f"{owner(use.file)} will not use {the_gpus}: it is a {built_for or 'CPU-only'} build."
        facts.insert(0, f"None of its files has {platform} code or links the {platform} runtime.")
    subjects = Subjects(gpus=gpu_names(*gpus), built_for=(built_for or "CPU",))
    found = finding(causes.GPU_BUILD_MISSING, use, summary, facts, fixes, subjects=subjects)
    return found if asked else replace(found, severity="warning", gpu_outcome="cpu")


def _who(build: GpuBuild) -> str:
    use = build.use
    name = owner(use.file if use.file.package else use.root)
    if build.cached:
        return f"{use.file.base}, which {name} compiled here,"
    return f"Part of {name} ({use.file.base})" if build.severity != "error" and use.package else name


def _cannot_use(build: GpuBuild, gpu: Gpu, explanation: Explanation, symptom: str) -> Finding:
    cause, reason, fixes = explanation
    return _finding(build, gpu, cause, f"{_who(build)} cannot use {the_gpu(gpu)}: {reason}.", fixes, symptom)


def _finding(
    build: GpuBuild, gpu: Gpu, cause: causes.Cause, summary: str, fixes: list[Fix], symptom: str | None = None
) -> Finding:
    code = targets_text(build.targets) if build.targets and gpu.vendor == "nvidia" else ", ".join(build.gfx)
    facts = [f"{build.use.file.base or 'The build'} has code for {code}."] if code else []
    subjects = Subjects(gpus=gpu_names(gpu), built_for=build.gfx or tuple(map(str, sorted(build.targets))))
    return finding(cause, build.use, summary, facts, fixes, symptom=symptom, severity=build.severity, subjects=subjects)
