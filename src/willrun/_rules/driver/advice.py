"""Ways out of a driver that is too old, broken or absent."""

from typing import Literal

from willrun._knowledge.cuda.ranges import FIRST_MINOR_COMPATIBLE, cards, driver_cuda, machine_range
from willrun._knowledge.cuda.toolkits import cuda_of_driver, release
from willrun._knowledge.frameworks import Framework
from willrun._model.findings import Fix
from willrun._model.gpu import Driver, DriverState
from willrun._model.machine import Machine
from willrun._model.steps import Pipeline, Run
from willrun._model.versions import numbers
from willrun._rules.gpu.advice import cpu_fix

DriverFault = DriverState | Literal["not-loaded", "not-passed", "no-fabric", "no-device", "unknown-error", "unseen"]
"""A state that probing the machine finds, or one that only an error message shows."""

CHECK_VISIBILITY = Fix("Check CUDA_VISIBLE_DEVICES, and that the container or job was given a GPU.")


def _where(driver: Driver | None) -> str:
    return " in Windows (under WSL 2, never inside Linux)" if driver and driver.numbering == "windows" else ""


def driver_of(cuda: tuple[int, ...], driver: Driver | None) -> str | None:
    """The first driver that supports a CUDA release in full, numbered as this one is."""
    known = release(cuda) if cuda else None
    return known.drivers.get(driver.numbering if driver else "linux") if known else None


def newer_driver_fixes(needed: str | None, name: str | None, row: Framework | None, machine: Machine) -> list[Fix]:
    """Upgrade to the `needed` driver, or take another build of what has this `name`; None stands for a toolkit."""
    upgrade = _upgrade(needed, machine)
    fixes = [upgrade] if upgrade else []
    has = driver_cuda(machine.driver)
    if has and (cuda := machine_range(machine).toolkits(has)):
        what = f"a build of {name} for CUDA" if name else "CUDA"
        later = has[0] >= FIRST_MINOR_COMPATIBLE and _majors_behind(needed, machine) > 0
        also = f" Later {has[0]}.x releases mostly work too." if later else ""
        fixes.append(Fix(f"{'Or keep' if fixes else 'Keep'} the driver, and use {what} {cuda}.{also}"))
    elif not has:
        fixes.append(Fix("Or use a build for the CUDA version that nvidia-smi shows, or an older one."))
    if upgrade and needed and _takes_compat(needed, machine):
        fixes.append(Fix("Without root: put NVIDIA's cuda-compat package for that CUDA on LD_LIBRARY_PATH."))
    return fixes + ([cpu_fix(row)] if row else [])


def _upgrade(needed: str | None, machine: Machine) -> Fix | None:
    """None if every driver that is new enough has dropped a card."""
    if machine.driver is not None and machine.driver.numbering == "tegra":
        return Fix("Upgrade JetPack, which includes the driver.")
    suits = machine_range(machine)
    drivers = suits.drivers(needed)
    if drivers is None:
        return None
    which = f": {drivers} will do" if needed or suits.last_driver else ""
    card = "this card" if len(set(cards(machine))) == 1 else "the oldest of these cards"
    last = f" Later branches have dropped {card}." if suits.last_driver else ""
    return Fix(f"Upgrade the NVIDIA driver{_where(machine.driver)}{which}.{last}")


def _majors_behind(needed: str | None, machine: Machine) -> int:
    """By how many major CUDA releases the driver falls short; 0 if that is not known."""
    driver, has = machine.driver, driver_cuda(machine.driver)
    if not (needed and driver and has) or driver.numbering == "tegra":
        return 0
    # A floor may name only a branch, which stands for all of its releases.
    wanted = cuda_of_driver((*numbers(needed), 999), driver.numbering)
    return wanted[0] - has[0] if wanted else 0


def _takes_compat(needed: str, machine: Machine) -> bool:
    """Forward compatibility is for data-centre cards that the kernel module drives, and bridges one major."""
    gpus, driver = cards(machine), machine.driver
    if not gpus or driver is None or driver.numbering != "linux" or not all(gpu.datacenter for gpu in gpus):
        return False
    branch = numbers(driver.kernel_version or driver.version or "")[:1]
    too_early = bool(branch) and branch[0] < (machine_range(machine).first_driver or 0)
    return not too_early and _majors_behind(needed, machine) <= 1


def install_driver_fix(machine: Machine, needed: str | None = None) -> Fix:
    """Install a driver for the cards: the `needed` one or later, unless all of those have dropped a card."""
    suits = machine_range(machine)
    drivers = suits.drivers(needed) or suits.drivers()
    if drivers is None:
        return Fix("No one driver supports all of these GPUs. Remove the oldest, or leave it unused.")
    which = f" ({drivers})" if drivers != "any" else ""
    return Fix(f"Install the NVIDIA driver{which}{_where(machine.driver)}, and reboot.")


def broken_driver_fixes(fault: DriverFault, driver: Driver, machine: Machine, needed: str | None) -> list[Fix]:
    """Ways to get a driver working, the likeliest first."""
    install = install_driver_fix(machine, needed)
    pass_gpu = [
        Fix("In a container, start it with `--gpus all` (Docker) or `--nv` (Apptainer)."),
        Fix(f"Otherwise install libcuda for driver {driver.kernel_version or 'that is loaded'}."),
    ]
    modprobe = Pipeline("sudo modprobe -a nvidia nvidia-uvm; sudo dmesg | grep -i nvrm")
    load_modules = [
        Fix("Load the kernel modules, and read the kernel's reason if that fails.", (modprobe,)),
        Fix("After a kernel upgrade, run `dkms autoinstall`. With Secure Boot, sign the module."),
        install,
    ]
    match fault:
        case "absent":
            return [install]
        case "stub":
            return [Fix("Take the toolkit's `stubs` folder out of LD_LIBRARY_PATH. It is for linking only.")]
        case "no-library":
            return pass_gpu
        case "not-passed":
            return [Fix("Install the NVIDIA Container Toolkit on the host, and restart Docker."), *pass_gpu]
        case "mismatch":
            return mismatch_fixes(compat=driver.compat)
        case "no-fabric":
            start = Run(("sudo", "systemctl", "enable", "--now", "nvidia-fabricmanager"))
            return [Fix("Start the fabric manager, of the driver's own version.", (start,))]
        case "unseen":
            return [CHECK_VISIBILITY]
        case "no-device":
            return [CHECK_VISIBILITY, *load_modules]
        case "unknown-error":
            reload = Pipeline("sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm")
            return [Fix("After a suspend or an upgrade, reload the module, or reboot.", (reload,)), *load_modules]
    return load_modules


def mismatch_fixes(*, compat: bool) -> list[Fix]:
    """For a libcuda of another release than the kernel module. `compat` says it is a forward-compatibility copy."""
    if compat:
        return [Fix("Take the `compat` folder off the library path, or upgrade the host's driver.")]
    return [
        Fix("Reboot. After an upgrade, the old kernel module stays loaded until then."),
        Fix("If that does not help, remove the packages of all drivers but one, and install that again."),
    ]
