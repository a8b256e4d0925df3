"""Running the outside programs that build environments and judge them."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

TIMEOUT_SECONDS = 1800

# These change what an import loads or which kernels run, so a case has only the values that its recipe gives it.
_NOT_INHERITED = (
    "PYTHONPATH",
    "PYTHONHOME",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "GLIBC_TUNABLES",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
)


class ScoreboardError(Exception):
    """A case could not be read, built or measured. The message is one line."""


@dataclass(frozen=True)
class Command:
    """A command line and the variables to set for it."""

    arguments: Sequence[str | Path]
    variables: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        return " ".join([*settings, shlex.join(map(str, self.arguments))])

    def run(self, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        try:
            return subprocess.run(
                self.arguments,
                env={**inherited, **self.variables},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ScoreboardError(f"`{self}` did not finish in {TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise ScoreboardError(f"cannot run {self.arguments[0]}: {error.strerror}") from None


def require(name: str) -> str:
    """The path of a program on PATH."""
    path = shutil.which(name)
    if path is None:
        raise ScoreboardError(f"{name} is not on PATH")
    return path


def build_step(program: str | Path, *arguments: str | Path) -> None:
    """Run one step of a build, at low priority."""
    done = Command([require("nice"), require(str(program)), *arguments]).run()
    if done.returncode != 0:
        # Installers spread their reason over several lines.
        reason = " ".join((done.stderr.strip() or done.stdout).split())[-400:]
        raise ScoreboardError(f"{Path(program).name} exited {done.returncode}: {reason}")


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    """The signal that killed a process, or else the last line it printed."""
    if done.returncode < 0:
        return signal.strsignal(-done.returncode) or f"signal {-done.returncode}"
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    return lines[-1].strip() if lines else f"exit {done.returncode}"
