"""Does the first fix work? It is pasted into a copy of the environment, and the oracle is the real import."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.environment import Environment, Recipe
from scoreboard.product import willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.tools import Command, ScoreboardError, last_words, require

NO_FIX = "no checked fix"


@dataclass(frozen=True)
class FixCase:
    id: str
    environment: Environment
    code: str
    """It fails before the fix, and must run after it."""
    cpu: str | None = None
    """QEMU's name. The code runs on this CPU."""
    gpu: str | None = None
    first: str | None = None
    """What the fix must install, where only one answer is right."""
    fixable: bool = True
    most_downloads: int | None = None
    """Of the package at fault."""

    @property
    def expected(self) -> str:
        return (self.first or "a fix that works") if self.fixable else NO_FIX

    def build(self) -> None:
        self.environment.build()

    def commands(self) -> list[Command]:
        return [self._fix(self.environment.python)]

    def _fix(self, python: Path) -> Command:
        machine = [*(("--cpu", self.cpu) if self.cpu else ()), *(("--gpu", self.gpu) if self.gpu else ())]
        return willrun("fix", "--python", python, "--shell", "posix", *machine)

    def _failure(self, python: Path, scratch: str) -> str | None:
        emulator = [require("qemu-x86_64"), "-cpu", self.cpu] if self.cpu else []
        done = Command([*emulator, python, "-B", "-c", self.code]).run(Path(scratch))
        return last_words(done) if done.returncode else None

    def measure(self) -> str | None:
        with tempfile.TemporaryDirectory() as scratch:
            return None if self._failure(self.environment.python, scratch) else "it runs without a fix"

    def score(self) -> Score:
        with tempfile.TemporaryDirectory(dir=self.environment.cache.path) as scratch:
            python = self.environment.copy_venv(scratch) / "bin/python"
            done = self._fix(python).run()
            try:
                report = json.loads(done.stdout)
                error = next(finding for finding in report["findings"] if finding["severity"] == "error")
            except (ValueError, KeyError, StopIteration):
                raise ScoreboardError(f"exit {done.returncode} without an error to fix: {last_words(done)}") from None
            fix = error["fixes"][0]
            if fix["checked"] == "advice":
                invented = any(each["requirements"] for each in error["fixes"])
                return Score(not self.fixable and not invented and done.returncode == 1, NO_FIX, fix["summary"])
            got = fix["requirements"][0]
            pasted = Command(["sh", "-c", fix["command"]]).run()
            failure = last_words(pasted) if pasted.returncode else self._failure(python, scratch)
        count = sum(name.startswith(f"{error['package'].replace('-', '_')}-") for name in report["downloads"])
        as_recorded = self.fixable and self.first in (None, got) and count <= (self.most_downloads or count)
        right = as_recorded and failure is None and done.returncode == 0
        return Score(right, got, failure or f"{count} wheels of {error['package']} were read")


def parse(row: dict[str, Any], cache: Cache) -> FixCase:
    environment = Environment(row["id"], Recipe.take_from(row), cache)
    return FixCase(environment=environment, **row)


def targets(scored: Sequence[tuple[FixCase, Score]]) -> list[Target]:
    return [Target("The first fix works, or there is none", sum(score.right for _, score in scored), len(scored))]


SUITE = Suite("fix", parse, targets)
