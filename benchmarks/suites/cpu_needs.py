"""The CPU needs of TensorFlow 2.18's largest library, against Debian's elfx86exts, which decodes all of it."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import python_of
from benchmarks.measure import WILLRUN, BenchmarkError, Result, side_by_side


def run(scratch: Path) -> Iterator[Result]:
    if not shutil.which("elfx86exts"):
        raise BenchmarkError("elfx86exts is not installed; Debian has it under that name")
    environment = Path(python_of("cpu", "tensorflow-cpu-2.18.0")).parents[1]
    library = str(next(environment.glob("lib/*/site-packages/tensorflow/libtensorflow_cc.so.2")))
    (ours,) = side_by_side([*WILLRUN, "needs", "--json", library], repeats=5, statuses=(0,))
    (theirs,) = side_by_side(["elfx86exts", library], repeats=1, statuses=(0,))
    if "avx" not in json.loads(ours.output)["binaries"][0]["cpu"]["requires"] or "AVX" not in theirs.output:
        raise BenchmarkError("both tools should find AVX")
    yield Result("needs of libtensorflow_cc.so.2", ours.seconds, theirs.seconds, "elfx86exts", target=1 / 50)
