"""The CUDA toolkit, for code that is compiled on the machine: whether it suits the card, driver and host compiler."""

from dataclasses import dataclass, replace

from willrun._knowledge.cuda.ranges import cards, range_of, usable_toolkits
from willrun._knowledge.cuda.toolkits import READS_CCBIN_FROM, builds_for, release, releases
from willrun._knowledge.frameworks import OTHER, Framework
from willrun._knowledge.gpus.compatibility import runs
from willrun._knowledge.gpus.limits import known_limits
from willrun._model import causes
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix, Severity, Subjects
from willrun._model.gpu import Capability, Gpu, GpuTarget
from willrun._model.machine import Machine
from willrun._model.usage import Use
from willrun._model.versions import dotted, numbers
from willrun._rules.driver.rule import OldDriver, judge_old_driver, too_old_for
from willrun._rules.gpu.advice import cpu_fix, target_fix
from willrun._rules.gpu.wording import capability_text, card_limits, gpu_names, has_name, sm_name, the_gpu
from willrun._rules.installing import variable_fix
from willrun._rules.wording import Explanation, finding


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """Something that will be compiled with a toolkit."""

    cuda: tuple[int, ...]
    """Empty if a log does not say."""
    package: Package | None = None
    """None when the question is about the machine itself."""
    framework: Framework = OTHER
    severity: Severity = "error"
    nvcc: bool = True
    """Only nvcc needs a host compiler, and only it is asked for exactly the card's target; the others fall back."""
    host_compiler: bool = True
    """False for a package that asks for the card's own target as nvcc's users do, but through NVRTC."""
    default_target: Severity | None = "warning"
    """How bad it is if nvcc's default target does not run; None where a target is always named."""
    target_named: bool = False
    """Whether the target comes from a build's architecture list, so that no card may need it."""


def judge_toolkit(work: Compilation, machine: Machine) -> list[Finding]:
    """Whether a toolkit suits the cards, the driver and the host compiler."""
    gpus = [gpu for gpu in dict.fromkeys(cards(machine)) if gpu.capabilities]
    findings = [found for gpu in gpus if (found := _judge_card(work, gpu, machine))]
    # Neither a newer driver nor another compiler helps a toolkit that has dropped the card.
    if any(found.cause == causes.TOOLKIT_ARCH_UNSUPPORTED for found in findings):
        return findings
    if too_old_for(work.cuda, machine.driver):
        use, row = Use.unknown(work.package), work.framework if work.package else None
        fault = OldDriver(use=use, severity=work.severity, runtime=work.cuda[:2], compiles=True, framework=row)
        findings.insert(0, judge_old_driver(fault, machine))
    if work.nvcc and work.host_compiler and (newest := newest_gcc_before(machine.gcc, work.cuda)):
        findings.append(judge_host_compiler(work, newest, machine.gcc))
    return findings


def _judge_card(work: Compilation, gpu: Gpu, machine: Machine) -> Finding | None:
    known, capability = release(work.cuda), max(gpu.capabilities)
    if all(builds_for(version, each) is False for version in _releases(work.cuda) for each in gpu.capabilities):
        return judge_missing_target(work, gpu, machine) if work.nvcc or _has_dropped(work.cuda, gpu) else None
    if not (work.default_target and known and known.default and capability < known.default):
        return None
    reason = f"targets compute capability {dotted(known.default)} by default. That will not run on {_card(gpu)}"
    fixes = [target_fix(work.framework, capability, f"Build for {sm_name(capability)}."), *_on_cpu(work)]
    symptom = '"invalid device function" or "no kernel image is available"'
    return _finding(Explanation(causes.GPU_ARCH_TOO_OLD, reason, fixes), work, gpu, work.default_target, symptom)


