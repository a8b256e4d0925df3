"""Spoiled copies of every fuzz target's seeds give a result or our own error. This needs no fuzzer."""

from contextlib import suppress
from random import Random

import pytest

from fuzz import catalog
from fuzz.mutations import MUTATIONS
from willrun._model.errors import WillrunError

INPUTS_PER_MUTATION = 40


@pytest.mark.parametrize("name", catalog.names())
def test_seeds_parse_and_spoiled_ones_raise_only_our_error(name, tmp_path):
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
