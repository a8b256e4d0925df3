"""The NVIDIA driver: `driver-too-old`, `driver-library-mismatch` and `driver-unavailable`."""

from collections.abc import Sequence

from willrun._knowledge.cuda.ranges import FIRST_MINOR_COMPATIBLE, cards, driver_cuda
from willrun._knowledge.cuda.toolkits import BRANCH_WIDTH, lowest_driver
from willrun._knowledge.gpus.limits import limits
from willrun._model.builds import GpuBuild
from willrun._model.findings import Finding, Fix, ranked
from willrun._model.gpu import Driver, Gpu
from willrun._model.machine import Machine
from willrun._model.versions import dotted, numbers
from willrun._rules.driver.advice import broken_driver_fixes, install_driver_fix, newer_driver_fixes
from willrun._rules.gpu.advice import framework
from willrun._rules.gpu.wording import card_limits, the_gpu
from willrun._rules.wording import finding, listing, owner

_ZSTD_FROM = (12, 4)
_ZSTD_DRIVERS = {"linux": "550.54.14", "windows": "551.61"}
INSUFFICIENT = 'You would see "CUDA driver version is insufficient for CUDA runtime version", or that no GPU is found.'


def too_old_for(runtime: tuple[int, ...], driver: Driver | None) -> bool:
    """Whether a driver is known not to start a CUDA runtime."""
    if driver is None or not runtime:
        return False
    floor = None if driver.numbering == "tegra" else lowest_driver(runtime, driver.numbering)
    # A library that reports its CUDA version has the last word: forward-compatible copies do not follow the table.
    if floor and driver.version and not driver.cuda:
        version = numbers(driver.version)
        return version < numbers(floor)[: len(version)]
    has = driver_cuda(driver)
    if has is None:
        return False
    return has[0] < runtime[0] if runtime[0] >= FIRST_MINOR_COMPATIBLE else has < runtime[:2]


def floor_for(runtime: tuple[int, ...], driver: Driver | None) -> str | None:
    numbering = driver.numbering if driver else "linux"
    return None if numbering == "tegra" else lowest_driver(runtime, numbering)


def shortfall(runtime: tuple[int, ...], driver: Driver) -> str:
    """ "needs driver 352.31 or later, and 340.96 (CUDA 6.5) is installed"."""
    floor = floor_for(runtime, driver)
    return f"needs {f'driver {floor} or later' if floor else 'a newer driver'}, and {_installed(driver)}"


def _installed(driver: Driver) -> str:
    has = driver_cuda(driver)
    if driver.version:
        return f"{driver.version}{f' (CUDA {dotted(has)})' if has else ''} is installed"
    return f"this one stops at CUDA {dotted(has)}" if has else "this one is older"


def judge_runtime(builds: Sequence[GpuBuild], machine: Machine) -> list[Finding]:
    """One finding for the build that asks most of the driver. The others would be mended with it."""
    driver, has = machine.driver, driver_cuda(machine.driver)
    if driver is None:
        return []
    failing = [b for b in builds if too_old_for(b.runtime, driver) or (b.zstd and has and has < _ZSTD_FROM)]
    if not failing:
        return []
    build = max(failing, key=lambda build: (build.severity == "error", build.runtime[:1], build.zstd))
    use, cuda = build.use, dotted(build.runtime)
    floors = [
        floor_for(build.runtime, driver) if build.runtime else None,
        _ZSTD_DRIVERS.get(driver.numbering) if build.zstd else None,
    ]
    needed = max(filter(None, floors), key=numbers, default=None)
    if too_old_for(build.runtime, driver):
        reason = f"it is built for CUDA {cuda}, which {shortfall(build.runtime, driver)}"
        evidence = [f"{use.file.base} uses the CUDA {cuda} runtime.", INSUFFICIENT]
    else:
        reason = f"its GPU code is compressed in a way that needs a driver for CUDA 12.4, and {_installed(driver)}"
        evidence = [f"{use.file.base} is compressed with zstd.", 'You would see "device kernel image is invalid".']
    others = [owner(b.use.file) for b in failing if b.use.package != use.package and b.severity == "error"]
    evidence[1:1] = [f"The same holds for {listing(others)}."] if others else []
    evidence[-1:-1] = [line for gpu in dict.fromkeys(cards(machine)) for line in card_limits(gpu)]
    fixes = newer_driver_fixes(needed, use.package.name if use.package else use.file.base, framework(build), machine)
    summary = f"{owner(use.file)} cannot use the GPU: {reason}."
    return [finding("driver-too-old", use, summary, evidence, fixes, severity=build.severity)]