def _releases(cuda: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Of a toolkit that is known only by its major, any release may be meant. The oldest comes first."""
    return [row.version for row in releases() if row.version[: len(cuda)] == cuda] or [cuda]


def _has_dropped(cuda: tuple[int, ...], gpu: Gpu) -> bool:
    last = range_of(gpu.capabilities).last_cuda
    return last is not None and _releases(cuda)[0] > last


def judge_missing_target(work: Compilation, gpu: Gpu, machine: Machine) -> Finding:
    """A toolkit that cannot build for a card. A log may name neither of them."""
    severity, cuda = work.severity, usable_toolkits(range_of(gpu.capabilities), machine.driver)
    fixes = [Fix(f"Use {cuda}.")] if cuda else []
    if not gpu.capabilities:
        reason = "does not know the GPU architecture that it was asked for"
    elif not work.cuda:
        reason = f"cannot build for {_card(gpu)}"
    elif _has_dropped(work.cuda, gpu):
        reason = f"has dropped {_card(gpu)}"
    else:
        reason, capability = f"is too old for {_card(gpu)}", max(gpu.capabilities)
        # A package chooses its own target, so only someone who calls nvcc can name an earlier one.
        if not work.package and (earlier := _nearest_target(_releases(work.cuda)[0], capability)):
            number = f"{earlier[0]}{earlier[1]}"
            if runs(GpuTarget("sass", int(number)), capability):
                severity = "warning"
                fixes.append(Fix(f"Or build for {dotted(earlier)}, which this card runs: nvcc -arch=sm_{number}."))
            else:
                fixes.append(Fix(f"Or build PTX, which later GPUs can run: nvcc -arch=compute_{number}."))
    if work.target_named:
        fixes.append(Fix("If no card of yours needs that target, take it out of the build's architecture list."))
    explanation = Explanation(causes.TOOLKIT_ARCH_UNSUPPORTED, reason, [*fixes, *_on_cpu(work)])
    symptom = '"Unsupported gpu architecture", or "no kernel image is available"'
    return _finding(explanation, work, gpu, severity, symptom)


def _nearest_target(cuda: tuple[int, ...], capability: Capability) -> Capability | None:
    """The highest target below a card's own that a toolkit has, leaving out those of Jetson boards."""
    earlier = (each for each, row in known_limits().items() if each < capability and not row.tegra)
    return max((each for each in earlier if builds_for(cuda, each)), default=None)


def newest_gcc_before(gcc: str | None, cuda: tuple[int, ...]) -> str | None:
    """The newest GCC that a toolkit supports, if the given one is known to be newer."""
    known = release(cuda) if cuda and gcc else None
    if known and known.gcc and numbers(gcc or "")[: len(known.gcc)] > known.gcc:
        return dotted(known.gcc)
    return None


def judge_host_compiler(work: Compilation, newest: str = "", gcc: str | None = None) -> Finding:
    """A C++ compiler that the toolkit refuses. `newest` is the last GCC that it supports, if that is known."""
    reason = "does not work with the host's C++ compiler"
    fix = Fix("Install a compiler that this CUDA supports, and name it with nvcc's -ccbin.")
    if newest:
        reason = f"supports GCC up to {newest}, and the host compiler is {f'GCC {gcc}' if gcc else 'newer'}"
        summary = f"Install g++ {newest} beside it, and name that with nvcc's -ccbin or with these variables."
        cxx = f"g++-{newest}"
        for_nvcc = {"NVCC_CCBIN": cxx} if work.cuda >= READS_CCBIN_FROM else {"NVCC_PREPEND_FLAGS": f"-ccbin {cxx}"}
        fix = variable_fix(summary, **for_nvcc, CUDAHOSTCXX=cxx, CC=f"gcc-{newest}", CXX=cxx)
    fixes = [fix, Fix("Or move to a CUDA release that supports this compiler.")] if not gcc else [fix]
    # The machine is sound for code that is already built, and a build may name another compiler.
    severity = work.severity if work.package else "warning"
    explanation = Explanation(causes.TOOLKIT_HOST_COMPILER, reason, fixes)
    return _finding(explanation, work, Gpu(), severity, '"unsupported GNU version"')


def judge_old_host_compiler() -> Finding:
    """A C++ compiler that a framework's headers refuse as too old."""
    summary = "The host's C++ compiler is older than the framework's headers accept."
    fix = Fix("Install the compiler release that the message asks for, and name it in CC and CXX.")
    return finding(causes.TOOLKIT_HOST_COMPILER, Use.unknown(), summary, (), [fix])


def _card(gpu: Gpu) -> str:
    capability = capability_text(gpu.capabilities)
    return f"{the_gpu(gpu)} ({capability})" if has_name(gpu) else capability


def _on_cpu(work: Compilation) -> list[Fix]:
    return [cpu_fix(work.framework)] if work.package else []


def _finding(explanation: Explanation, work: Compilation, gpu: Gpu, severity: Severity, symptom: str) -> Finding:
    cause, reason, fixes = explanation
    package, cuda = work.package, f"CUDA {dotted(work.cuda[:2])}" if work.cuda else "The CUDA compiler"
    summary = f"{package.label} compiles its GPU code with {cuda}, which {reason}." if package else f"{cuda} {reason}."
    found = finding(cause, Use.unknown(package), summary, card_limits(gpu), fixes, symptom=symptom, severity=severity)
    return replace(found, confidence="likely" if package else "certain", subjects=Subjects(gpus=gpu_names(gpu)))
