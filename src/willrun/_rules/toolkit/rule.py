"""The CUDA toolkit, for code that is compiled on the machine: whether it suits the card, driver and host compiler."""

from dataclasses import dataclass

from willrun._knowledge.cuda.ranges import cards, range_of, usable_toolkits
from willrun._knowledge.cuda.toolkits import builds_for, release, releases
from willrun._knowledge.frameworks import OTHER, Framework
from willrun._knowledge.gpus.compatibility import runs
from willrun._knowledge.gpus.limits import known_limits
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix, Severity
from willrun._model.gpu import Capability, Gpu, GpuTarget
from willrun._model.machine import Machine
from willrun._model.versions import dotted, numbers
from willrun._rules.driver.advice import newer_driver_fixes
from willrun._rules.driver.rule import INSUFFICIENT, floor_for, shortfall, too_old_for
from willrun._rules.gpu.advice import cpu_fix, host_compiler_command, target_fix
from willrun._rules.gpu.wording import capability_text, card_limits, the_gpu


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """Something that will be compiled with a toolkit."""

    cuda: tuple[int, ...]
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


def judge_toolkit(work: Compilation, machine: Machine) -> list[Finding]:
    findings = [found for gpu in dict.fromkeys(cards(machine)) for found in _judge_card(work, gpu, machine)]
    unsupported = any(found.cause == "toolkit-arch-unsupported" for found in findings)
    driver = machine.driver
    # A newer driver is no help with a toolkit that has dropped the card.
    if driver is not None and too_old_for(work.cuda, driver) and not unsupported:
        evidence = [*(line for gpu in dict.fromkeys(cards(machine)) for line in card_limits(gpu)), INSUFFICIENT]
        fixes = newer_driver_fixes(
            floor_for(work.cuda, driver), None, work.framework if work.package else None, machine
        )
        findings.insert(
            0, _finding("driver-too-old", work, work.severity, shortfall(work.cuda, driver), evidence, fixes)
        )
    if work.nvcc and work.host_compiler and not unsupported:
        findings += judge_host_compiler(work, machine.gcc)
    return findings


def _judge_card(work: Compilation, gpu: Gpu, machine: Machine) -> list[Finding]:
    if not gpu.capabilities:
        return []
    known, capability = release(work.cuda), max(gpu.capabilities)
    cpu = [cpu_fix(work.framework)] if work.package else []
    # Of a toolkit that is known only by its major, any release may be meant.
    versions: list[tuple[int, ...]] = [row.version for row in releases() if row.version[: len(work.cuda)] == work.cuda]
    versions = versions or [work.cuda]
    if all(builds_for(version, each) is False for version in versions for each in gpu.capabilities):
        return _unsupported(work, gpu, versions[0], machine, cpu)
    if work.default_target and known and known.default and capability < known.default:
        reason = (
            f"targets compute capability {dotted(known.default)} by default. That will not run on {the_gpu(gpu)} "
            f"({capability_text(gpu.capabilities)})"
        )
        evidence = [*card_limits(gpu), 'You would see "invalid device function" or "no kernel image is available".']
        fix = target_fix(work.framework, capability, f"Build for sm_{capability[0]}{capability[1]}.")
        return [_finding("gpu-arch-too-old", work, work.default_target, reason, evidence, [fix, *cpu])]
    return []


def _unsupported(
    work: Compilation, gpu: Gpu, version: tuple[int, ...], machine: Machine, cpu: list[Fix]
) -> list[Finding]:
    suits, capability, severity = range_of(gpu.capabilities), max(gpu.capabilities), work.severity
    dropped = suits.last_cuda is not None and version > suits.last_cuda
    if not dropped and not work.nvcc:
        return []
    cuda = usable_toolkits(suits, machine.driver)
    fixes = [Fix(summary=f"Use {cuda}.")] if cuda else []
    # A package chooses its own target, so only someone who calls nvcc can name an earlier one.
    if not dropped and not work.package and (earlier := _nearest_target(version, capability)):
        number = f"{earlier[0]}{earlier[1]}"
        if runs(GpuTarget("sass", int(number)), capability):
            severity = "warning"
            fixes.append(Fix(summary=f"Or build for {dotted(earlier)}, which this card runs: nvcc -arch=sm_{number}."))
        else:
            fixes.append(Fix(summary=f"Or build PTX, which later GPUs can run: nvcc -arch=compute_{number}."))
    reason = f"{'has dropped' if dropped else 'is older than'} {the_gpu(gpu)} ({capability_text(gpu.capabilities)})"
    evidence = [*card_limits(gpu), 'You would see "Unsupported gpu architecture", or "no kernel image is available".']
    return [_finding("toolkit-arch-unsupported", work, severity, reason, evidence, fixes + cpu)]


def _nearest_target(cuda: tuple[int, ...], capability: Capability) -> Capability | None:
    """The highest target below a card's own that a toolkit has, leaving out those of Jetson boards."""
    earlier = (each for each, row in known_limits().items() if each < capability and not row.tegra)
    return max((each for each in earlier if builds_for(cuda, each)), default=None)


def judge_host_compiler(work: Compilation, gcc: str | None) -> list[Finding]:
    known = release(work.cuda)
    if known is None or not known.gcc or not gcc or numbers(gcc)[: len(known.gcc)] <= known.gcc:
        return []
    last = dotted(known.gcc)
    fix = Fix(
        summary=f"Install g++ {last} beside it, and name that with nvcc's -ccbin or with these variables.",
        command=host_compiler_command(last),
    )
    reason = f"supports GCC up to {last}, and the host compiler is GCC {gcc}"
    # The machine is sound for code that is already built, and a build may name another compiler.
    severity = work.severity if work.package else "warning"
    return [
        _finding("toolkit-host-compiler", work, severity, reason, ['You would see "unsupported GNU version".'], [fix])
    ]


def _finding(
    cause: str, work: Compilation, severity: Severity, reason: str, evidence: list[str], fixes: list[Fix]
) -> Finding:
    package, cuda = work.package, f"CUDA {dotted(work.cuda[:2])}"
    name = package.label if package else None
    return Finding(
        cause=cause,
        severity=severity,
        confidence="likely" if package else "certain",
        package=package.name if package else None,
        version=package.version if package else None,
        summary=f"{name} compiles its GPU code with {cuda}, which {reason}." if name else f"{cuda} {reason}.",
        evidence=tuple(evidence),
        fixes=tuple(fixes),
    )
