"""What this machine has."""

import platform
import sys

from willrun._machine.cpu import cpuid
from willrun._machine.cpu.os_lists import cpu_from_cpuinfo, cpu_from_sysctl
from willrun._machine.os import macos
from willrun._model.machine import Cpu, System

_ARCHES = {"amd64": "x86_64", "arm64": "aarch64", "i386": "x86", "i486": "x86", "i586": "x86", "i686": "x86"}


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
        from willrun._machine.cpu.hwcap import read_arm_cpu

        return read_arm_cpu(listed) or cpu_from_cpuinfo(listed, arch)
    return cpu_from_cpuinfo(listed, arch)


def probe_system() -> System:
    if sys.platform == "darwin":
        return System(os="macos", version=macos.version())
    if sys.platform == "win32":
        return System(os="windows", version=".".join(map(str, sys.getwindowsversion()[:3])))
    try:
        release = platform.freedesktop_os_release()
    except (OSError, ValueError):
        release = {}
    return System(
        os=sys.platform.rstrip("0123456789"), distribution=release.get("ID"), version=release.get("VERSION_ID")
    )


def _arch() -> str | None:
    if sys.platform == "win32":
        import sysconfig

        # platform.machine() names the hardware there, even in an emulated process.
        machine = sysconfig.get_platform().removeprefix("win-").replace("win32", "x86")
    else:
        machine = platform.machine()
    return _ARCHES.get(machine, machine) or None
