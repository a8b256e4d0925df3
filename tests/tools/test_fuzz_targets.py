"""Spoiled copies of every fuzz target's seeds give a result or our own error. This needs no fuzzer."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from fuzz import catalog
from fuzz.mutations import MUTATIONS
from tests.support.tools import tool
from willrun._model.errors import WillrunError

INPUTS_PER_MUTATION = 40


@pytest.mark.parametrize("name", catalog.names())
def test_seeds_parse_and_spoiled_ones_raise_only_our_error(name, tmp_path):
    tool("clang"), tool("ld.lld", "lld"), tool("ar", "binutils")
    target = catalog.load(name)
    (tmp_path / "seeds").mkdir()
    seeds = list(target.seeds(tmp_path / "seeds"))
    assert seeds
    assert all(seeds)
    for seed in seeds:
        target.run(seed)  # Not even our own error: a seed that is refused leaves the parser untested.

    random = Random(name)
    for mutate in MUTATIONS:
        for number in range(max(INPUTS_PER_MUTATION, len(seeds))):
            data = mutate(seeds[number % len(seeds)], random)
            try:
                with suppress(WillrunError):
                    target.run(data)
            except Exception as error:
                (tmp_path / "input").write_bytes(data)
                error.add_note(f"The input is kept as {tmp_path / 'input'}")
                raise


FAULTY = """
import sys
from pathlib import Path
from fuzz import worker
from willrun import WillrunError

worker.CPU_SECONDS = 1
for statement in ("raise WillrunError", "bytearray(1 << 20)", "1 / 0", "bytearray(1 << 30)", "while True: pass"):
    worker.recording(lambda data: exec(data), Path(sys.argv[1]))(statement.encode())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer runs on Linux")
def test_the_worker_keeps_errors_greed_and_hangs(tmp_path):
    subprocess.run([sys.executable, "-c", FAULTY, tmp_path], cwd=Path(__file__).parents[2], check=True)
    kept = {path.name.partition("-")[0]: path.read_text() for path in tmp_path.iterdir() if not path.suffix}
    assert kept == {"ZeroDivisionError": "1 / 0", "MemoryError": "bytearray(1 << 30)", "TooSlow": "while True: pass"}
