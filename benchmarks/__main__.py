"""`python -m benchmarks [NAME...]` prints a Markdown table, and exits with status 1 if a target is missed."""

import argparse
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

from benchmarks import suites
from benchmarks.measure import BenchmarkError, Result


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)} (default: all)")
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is named {unknown[0]}; there are: {', '.join(known)}")
    print("| Benchmark | Measured | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    missed = False
    for name in names:
        with tempfile.TemporaryDirectory(prefix="willrun-benchmark-") as scratch:
            # The first of the turns writes the bytecode, outside the environments.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ.update(PYTHONPYCACHEPREFIX=f"{scratch}/bytecode", WILLRUN_NO_CACHE="1")
            try:
                for result in importlib.import_module(f"{suites.__name__}.{name}").run(Path(scratch)):
                    print(_row(result), flush=True)
                    missed |= result.missed
            except BenchmarkError as error:
                parser.exit(2, f"{name}: {error}\n")
    return int(missed)


def _row(result: Result) -> str:
    target = "" if result.target is None else f"{result.target:g}, {'missed' if result.missed else 'met'}"
    baseline = f"{result.baseline:.3g} {result.unit} ({result.against})"
    return f"| {result.name} | {result.value:.3g} {result.unit} | {baseline} | {result.ratio:.3g} | {target} |"


if __name__ == "__main__":
    sys.exit(main())
