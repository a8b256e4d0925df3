"""Passes a command's output on unchanged, and shows each piece to a listener on the way."""

import os
import select
import threading
from contextlib import suppress

from willrun._crash.ending import Listener, lost_output
from willrun._crash.terminal import StandInTerminal

_PIECE = 1 << 16
_MAX_BUFFERED = 2 << 20
"""More than a pipe holds. Whatever arrives beyond this after the command's end comes from something else."""
_POLL = 0.05
"""Seconds between looks at the terminal's modes, whose change gives no event."""


class Relay:
    """Copies standard error, and standard output unless it is a terminal, whose modes a program may set."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._routes: dict[int, int] = {}
        self._terminal: StandInTerminal | None = None
        self.lost: str | None = None
        """Why some of the output could not be written, if so."""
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
            self._terminal = StandInTerminal()
            self.ends[2], self._routes[self._terminal.master] = self._terminal.slave, 2

    def resize(self) -> None:
        if terminal := self._terminal:
            terminal.resize()

    def follow_modes(self) -> None:
        """Bring the real terminal into step with the command's. Any thread may call it."""
        if terminal := self._terminal:
            terminal.follow_modes()

    def start(self) -> None:
        for end in set(self.ends.values()):
            os.close(end)
        self._thread.start()

    def _copy(self, until: list[int]) -> None:
        while self._routes:
            self.follow_modes()
            terminal = self._terminal
            keyboard = terminal.keyboard if terminal else None
            sources = [*self._routes, *until] if keyboard is None else [*self._routes, *until, keyboard]
            ready = select.select(sources, [], [], _POLL if terminal else None)[0]
            if any(source in until for source in ready):
                return
            for source in ready:
                if source in self._routes:
                    self._move(source)
                elif terminal:
                    terminal.pass_keys()

    def _move(self, source: int) -> int:
        data, destination = b"", self._routes[source]
        with suppress(OSError):  # A terminal's end reads as an error.
            data = os.read(source, _PIECE)
        if not data or not self._deliver(source, data):
            if self._terminal and source == self._terminal.master:
                self._release_terminal()
            del self._routes[source]
            os.close(source)
        self._listener(destination, data)
        return len(data)

    def _deliver(self, source: int, data: bytes) -> bool:
        """Write the data. False if the command should find its output closed from now on."""
        destination = self._routes[source]
        try:
            _write(destination, data)
        except ConnectionError:  # The reader has gone, and the command finds that out as it would have anyway.
            return False
        except OSError as error:
            only_errors = destination == 2 and self.ends.get(1) != self.ends[2]
            self.lost = self.lost or lost_output(2 if only_errors else 1, error)
            # Most programs go on when a warning cannot be written, and a closed pipe would kill them.
            return only_errors
        return True

    def _release_terminal(self) -> None:
        terminal, self._terminal = self._terminal, None
        if terminal:
            terminal.release()

    def finish(self) -> None:
        """Pass on what the command left. If something that it started still writes, a copier stays until that ends."""
        os.write(self._waker, b".")
        self._thread.join()
        self._release_terminal()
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


def _write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
