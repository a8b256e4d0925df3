"""Does an import load, and if not, why? The oracle is the real import, under the real loader."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from scoreboard.cache import Cache
from scoreboard.environment import Environment, Recipe
from scoreboard.product import Answer, ask, import_options, willrun
from scoreboard.suite import Score, Suite, Target
from scoreboard.tools import Command, ScoreboardError, last_words, require


@dataclass(frozen=True)
class ForeignLoader:
    """Another glibc, started through its own loader. willrun is told only the version."""

    glibc: str
    program: str
    library_path: Sequence[str]


@dataclass(frozen=True)
class LoaderCase:
    """An environment and the way it is started. Paths and variables may use `$WORK` and `$SITE`."""

    id: str
    environment: Environment
    imports: Sequence[str] = ()
    programs: str | None = None
    """A folder of programs to check, in place of imports. Such cases have a target of their own."""
    interpreter: str = "$WORK/env/bin/python"
    chroot: bool = False
    """The interpreter and the variables refer to the inside of the recipe's Debian root."""
    loader: ForeignLoader | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    cause: str | None = None
    """None for a case that works."""
    also: Sequence[str] = ()
    """Further faults that are really there, and count as the cause."""
    error: str | None = None
    """The last line that the import prints."""
    first_error: str | None = None
    """The earlier or discarded error that `cause` rests on, where the last line does not show it."""

    @property
    def expected(self) -> str:
        return f"exit 1, {' or '.join(dict.fromkeys([self.cause, *self.also]))}" if self.cause else "exit 0"

    def build(self) -> None:
        self.environment.build()

    def commands(self) -> list[Command]:
        target = [self.environment.expand(self.programs)] if self.programs else self.environment_flags()
        return [willrun("check", *target, *import_options(self.imports), variables=self.expanded_variables())]

    def environment_flags(self) -> list[str]:
        flags = ["--root", str(self.environment.root)] if self.chroot else []
        flags += ["--python", self.environment.expand(self.interpreter)]
        return [*flags, "--glibc", self.loader.glibc] if self.loader else flags

    def score(self) -> Score:
        return self.judge(ask(self.commands()[0]))

    def judge(self, answer: Answer) -> Score:
        if self.cause is None:
            return Score(answer.status == 0, str(answer), answer.summary, false_alarm=answer.status == 1)
        return Score(answer.status == 1 and answer.cause in (self.cause, *self.also), str(answer), answer.summary)

    def measure(self) -> str | None:
        error = self._link_error(self.programs) if self.programs else self._import_error()
        # The same outcome for another reason would make the recorded cause wrong, so the message must match too.
        if error == (self.error and self.environment.expand(self.error)):
            return None
        return error or "it works"

    def expanded_variables(self) -> dict[str, str]:
        return {name: self.environment.expand(value) for name, value in self.variables.items()}

    def _import_error(self) -> str | None:
        done = self.real_import()
        return last_words(done) if done.returncode else None

    def real_import(self) -> CompletedProcess[str]:
        expand = self.environment.expand
        launcher = [require("chroot"), str(self.environment.root)] if self.chroot else []
        if self.loader:
            path = expand(":".join(self.loader.library_path))
            launcher += [expand(self.loader.program), "--inhibit-cache", "--library-path", path]
        python = [expand(self.interpreter), "-B", "-c", f"import {', '.join(self.imports)}"]
        with tempfile.TemporaryDirectory() as scratch:
            return Command([*launcher, *python], self.expanded_variables()).run(Path(scratch))

    def _link_error(self, folder: str) -> str | None:
        """Have the real loader bind every symbol of every program, which it can do without starting them."""
        programs = [path for path in sorted(Path(self.environment.expand(folder)).glob("*")) if _is_elf_program(path)]
        if not programs:
            raise ScoreboardError(f"no programs in {folder}")
        for program in programs:
            done = Command(
                [require("ldd"), "-r", program.resolve()], {**self.expanded_variables(), "LC_ALL": "C"}
            ).run()
            for line in (done.stdout + done.stderr).splitlines():
                if "not found" in line or "undefined symbol" in line:
                    return f"{program.name}: {line.strip()}"
        return None


def _is_elf_program(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def parse(row: dict[str, Any], cache: Cache) -> LoaderCase:
    if bool(row.get("imports")) == bool(row.get("programs")):
        raise ValueError(f"{row['id']} needs either imports or programs")
    environment = Environment(row["id"], Recipe.take_from(row), cache)
    loader = ForeignLoader(**row.pop("loader")) if "loader" in row else None
    return LoaderCase(environment=environment, loader=loader, **row)


def targets(scored: Sequence[tuple[LoaderCase, Score]]) -> list[Target]:
    imports = [score.right for case, score in scored if case.imports]
    working = [score.right for case, score in scored if case.imports and case.cause is None]
    programs = [score.right for case, score in scored if case.programs]
    return [
        Target("The right verdict and cause", sum(imports), len(imports), Fraction(55, 59)),
        Target("Working environments pass", sum(working), len(working)),
        Target("Folders of programs", sum(programs), len(programs)),
    ]


SUITE = Suite("loader", parse, targets)
