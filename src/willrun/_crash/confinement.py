"""Runs a function in a process of its own with a time limit, and ends everything that it starts.

Two processes do this. The keeper adopts every orphan, so a daemon cannot leave it. Its child calls the function, which
may therefore trace and wait for children as if it had no others. A keeper serves one call after another, because
starting it takes longer than many an import.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import TypeVar

from willrun._model.errors import WillrunError

T = TypeVar("T")
_SET_CHILD_SUBREAPER = 36
_START = "import sys; sys.path[:] = sys.argv[1:]; from willrun._crash.confinement import run_keeper; run_keeper()"
_POLL = 0.02
_MAX_WAIT = 1e8
"""The longest wait in seconds, since `select` refuses much more."""


class Keepers(ExitStack):
    """Starts keepers as threads need them, and ends them on exit."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[subprocess.Popen[bytes]] = []

    def run(self, folder: str, stop: Event | None) -> None:
        """Have a keeper make the call that is stored in a folder, and wait until nothing of it is left."""
        try:
            keeper = self._idle.pop()
        except IndexError:
            keeper = self._start()
        assert keeper.stdin and keeper.stdout
        is_done = False
        try:
            with suppress(BrokenPipeError):
                pickle.dump(folder, keeper.stdin)
            while not (stop and stop.is_set()):
                if select.select([keeper.stdout], [], [], _POLL)[0]:
                    is_done = keeper.stdout.read(1) != b""
                    break
        finally:
            if is_done:
                self._idle.append(keeper)
            else:
                keeper.stdin.close()
                keeper.wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        # The keeper cleans up as soon as its input closes, so also when this process is interrupted or killed.
        command, pipe = [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)], subprocess.PIPE
        keeper = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
        return self.enter_context(keeper)


def confined(
    function: Callable[[], T], folder: str, timeout: float, stop: Event | None = None, keepers: Keepers | None = None
) -> T | None:
    """Call a function in its own process, below the private `folder`. Return its result, or None on a timeout.

    Another thread ends it early by setting `stop`. Without `keepers`, one is started for this call.
    """
    Path(folder, "call").write_bytes(pickle.dumps((function, timeout)))
    with Keepers() as own:
        (keepers or own).run(folder, stop)
    if Path(folder, "timed-out").exists():
        return None
    try:
        result: T | Exception = pickle.loads(Path(folder, "result").read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        raise WillrunError("the process that watched it ended without an answer") from None
    if isinstance(result, Exception):
        raise result
    return result


def run_keeper() -> None:
    """The keeper's entry point. It reads the folder of each call, and writes a byte when that is over."""
    import ctypes
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        import_module("willrun._crash.linux")  # Once here, and not in each call.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with suppress(EOFError, BrokenPipeError):
        while True:
            _keep(pickle.load(sys.stdin.buffer))
            os.write(1, b".")
    os._exit(0)


def _keep(folder: str) -> None:
    """Make the call that is stored in a folder, then kill every descendant."""
    function, timeout = pickle.loads(Path(folder, "call").read_bytes())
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
    os.close(finished)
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
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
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
