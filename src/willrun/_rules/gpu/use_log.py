"""Reads from a log that a GPU goes unused, or that it lacks one feature while the framework itself runs on it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._knowledge.cuda.ranges import main_cards, range_of
from willrun._knowledge.frameworks import framework_of
from willrun._logs.parsed import ParsedLog, Readers, first_value, grouped
from willrun._logs.symptoms import Symptom
from willrun._model import causes
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix
from willrun._model.gpu import Gpu, Vendor
from willrun._model.steps import Run
from willrun._model.usage import Use
from willrun._rules.gpu.builds_advice import gpu_build_fix
from willrun._rules.gpu.code import GpuBuild
from willrun._rules.gpu.from_log import failing_cards, published_build
from willrun._rules.gpu.rule import NoCode, judge_absent_build, judge_no_code
from willrun._rules.gpu.wording import the_gpu
from willrun._rules.installing import CHECK_GPU_USE, ask_fix, swap_fix, variable_fix
from willrun._rules.runtime.rule import judge_unclear
from willrun._rules.wording import finding

_FEATURES = {
    "bfloat16": ("bfloat16", "8.0", Fix('Use float16 instead: dtype="float16", --dtype half, or fp16=True.')),
    "flash": (
        "FlashAttention",
        "8.0",
        Fix('Use another attention: attn_implementation="sdpa" or "eager", or switch flash attention off.'),
    ),
    "fp8": ("8-bit floats", "8.9", Fix("Use a model or a dtype of 16 bits, or a quantization such as AWQ or GPTQ.")),
    "triton": ("torch.compile", "7.0", variable_fix("Run without compiling.", TORCHDYNAMO_DISABLE="1")),
}
"""What each is called, the compute capability that it needs, and the way to do without."""
_ON_APPLE = (
    Fix(
        "Use an arm64 Python on macOS 12.3 or later. This must print arm64.",
        (Run(("python", "-c", "import platform; print(platform.machine())")),),
    ),
    Fix('There is no CUDA on a Mac. With PyTorch, ask for device="mps"; TensorFlow needs tensorflow-metal.'),
)
_VENDORS: dict[str, Vendor] = {"amd": "amd", "intel": "intel"}


def absent_build(package: Package | None, log: ParsedLog, vendor: str = "", *, asked: bool = True) -> Finding:
    """A build without support for the GPU, with the command for one that has it."""
    machine = log.machine
    if vendor in _VENDORS and not main_cards(machine):
        machine = replace(machine, gpus=(Gpu(vendor=_VENDORS[vendor]),))
    found = judge_absent_build(Use.unknown(package), machine, asked=asked)
    if vendor == "apple" or machine.system.os == "macos":
        return replace(found, fixes=_ON_APPLE if vendor else _ON_APPLE[::-1])
    return replace(
        found, fixes=tuple(_build_fixes(package, log, next(iter(main_cards(machine)), Gpu()))) or found.fixes
    )


def with_build_advice(found: Finding, log: ParsedLog) -> Finding:
    """A finding on a GPU that is not seen, with the commonest reason: the build is for the CPU only."""
    fixes = _build_fixes(log.package, log, next(iter(main_cards(log.machine)), Gpu()))
    if log.suspect and log.suspect.cuda:  # The text shows a GPU build.
        return found
    fixes = [replace(f, summary=f"If it is a CPU-only build, {f.summary[0].lower()}{f.summary[1:]}") for f in fixes]
    return replace(found, fixes=(*fixes, *found.fixes))


def _build_fixes(package: Package | None, log: ParsedLog, gpu: Gpu) -> list[Fix]:
    if package is None:
        return []
    context = log.context.on_system(os=log.machine.system.os or "linux")
    context = replace(
        context,
        machine=replace(context.machine, cpu=replace(context.machine.cpu, arch=context.machine.cpu.arch or "x86_64")),
    )
    if framework_of(package.name).name == "ONNX Runtime" and gpu.vendor == "nvidia":
        summary = "onnxruntime and onnxruntime-gpu own the same files. Remove both, and install only the GPU build."
        swap = swap_fix(summary, context, ["onnxruntime", "onnxruntime-gpu"], "onnxruntime-gpu", wheel=True)
        return [swap]
    fix = gpu_build_fix(replace(package, name="jaxlib") if package.name == "jax" else package, gpu, context)
    if fix and package.name == "torch" and gpu.vendor == "nvidia" and not gpu.capabilities:
        fix = replace(
            fix, summary=f"{fix.summary} RTX 50 cards need cu128 or later. Add --gpu NAME for your card's build."
        )
    return [fix] if fix else []


def _cpu_build(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    yield log.cite(absent_build(log.package, log), symptoms)


def _idle(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    """The program runs on the CPU. Some messages show that the build is at fault, and words only suggest it."""
    if log.has("bug"):  # That is why it does not get to use the GPU.
        return
    name = first_value(symptoms, "package").replace("_", "-")
    package = log.package_of(name) if name else log.package
    vendor, is_shown = first_value(symptoms, "vendor"), bool(first_value(symptoms, "build"))
    if vendor and not package:
        package = log.package_of("torch")
    found = absent_build(package, log, vendor, asked=False)
    if package is None and not vendor and log.machine.system.os != "macos":  # Most programs for GPUs run on PyTorch.
        guess = _build_fixes(log.package_of("torch"), log, next(iter(main_cards(log.machine)), Gpu()))
        found = replace(
            found, fixes=(*(replace(f, summary=f"If it uses PyTorch: {f.summary}") for f in guess), *found.fixes)
        )
    who = package.label if package else "The program"
    summary = f"{who} does not use the GPU. Most often its build has no support for it."
    found = replace(found, summary=summary, evidence=replace(found.evidence, facts=()), gpu_outcome=None)
    ask = ask_fix("whether it is the build, the driver or a missing library", CHECK_GPU_USE)
    yield log.cite(found, symptoms, ask, confidence="likely" if is_shown else "possible", vague=True)


def _missing_feature(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    for feature, group in grouped(symptoms, lambda symptom: symptom["feature"]).items():
        name, capability, fix = _FEATURES[feature]
        gpu = next(iter(main_cards(log.machine)), None)
        summary = (
            f"The program asks for {name}, which {the_gpu(gpu) if gpu else 'this GPU'} cannot do. The rest runs on it."
        )
        fixes = [fix, Fix(f"Or use a GPU of compute capability {capability} or later.")]
        yield log.cite(finding(causes.GPU_ARCH_TOO_OLD, Use.unknown(), summary, (), fixes), group, used=("gpu",))


def older_than_card(symptoms: Sequence[Symptom], log: ParsedLog) -> Finding | None:
    """A finding if the failing code's CUDA came before the card. Its cuBLAS then starts, and fails in some calls."""
    runtime = published_build(log).runtime
    for gpu in failing_cards(symptoms, log):
        first = range_of(gpu.capabilities).first_cuda or ()
        if runtime and runtime[:1] < first[:1]:
            found = judge_no_code(
                NoCode(GpuBuild(use=Use.unknown(log.package), runtime=runtime), gpu, "new"), log.machine
            )
            return log.cite(found, symptoms, used=("gpu", "cuda"), confidence="likely")
    return None


def _failed_call(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    yield older_than_card(symptoms, log) or log.cite(judge_unclear("call"), symptoms, vague=True)


READERS: Readers = {
    _cpu_build: "cpu-build",
    _idle: "gpu-idle",
    _missing_feature: "feature-missing",
    _failed_call: "call-failed",
}
