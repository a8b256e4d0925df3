"""`check --verify` against importing each package in a process of its own, one after another."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import environment_of
from benchmarks.measure import WILLRUN, BenchmarkError, Result, side_by_side, with_cache
from willrun._machine.resolve import resolve_machine
from willrun._model.environment import main_modules
from willrun._model.options import Options
from willrun._target.opening import opened

_ONE_BY_ONE = 'python=$1; shift; for modules; do "$python" -c "import $modules" || exit 2; done'


def run(scratch: Path) -> Iterator[Result]:
    python = str(environment_of("loader", "healthy-ml-stack").python)
    options = Options(python=python)
    with opened([], options, resolve_machine(options), lambda _: None) as (target,):
        imports = [", ".join(main_modules(package)) for package in target.packages if package.modules]
    verify = [*WILLRUN, "check", "--no-config", "--verify", "--python", python]
    # The plain imports come first, because they write the bytecode that all use.
    plain, verified, after_a_check = side_by_side(
        ["sh", "-c", _ONE_BY_ONE, "sh", python, *imports],
        verify,
        with_cache(scratch / "cache", *verify),
        statuses=(0,),
    )
    if "Imported" not in verified.output:
        raise BenchmarkError("--verify imported nothing")
    against = f"importing its {len(imports)} packages one by one"
    yield Result("check --verify of the healthy CPU stack", verified.seconds, plain.seconds, against, target=0.7)
    yield Result("the same, with the cache filled", after_a_check.seconds, plain.seconds, against)
