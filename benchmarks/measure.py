"""Shared parts. A benchmark is a module of `benchmarks.suites` with `run(scratch) -> Iterable[Result]`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

WILLRUN = (sys.executable, "-m", "willrun")


class BenchmarkError(Exception):
    """A command gave the wrong answer, so its speed means nothing."""


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    baseline: float
    against: str
    """What the baseline is."""
    target: float | None = None
    """The highest ratio that passes."""
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.value / self.baseline

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio > self.target


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """Peak resident memory."""
    output: str


@dataclass(frozen=True)
class Prepared:
    """A command, and what is done before each run of it. That is not timed."""

    prepare: Callable[[], None]
    command: Sequence[str]


def with_cache(folder: Path, *command: str) -> list[str]:
    """The command with willrun's cache in this folder. Benchmarks otherwise run without one."""
    return ["env", "-u", "WILLRUN_NO_CACHE", f"WILLRUN_CACHE_DIR={folder}", *command]


def side_by_side(
    *commands: Sequence[str] | Prepared, repeats: int = 3, statuses: Collection[int] = (0, 1, 3)
) -> list[Run]:
    """The fastest run of each command. They take turns, so that a busy spell falls on all alike."""
    rounds = [[_run(command, statuses) for command in commands] for _ in range(repeats)]
    return [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]


def _run(command: Sequence[str] | Prepared, statuses: Collection[int]) -> Run:
    if isinstance(command, Prepared):
        command.prepare()
        command = command.command
    # Not /dev/null: GNU grep notices it and stops at the first match.
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode not in statuses or text.startswith("Traceback"):
        raise BenchmarkError(f"{' '.join(command)} exited with status {process.returncode}: {text[-300:]}")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Run(seconds, usage.ru_utime + usage.ru_stime, megabytes, text)
