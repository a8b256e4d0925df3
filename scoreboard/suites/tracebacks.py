"""Does `explain --python`, given a broken environment's real traceback, name the cause that `check` names?"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.product import ask, willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.suites import loader
from scoreboard.tools import Command


@dataclass(frozen=True)
class TracebackCase:
    """A case of the loader suite whose import fails."""

    broken: loader.LoaderCase
    expected: str = "the cause that `check` names"

    @property
    def id(self) -> str:
        return self.broken.id

    def build(self) -> None:
        self.broken.build()

    def commands(self) -> list[Command]:
        return [*self.broken.commands(), self._explain("TRACEBACK")]

    def measure(self) -> str | None:
        return self.broken.measure()

    def score(self) -> Score:
        checked = ask(self.broken.commands()[0])
        with tempfile.TemporaryDirectory() as scratch:
            traceback = Path(scratch, "traceback.txt")
            traceback.write_text(self.broken.real_import().stderr, encoding="utf-8")
            explained = ask(self._explain(str(traceback)))
        same = explained.cause is not None and explained.cause == checked.cause
        return Score(same, str(explained), f"check: {checked}. {explained.summary}")

    def _explain(self, path: str) -> Command:
        return willrun("explain", path, *self.broken.environment_flags(), variables=self.broken.expanded_variables())


def parse(row: dict[str, Any], cache: Cache) -> TracebackCase | None:
    case = loader.parse(row, cache)
    return TracebackCase(case) if case.cause and case.imports else None


def targets(scored: Sequence[tuple[TracebackCase, Score]]) -> list[Target]:
    return [Target("The same cause as `check`", sum(score.right for _, score in scored), len(scored))]


SUITE = Suite("tracebacks", parse, targets, case_list="loader")
