"""Runs the command as a user would."""

import json
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple

COMMAND = (sys.executable, "-m", "willrun")
# What the interpreter itself may need in order to start.
_KEPT = ("PATH", "SYSTEMROOT", "TMPDIR", "PYTHONPYCACHEPREFIX")


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout.startswith("{"), f"exit {self.status}, no JSON: {self.stdout}{self.stderr}"
        return json.loads(self.stdout)


def variables(home, env=None):
    """`env` adds variables, or with None takes them away."""
    kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
    wanted = {**kept, "HOME": home, "LANG": "C.UTF-8", "WILLRUN_TRACEBACK": "1", **(env or {})}
    return {name: str(value) for name, value in wanted.items() if value is not None}


def require_no_bug(said, args):
    """The command of `run` may have a traceback of its own."""
    assert "a bug in willrun" not in said, said
    assert "Traceback (most recent call last)" not in said or "run" in args, said


def willrun(*args, env=None, cwd=None, stdin=None, command=COMMAND, timeout=300):
    """Run in a subprocess with an empty home folder, which is also the default `cwd`. `env` adds variables.

    `command` replaces the way willrun is started, for instance to put an emulator in front.
    """
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [str(word) for word in (*command, *args)],
            env=variables(home, env),
            cwd=cwd or home,
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )
    require_no_bug(done.stderr, args)
    return Result(done.returncode, done.stdout, done.stderr)
