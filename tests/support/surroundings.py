"""Bad surroundings for the command: things that stand where a file should, no privileges, and a real terminal."""

import fcntl
import os
import stat
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

from tests.support.cli import COMMAND, Result, require_no_bug, variables

# Root reads every file by two capabilities. Without them it obeys the modes as any user does, and can still reach an
# interpreter in its own home folder.
_WITHOUT_PRIVILEGES = """
import ctypes, os, sys
for capability in (1, 2) if os.geteuid() == 0 else ():
    assert ctypes.CDLL(None).prctl(24, capability, 0, 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""
UNPRIVILEGED = (sys.executable, "-IS", "-c", _WITHOUT_PRIVILEGES, *COMMAND)

OBSTACLES = {
    "loop": lambda path: path.symlink_to(path.name),
    "dangling": lambda path: path.symlink_to("nowhere"),
    "fifo": os.mkfifo,
    "socket": lambda path: os.mknod(path, stat.S_IFSOCK | 0o600),
    "device": lambda path: path.symlink_to("/dev/zero"),
    "unreadable": lambda path: path.touch(0),
    "closed folder": lambda path: path.mkdir(0),
}


def obstruct(path, kind):
    """Put an obstacle in the place of a file or folder, which is moved out of the way."""
    path = Path(path)
    if kind == "unreadable" and path.exists():
        path.chmod(0)
        return path
    if os.path.lexists(path):
        path.rename(path.with_name(f".{path.name}~"))
    OBSTACLES[kind](path)
    return path


def on_terminal(*args, columns=80, env=None, cwd):
    """Run with a pseudo-terminal for all three streams. Everything shown is in `stdout`."""
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = variables(cwd, {"TERM": "xterm", **(env or {})})
    words = [*COMMAND, *map(str, args)]
    with subprocess.Popen(words, stdin=slave, stdout=slave, stderr=slave, env=environment, cwd=cwd) as process:
        os.close(slave)
        shown = b""
        with suppress(OSError):  # A terminal's end reads as an error.
            while data := os.read(master, 1 << 16):
                shown += data
    os.close(master)
    text = shown.decode(errors="surrogateescape").replace("\r\n", "\n")
    require_no_bug(text, args)
    return Result(process.returncode, text, "")
