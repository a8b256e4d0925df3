"""5,000 nodes of 10 kinds against one machine, on the scoreboard's TensorFlow 2.18 environment."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import environment_of
from benchmarks.measure import WILLRUN, BenchmarkError, Result, side_by_side

_NODES = 5000
_KINDS = (
    ("westmere", "none"),
    ("Celeron N5105", "none"),
    ("sandybridge", "none"),
    ("haswell", "none"),
    ("haswell", "Tesla K80"),
    ("broadwell", "P100"),
    ("skylake-avx512", "V100"),
    ("zen2", "A100"),
    ("zen3", "none"),
    ("sapphirerapids", "H100"),
)


def run(scratch: Path) -> Iterator[Result]:
    check = [
        *WILLRUN,
        "check",
        "--python",
        str(environment_of("cpu", "tensorflow-cpu-2.18.0").python),
        "--json",
        "--machine",
    ]
    profiles = [
        subprocess.check_output([*WILLRUN, "machine", "--cpu", cpu, "--gpu", gpu, "--cuda", "none", "--json"])
        for cpu, gpu in _KINDS
    ]
    folder = scratch / "nodes"
    folder.mkdir()
    for number in range(_NODES):
        (folder / f"node{number:04}.json").write_bytes(profiles[number % len(profiles)])
    many, one = side_by_side([*check, str(folder)], [*check, str(folder / "node0000.json")], repeats=5)
    verdicts = [machine["verdict"] for machine in json.loads(many.output)["machines"]]
    if (len(verdicts), verdicts.count("fails")) != (_NODES, _NODES // 5):
        raise BenchmarkError("only the two kinds without AVX should fail")
    yield Result("check for 5,000 profiles of 10 kinds", many.seconds, one.seconds, "one machine", target=2)
