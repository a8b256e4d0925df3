"""Runs installers, leaves none of their processes behind, and cleans what they print before it is shown."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from willrun._fix.installers.secrets import hide_secrets
from willrun._model.errors import WillrunError


class InstallError(WillrunError):
    """A change could not be made."""


class ProgramTimeoutError(InstallError):
    """A program was stopped at its time limit."""


class ProgramResult(NamedTuple):
    """The exit status of a program, and what it printed."""

    status: int
    output: str
    errors: str


def run(words: Sequence[str], variables: Mapping[str, str], timeout: float | None = None) -> ProgramResult:
    """Run a program, and end whatever it leaves running."""
    name = os.path.basename(words[0])
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            child = subprocess.Popen(
                words,
                env={**variables, "PYTHONDONTWRITEBYTECODE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
                close_fds=False,  # It holds a backup's lock too, in case it outlives a willrun that is killed.
            )
        except OSError as error:
            raise InstallError(f"{name} could not be started: {error.strerror}") from error
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise ProgramTimeoutError(f"{name} gave no answer in {timeout:g} s") from None
        finally:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        errors.seek(0)
        return ProgramResult(child.returncode, *(file.read().decode("utf-8", "replace") for file in (output, errors)))


def run_checked(what: str, words: Sequence[str], variables: Mapping[str, str]) -> None:
    """Run a program. If it fails, the error starts with `what` and quotes its complaint."""
    done = run(words, variables)
    if done.status == 0:
        return
    text = hide_secrets(done.errors.strip() or done.output, variables)
    said = " ".join(re.sub(r"\x1b\[[\d;]*\w|[^\x20-\x7e]", " ", text).split())
    said = f"...{said[-400:]}" if len(said) > 400 else said
    raise InstallError(f"{what}: {said or f'it exited with status {done.status}'}")
