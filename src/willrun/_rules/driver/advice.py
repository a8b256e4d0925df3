"""Ways out of a driver that is too old, broken or absent."""

from willrun._knowledge.cuda.ranges import FIRST_MINOR_COMPATIBLE, cards, driver_cuda, machine_range
from willrun._knowledge.cuda.toolkits import cuda_of_driver
from willrun._knowledge.frameworks import Framework
from willrun._model.findings import Fix
from willrun._model.gpu import Driver
from willrun._model.machine import Machine
from willrun._model.versions import numbers
from willrun._rules.gpu.advice import cpu_fix


def _where(driver: Driver | None) -> str:
    return " in Windows (under WSL 2, never inside Linux)" if driver and driver.numbering == "windows" else ""


def newer_driver_fixes(needed: str | None, name: str | None, row: Framework | None, machine: Machine) -> list[Fix]:
    """`needed` is the lowest driver that would do. `name` is what could be replaced instead; None for a toolkit."""
    upgrade = _upgrade(needed, machine)
    fixes = [upgrade] if upgrade else []
    has = driver_cuda(machine.driver)
    if has and (cuda := machine_range(machine).toolkits(has)):
        what = f"a build of {name} for CUDA" if name else "CUDA"
        later = has[0] >= FIRST_MINOR_COMPATIBLE and _majors_behind(needed, machine) > 0
        also = f" Later {has[0]}.x releases mostly work too." if later else ""
        fixes.append(Fix(summary=f"{'Or keep' if fixes else 'Keep'} the driver, and use {what} {cuda}.{also}"))
    if upgrade and needed and _takes_compat(needed, machine):
        fixes.append(Fix(summary="Without root: put NVIDIA's cuda-compat package for that CUDA on LD_LIBRARY_PATH."))
    return fixes + ([cpu_fix(row)] if row else [])


def _upgrade(needed: str | None, machine: Machine) -> Fix | None:
    """None if every driver that is new enough has dropped a card."""
    if machine.driver is not None and machine.driver.numbering == "tegra":
        return Fix(summary="Upgrade JetPack, which includes the driver.")
    suits = machine_range(machine)
    drivers = suits.drivers(needed)
    if drivers is None:
        return None
    which = f": {drivers} will do" if needed or suits.last_driver else ""
    card = "this card" if len(set(cards(machine))) == 1 else "the oldest of these cards"
    last = f" Later branches have dropped {card}." if suits.last_driver else ""
    return Fix(summary=f"Upgrade the NVIDIA driver{_where(machine.driver)}{which}.{last}")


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
    """`needed` is the lowest driver for the code. It counts unless all such drivers have dropped a card."""
    suits = machine_range(machine)
    drivers = suits.drivers(needed) or suits.drivers()
    if drivers is None:
        return Fix(summary="No one driver supports all of these GPUs. Remove the oldest, or leave it unused.")
    which = f" ({drivers})" if drivers != "any" else ""
    return Fix(summary=f"Install the NVIDIA driver{which}{_where(machine.driver)}, and reboot.")


def broken_driver_fixes(driver: Driver, machine: Machine, needed: str | None = None) -> list[Fix]:
    if driver.state == "stub":
        return [Fix(summary="Take the toolkit's `stubs` folder out of LD_LIBRARY_PATH. It is for linking only.")]
    if driver.state == "no-library":
        return [
            Fix(summary="In a container, start it with `--gpus all` (Docker) or `--nv` (Apptainer)."),
            Fix(summary=f"Otherwise install libcuda for driver {driver.kernel_version or 'that is loaded'}."),
        ]
    if driver.state == "mismatch":
        if driver.compat:
            return [Fix(summary="Take the `compat` folder off the library path, or upgrade the host's driver.")]
        return [
            Fix(summary="Reboot. After an upgrade, the old kernel module stays loaded until then."),
            Fix(summary="If that does not help, remove the packages of all drivers but one, and install that again."),
        ]
    if driver.state == "absent":
        return [install_driver_fix(machine, needed)]
    return [
        Fix(
            summary="Load the kernel modules, and read the kernel's reason if that fails.",
            command="sudo modprobe -a nvidia nvidia-uvm; sudo dmesg | grep -i nvrm",
        ),
        Fix(summary="After a kernel upgrade, run `dkms autoinstall`. With Secure Boot, sign the module."),
        install_driver_fix(machine, needed),
    ]
