"""The commands that should answer at once, against an interpreter that does nothing."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import WILLRUN, BenchmarkError, Result, side_by_side

_LOG = """\
NVIDIA GeForce GTX 1080 Ti, Driver Version: 535.183.01, torch 2.9.0+cu130
Traceback (most recent call last):
  File "/env/lib/python3.11/site-packages/torch/nn/modules/linear.py", line 125, in forward
    return F.linear(input, self.weight, self.bias)
RuntimeError: CUDA error: no kernel image is available for execution on the device
"""


def run(scratch: Path) -> Iterator[Result]:
    log = scratch / "short.log"
    log.write_text(_LOG)
    usage, explain, bare = side_by_side(
        [*WILLRUN, "--help"], [*WILLRUN, "explain", str(log)], [sys.executable, "-c", "pass"], repeats=20
    )
    if "gpu-arch-too-old" not in explain.output:
        raise BenchmarkError("the fault in the short log was not found")
    yield Result("--help", usage.seconds, bare.seconds, "python -c pass", target=10)
    yield Result("explain, a short log", explain.seconds, bare.seconds, "python -c pass", target=20)
