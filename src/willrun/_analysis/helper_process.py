"""A forked process that works on the second core, and sends back what it finds."""

import gc
import os
import pickle
import select
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

from willrun._tree.observations import Observations

Message = tuple[Any, Any]
"""A key and its value."""

_PIPE_SIZE = 1 << 20
_LENGTH = 8


class Helper:
    """A forked process that sends results. If it dies, its messages end and the caller does the rest."""

    def __init__(self, pid: int, pipe: int, observations: Observations) -> None:
        self._pid, self._pipe, self._observations = pid, pipe, observations
        self._unread = bytearray()
        self._ready = select.poll()
        self._ready.register(pipe, select.POLLIN)
        self.ended = False

    @classmethod
    def start(cls, work: Callable[[], Iterable[Message]], observations: Observations) -> Self | None:
        """Fork a helper to do `work`. None with one core, or where forking is unsafe: on macOS, or with threads."""
        if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2 or _has_threads():
            return None
        import fcntl

        try:
            ours, theirs = os.pipe()
        except OSError:
            return None
        with suppress(OSError):
            fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        try:
            pid = os.fork()
        except OSError:
            pid = -1
        if not pid:
            try:
                os.close(ours)  # So that its next message ends it, once the parent is gone.
                for stream in (0, 1, 2):  # Whoever reads the command's output must not wait for this process.
                    if stream != theirs:
                        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                _serve(work, theirs, observations)
            finally:
                os._exit(0)
        os.close(theirs)
        if pid < 0:
            os.close(ours)
            return None
        return cls(pid, ours, observations)

    def messages(self, *, wait: bool) -> Iterator[Message]:
        """The messages that have arrived. With `wait`, block until some bytes or the end arrive."""
        while not self.ended and self._ready.poll(None if wait else 0):
            data = os.read(self._pipe, _PIPE_SIZE)
            self._unread += data
            self.ended, wait = not data, False
        while len(self._unread) >= (end := _LENGTH + int.from_bytes(self._unread[:_LENGTH])):
            message, sightings = pickle.loads(self._unread[_LENGTH:end])
            del self._unread[:end]
            self._observations.add(sightings)
            yield message

    def close(self) -> None:
        if self._pid:
            pid, running, self._pid, self.ended = self._pid, not self.ended, 0, True
            os.close(self._pipe)
            with suppress(OSError):
                if running:
                    os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _has_threads() -> bool:
    """Whether this process has other threads, including those of native libraries."""
    try:
        return len(os.listdir("/proc/self/task")) > 1
    except OSError:
        return True


def _serve(work: Callable[[], Iterable[Message]], pipe: int, observations: Observations) -> None:
    gc.disable()  # Nearly all that it allocates stays alive.
    told = len(observations)
    with open(pipe, "wb") as stream:
        for message in work():
            data, told = pickle.dumps((message, observations.since(told))), len(observations)
            stream.write(len(data).to_bytes(_LENGTH) + data)
            stream.flush()
