"""Runs a command where there is no ptrace: macOS and Windows. Only its status and standard error are seen."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from willrun._crash.ending import Ending, Listener, lost_output
from willrun._model.crashes import Death

_WINDOWS_FAULTS = {0xC000001D: signal.SIGILL, 0xC0000005: signal.SIGSEGV, 0xC0000409: signal.SIGABRT}
_FATAL_SIGNALS = ("SIGILL", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGTRAP", "SIGABRT", "SIGKILL")
_MAX_OUTPUT_WAIT = 1.0
"""Seconds to wait for output, which something that the command started may hold open."""


def supervise(command: Sequence[str], variables: Mapping[str, str], listener: Listener) -> Ending:
    """Run a command to its end, and show its standard error to the listener."""
    # Windows would look beside this Python before it looks on PATH, and would not find a batch file.
    command = [shutil.which(command[0], path=variables.get("PATH")) or command[0], *command[1:]]
    process = subprocess.Popen(command, env=dict(variables), stderr=subprocess.PIPE, bufsize=0, close_fds=False)
    lost: list[str] = []

    def copy() -> None:
        while process.stderr and (data := process.stderr.read(1 << 16)):
            listener(2, data)
            try:
                while data:
                    data = data[os.write(2, data) :]
            except ConnectionError:
                pass
            except OSError as error:
                lost[:] = [lost_output(2, error)]

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    # The terminal sends Ctrl-C to the command too.
    before = (
        signal.signal(signal.SIGINT, lambda *_: None),
        signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
    )
    status = process.wait()
    signal.signal(signal.SIGINT, before[0])
    signal.signal(signal.SIGTERM, before[1])
    copier.join(_MAX_OUTPUT_WAIT)
    number = -status if status < 0 else _WINDOWS_FAULTS.get(status)
    fatal = any(number == getattr(signal, name, 0) for name in _FATAL_SIGNALS)
    return Ending(
        status=128 - status if status < 0 else status,
        deaths=(Death(signal=number),) if number and fatal else (),
        untraced="this system has no ptrace",
        lost_output=next(iter(lost), None),
    )
