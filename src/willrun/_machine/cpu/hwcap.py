"""A 64-bit ARM CPU as Linux describes it to this process."""

import re

from willrun._knowledge.cpus.arm import ARM_FEATURES, arm_cpu, core_named
from willrun._model.machine import Cpu

_AT_HWCAP, _AT_HWCAP2 = 16, 26


def read_arm_cpu(cpuinfo: str) -> Cpu | None:
    """The auxiliary vector is right under qemu-aarch64 too, where /proc/cpuinfo may describe the host."""
    try:
        import ctypes

        getauxval = ctypes.CDLL(None).getauxval
    except (ImportError, OSError, AttributeError):
        return None
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    bits = getauxval(_AT_HWCAP) | getauxval(_AT_HWCAP2) << 64
    core = cores_listed(cpuinfo)
    features = [name for name, feature in ARM_FEATURES.items() if bits >> feature.bit & 1]
    return arm_cpu(features, core, core) if features else None


def cores_listed(cpuinfo: str) -> str | None:
    """The kinds of core in /proc/cpuinfo, which gives only their numbers."""
    parts = re.findall(r"CPU implementer\s*: (0x[\da-f]+)\n(?:.+\n){0,3}?CPU part\s*: (0x[\da-f]+)", cpuinfo)
    names = (core_named(int(implementer, 16), int(part, 16)) for implementer, part in dict.fromkeys(parts))
    return " and ".join(filter(None, names)) or None
