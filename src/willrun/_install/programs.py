"""Runs installers so that none outlives willrun's interest in it, and nothing that they print is shown raw."""

import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import unquote

from willrun._index.problems import redact
from willrun._model.errors import WillrunError

_STOPS = ("SIGINT", "SIGTERM", "SIGHUP")
_SECRET_NAME = re.compile(r"(?:PASSWORD|TOKEN|SECRET)S?(?![A-Z])")
_SHORTEST_SECRET = 4


class InstallError(WillrunError):
    """A change could not be made."""


class TooSlow(InstallError):
    """A program was stopped at its time limit."""


class Done(NamedTuple):
    status: int
    output: str
    errors: str


def hide_secrets(text: str, variables: Mapping[str, str]) -> str:
    """A server or a build may quote a password outside an address, so the known ones are also taken out by value."""
    secrets = {value for name, value in variables.items() if _SECRET_NAME.search(name)}
    for login in re.findall(r"://([^\s/]+)@", " ".join(variables.values())):
        secrets |= {login.rpartition(":")[2], unquote(login.rpartition(":")[2])}
    text = re.sub(r"(?<=/t/)[\w-]+(?=/)", "***", redact(text))  # conda's form of a token
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def run(words: Sequence[str], variables: Mapping[str, str], timeout: float | None = None) -> Done:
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
            raise TooSlow(f"{name} gave no answer in {timeout:g} s") from None
        finally:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        errors.seek(0)
        return Done(child.returncode, *(file.read().decode("utf-8", "replace") for file in (output, errors)))


def require(what: str, words: Sequence[str], variables: Mapping[str, str], timeout: float | None = None) -> str:
    """The program's output. If it fails, the error starts with `what` and quotes its complaint."""
    done = run(words, variables, timeout)
    if done.status == 0:
        return done.output
    text = hide_secrets(done.errors.strip() or done.output, variables)
    said = " ".join(re.sub(r"\x1b\[[\d;]*\w|[^\x20-\x7e]", " ", text).split())
    raise InstallError(f"{what}: {'...' * (len(said) > 400)}{said[-400:] or f'it exited with status {done.status}'}")


@contextmanager
def stopping_once() -> Iterator[Callable[[], None]]:
    """The first request to stop raises KeyboardInterrupt. Later ones are ignored, so that cleaning up can finish.

    It gives a function after which the first is ignored too.
    """
    armed = True

    def disarm() -> None:
        nonlocal armed
        armed = False

    def stop(*_: object) -> None:
        if armed:
            disarm()
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in _STOPS if threading.current_thread() is threading.main_thread()]
    former = {n: signal.signal(n, stop) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield disarm
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
