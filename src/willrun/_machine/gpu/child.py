"""Asks NVIDIA's libraries. It runs as a script in a process of its own, because any call may hang or crash.

Arguments: the `libcuda` to load, or nothing; the folder that holds `pynvml`, or nothing. Each answer is one line of
JSON, written at once so that it survives a crash. Nothing of willrun is imported, since the process has no `site`.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_MAX_DEVICES = 256

Say = Callable[..., None]


def ask_libcuda(path: str, say: Say) -> None:
    """Report the driver's CUDA version, whether it starts, and the GPUs that it offers."""
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        say(unloadable=str(error))
        return

    def call(name: str, *arguments: object) -> bool:
        return hasattr(library, name) and getattr(library, name)(*arguments) == 0

    def text(name: str, device: ctypes.c_int) -> str | None:
        buffer = ctypes.create_string_buffer(256)
        return buffer.value.decode(errors="replace") if call(name, buffer, len(buffer) - 1, device) else None

    if not hasattr(library, "cuInit"):
        say(unloadable="it has no cuInit")
        return
    number, device, major, minor = (ctypes.c_int() for _ in range(4))
    if call("cuDriverGetVersion", ctypes.byref(number)):
        say(cuda=number.value)
    status = library.cuInit(0)
    if status != 0:
        name = ctypes.c_char_p()
        named = call("cuGetErrorName", status, ctypes.byref(name)) and name.value
        say(status=status, error=named.decode(errors="replace") if named else None)
        return
    count = number.value if call("cuDeviceGetCount", ctypes.byref(number)) else 0
    for index in range(min(count, _MAX_DEVICES)):
        if call("cuDeviceGet", ctypes.byref(device), index):
            known = (
                call("cuDeviceGetAttribute", ctypes.byref(major), _MAJOR, device)
                and call("cuDeviceGetAttribute", ctypes.byref(minor), _MINOR, device)
            ) or call("cuDeviceComputeCapability", ctypes.byref(major), ctypes.byref(minor), device)
            say(
                device="cuda",
                name=text("cuDeviceGetName", device),
                capability=[major.value, minor.value] if known else None,
                address=text("cuDeviceGetPCIBusId", device),
            )
    say(status=0)


def ask_nvml(say: Say) -> None:
    """Report the driver's version and all its GPUs, also hidden ones."""
    import pynvml

    def attempt(function: Callable[..., Any], *arguments: object) -> Any:
        """None where an old or partial NVML lacks the call."""
        try:
            value = function(*arguments)
        except pynvml.NVMLError:
            return None
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    pynvml.nvmlInit()
    say(version=attempt(pynvml.nvmlSystemGetDriverVersion))
    for index in range(min(attempt(pynvml.nvmlDeviceGetCount) or 0, _MAX_DEVICES)):
        if handle := attempt(pynvml.nvmlDeviceGetHandleByIndex, index):
            pci = attempt(pynvml.nvmlDeviceGetPciInfo, handle)
            say(
                device="nvml",
                name=attempt(pynvml.nvmlDeviceGetName, handle),
                capability=attempt(pynvml.nvmlDeviceGetCudaComputeCapability, handle),
                uuid=attempt(pynvml.nvmlDeviceGetUUID, handle),
                address=pci and f"{pci.domain:x}:{pci.bus:x}:{pci.device:x}",
                pci_device=pci and pci.pciDeviceId >> 16,
            )


def main(libcuda: str, pynvml_folder: str) -> None:
    """Ask both libraries, and mark each stage so that the parent can tell where it hung or crashed."""
    # What the libraries print must not mix with the answers.
    answers = os.dup(1)
    os.dup2(2, 1)

    def say(**facts: object) -> None:
        os.write(answers, f"{json.dumps(facts)}\n".encode())

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    say(started=True)
    if libcuda:
        ask_libcuda(libcuda, say)
    say(asked=True)
    if pynvml_folder:
        sys.path.append(pynvml_folder)  # After the standard library, so that it shadows nothing.
    with suppress(Exception):  # NVML only adds to what is known, so no failure of it matters.
        ask_nvml(say)
    say(done=True)
    os._exit(0)  # The libraries' exit handlers can take seconds.


if __name__ == "__main__":
    main(*sys.argv[1:])
