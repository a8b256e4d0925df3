"""The NVIDIA driver: `driver-too-old`, `driver-library-mismatch` and `driver-unavailable`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from willrun._knowledge.cuda.ranges import FIRST_MINOR_COMPATIBLE, cards, driver_cuda
from willrun._knowledge.cuda.toolkits import BRANCH_WIDTH, cuda_of_driver, is_windows_number, lowest_driver
from willrun._knowledge.frameworks import Framework
from willrun._knowledge.gpus.limits import first_driver_of, limits, missing_module
from willrun._model import causes
from willrun._model.findings import Finding, Fix, Severity, Skipped, Subjects
from willrun._model.gpu import Driver, Gpu
from willrun._model.machine import Machine
from willrun._model.usage import Use
from willrun._model.versions import dotted, numbers
from willrun._rules.driver import advice
from willrun._rules.driver.advice import DriverFault
from willrun._rules.gpu.wording import card_limits, gpu_names, the_gpu
from willrun._rules.wording import Explanation, finding, listing, load_failure, name_or_it, owner

_INSUFFICIENT = '"CUDA driver version is insufficient for CUDA runtime version", or that no GPU is found'
_REASONS: dict[DriverFault, str] = {
    "absent": "no NVIDIA driver is installed",
    "no-library": "the driver's kernel module is loaded, but its library, libcuda.so.1, cannot be found",
    "no-module": "the driver's library is installed, but its kernel module is not loaded",
    "stub": "the libcuda that loads is the toolkit's stub, not the driver",
    "failed": "the driver does not start",
    "mismatch": "the driver's library and its kernel module are of different releases",
    "not-loaded": "the NVIDIA driver is not installed, or not loaded",
    "not-passed": "the container runtime cannot hand it over",
    "no-fabric": "NVIDIA's fabric manager is not running",
    "repeated-device": "CUDA_VISIBLE_DEVICES names a device twice, which leaves none",
    "needs-open": "it needs NVIDIA's open kernel module, and the proprietary one is installed",
    "needs-proprietary": "NVIDIA's open kernel module is installed, which drives only Turing and later cards",
    "no-device": "the driver is not loaded, or shows this process no device",
    "unknown-error": "the driver does not start",
    "unseen": "the driver may be absent or too old, or the build may be for the CPU only",
}


@dataclass(frozen=True, kw_only=True)
class OldDriver:
    """Code that needs a newer driver than the machine's. A log may show neither version."""

    use: Use
    severity: Severity = "error"
    runtime: tuple[int, ...] = ()
    """The CUDA runtime that the driver must start."""
    code_format: tuple[int, ...] = ()
    """The CUDA release that introduced the format of its GPU code. The driver must support that one in full."""
    compiles: bool = False
    """Whether the runtime is that of a toolkit, with which the code is compiled on the machine."""
    replaceable: str | None = None
    """What has builds for other CUDA versions. Without it, the advice is to change CUDA itself."""
    framework: Framework | None = None


def too_old_for(runtime: tuple[int, ...], driver: Driver | None) -> bool:
    """Whether a driver is known not to start a CUDA runtime."""
    if driver is None or not runtime:
        return False
    floor = _floor_for(runtime, driver)
    version, has = numbers(driver.version or ""), driver_cuda(driver)
    # A library that reports another CUDA version than its number implies has the last word.
    if floor and version and (not driver.cuda or has == cuda_of_driver(version, driver.numbering)):
        return version < numbers(floor)[: len(version)]
    if has is None:
        return False
    return has[0] < runtime[0] if runtime[0] >= FIRST_MINOR_COMPATIBLE else has < runtime[:2]


def _floor_for(runtime: tuple[int, ...], driver: Driver) -> str | None:
    return lowest_driver(runtime, driver.numbering) if runtime and driver.numbering != "tegra" else None


