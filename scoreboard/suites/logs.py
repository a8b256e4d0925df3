"""What does an excerpt of a bug report show? The answers are model-labelled, and the list is given with --cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.product import reading_report, willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.tools import Command, ScoreboardError


@dataclass(frozen=True)
class LogCase:
    id: str
    text: str
    causes: Sequence[str]
    """The main cause, then others that are accepted. `none` is no compatibility problem."""
    path: Path

    @property
    def expected(self) -> str:
        return " or ".join(self.causes)

    def build(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(self.text.encode("utf-8", "replace"))

    def commands(self) -> list[Command]:
        return [willrun("explain", self.path)]

    def measure(self) -> str | None:
        raise ScoreboardError("labels have no oracle")

    def score(self) -> Score:
        done = self.commands()[0].run()
        with reading_report(done) as report:
            faults = [found for found in report["findings"] if found["severity"] != "note"]
        failed = any(found["severity"] == "error" for found in faults)
        if done.returncode != (1 if failed else 3):
            raise ScoreboardError(f"exit {done.returncode} does not agree with the report")
        cause, summary = (faults[0]["cause"], faults[0]["summary"]) if faults else ("none", "")
        return Score(cause in self.causes, cause, summary, false_alarm=failed and list(self.causes) == ["none"])


def parse(row: dict[str, Any], cache: Cache) -> LogCase:
    return LogCase(row["id"], row["text"], row["causes"], cache.path / "logs" / f"{row['id']}.txt")


def targets(scored: Sequence[tuple[LogCase, Score]]) -> list[Target]:
    harmless = [score for case, score in scored if list(case.causes) == ["none"]]
    right = sum(score.right for _, score in scored)
    return [
        Target("The first error or warning has an accepted cause", right, len(scored), Fraction(9, 10)),
        Target(
            "No error where there is no fault", sum(s.answered and not s.false_alarm for s in harmless), len(harmless)
        ),
    ]


SUITE = Suite("logs", parse, targets)
