"""The byte patterns that lead the search to instructions of a feature."""

from itertools import product

import pytest

from willrun._binary.cpu import decoder_for
from willrun._binary.x86.base import MASKS

# As GNU as assembles them.
INSTRUCTIONS = {
    "avx512f": "62f1744858c2",  # vaddps zmm0, zmm1, zmm2
    "avx512er": "62f27d48c8c1",  # vexp2ps zmm0, zmm1
    "avx512_vp2intersect": "62f2774868c2",  # vp2intersectd k0, zmm1, zmm2
    "avx512_fp16": "62f5744858c2",  # vaddph zmm0, zmm1, zmm2
}


@pytest.mark.parametrize(("wanted", "used"), [*product(list(INSTRUCTIONS)[1:], INSTRUCTIONS), ("avx512f", "avx512f")])
def test_a_part_of_avx512_is_found_when_only_it_is_wanted(wanted, used):
    code = bytes.fromhex(INSTRUCTIONS[used])
    assert decoder_for("x86_64").may_use(code, MASKS[wanted]) == (wanted == used)