def judge_old_driver(fault: OldDriver, machine: Machine) -> Finding:
    """A driver that cannot start some code's CUDA runtime, or cannot read its GPU code."""
    use, driver, cuda = fault.use, machine.driver or Driver(), f"CUDA {dotted(fault.runtime)}"
    floor = _floor_for(fault.runtime, driver)
    facts, symptom, state = card_limits(*cards(machine)), _INSUFFICIENT, f", and {_installed(driver)}"
    if too_old_for(fault.runtime, driver):
        needs = f"needs driver {floor} or later" if floor else "needs a newer driver"
        if not (use.package or use.file.name):
            lead = f"The NVIDIA driver is too old: {cuda} {needs}"
        elif fault.compiles:
            lead = f"{owner(use.file)} compiles its GPU code with {cuda}, which {needs}"
        else:
            lead = f"{owner(use.file)} cannot use the GPU: it is built for {cuda}, which {needs}"
        if use.file.name:
            facts.insert(0, f"{use.file.base} uses the {cuda} runtime.")
    elif fault.code_format:
        needs = f"needs a driver for CUDA {dotted(fault.code_format)}"
        lead = f"{owner(use.file)} cannot use the GPU: its GPU code is in a format that {needs}"
        symptom = '"device kernel image is invalid"'
    else:
        lead = "The program needs a newer NVIDIA driver for its CUDA version"
        if not (driver.version or driver_cuda(driver)):
            state = ""
    needed = max(filter(None, (floor, advice.driver_of(fault.code_format, driver))), key=numbers, default=None)
    return finding(
        causes.DRIVER_TOO_OLD,
        use,
        f"{lead}{state}.",
        facts,
        advice.newer_driver_fixes(needed, fault.replaceable, fault.framework, machine),
        symptom=symptom,
        severity=fault.severity,
        confidence="likely" if fault.compiles and use.package else "certain",
    )


def _installed(driver: Driver) -> str:
    has = driver_cuda(driver)
    if driver.version:
        return f"{driver.version} (CUDA {dotted(has)}) is installed" if has else f"{driver.version} is installed"
    return f"this one stops at CUDA {dotted(has)}" if has else "this one is too old"


def judge_missing_driver_calls(symbols: Sequence[str], use: Use, machine: Machine) -> Finding:
    """A file that calls functions of the driver's API, such as `cuLaunchKernelEx`, which its libcuda does not have."""
    reason = f"the NVIDIA driver is too old to have {listing(symbols, limit=2)}"
    fixes = advice.newer_driver_fixes(None, name_or_it(use.package), None, machine)
    explanation = Explanation(causes.DRIVER_TOO_OLD, reason, fixes)
    return load_failure(explanation, use, card_limits(*cards(machine)), subjects=Subjects(symbols=tuple(symbols)))


def explain_missing_driver_library(names: Sequence[str], use: Use) -> Explanation:
    """A file that needs a library of the driver, such as libcuda.so.1, which cannot be found."""
    reason = f"it needs the NVIDIA driver's {listing(names)}, and there is no driver, or the container was given no GPU"
    fixes = [
        Fix("Install the NVIDIA driver. In a container, start it with `--gpus all` or `--nv` instead."),
        Fix(f"Without an NVIDIA GPU, use a CPU build in place of {name_or_it(use.package)}."),
    ]
    return Explanation(causes.DRIVER_UNAVAILABLE, reason, fixes)


def judge_driver(machine: Machine, runtime: tuple[int, ...] = ()) -> list[Finding]:
    """Whether the driver works, and drives each card. A driver that is advised also starts the CUDA `runtime`."""
    driver, gpus = machine.driver, dict.fromkeys(cards(machine))
    if driver is None or driver.state == "hung" or (not gpus and driver.state != "mismatch" and not driver.failure):
        return []
    needed = _floor_for(runtime, driver)
    findings = [found for gpu in gpus if (found := _judge_branch(driver, gpu, machine, needed))]
    wrong = (kind for gpu in gpus if (kind := missing_module(gpu, driver)))
    if not findings and (kind := next(wrong, None)):
        return [judge_broken_driver("needs-open" if kind == "open" else "needs-proprietary", driver, machine, needed)]
    if findings or driver.state == "working":
        return findings
    return [judge_broken_driver(driver.failure or driver.state, driver, machine, needed)]


