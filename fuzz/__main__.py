"""Runs atheris on each target, one process at a time, and prints a Markdown row for each."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import platformdirs

from fuzz import catalog

_HANG_SECONDS = 120
"""By the clock, for an input that waits or is stuck in native code. The worker limits processor time."""
_RESIDENT_MB = 2048


def fuzz(name: str, folder: Path, seconds: int) -> bool:
    """Fuzz a target and print its row. Return whether it ran to the end and found nothing."""
    corpus, seeds, findings, log = (folder / part for part in ("corpus", "seeds", "findings", "log.txt"))
    corpus.mkdir(parents=True, exist_ok=True)
    longest = _write_seeds(name, seeds)
    # Earlier findings are tried again first, so what is in the folder afterwards still fails.
    for earlier in _inputs(findings):
        earlier.replace(corpus / earlier.name)
    _empty(findings)
    flags = {
        "max_total_time": seconds,
        "timeout": _HANG_SECONDS,
        "report_slow_units": _HANG_SECONDS,
        "rss_limit_mb": _RESIDENT_MB,
        "max_len": max(2 * longest, 4096),
        "artifact_prefix": f"{findings}/",
        "print_final_stats": 1,
    }
    options = [f"-{flag}={value}" for flag, value in flags.items()]
    command = [sys.executable, "-m", "fuzz.worker", name, str(findings), *options, str(corpus), str(seeds)]
    started, before = time.monotonic(), os.times()
    with log.open("wb") as output, tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | {"TMPDIR": scratch, "WILLRUN_CACHE_DIR": f"{scratch}/cache"}
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=variables)
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    text, found = log.read_text(errors="replace"), _inputs(findings)
    executions, edges = _last(r"number_of_executed_units: (\d+)", text), _last(r" cov: (\d+)", text)
    cells = (f"{value:,.0f}" for value in (time.monotonic() - started, used, executions, edges, len(found)))
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    for path in found:
        print(f"{name}: finding: {path}", file=sys.stderr)
    if status:
        print(f"{name}: stopped early with status {status}: see {log}", file=sys.stderr)
    return not status and not found


def _write_seeds(name: str, folder: Path) -> int:
    """Return the size of the largest."""
    _empty(folder)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = enumerate(catalog.load(name).seeds(Path(scratch)))
        return max((folder / str(number)).write_bytes(seed) for number, seed in seeds)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def _inputs(findings: Path) -> list[Path]:
    return sorted(path for path in findings.glob("*") if path.suffix != ".txt")


def _last(pattern: str, text: str) -> int:
    return int(["0", *re.findall(pattern, text)][-1])


def main() -> int:
    known = catalog.names()
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--seconds", type=int, default=300, help="for each target (default: %(default)s)")
    home = platformdirs.user_cache_path("willrun-fuzz")
    parser.add_argument("--folder", type=Path, default=home, help="for corpus and findings (default: %(default)s)")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no such target: {', '.join(unknown)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    print("| Target | Seconds | CPU seconds | Executions | Edges | Findings |\n|---|--:|--:|--:|--:|--:|", flush=True)
    clean = [fuzz(name, options.folder / name, options.seconds) for name in options.names or known]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
