"""The process that Jupyter starts. It ends only once the report is written, so a restart finds that waiting."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from willrun._crash.observing import observe
from willrun._logs.transcript import Transcript
from willrun._model.options import Options
from willrun._notebook import reports
from willrun._notebook.channels import Channels

_LAUNCHER = Path(__file__).with_name("launcher.py")
_ASKED_TO_END = {128 + getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)}
_POLL = 1.0
_GRACE = 2.0


def run_kernel(python: str, connection_file: str, arguments: Sequence[str], cpu: str | None) -> int:
    """Run a kernel to its end, and return its status. The process must exit then."""
    path, variables = reports.report_path(connection_file), dict(os.environ)
    reports.sweep(path.parent)
    if os.name == "posix" and (server := variables.get("JPY_PARENT_PID", "")).isdecimal() and int(server) > 1:
        variables["JPY_PARENT_PID"] = str(os.getpid())
        threading.Thread(target=_exit_with_server, args=(os.getppid(),), daemon=True).start()
    with Channels() as channels:
        given = json.dumps({"report": str(path), "channels": channels.descriptors})
        command = [python, str(_LAUNCHER), given, "-f", connection_file, *arguments]
        observed = observe(command, Options(cpu=cpu, variables=variables))
        # A user who restarts the silent kernel by hand sends these, and SIGKILL five seconds later.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        status, recent_stderr = observed.ending.status, channels.recent_stderr()
        stack = channels.stack() or (observed.stack if recent_stderr is None else ())
        cells = channels.cells(stack)
    if not status or status in _ASKED_TO_END or cells.stopped:
        return status
    reports.leave(path, reports.report_text(status, cells.running))
    from willrun._commands.postmortem import conclude

    # The programs that cells started are another matter: one may have crashed hours ago.
    deaths = tuple(death for death in observed.ending.deaths if not death.child)
    ending = replace(observed.ending, deaths=deaths, programs=())
    output = observed.output if recent_stderr is None else Transcript()
    output.feed(2, recent_stderr or b"")
    outcome = conclude(command, ending, output, cells.name_frames(stack), observed.options)
    text = reports.report_text(status, cells.running, outcome)
    reports.leave(path, text)
    with suppress(OSError):  # The server's log is the only place for a kernel that never gets to run a cell.
        sys.stderr.write(text)
    return status


def _exit_with_server(parent: int) -> None:
    """End this process when the server ends. ipykernel would do so itself, but its parent is this process."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the supervisor's to take.
    # A parent of 1 means that the server had gone before this process could look.
    while os.getppid() == parent != 1:
        time.sleep(_POLL)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE)
    os._exit(1)
