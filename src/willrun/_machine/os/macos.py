"""What a Mac has, also when this process is an x86-64 one under Rosetta."""

import platform

_SYSCTL = "/usr/sbin/sysctl"


def is_translated() -> bool:
    """Whether Rosetta runs this process. CPUID and `uname` then describe an Intel Mac that does not exist."""
    import ctypes

    value = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    ask = getattr(ctypes.CDLL(None), "sysctlbyname", None)
    name = b"sysctl.proc_translated"
    return bool(ask and ask(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)) == 0 and value)


def cpu_listing(*, translated: bool) -> str:
    """What `sysctl` says of the real CPU. Under Rosetta, it must be started through `arch` to run natively."""
    native = ["/usr/bin/arch", "-arm64"] if translated else []
    return _output(*native, _SYSCTL, "machdep.cpu", "hw.optional")


def version() -> str | None:
    """The version of macOS."""
    # macOS 11 and later call themselves 10.16 to a Python that was built with an older SDK.
    said = platform.mac_ver()[0]
    if said == "10.16":
        said = _output(_SYSCTL, "-n", "kern.osproductversion").strip()
    return said or None


def _output(*command: str) -> str:
    import subprocess

    try:
        return subprocess.run(command, env={}, capture_output=True, text=True, errors="replace", timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
