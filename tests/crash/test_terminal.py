"""Interactive programs under `willrun run`, in a real pseudo-terminal."""

import os
import select
import subprocess
import sys
import termios
import time
from fcntl import ioctl

import pytest

from tests.support.cli import COMMAND
from tests.support.tools import tool

CURSES = """
import curses
def main(screen):
    screen.addstr("ready"); screen.refresh()
    return screen.getkey()
print("got", curses.wrapper(main))
"""


class Session:
    def __init__(self, words, home):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (24, 80))
        self.modes, self.seen = termios.tcgetattr(self.slave), b""
        self.process = subprocess.Popen(
            [*COMMAND, "run", *words],
            env={"PATH": os.environ["PATH"], "TERM": "xterm", "HOME": str(home), "PYTHON_BASIC_REPL": "1"},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: ioctl(0, termios.TIOCSCTTY, 0),
        )

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text.encode() not in self.seen:
            assert time.monotonic() < deadline, self.seen
            if select.select([self.master], [], [], 0.1)[0]:
                self.seen += os.read(self.master, 4096)
        self.seen = self.seen.partition(text.encode())[2]

    def converse(self, *turns):
        """Type each answer once its prompt has appeared, and return the exit status."""
        try:
            for prompt, keys in turns:
                self.expect(prompt)
                os.write(self.master, keys.encode())
            status = self.process.wait(60)
            assert termios.tcgetattr(self.slave) == self.modes
            return status
        finally:
            self.process.kill()
            os.close(self.master)
            os.close(self.slave)


@pytest.mark.parametrize("flags", [[], ["--no-trace"]])
def test_less_gets_its_keys(tmp_path, flags):
    session = Session([*flags, "--", "sh", "-c", f"seq 500 | {tool('less')}"], tmp_path)
    assert session.converse(("23", "G"), ("(END)", "q")) == 0


def test_a_prompt_works_after_its_pager(tmp_path):
    tool("less")
    session = Session(["--", sys.executable, "-q"], tmp_path)
    turns = [(">>> ", "help(str)\n"), ("class str", "q"), (">>> ", "6 * 7\n"), ("6 * 7", ""), ("42", "exit()\n")]
    assert session.converse(*turns) == 0


def test_a_pager_that_is_killed_leaves_the_terminal_usable(tmp_path):
    code = "import os, tty; tty.setraw(2); print('raw'); os.read(2, 1); os.kill(os.getpid(), 15)"
    assert Session(["--", sys.executable, "-c", code], tmp_path).converse(("raw", "x")) == 143


def test_pdb_takes_commands(tmp_path):
    session = Session(["--", sys.executable, "-c", "x = 21; breakpoint(); pass"], tmp_path)
    assert session.converse(("(Pdb)", "p x * 2\n"), ("42", "c\n")) == 0


def test_a_curses_program_gets_its_key(tmp_path):
    assert Session(["--", sys.executable, "-c", CURSES], tmp_path).converse(("ready", "k"), ("got k", "")) == 0
