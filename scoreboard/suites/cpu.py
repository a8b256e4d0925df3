"""Which is the weakest CPU that runs a package? The oracle is qemu, which raises SIGILL as that CPU would."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.environment import Environment, Recipe
from scoreboard.product import Answer, ask, import_options, willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.tools import Command, ScoreboardError, last_words, require

CPUS = ("Conroe", "Westmere", "SandyBridge", "Haswell")
NO_CPU = "none of the four"


@dataclass(frozen=True)
class CpuCase:
    id: str
    environment: Environment
    imports: Sequence[str]
    code: str
    """Ordinary use of the package. It does not reach every function, so `weakest_cpu` is a lower bound."""
    weakest_cpu: str

    @property
    def expected(self) -> str:
        return self.weakest_cpu

    def build(self) -> None:
        self.environment.build()

    def commands(self) -> list[Command]:
        python = self.environment.python
        return [willrun("check", "--python", python, "--cpu", cpu, *import_options(self.imports)) for cpu in CPUS]

    def score(self) -> Score:
        return judge(self.weakest_cpu, dict(zip(CPUS, map(ask, self.commands()), strict=True)))

    def measure(self) -> str | None:
        qemu = require("qemu-x86_64")
        python: list[str | Path] = [self.environment.python, "-c", self.code]
        # The scratch folder takes core files, and the bytecode that the native run compiles for the slow emulated ones.
        with tempfile.TemporaryDirectory() as scratch:
            variables = {"PYTHONPYCACHEPREFIX": scratch, "PYTHONDONTWRITEBYTECODE": "", "TMPDIR": scratch}
            native = Command(python, variables).run(Path(scratch))
            runs = (Command([qemu, "-cpu", cpu, *python], variables).run(Path(scratch)) for cpu in CPUS)
            weakest = next((cpu for cpu, done in zip(CPUS, runs, strict=True) if done.returncode == 0), NO_CPU)
        if weakest == NO_CPU and native.returncode != 0:
            raise ScoreboardError(f"the code also fails without qemu: {last_words(native)}")
        return None if weakest == self.weakest_cpu else weakest


def judge(weakest_cpu: str, answers: Mapping[str, Answer]) -> Score:
    """Score willrun's answer for each of the CPUs."""
    got = next((cpu for cpu in CPUS if answers[cpu].status == 0), NO_CPU)
    refused = [cpu for cpu in CPUS[CPUS.index(weakest_cpu) :] if answers[cpu].status != 0]
    alarms = [cpu for cpu in refused if answers[cpu].status == 1]
    # "Could not tell" on a CPU that is too weak is no right answer either.
    unsure = [cpu for cpu in CPUS[: CPUS.index(weakest_cpu)] if answers[cpu].status not in (0, 1)]
    detail = next((f"{cpu}: {answers[cpu]}. {answers[cpu].summary}" for cpu in alarms or refused or unsure), "")
    return Score(got == weakest_cpu and not unsure, got, detail, false_alarm=bool(alarms))


def parse(row: dict[str, Any], cache: Cache) -> CpuCase:
    if row["weakest_cpu"] not in CPUS:
        raise ValueError(f"weakest_cpu must be one of {', '.join(CPUS)}")
    environment = Environment(row["id"], Recipe.take_from(row), cache)
    return CpuCase(environment=environment, **row)


def targets(scored: Sequence[tuple[CpuCase, Score]]) -> list[Target]:
    scores = [score for _, score in scored]
    quiet = sum(score.answered and not score.false_alarm for score in scores)
    return [
        Target("The right weakest CPU", sum(score.right for score in scores), len(scores), Fraction(19, 21)),
        Target("No error on a CPU where the case ran", quiet, len(scores)),
    ]


SUITE = Suite("cpu", parse, targets)
MORE = Suite("cpu-more", parse, targets)
