"""GPU code that does not suit the card, and compilers that refuse a target."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._knowledge.cuda.ranges import cards, driver_cuda, range_of
from willrun._knowledge.cuda.toolkits import cuda_of_ptx, release
from willrun._knowledge.gpus.compatibility import arch_cause, fit
from willrun._knowledge.gpus.limits import known_limits
from willrun._knowledge.release_hints import default_cuda, wheel_targets
from willrun._logs.symptoms import Symptom
from willrun._model.findings import Confidence, Fix
from willrun._model.gpu import Capability, Gpu, GpuTarget
from willrun._model.versions import dotted, numbers
from willrun._rules.diagnosis.case import Case, Claim, adopt, settle, value
from willrun._rules.driver.advice import newer_driver_fixes
from willrun._rules.gpu.advice import arch_fixes, cpu_fix, host_compiler_command, rocm_fixes
from willrun._rules.gpu.wording import capability_text, card_limits, targets_text, the_gpu
from willrun._rules.toolkit.rule import Compilation, judge_host_compiler, judge_toolkit

_WHICH_CODE = settle("what the card is and what the build has code for")
# With nothing known of the build: few have code for cards before Maxwell, and many predate Blackwell.
_LONG_DROPPED, _RECENT = (5, 0), (10, 0)


def _capability(text: str) -> Capability | None:
    """From `8.6`, `86` or `8, 6`."""
    digits = "".join(filter(str.isdigit, text))
    return divmod(int(digits), 10) if 2 <= len(digits) <= 3 else None


def _stated(symptoms: Sequence[Symptom]) -> Capability | None:
    if code := value(symptoms, "hex"):
        return divmod(int(code, 16), 256)
    return _capability(value(symptoms, "capability") or value(symptoms, "sm"))


def _cards(symptoms: Sequence[Symptom], case: Case) -> list[Gpu]:
    """The error's own word on the capability counts for more than a name."""
    known = [gpu for gpu in cards(case.machine) if gpu.capabilities]
    if stated := _stated(symptoms):
        gpu = next((gpu for gpu in known if stated in gpu.capabilities), Gpu())
        return [replace(gpu, capabilities=(stated,))]
    generation = value(symptoms, "generation").lower()
    kin = tuple(c for c, row in known_limits().items() if row.generation.lower() == generation and not row.tegra)
    return known or ([Gpu(capabilities=kin)] if kin else [])


def _claim(cause: str, why: str, gpu: Gpu, symptoms: Sequence[Symptom], case: Case, sure: Confidence) -> Claim:
    name = case.suspect.name if case.suspect else "it"
    return Claim(
        cause,
        f"{case.name} cannot use {the_gpu(gpu)}: the card has {capability_text(gpu.capabilities)}, and {why}.",
        symptoms,
        [*arch_fixes(name, case.framework, max(gpu.capabilities), case.machine), *[_WHICH_CODE] * (sure != "certain")],
        card_limits(gpu),
        sure,
        used=("gpu", "built_for", "cuda", name),
        package=case.package,
    )


