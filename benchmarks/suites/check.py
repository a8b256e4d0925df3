"""`check` against the import that it vouches for, without its cache and with it."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import python_of
from benchmarks.measure import WILLRUN, BenchmarkError, Result, side_by_side

_STACK = "torch, numpy, scipy, pandas, pyarrow, sklearn, cv2, numba, onnxruntime, PIL.Image, h5py, matplotlib.pyplot"
# Name, suite and case, flags, modules, and the targets for time and for megabytes.
_CASES = (
    ("TensorFlow 2.18 for Westmere", ("cpu", "tensorflow-cpu-2.18.0"), ("--cpu", "westmere"), "tensorflow", 0.5, 200),
    ("the healthy CPU stack", ("loader", "healthy-ml-stack"), (), _STACK, 0.5, 200),
    ("the CUDA torch stack", ("loader", "torch-cuda-torchvision-matching"), (), "torch, torchvision", 1.0, 300),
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
    with_cache = ("env", "-u", "WILLRUN_NO_CACHE", f"WILLRUN_CACHE_DIR={scratch}/cache")
    for name, case, flags, modules, target, megabytes in _CASES:
        python = python_of(*case)
        check = ("check", "--no-config", "--python", python, *flags)
        cold, cached, real = side_by_side(
            [*WILLRUN, *check], [*with_cache, *WILLRUN, *check], [python, "-c", f"import {modules}"], repeats=7
        )
        if cached.output != cold.output:
            raise BenchmarkError(f"the cache changed the report on {name}")
        (measured,) = side_by_side([sys.executable, "-c", _WITH_MEMORY, *check], repeats=1)
        memory = int(measured.output.split()[-1]) * 1024 / 1e6
        yield Result(f"check {name}", cold.seconds, real.seconds, "its import", target=target)
        yield Result(f"check {name}, cached", cached.seconds, real.seconds, "its import", target=0.1)
        yield Result(f"check {name}, memory", memory, megabytes, "the limit", target=1, unit="MB")
