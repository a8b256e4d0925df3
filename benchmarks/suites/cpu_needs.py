"""The CPU needs of TensorFlow 2.18's largest library, against Debian's elfx86exts, which decodes all of it."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import environment_of
from benchmarks.measure import WILLRUN, BenchmarkError, Result, side_by_side

# `willrun needs` also starts Python, finds the file's package and searches all its data for GPU code.
_ANALYSIS = """
import sys, time
from willrun._binary.cpu import cpu_needs, decoder_for
from willrun._binary.store import Store
from willrun._tree import HostTree

decoder_for("x86_64")
start = time.perf_counter()
needs = cpu_needs(Store(HostTree()).get(sys.argv[1]).image)
print(time.perf_counter() - start, *(need.feature for need in needs.requires))
"""


def run(scratch: Path) -> Iterator[Result]:
    if not shutil.which("elfx86exts"):
        raise BenchmarkError("elfx86exts is not installed; Debian has it under that name")
    environment = Path(str(environment_of("cpu", "tensorflow-cpu-2.18.0").python)).parents[1]
    library = str(next(environment.glob("lib/*/site-packages/tensorflow/libtensorflow_cc.so.2")))
    (ours,) = side_by_side([*WILLRUN, "needs", "--json", library], repeats=5, statuses=(0,))
    (theirs,) = side_by_side(["elfx86exts", library], repeats=1, statuses=(0,))
    if "avx" not in json.loads(ours.output)["binaries"][0]["cpu"]["requires"] or "AVX" not in theirs.output:
        raise BenchmarkError("both tools should find AVX")
    alone = [side_by_side([sys.executable, "-c", _ANALYSIS, library], repeats=1)[0].output.split() for _ in range(5)]
    if "avx" not in alone[0]:
        raise BenchmarkError("the analysis should find AVX")
    seconds = min(float(words[0]) for words in alone)
    yield Result("CPU needs of libtensorflow_cc.so.2", seconds, theirs.seconds, "elfx86exts", target=1 / 50)
    yield Result("the whole `needs` command for it", ours.seconds, theirs.seconds, "elfx86exts", target=1 / 50)
