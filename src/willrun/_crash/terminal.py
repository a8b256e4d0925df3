"""A second terminal that stands in for standard error, so that a command's errors can be read on their way."""

import fcntl
import os
import termios
import threading
import time
from contextlib import suppress
from typing import Any

_OUTPUT_MODES, _LOCAL_MODES = 1, 3
"""Positions in the list that `tcgetattr` gives."""
_GRACE = 0.02
"""Seconds for which a key is left to a program that reads the real terminal."""


class StandInTerminal:
    """A pseudo-terminal with the size and modes of the real one at descriptor 2.

    Pagers read their keys from the terminal of standard error. So while a program has switched this one to reading
    single keys, the real one is switched too, and what is typed there is passed on.
    """

    def __init__(self) -> None:
        self.master, self.slave = os.openpty()
        modes = termios.tcgetattr(2)
        modes[_OUTPUT_MODES] &= ~termios.OPOST  # The real terminal does that.
        termios.tcsetattr(self.slave, termios.TCSANOW, modes)
        self._at_rest = self._followed = termios.tcgetattr(self.master)
        self._saved: list[Any] | None = None
        """The real terminal's own modes, while it has those of this one."""
        self._lock = threading.Lock()
        self._released = False
        self._keyboard = _open_keyboard()
        self.resize()

    def resize(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))

    def follow_modes(self) -> None:
        """Give the real terminal the modes that a program has set on this one, or its own again."""
        with self._lock, suppress(OSError, termios.error):
            if self._released or (modes := termios.tcgetattr(self.master)) == self._followed or _in_background():
                return
            self._followed = list(modes)
            if modes[_LOCAL_MODES] & termios.ICANON or modes == self._at_rest:
                self._restore()
                return
            self._saved = self._saved or termios.tcgetattr(2)
            modes[_OUTPUT_MODES] = self._saved[_OUTPUT_MODES]
            modes[_LOCAL_MODES] &= ~termios.ECHO  # This one echoes, if the program wants that.
            termios.tcsetattr(2, termios.TCSANOW, modes)

    @property
    def keyboard(self) -> int | None:
        """The descriptor to wait on for keys, while a program may want them."""
        return self._keyboard if self._saved and not _in_background() else None

    def pass_keys(self) -> None:
        """A curses program may set the modes here and read standard input, so only the keys that it leaves go on."""
        time.sleep(_GRACE)
        self.follow_modes()
        if (keyboard := self.keyboard) is not None:
            with suppress(OSError):
                os.write(self.master, os.read(keyboard, 1024))

    def release(self) -> None:
        """Leave the real terminal as it was, even if the program died with its own modes set."""
        with self._lock:
            if not self._released and self._keyboard is not None:
                os.close(self._keyboard)
            self._released = True
            with suppress(termios.error):
                self._restore()

    def _restore(self) -> None:
        saved, self._saved = self._saved, None
        if saved:
            termios.tcsetattr(2, termios.TCSANOW, saved)


def _open_keyboard() -> int | None:
    """A descriptor of its own for the real terminal, since making a shared one non-blocking would affect others."""
    for path in ("/proc/self/fd/2", "/dev/tty"):
        with suppress(OSError):
            return os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    return None


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(2) != os.getpgrp()
    except OSError:  # It is not the controlling terminal, so job control does not apply.
        return False
