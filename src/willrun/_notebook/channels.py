"""What a kernel tells its supervisor while it can. The descriptors are inherited, so no file is left behind."""

import os
import select
import signal
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import Self

from willrun._crash.stacks import MAX_STACK_OUTPUT, StackListener
from willrun._model.crashes import Frame
from willrun._notebook.cells import Cells, read_cells
from willrun._notebook.launcher import NEW_CELL, SEND_BACK

_PIECE = 1 << 20
_MAX_STDERR = 1 << 14


class Channels:
    """A journal of cells, a file for faulthandler, and a detour for standard error.

    ipykernel reads descriptor 2 in a Python thread, which does not get to run between a library's last message and
    its `abort()`. So that output comes here first, and goes back to the kernel to be shown as usual.
    """

    def __init__(self) -> None:
        self.descriptors: dict[str, int] = {}
        """The kernel's ends. Windows has none."""
        self._cleanup = ExitStack()
        self._stderr: bytes | None = None
        self._destination = 2
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._journal = self._cleanup.enter_context(tempfile.TemporaryFile("a+b"))
        self._stack = self._cleanup.enter_context(tempfile.TemporaryFile("a+b"))
        if os.name == "posix":
            (self._source, outward), (inward, self._back) = os.pipe(), os.pipe()
            os.set_blocking(self._source, False)
            files = {"journal": self._journal.fileno(), "stack": self._stack.fileno()}
            self.descriptors = {**files, "outward": outward, "inward": inward}
            for descriptor in self.descriptors.values():
                os.set_inheritable(descriptor, True)
            threading.Thread(target=self._copy, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _copy(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the supervisor's to take.
        while select.select([self._source], [], []):
            with self._lock:
                data = self._read_pipe()
            with suppress(OSError):
                while data:
                    data = data[os.write(self._destination, data) :]

    def _read_pipe(self) -> bytes:
        """Read standard error and remove the marks. Each is written at once, so one read never splits it."""
        try:
            data = os.read(self._source, _PIECE)
        except BlockingIOError:
            return b""
        if SEND_BACK in data:
            self._destination, data = self._back, data.replace(SEND_BACK, b"")
        self._stderr = ((self._stderr or b"") + data).rpartition(NEW_CELL)[2][-_MAX_STDERR:]
        return data.replace(NEW_CELL, b"")

    def recent_stderr(self) -> bytes | None:
        """Standard error since the last cell began; `None` if the kernel never got as far as sending it here."""
        with self._lock:
            if self.descriptors:
                self._read_pipe()
            return self._stderr

    def stack(self) -> tuple[Frame, ...]:
        listener = StackListener()
        self._stack.seek(0)
        # A cell that enables faulthandler turns it back to standard error.
        listener.feed(self._stack.read(MAX_STACK_OUTPUT) or self.recent_stderr() or b"")
        return listener.stack()

    def cells(self, stack: tuple[Frame, ...]) -> Cells:
        self._journal.seek(0)
        return read_cells(self._journal, {frame.file for frame in stack})