def judge_driver(machine: Machine, runtime: tuple[int, ...] = ()) -> list[Finding]:
    """Whether the driver works, and drives each card. A driver that is advised also starts the CUDA `runtime`."""
    driver, gpus = machine.driver, list(dict.fromkeys(cards(machine)))
    if driver is None or driver.state == "hung" or (not gpus and driver.state != "mismatch"):
        return []
    needed = floor_for(runtime, driver) if runtime else None
    findings = [
        _error(*fault, card_limits(gpu), [install_driver_fix(machine, needed)])
        for gpu in gpus
        if (fault := _branch_fault(driver, gpu))
    ]
    if findings or driver.state == "working":
        return findings
    reasons = {
        "absent": "no NVIDIA driver is installed",
        "no-library": "the driver's kernel module is loaded, but its library, libcuda.so.1, cannot be found",
        "no-module": "the driver's library is installed, but its kernel module is not loaded",
        "stub": "the libcuda that loads is the toolkit's stub, not the driver",
        "failed": "the driver does not start",
        "mismatch": f"the driver's library is {driver.version}, and its kernel module is {driver.kernel_version}",
    }
    evidence = [*filter(None, [driver.detail, driver.library and f"The library that loads is {driver.library}."])]
    return [
        _error(
            "driver-library-mismatch" if driver.state == "mismatch" else "driver-unavailable",
            f"CUDA cannot use {listing(map(the_gpu, gpus)) or 'the GPU'}: {reasons[driver.state]}.",
            [*evidence, *(line for gpu in gpus for line in card_limits(gpu))],
            broken_driver_fixes(driver, machine, needed),
        )
    ]


def _branch_fault(driver: Driver, gpu: Gpu) -> tuple[str, str] | None:
    """The cause and summary, if the driver supports none of the chips that the card may have."""
    version = numbers(driver.kernel_version or driver.version or "")
    chips = [row for row in map(limits, gpu.capabilities) if row and not row.tegra]
    if not version or not chips or driver.numbering == "tegra":
        return None
    branch, span = version[0], BRANCH_WIDTH if driver.numbering == "windows" else 0
    if all(row.last_driver and branch > row.last_driver + span for row in chips):
        last = max(row.last_driver or 0 for row in chips)
        return "driver-unavailable", f"Driver {branch} has dropped {the_gpu(gpu)}, whose last driver is {last}."
    if branch < (first := min(row.first_driver for row in chips)):
        return "driver-too-old", f"Driver {branch} is older than {the_gpu(gpu)}, which needs {first} or later."
    return None


def one_old_driver(findings: Sequence[Finding]) -> list[Finding]:
    """One old driver is one finding: the gravest, and of those one that names the package that it stops."""
    old = ranked(found for found in findings if found.cause == "driver-too-old")
    kept = next((found for found in old if found.package and found.severity == old[0].severity), None)
    return [found for found in findings if found.cause != "driver-too-old" or found is (kept or old[0])]


def _error(cause: str, summary: str, evidence: Sequence[str], fixes: Sequence[Fix]) -> Finding:
    return Finding(
        cause=cause,
        severity="error",
        confidence="certain",
        summary=summary,
        evidence=tuple(evidence),
        fixes=tuple(fixes),
    )


def no_gpu_note(builds: Sequence[GpuBuild], machine: Machine) -> Finding:
    hidden = any(gpu.vendor == "nvidia" for gpu in machine.gpus or ())
    names = [owner(build.use.file) for build in builds]
    return finding(
        "driver-unavailable",
        builds[0].use,
        f"{listing(names, most=2)} {'has' if len(set(names)) == 1 else 'have'} CUDA code, which will go unused: "
        f"{'the GPUs are hidden from this process' if hidden else 'there is no NVIDIA GPU here'}.",
        ["To ask about another machine, name its GPU with --gpu."],
        severity="note",
    )
