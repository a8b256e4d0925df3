"""`check` against the import that it vouches for: the first time, after a small install, and with nothing changed."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from benchmarks.environments import CPU_STACK, environment_of, install
from benchmarks.measure import WILLRUN, BenchmarkError, Prepared, Result, side_by_side, with_cache

_REPEATS = 7
_SMALL = ("tabulate==0.8.10", "tabulate==0.9.0")
"""A package that no other imports."""


class _Case(NamedTuple):
    name: str
    suite_and_id: tuple[str, str]
    flags: Sequence[str]
    modules: Sequence[str]
    imported: tuple[str, str]
    """Two releases of a small package that the large ones import."""
    first: float = 0.5
    on_one_core: float | None = 0.7
    megabytes: int = 200


_CASES = (
    _Case(
        "TensorFlow 2.18 for Westmere",
        ("cpu", "tensorflow-cpu-2.18.0"),
        ("--cpu", "westmere"),
        ("tensorflow",),
        ("six==1.16.0", "six==1.17.0"),
    ),
    _Case(
        "the healthy CPU stack",
        ("loader", "healthy-ml-stack"),
        (),
        CPU_STACK,
        ("threadpoolctl==3.5.0", "threadpoolctl==3.6.0"),
    ),
    _Case(
        "the CUDA torch stack",
        ("loader", "torch-cuda-torchvision-matching"),
        (),
        ("torch", "torchvision"),
        ("mpmath==1.2.1", "mpmath==1.3.0"),
        first=1,
        on_one_core=None,
        megabytes=300,
    ),
)
# The peaks of the command and of its helper, added up. What they share counts twice.
_WITH_MEMORY = """
import atexit, resource
from willrun._cli import main

whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
atexit.register(lambda: print(sum(resource.getrusage(who).ru_maxrss for who in whose)))
main()
"""


def run(scratch: Path) -> Iterator[Result]:
    for number, case in enumerate(_CASES):
        folder = scratch / str(number)
        folder.mkdir()
        yield from _measure(case, folder)


def _measure(case: _Case, folder: Path) -> Iterator[Result]:
    environment = environment_of(*case.suite_and_id)
    python = str(environment.copy_venv(str(folder)) / "bin/python")
    arguments = ("check", "--no-config", "--python", python, *case.flags)
    cache, emptied = folder / "cache", folder / "emptied"

    def check(cache: Path, *before: str) -> list[str]:
        return with_cache(cache, *before, *WILLRUN, *arguments)

    def empty_cache() -> None:
        shutil.rmtree(emptied, ignore_errors=True)

    def reinstall() -> None:
        install(python, "--reinstall", _SMALL[0])

    releases = cycle(case.imported)
    rows = {
        "first": (Prepared(empty_cache, check(emptied)), case.first),
        "first, on one core": (Prepared(empty_cache, check(emptied, "taskset", "-c", "0")), case.on_one_core),
        "after installing a small package": (Prepared(reinstall, check(cache)), 0.2),
        "after upgrading it": (Prepared(lambda: install(python, _SMALL[1]), check(cache)), 0.2),
        "after upgrading one that is imported": (Prepared(lambda: install(python, next(releases)), check(cache)), 0.2),
        "unchanged, from another folder": (Prepared(lambda: None, ["env", "-C", "/", *check(cache)]), 0.1),
    }
    importing = [python, "-c", f"import {', '.join(case.modules)}"]
    *runs, real = side_by_side(*(command for command, _ in rows.values()), importing, repeats=_REPEATS)
    for (name, (_, target)), fastest in zip(rows.items(), runs, strict=True):
        yield Result(f"check {case.name}, {name}", fastest.seconds, real.seconds, "its import", target=target)

    cached, afresh = side_by_side(check(cache), [*WILLRUN, *arguments], repeats=1)
    if cached.output != afresh.output:
        raise BenchmarkError(f"the cache changed the report on {case.name}")
    watched = with_cache(emptied, sys.executable, "-c", _WITH_MEMORY)
    (measured,) = side_by_side(Prepared(empty_cache, [*watched, *arguments]), repeats=1)
    memory = int(measured.output.split()[-1]) * 1024 / 1e6
    yield Result(f"check {case.name}, memory", memory, case.megabytes, "the limit", target=1, unit="MB")
