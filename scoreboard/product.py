"""willrun as its users meet it: a command, an exit status and a JSON report."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from scoreboard.tools import Command, ScoreboardError, last_words

_STATUS_OF_VERDICT = {"runs": 0, "fails": 1, "unknown": 3}


@dataclass(frozen=True)
class Answer:
    status: int
    cause: str | None = None
    """The cause of the first error."""
    summary: str = ""
    """That error's summary, or else why a file was skipped."""

    def __str__(self) -> str:
        return f"exit {self.status}" + (f", {self.cause}" if self.cause else "")


def willrun(*arguments: str | Path, variables: Mapping[str, str] | None = None) -> Command:
    """A command line for the willrun that is installed beside this interpreter."""
    script = shutil.which("willrun", path=sysconfig.get_path("scripts"))
    program = [script] if script else [sys.executable, "-m", "willrun"]
    return Command([*program, *arguments, "--format", "json"], variables or {})


def import_options(modules: Iterable[str]) -> list[str]:
    return [word for module in modules for word in ("--import", module)]


@contextmanager
def reading_report(done: CompletedProcess[str]) -> Iterator[Any]:
    """What willrun printed. If that is not JSON, or lacks what the block reads of it, there is no answer."""
    try:
        yield json.loads(done.stdout)
    except (ValueError, KeyError, TypeError):
        raise ScoreboardError(f"exit {done.returncode} without a report: {last_words(done)}") from None


def ask(command: Command) -> Answer:
    return ask_for_report(command)[0]


def ask_for_report(command: Command) -> tuple[Answer, dict[str, Any]]:
    """Run willrun. A traceback also exits 1, so a status counts only with a report that agrees with it."""
    done = command.run()
    with reading_report(done) as report:
        status = _STATUS_OF_VERDICT[report["verdict"]]
        errors = [(each["cause"], each["summary"]) for each in report["findings"] if each["severity"] == "error"]
        skipped = [f"skipped {each['file']}: {each['reason']}" for each in report.get("skipped", [])]
    if status != done.returncode:
        raise ScoreboardError(f"exit {done.returncode} with the verdict {report['verdict']}")
    answer = Answer(status, *errors[0]) if errors else Answer(status, summary=skipped[0] if skipped else "")
    return answer, report
