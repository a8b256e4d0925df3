"""`willrun explain` on generated logs with one fault in the middle, against grep and against a tenth of the size."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import WILLRUN, BenchmarkError, Result, Run, side_by_side

_MEGABYTES = 100
_FAULT = "ImportError: /lib64/libm.so.6: version `GLIBC_2.27' not found (required by /env/lib/libmodel.so)"
_CAUSE = "glibc-too-old"
_SIGNATURES = (
    "illegal instruction|no kernel image is available|invalid device function|GLIBC_[0-9.]+' not found|"
    "GLIBCXX_[0-9.]+' not found|undefined symbol|cannot open shared object file|driver version is insufficient|"
    "unsupported gpu architecture|exec format error|DLL load failed|numpy.dtype size changed"
)


def _training(chance: random.Random) -> str:
    step = chance.randrange(10**6)
    message = chance.choice(
        (
            f"step {step} loss={chance.random() * 9:.4f} lr={chance.random() / 1000:.2e} tokens/s={step % 9973}",
            f"GPU {step % 8}: cuda memory allocated {step % 80_000} MiB, torch cache {step % 977} MiB",
            f"request {chance.getrandbits(64):016x} finished with status 200 in {step % 1500} ms",
            f"saved /data/run/shard-{step}.pt",
        )
    )
    return f"2025-03-01 {step % 24:02}:{step % 60:02}:{step % 59:02},{step % 1000:03} [rank{step % 8}] INFO {message}\n"


def _warnings(chance: random.Random) -> str:
    return (
        f"W dso_loader.cc:64] worker {chance.randrange(10**5)}: Could not load dynamic library 'libnvinfer.so.7'; "
        "dlerror: libnvinfer.so.7: cannot open shared object file: No such file or directory\n"
    )


def _one_line(chance: random.Random) -> str:
    return _training(chance).replace("\n", " ")


def run(scratch: Path) -> Iterator[Result]:
    large, small = scratch / "large.log", scratch / "small.log"
    shapes = (("training log", _training, 10), ("log of warnings", _warnings, None), ("single line", _one_line, None))
    for name, record, target in shapes:
        _write(large, record, _MEGABYTES)
        _write(small, record, _MEGABYTES // 10)
        whole, tenth, grep = side_by_side(_explain(large), _explain(small), ("grep", "-ciE", _SIGNATURES, str(large)))
        _require_cause(name, whole, tenth)
        title = f"explain, {_MEGABYTES} MB {name}"
        yield Result(title, whole.seconds, grep.seconds, "`grep -ciE`", target)
        yield Result(f"{title}: growth", whole.seconds, tenth.seconds, "a tenth of it", 12)
        yield Result(f"{title}: memory", whole.megabytes, 150, "the limit", 1, "MB")


def _explain(path: Path) -> tuple[str, ...]:
    return (*WILLRUN, "explain", "--json", str(path))


def _require_cause(name: str, *runs: Run) -> None:
    if not all(_CAUSE in run.output for run in runs):
        raise BenchmarkError(f"the fault in the {name} was not found")


def _write(path: Path, record: Callable[[random.Random], str], megabytes: int) -> None:
    chance = random.Random(0)
    with path.open("w") as file:
        for half in range(2):
            size = 0
            while size < megabytes * 500_000:
                text = record(chance)
                size += file.write(text)
            if half == 0:
                file.write(_FAULT + text[-1])
