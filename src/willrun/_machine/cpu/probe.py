"""Finds out which CPU this host has."""

import platform
import sys

from willrun._knowledge.cpus.arm import ARM_FEATURES, arm_cpu
from willrun._machine.cpu import cpuid
from willrun._machine.cpu.os_lists import cores_listed, cpu_from_cpuinfo, cpu_from_sysctl
from willrun._machine.os import macos
from willrun._model.machine import Cpu, arch_named

_AT_HWCAP, _AT_HWCAP2 = 16, 26


def probe_cpu() -> Cpu:
    """The CPU as this process sees it, so also what a hypervisor, an emulator or the kernel leaves of it."""
    arch = _arch()
    if sys.platform == "darwin" and macos.is_translated():
        return cpu_from_sysctl(macos.cpu_listing(translated=True), "aarch64")
    if arch == "x86_64" and sys.maxsize > 2**32 and (instructions := cpuid.native_instructions()):
        return cpuid.read_cpu(instructions, lazy_avx512=sys.platform == "darwin")
    if sys.platform == "darwin":
        return cpu_from_sysctl(macos.cpu_listing(translated=False), arch)
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            listed = file.read()
    except OSError:
        listed = ""
    if arch == "aarch64" and sys.platform == "linux" and sys.maxsize > 2**32:
        return _read_hwcap(listed) or cpu_from_cpuinfo(listed, arch)
    return cpu_from_cpuinfo(listed, arch)


def _read_hwcap(cpuinfo: str) -> Cpu | None:
    """An ARM CPU from the auxiliary vector, which unlike /proc/cpuinfo is right under qemu-aarch64 too."""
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


def _arch() -> str | None:
    if sys.platform == "win32":
        import sysconfig

        # platform.machine() names the hardware there, even in an emulated process.
        machine = sysconfig.get_platform().removeprefix("win-").replace("win32", "x86")
    else:
        machine = platform.machine()
    return arch_named(machine) or None
