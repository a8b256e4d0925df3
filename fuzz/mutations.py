"""Ways to spoil an input that move nothing, so that the offsets in a binary file still lead somewhere."""

from random import Random
from typing import Literal


def truncate(data: bytes, random: Random) -> bytes:
    return data[: random.randrange(len(data))]


def change_bytes(data: bytes, random: Random) -> bytes:
    changed = bytearray(data)
    for _ in range(random.choice((1, 2, 4, 16))):
        at = _place(data, random)
        changed[at] = random.choice((0, 0xFF, random.randrange(256), data[at] ^ 1 << random.randrange(8)))
    return bytes(changed)


def change_integer(data: bytes, random: Random) -> bytes:
    """Give an aligned field a value that counts, sizes and offsets are likely to be mishandled at."""
    width = random.choice((2, 4, 4, 8))
    order: Literal["little", "big"] = "big" if random.random() < 0.15 else "little"
    at, other = (_place(data, random) // width * width for _ in range(2))
    old, top = int.from_bytes(data[at : at + width], order), 1 << 8 * width
    edges = (0, 1, top - 1, top // 2, top // 2 - 1, len(data), len(data) - at, 1 << random.randrange(8 * width))
    related = (old + 1, old - 1, old * 2, old + 8, -old, at, int.from_bytes(data[other : other + width], order))
    value = random.choice(edges + related) % top
    return (data[:at] + value.to_bytes(width, order) + data[at + width :])[: len(data)]


def _place(data: bytes, random: Random) -> int:
    """An offset, most often outside the zeros that pad binary files."""
    for _ in range(8):
        at = random.randrange(len(data))
        if any(data[max(at - 8, 0) : at + 8]):
            break
    return at


MUTATIONS = (truncate, change_bytes, change_integer)
"""Each takes an input that is not empty."""