def no_kernel(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    if case.has("rocm-no-code") or (cards(case.machine, "amd") and not cards(case.machine)):
        yield from rocm(symptoms, case)
        return
    kinds, gpus = {symptom.kind for symptom in symptoms}, _cards(symptoms, case)
    claims = (_against_build(gpu, symptoms, case) for gpu in gpus)
    claim = next(filter(None, claims), None) or _from_symptoms(gpus, symptoms, case)
    if kinds == {"gpu-jit"}:
        note = "Its PTX is compiled for the card instead, which is slow and does not always work."
        claim = replace(claim, severity="warning", reasons=[note, *claim.reasons])
    elif kinds == {"old-gpu-warning"}:
        claim = replace(claim, severity="warning")
    elif kinds <= {"bad-image", "ptx-failed"} and claim.cause == "gpu-arch-not-built":
        has = driver_cuda(case.machine.driver)
        if has and case.runtime > has:
            claim = replace(next(ptx_too_new(symptoms, case)), confidence="likely")
            claim = replace(claim, cause="driver-too-old") if "bad-image" in kinds else claim
    yield claim


def capability_range(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    """PyTorch's warning gives the ends of what it supports, and the card lies beyond one."""
    floor, ceiling = (numbers(value(symptoms, end)) for end in ("floor", "ceiling"))
    warned = [symptom for symptom in case.symptoms if symptom.kind == "no-kernel" and symptom["capability"]]
    for gpu in _cards(warned, case) if warned else ():
        if not floor <= max(gpu.capabilities) <= ceiling:
            cause = "gpu-arch-too-old" if max(gpu.capabilities) < floor else "gpu-arch-too-new"
            yield _claim(
                cause, f"the build is for {dotted(floor)} to {dotted(ceiling)}", gpu, symptoms, case, "certain"
            )


def _against_build(gpu: Gpu, symptoms: Sequence[Symptom], case: Case) -> Claim | None:
    """The build's own list decides; then what its CUDA can target; then what its release is known to have."""
    capability, suits, runtime = max(gpu.capabilities), range_of(gpu.capabilities), case.runtime
    listed = frozenset(GpuTarget("sass", int(number)) for number in value(symptoms, "archs").split())
    if targets := listed or case.facts.built_for:
        if not fit(targets, capability, runtime):
            why = f"the build has code for {targets_text(targets)}"
            return _claim(arch_cause(targets, capability), why, gpu, symptoms, case, "certain")
        return None
    if any(symptom.kind == "gpu-too-old" for symptom in symptoms):
        return None
    suspect, targets = case.suspect, frozenset()
    if suspect and not suspect.cuda and wheel_targets(suspect.name, None, (99, 0)):
        # Such wheels bring their own CUDA, so the toolkit on the machine says little.
        runtime = default_cuda(suspect.name, suspect.version) or runtime
    if suspect:
        runtime = runtime or default_cuda(suspect.name, suspect.version)
        targets = wheel_targets(suspect.name, suspect.version, runtime)
    if not runtime:
        return None
    cuda = f"CUDA {dotted(runtime)}"
    if suits.last_cuda and runtime > suits.last_cuda:
        return _claim("gpu-arch-too-old", f"{cuda} has dropped it", gpu, symptoms, case, "likely")
    if targets and not fit(targets, capability, runtime):
        why = f"its published builds for {cuda} have code for {targets_text(targets)}"
        return _claim(arch_cause(targets, capability), why, gpu, symptoms, case, "likely")
    known = release(runtime)
    if known and known.highest[0] < capability[0]:
        return _claim("gpu-arch-too-new", f"{cuda} is older than the card", gpu, symptoms, case, "likely")
    work = Compilation(cuda=runtime, package=case.package, framework=case.framework, default_target="error")
    for found in judge_toolkit(work, replace(case.machine, gpus=(gpu,))) if not targets else ():
        if found.cause == "gpu-arch-too-old":
            claim = adopt(found, symptoms, case, "gpu", "cuda")
            last = suits.last_cuda and suits.last_driver
            end = [f"CUDA {dotted(suits.last_cuda or ())} and driver {suits.last_driver} are this card's last."]
            return replace(claim, confidence="likely", reasons=end if last else claim.reasons)
    return None


def _from_symptoms(gpus: Sequence[Gpu], symptoms: Sequence[Symptom], case: Case) -> Claim:
    kinds, floor = {symptom.kind for symptom in symptoms}, _capability(value(symptoms, "floor"))
    gpu = min(gpus, key=lambda gpu: gpu.capabilities, default=None)
    capability = max(gpu.capabilities) if gpu else None
    sure: Confidence = "certain"
    if kinds & {"gpu-too-old", "old-gpu-warning"}:
        cause, why = "gpu-arch-too-old", f"the build needs {f'{dotted(floor)} or later' if floor else 'a later one'}"
    elif kinds & {"gpu-too-new", "gpu-jit"}:
        cause, why = "gpu-arch-too-new", "the build is older than the card"
    elif capability and (capability < _LONG_DROPPED or ("unsupported-sm" in kinds and capability < (7, 5))):
        cause, why, sure = "gpu-arch-too-old", "the build has no code for a card so old", "likely"
    elif capability and (capability >= _RECENT or "unsupported-sm" in kinds):
        cause, why, sure = "gpu-arch-too-new", "the build has no code for a card so new", "likely"
    else:
        cause, why, sure = "gpu-arch-not-built", "some of the code that ran was not built for that", "likely"
    if gpu:
        return _claim(cause, why, gpu, symptoms, case, sure)
    rebuild = Fix(summary="Install a build that has code for the card, or build it for the card's compute capability.")
    if cause != "gpu-arch-not-built":
        age = "old" if cause == "gpu-arch-too-old" else "new"
        what = f"compute capability {dotted(floor)} or later" if floor else "another generation"
        summary = f"{case.name} cannot use this GPU, which is too {age} for it: it is built for {what}."
        return Claim(cause, summary, symptoms, [rebuild, cpu_fix(case.framework)], package=case.package)
    ask = settle("the card's compute capability", "nvidia-smi --query-gpu=name,compute_cap --format=csv")
    return Claim(
        cause,
        f"{case.name} has no code for this GPU.",
        symptoms,
        [_WHICH_CODE, ask, rebuild],
        ["The text does not name the card, so it may be too old or too new for the build. --gpu NAME adds it."],
        "likely",
        package=case.package,
    )


def rocm(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    gpu = next(iter(cards(case.machine, "amd")), Gpu(vendor="amd"))
    gfx = (value(symptoms, "gfx").lower() or gpu.gfx or "").partition(":")[0]
    name = case.suspect.name if case.suspect else "it"
    # ROCm's own libraries have these, one for each RDNA generation.
    fixes = rocm_fixes(name, case.framework, gfx, [t for t in ("gfx1030", "gfx1100") if t != gfx]) if gfx else []
    yield Claim(
        "rocm-arch-not-built",
        f"{case.name} has no ROCm code for {the_gpu(gpu)}{f' ({gfx})' if gfx else ''}.",
        symptoms,
        fixes or [Fix(summary="Install a build for the target that this prints.", command="rocminfo | grep gfx")],
        used=("gpu",),
        package=case.package,
    )


def ptx_too_new(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    cuda = cuda_of_ptx(numbers(value(symptoms, "ptx"))) if value(symptoms, "ptx") else case.runtime
    understood, driver = value(symptoms, "understood"), case.machine.driver
    has = cuda_of_ptx(numbers(understood)) if understood else driver_cuda(driver)
    known = release(cuda) if cuda and (not has or cuda > has) else None
    needed = known.drivers.get(driver.numbering if driver else "linux") if known else None
    source = f"CUDA {dotted(known.version)}" if known else "a newer CUDA"
    limit = f", which stops at CUDA {dotted(has)}" if has else ""
    fixes = newer_driver_fixes(needed, case.suspect.name if case.suspect else None, None, case.machine)
    yield Claim(
        "gpu-ptx-too-new",
        f"{case.name} has PTX from {source}, and that is too new for the driver or ptxas that compiles it{limit}.",
        symptoms,
        [*fixes, Fix(summary="Or build it with machine code for this GPU, so that no PTX is compiled.")],
        used=("driver", "cuda"),
        package=case.package,
    )


def refused_target(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    gpu, cuda = next(iter(_cards(symptoms, case)), None), case.toolkit or case.runtime
    which = settle("which compiler is used, and its targets", "which nvcc; nvcc --version; nvcc --list-gpu-arch")
    summary, fixes = "The CUDA compiler does not know the GPU architecture that it was asked for.", []
    if gpu:
        suits, (major, minor) = range_of(gpu.capabilities), max(gpu.capabilities)
        compiler = "the compiler that ran is not one of those"
        if cuda and ((suits.first_cuda or ()) > cuda or cuda > (suits.last_cuda or cuda)):
            compiler = f"this is CUDA {dotted(cuda)}"
        needs = f"needs CUDA {suits.toolkits()}" if suits.first_cuda else "needs a recent CUDA"
        summary = f"The CUDA compiler cannot build for sm_{major}{minor}: that {needs}, and {compiler}."
        fixes = [Fix(summary=f"Use CUDA {suits.toolkits()}, first on PATH.")] if suits.first_cuda else []
    fixes.append(Fix(summary="If no card of yours needs that target, take it out of the build's architecture list."))
    yield Claim("toolkit-arch-unsupported", summary, symptoms, [*fixes, which], used=("gpu", "cuda"))


def host_compiler(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    cuda, last = case.toolkit or case.runtime, value(symptoms, "last")
    for found in judge_host_compiler(Compilation(cuda=cuda), case.machine.gcc) if cuda else ():
        yield adopt(found, symptoms, case, "cuda", "gcc")
        return
    fix = Fix(summary="Install a compiler that this CUDA supports, and name it with nvcc's -ccbin.")
    if last:
        fix = replace(fix, command=host_compiler_command(last))
    toolkit = f"CUDA {dotted(cuda)}" if cuda else "This CUDA toolkit"
    summary = f"{toolkit} does not work with the host's C++ compiler{f': it takes GCC up to {last}' if last else ''}."
    fixes = [fix, Fix(summary="Or move to a CUDA release that supports this compiler.")]
    yield Claim("toolkit-host-compiler", summary, symptoms, fixes, used=("cuda", "gcc"))


def cpu_build(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    how = case.framework.gpu_build or "Install a GPU build of it, or build it again where the CUDA toolkit is found."
    fixes = [Fix(summary=how), Fix(summary="Without an NVIDIA GPU, have the program ask for the CPU.")]
    summary = f"{case.name} was asked to use the GPU, and this build of it, or of an extension, has no GPU support."
    yield Claim("gpu-build-missing", summary, symptoms, fixes, package=case.package)
