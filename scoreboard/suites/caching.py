"""Does the cache change an answer? A package is taken out of a real environment and put back, between checks."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.product import ask_for_report, willrun
from scoreboard.suite import DerivedCase, Score, Suite, Target
from scoreboard.suites import imports
from scoreboard.tools import Command


@dataclass(frozen=True)
class CacheCase(DerivedCase[imports.ImportCase]):
    """An everyday environment. The oracle is `check --no-cache`."""

    @property
    def expected(self) -> str:
        return "the same reports"

    def commands(self) -> list[Command]:
        return []  # They name a copy, which exists only while the case is scored.

    def score(self) -> Score:
        """The cache starts from the environment without the package, so its walks are joined by new ones."""
        environment = self.broken.environment
        with tempfile.TemporaryDirectory(dir=environment.cache.path) as scratch:
            venv = environment.copy_venv(scratch)
            site = venv / environment.site.relative_to(environment.venv)
            packages = sorted(distributions(path=[str(site)]), key=lambda package: package.name)
            package = random.Random(self.id).choice(packages)
            name, tops = package.name, {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}

            def report(*flags: str) -> dict[str, Any]:
                variables = {"WILLRUN_CACHE_DIR": f"{scratch}/cache", "WILLRUN_NO_CACHE": ""}
                return ask_for_report(willrun("check", "--python", venv / "bin/python", *flags, variables=variables))[1]

            with _taken_out(site, tops, Path(scratch)):
                without = report()
            if report() != report("--no-cache"):
                return Score(False, f"another report after installing {name}")
            with _taken_out(site, tops, Path(scratch)):
                if report() != without:
                    return Score(False, f"another report after removing {name}")
        return Score(True, f"the same with and without {name}")


@contextmanager
def _taken_out(site: Path, names: set[str], aside: Path) -> Iterator[None]:
    moved = [(site / name).rename(aside / f"{name}.aside") for name in names if (site / name).exists()]
    yield
    for path in moved:
        path.rename(site / path.stem)


def parse(row: dict[str, Any], cache: Cache) -> CacheCase:
    return CacheCase(imports.parse("plain", row, cache))


def targets(scored: Sequence[tuple[CacheCase, Score]]) -> list[Target]:
    return [Target("The cache changes no report", sum(score.right for _, score in scored), len(scored))]


SUITE = Suite("cache", parse, targets, case_list="imports")
