"""Which instruction words need more than ARMv8.0.

The rows are model-labelled from general knowledge of Arm's A64 encodings (2026-12). The tests compare them with what
the GNU assembler accepts for each extension. BTI and the common forms of PAC have no row: they lie in the hint space,
which older CPUs run as NOP.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from willrun._binary.isa.decoder import ASKS_CPU, FIRST_FEATURE_BIT, OLD_VECTOR

# Roughly oldest first: each feature's `value/mask` pairs.
_ENCODINGS = {
    "crc32": "1ac04000/7fe0e000",
    "aes": "4e284800/ffffcc00",
    "pmull": "0ee0e000/bfe0fc00",
    "sha1": "5e000000/ffe0cc00 5e280800/ffffec00",
    "sha2": "5e004000/ffe0cc00 5e282800/fffffc00",
    "atomics": "38200000/3f208c00 38208000/3f20fc00 08a07c00/3fa07c00 08207c00/bfa07c00",
    "asimdrdm": "2e008400/bf20f400 7e008400/ff20f400 2f00d000/bf00d400 7f00d000/ff00d400",
    "fphp": "1ec00000/7fc00000 1fc00000/ffc00000",
    "asimdhp": "0e400400/9f60c400 5e400400/df60c400 0e780800/9f7e0c00 5e780800/df7e0c00 0f001000/bfc0b400 "
    "0f009000/9fc0f400 5f001000/ffc0b400 5f009000/dfc0f400 0f00fc00/bff8fc00 0e30c800/bf7fcc00 5e30c800/ff7fcc00 "
    "0f10e400/9ff0e400 5f10e400/dff0e400",
    "asimddp": "0e809400/9fe0fc00 0f80e000/9fc0f400",
    "lrcpc": "38bfc000/3ffffc00",
    "jscvt": "1e7e0000/fffffc00",
    "fcma": "2e00c400/bf20e400 2e00e400/bf20ec00 2f401000/bfc09400 2f801000/bfc09400",
    "paca": "dac10000/ffff8000 d65f0bff/fffffbff d61f0800/fedff800 f8200400/ff200400",
    "ilrcpc": "19000000/3f200c00",
    "asimdfhm": "0e20ec00/bf60fc00 2e20cc00/bf60fc00 0f800000/bfc0b400 2f808000/bfc0b400",
    "sha512": "ce608000/ffe0f800 ce608800/ffe0fc00 cec08000/fffffc00",
    "sha3": "ce000000/ffc08000 ce800000/ffe00000 ce608c00/ffe0fc00",
    "sm3": "ce400000/ffe08000 ce408000/ffe0c000 ce60c000/ffe0f800",
    "sm4": "ce60c800/ffe0fc00 cec08400/fffffc00",
    "frint": "1e284000/ffbe7c00 0e21e800/9fbfec00",
    "i8mm": "4e80a400/dfe0fc00 4e80ac00/ffe0fc00 0e809c00/bfe0fc00 0f00f000/bf40f400",
    "bf16": "2e40fc00/bf60fc00 6e40ec00/ffe0fc00 0f40f000/bf40f400 0ea16800/bffffc00 1e634000/fffffc00",
    "sve": "04000000/1e000000",
    "sve2": "44000000/fe000000 04206000/ff20e000 04203400/ff20fc00 04203800/ff20f800 25200000/ff20e400 "
    "25203000/ff20fc00 05202800/ff20f800 05600000/ffe0e000 64108000/ff38e000 64a08000/ffe0d800",
    "sme": "80000000/9e000000 d503427f/fffffaff d503447f/fffffcff",
}
# Older instructions within a feature's rows: conversions from half precision, and SVE's dot products.
_EXCEPT = {
    "fphp": "1ee24000/ffff7c00",
    "sve2": "44000000/ff00f800 44807800/ffe0fc00 44a01800/ffe0f800 45009800/ff20fc00",
}
_ID_REGISTER = (0xD5380000, 0xFFFFF800)
_MAX_CACHED = 1 << 17
_NOT_ZERO = re.compile(rb"[^\0]")

MASKS = {name: 1 << bit for bit, name in enumerate(_ENCODINGS, FIRST_FEATURE_BIT)}


def _pairs(text: str) -> list[tuple[int, int]]:
    return [(int(pair[:8], 16), int(pair[9:], 16)) for pair in text.split()]


_ROWS = [(value, mask, MASKS[name]) for name, text in _ENCODINGS.items() for value, mask in _pairs(text)]
_EXCEPTIONS = [(value, mask, MASKS[name]) for name, text in _EXCEPT.items() for value, mask in _pairs(text)]


@cache
def _rows_starting(byte: int) -> list[tuple[int, int, int]]:
    return [row for row in (*_ROWS, (*_ID_REGISTER, ASKS_CPU)) if byte & row[1] >> 24 == row[0] >> 24]


class _Features(dict[int, int]):
    """The features and marks of each word. Code repeats itself, so most words are already known."""

    def __missing__(self, word: int) -> int:
        found = 0
        for value, mask, feature in _rows_starting(word >> 24):
            if word & mask == value:
                found |= feature
        if found:
            found &= ~sum({feature for value, mask, feature in _EXCEPTIONS if word & mask == value})
        if word & 0x0E000000 == 0x0E000000 or word & 0x1E000000 == 0x04000000:  # NEON and floating point, or SVE
            found |= OLD_VECTOR
        if len(self) > _MAX_CACHED:
            self.clear()
        self[word] = found
        return found


FEATURES_OF = _Features()


class Sieve:
    """Finds the words that match any of eight rows, without a loop over the words.

    Each of a word's four bytes is translated to a bit for each row that it suits, and the four results are ANDed.
    """

    def __init__(self, rows: Sequence[tuple[int, int, int]]) -> None:
        self._tables: dict[int, bytes] = {}
        for position in (3, 2, 1, 0):
            parts = [(value >> 8 * position & 0xFF, mask >> 8 * position) for value, mask, _ in rows]
            self._tables[position] = bytes(
                sum(1 << bit for bit, (value, mask) in enumerate(parts) if byte & mask == value) for byte in range(256)
            )

    def offsets(self, code: bytes) -> Iterator[int]:
        count, matching = len(code) // 4, -1
        for position, table in self._tables.items():
            matching &= int.from_bytes(code[position : 4 * count : 4].translate(table), "little")
            if not matching:
                return iter(())
        return (4 * match.start() for match in _NOT_ZERO.finditer(matching.to_bytes(count, "little")))


@cache
def sieves(wanted: int) -> list[Sieve]:
    """The sieves that together find every instruction of the wanted features."""
    rows = [row for row in _ROWS if row[2] & wanted]
    return [Sieve(rows[at : at + 8]) for at in range(0, len(rows), 8)]
