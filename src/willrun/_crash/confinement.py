"""Runs a function in a process of its own with a time limit, and ends everything that it starts.

Two processes do this. The keeper adopts every orphan, so a daemon cannot leave it. Its child calls the function, which
may therefore trace and wait for children as if it had no others.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TypeVar

from willrun._model.errors import WillrunError

T = TypeVar("T")
_SET_CHILD_SUBREAPER = 36
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from willrun._crash.confinement import run_keeper as run; run(sys.argv[1])"
)
_POLL = 0.02
_MAX_WAIT = 1e8
"""The longest wait in seconds, since `select` refuses much more."""


def confined(function: Callable[[], T], folder: str, timeout: float, stop: Event | None = None) -> T | None:
    """Call a function in its own process, below the private `folder`. Return its result, or None on a timeout.

    Another thread ends it early by setting `stop`.
    """
    Path(folder, "call").write_bytes(pickle.dumps((function, timeout)))
    command = [sys.executable, "-c", _START, folder, *map(os.path.abspath, sys.path)]
    quiet = subprocess.DEVNULL
    # The keeper cleans up as soon as its input closes, so also when this process is interrupted or killed.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as keeper:
        try:
            while keeper.returncode is None and not (stop and stop.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    keeper.wait(_POLL)
        finally:
            if keeper.stdin:
                keeper.stdin.close()
            keeper.wait()
    if Path(folder, "timed-out").exists():
        return None
    try:
        result: T | Exception = pickle.loads(Path(folder, "result").read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        raise WillrunError("the process that watched it ended without an answer") from None
    if isinstance(result, Exception):
        raise result
    return result


def run_keeper(folder: str) -> None:
    """The keeper's entry point: run the call stored in `folder`, then kill every descendant."""
    import ctypes
    import resource

    function, timeout = pickle.loads(Path(folder, "call").read_bytes())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    finished, finisher = os.pipe()
    worker = os.fork()
    if not worker:
        try:
            _work(function, folder)
            os.write(finisher, b".")
        finally:
            os._exit(0)
    os.close(finisher)
    if not select.select([0, finished], [], [], min(timeout, _MAX_WAIT))[0]:
        Path(folder, "timed-out").touch()
    with suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            for child in _children() or [worker]:
                with suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            os.wait()


def _work(function: Callable[[], object], folder: str) -> None:
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.mkdir(os.path.join(folder, "work"))
    os.chdir(os.path.join(folder, "work"))
    try:
        result = function()
    except Exception as error:
        result = error
    Path(folder, "result").write_bytes(pickle.dumps(result))


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b") ")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found
