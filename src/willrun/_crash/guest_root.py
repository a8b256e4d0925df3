"""A folder for qemu's `-L`, through which the guest sees a `/proc/cpuinfo` of the CPU that is emulated.

qemu opens a path inside that folder if it exists there, and the real one otherwise.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from willrun._knowledge.cpus.arm import arm_rows
from willrun._knowledge.cpus.features import X86_FEATURES, without
from willrun._knowledge.cpus.tables import generations
from willrun._model.machine import Cpu

_NOT_EMULATED = ("avx512f", "amx_tile", "xop", "fma4", "tbm")
"""qemu leaves these out of the guest's CPUID, and code that chose them from the file would crash for no good reason."""
_X86_BASELINE = "fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush fxsr syscall nx lm"
_TOPOLOGY = re.compile(r"(?m)^(?:processor|cpu MHz|cache size|physical id|siblings|core id|cpu cores)\s*:.*")
_VENDORS = {"i": "GenuineIntel", "a": "AuthenticAMD"}


def fill_guest_root(folder: str, cpu: Cpu, foreign_root: str) -> None:
    """Fill an empty folder. `foreign_root` has the guest's loader and libraries, or is empty if the host's serve."""
    os.mkdir(f"{folder}/proc")
    Path(folder, "proc/cpuinfo").write_text(cpuinfo_for(cpu))
    for name in os.listdir(foreign_root) if foreign_root else ():
        with suppress(FileExistsError):
            os.symlink(os.path.abspath(os.path.join(foreign_root, name)), f"{folder}/{name}")
    _mirror_names(folder, "/")
    list_processes(folder)


def list_processes(folder: str) -> None:
    """Bring the guest's listing of `/proc` up to date."""
    _mirror_names(folder, "/proc/")


def _mirror_names(folder: str, shadowed: str) -> None:
    """The guest lists a folder here if it exists here. A dangling link shows a name, yet qemu opens the real file."""
    with suppress(OSError):
        real, shown = set(os.listdir(shadowed)), set(os.listdir(folder + shadowed))
        for name in real - shown:
            os.symlink(f"{folder}/.nowhere", folder + shadowed + name)
        for name in filter(str.isdecimal, shown - real):
            os.unlink(folder + shadowed + name)


def cpuinfo_for(cpu: Cpu) -> str:
    """What Linux would show on a machine with this host's cores, if they were of that CPU."""
    fields = _arm_fields(cpu) if cpu.arch == "aarch64" else _x86_fields(cpu)
    identity = [f"{key}\t: {value}" for key, value in fields.items()]
    try:
        blocks = Path("/proc/cpuinfo").read_text(errors="replace").split("\n\n")
    except OSError:
        blocks = []
    cores = [lines for lines in map(_TOPOLOGY.findall, blocks) if lines] or [["processor\t: 0"]]
    return "".join("\n".join([first, *identity, *rest, "\n"]) for first, *rest in cores)


def _x86_fields(cpu: Cpu) -> dict[str, object]:
    features = without(cpu.features or (), _NOT_EMULATED)
    flags = ["pni" if name == "sse3" else name for name in X86_FEATURES if name in features]
    if "avx" in features:
        flags.append("xsave")
    signatures = [text for row in generations().values() if row.label == cpu.generation for text in row.signatures]
    vendor, family, models = signatures[0].split(":") if signatures else ("i", "6", "0")
    return {
        "vendor_id": _VENDORS[vendor],
        "cpu family": int(family, 16),
        "model": int(re.split("[,-]", models)[0], 16),
        "model name": cpu.name or "QEMU Virtual CPU",
        "stepping": 0,
        "flags": " ".join([_X86_BASELINE, *flags]),
    }


def _arm_fields(cpu: Cpu) -> dict[str, object]:
    parts = [row.part for row in arm_rows().values() if row.label == cpu.generation and row.part]
    implementer, part = parts[0].split(":") if parts else ("41", "000")
    return {
        "Features": " ".join(sorted(cpu.features or ())),
        "CPU implementer": f"0x{implementer}",
        "CPU architecture": 8,
        "CPU part": f"0x{part}",
    }
