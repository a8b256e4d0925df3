"""Passes a command's output on unchanged, and shows each piece to a listener on the way."""

import fcntl
import os
import select
import termios
import threading
from contextlib import suppress

from willrun._crash.ending import Listener

_PIECE = 1 << 16
_MAX_BUFFERED = 2 << 20
"""More than a pipe holds. Whatever arrives beyond this after the command's end comes from something else."""


class Relay:
    """Copies standard error, and standard output unless it is a terminal, whose modes a program may set."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._routes: dict[int, int] = {}
        self._terminals: dict[int, int] = {}
        self.ends: dict[int, int] = {}
        """For each of the command's descriptors that is replaced, the one to put in its place."""
        for descriptor in (2, 1):
            with suppress(OSError):
                self._add(descriptor)
        self._wake, self._waker = os.pipe()
        self._thread = threading.Thread(target=self._copy, args=([self._wake],), daemon=True)

    def _add(self, descriptor: int) -> None:
        os.fstat(descriptor)
        if not os.isatty(descriptor):
            if descriptor == 1 and 2 in self.ends and os.path.sameopenfile(1, 2):
                self.ends[1] = self.ends[2]  # One pipe keeps the order of the two.
            else:
                source, self.ends[descriptor] = os.pipe()
                self._routes[source] = descriptor
        elif descriptor == 2:
            source, self.ends[2] = os.openpty()
            modes = termios.tcgetattr(2)
            modes[1] &= ~termios.OPOST  # The real terminal does that.
            termios.tcsetattr(self.ends[2], termios.TCSANOW, modes)
            self._routes[source] = self._terminals[source] = 2
            self.resize()

    def resize(self) -> None:
        for source, terminal in self._terminals.items():
            with suppress(OSError):
                fcntl.ioctl(source, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))

    def start(self) -> None:
        for end in set(self.ends.values()):
            os.close(end)
        self._thread.start()

    def _copy(self, until: list[int]) -> None:
        while self._routes:
            ready = select.select([*self._routes, *until], [], [])[0]
            if any(source in until for source in ready):
                return
            for source in ready:
                self._move(source)

    def _move(self, source: int) -> int:
        data, destination = b"", self._routes[source]
        with suppress(OSError):  # A terminal's end reads as an error.
            data = os.read(source, _PIECE)
        if not data or not _write(destination, data):
            # If the reader has gone, the command finds that out as it would have anyway.
            del self._routes[source]
            self._terminals.pop(source, None)
            os.close(source)
        self._listener(destination, data)
        return len(data)

    def finish(self) -> None:
        """Pass on what the command left. If something that it started still writes, a copier stays until that ends."""
        os.write(self._waker, b".")
        self._thread.join()
        for source in list(self._routes):
            moved = 0
            while source in self._routes and moved < _MAX_BUFFERED and select.select([source], [], [], 0.02)[0]:
                moved += self._move(source)
        if self._routes and not os.fork():
            try:
                self._listener = lambda *_: None
                for unused in {0, 1, 2} - set(self._routes.values()):
                    os.close(unused)
                self._copy([])
            finally:
                os._exit(0)
        for descriptor in (*self._routes, self._wake, self._waker):
            os.close(descriptor)


def _write(descriptor: int, data: bytes) -> bool:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            return False
    return True
