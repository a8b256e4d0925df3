"""Runs `child.py` and collects its answers, however it ends."""

import importlib.util
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

from willrun._machine.gpu.kernel import Card, bus_address
from willrun._machine.gpu.sanitize import one_line
from willrun._model.errors import WillrunError
from willrun._model.versions import cuda_number

TIMEOUT_VARIABLE = "WILLRUN_GPU_TIMEOUT"
# Without persistence mode, a healthy driver takes a second or two for each GPU.
_TIMEOUT_SECONDS = 20.0
_MAX_TIMEOUT = 3600
_EXIT_WAIT_SECONDS = 0.5


@dataclass(kw_only=True)
class Answer:
    """What `libcuda` and NVML told the child process."""

    cuda: str | None = None
    status: int | None = None
    """What `cuInit` returned."""
    error: str | None = None
    """The name of that status."""
    unloadable: str | None = None
    """The loader's error message."""
    hung_after: float | None = None
    """Seconds, if `libcuda` did not finish."""
    death: str | None = None
    """How the process ended, if that was inside `libcuda`."""
    responsive: bool = True
    """False if either library had to be given up on."""
    version: str | None = None
    """The driver's, according to NVML."""
    usable: list[Card] = field(default_factory=list)
    """What the driver API offers under the given variables, in its order."""
    managed: list[Card] = field(default_factory=list)
    """What NVML lists."""


def ask_driver(libcuda: str | None, variables: Mapping[str, str]) -> Answer | None:
    """Ask `libcuda` and NVML in a child process, with a time limit. None if no process could be started."""
    seconds = _timeout(variables)
    pynvml = importlib.util.find_spec("pynvml")
    folder = os.path.dirname(pynvml.origin or "") if pynvml else ""
    if pynvml and pynvml.submodule_search_locations:
        folder = os.path.dirname(folder)
    # -I keeps the script's folder off `sys.path`, so no module of willrun can shadow one of the standard library.
    script = os.path.join(os.path.dirname(__file__), "child.py")
    try:
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", script, libcuda or "", folder],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except (OSError, ValueError):
        return None
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    reader = threading.Thread(target=_forward, args=(child.stdout, lines), daemon=True)
    reader.start()
    facts: dict[str, Any] = {}
    answer = Answer()
    deadline = time.monotonic() + seconds
    try:
        while "done" not in facts and (line := lines.get(timeout=max(deadline - time.monotonic(), 0))):
            with suppress(ValueError, TypeError, KeyError):
                message = dict(json.loads(line))
                if "device" in message:
                    (answer.usable if message["device"] == "cuda" else answer.managed).append(_card(message))
                facts |= message
    except queue.Empty:
        answer.responsive = False
    finally:
        # A process that is stuck in the kernel outlives even this, so it is not waited for beyond a moment.
        child.kill()
        reader.join(_EXIT_WAIT_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_EXIT_WAIT_SECONDS)
    if "started" not in facts:
        return None
    if "asked" not in facts and answer.responsive:
        status = child.returncode
        answer.death = f"signal {-status}" if status and status < 0 else f"exit status {status}"
    elif "asked" not in facts:
        answer.hung_after = seconds
    if (cuda := facts.get("cuda", 0)) >= 1000:
        answer.cuda = cuda_number(cuda)
    answer.status, answer.error = facts.get("status"), facts.get("error")
    answer.unloadable, answer.version = facts.get("unloadable"), facts.get("version")
    return answer


def _timeout(variables: Mapping[str, str]) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(variables.get(TIMEOUT_VARIABLE) or _TIMEOUT_SECONDS)) <= _MAX_TIMEOUT:
            return seconds
    raise WillrunError(f"{TIMEOUT_VARIABLE} must be a number of seconds, above 0 and up to {_MAX_TIMEOUT}")


def _forward(pipe: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    with pipe:
        for line in pipe:
            lines.put(line)
    lines.put(b"")


def _card(message: Mapping[str, Any]) -> Card:
    major, minor = message["capability"] or (0, 0)
    return Card(
        address=bus_address(message["address"] or ""),
        name=one_line(message["name"] or "") or None,
        capability=(major, minor) if 0 < major < 100 and 0 <= minor < 10 else None,
        uuid=message.get("uuid"),
        pci_device=message.get("pci_device") or None,
    )