def judge_broken_driver(fault: DriverFault, driver: Driver, machine: Machine, needed: str | None = None) -> Finding:
    """A driver that no program can use. `needed` is the lowest version worth installing."""
    gpus, reason = cards(machine), _REASONS[fault]
    if fault == "mismatch" and driver.version and driver.kernel_version:
        reason = f"the driver's library is {driver.version}, and its kernel module is {driver.kernel_version}"
    facts = [driver.detail, driver.library and f"The library that loads is {driver.library}.", *card_limits(*gpus)]
    return finding(
        causes.DRIVER_LIBRARY_MISMATCH if fault == "mismatch" else causes.DRIVER_UNAVAILABLE,
        Use.unknown(),
        f"CUDA cannot use {listing(map(the_gpu, gpus)) or 'the GPU'}: {reason}.",
        [fact for fact in facts if fact],
        advice.broken_driver_fixes(fault, driver, machine, needed),
        subjects=Subjects(gpus=gpu_names(*gpus)),
    )


def _judge_branch(driver: Driver, gpu: Gpu, machine: Machine, needed: str | None) -> Finding | None:
    """A finding if the driver supports none of the chips that the card may have."""
    version = numbers(driver.kernel_version or driver.version or "")
    chips = [row for row in map(limits, gpu.capabilities) if row and not row.tegra]
    if not version or not chips or driver.numbering == "tegra":
        return None
    branch, span = version[0], BRANCH_WIDTH if driver.numbering == "windows" or is_windows_number(version) else 0
    # A driver that was seen to drive the card needs no table.
    listed_from = None if driver.kernel_version and driver.state == "working" else first_driver_of(gpu)
    if all(row.last_driver and branch > row.last_driver + span for row in chips):
        last = max(row.last_driver or 0 for row in chips)
        cause, reason = causes.DRIVER_UNAVAILABLE, f"has dropped {the_gpu(gpu)}, whose last driver is {last}"
    elif branch < (first := listed_from or min(row.first_driver for row in chips)):
        cause, reason = causes.DRIVER_TOO_OLD, f"is older than {the_gpu(gpu)}, which needs {first} or later"
    else:
        return None
    fixes, subjects = [advice.install_driver_fix(machine, needed)], Subjects(gpus=gpu_names(gpu))
    found = finding(cause, Use.unknown(), f"Driver {branch} {reason}.", card_limits(gpu), fixes, subjects=subjects)
    # A driver often runs a product that it does not list, if it knows the chip.
    return replace(found, confidence="likely") if listed_from and branch >= chips[0].first_driver else found


def unanswered(machine: Machine) -> list[Skipped]:
    """Says so if the driver hung when it was asked about itself."""
    if machine.driver is None or machine.driver.state != "hung":
        return []
    reason = "it did not answer in time; `nvidia-smi` and `sudo dmesg | grep -i nvrm` show whether it has hung"
    return [Skipped(file="the NVIDIA driver", reason=reason, blocking=True)]


def judge_no_gpu(uses: Sequence[Use], machine: Machine) -> Finding:
    """A note on CUDA code for which the machine has no GPU."""
    names = [owner(use.file) for use in uses]
    is_hidden = any(gpu.vendor == "nvidia" for gpu in machine.gpus or ())
    reason = "the GPUs are hidden from this process" if is_hidden else "there is no NVIDIA GPU here"
    verb = "has" if len(set(names)) == 1 else "have"
    summary = f"{listing(names, limit=2)} {verb} CUDA code, which will go unused: {reason}."
    facts = ["To ask about another machine, name its GPU with --gpu."]
    return finding(causes.DRIVER_UNAVAILABLE, uses[0], summary, facts, severity="note")


def judge_absent_gpu() -> Finding:
    """The finding for a program that looks for a GPU on a machine that shows none."""
    fixes = [
        Fix("Ask for a GPU: `--gpus all` in Docker, `--gres=gpu:1` in Slurm, a GPU runtime in a hosted notebook."),
        Fix("If the program ran on another machine, name its GPU with --gpu."),
    ]
    return finding(causes.DRIVER_UNAVAILABLE, Use.unknown(), "This machine shows no GPU to use.", (), fixes)
