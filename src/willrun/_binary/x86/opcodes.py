"""An instruction's features from its bytes, for decoders that do not report them.

The table is derived from iced-x86 by `scripts/x86_opcodes.py`. An opcode is spelled `encoding.map.prefix.byte`. Where
that does not settle the features, the fields that do follow: `w` (operand size), `l` (vector length), `m` (1 for a
memory operand) and `r` (the opcode extension in ModRM).
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from willrun._binary.isa.decoder import ASKS_CPU, NEW_VECTOR, OLD_VECTOR
from willrun._binary.x86.base import MASKS, MAX_INSTRUCTION

NAMED_MASKS = {"asks_cpu": ASKS_CPU, "old_vector": OLD_VECTOR, "new_vector": NEW_VECTOR, **MASKS}
_PREFIXES = re.compile(rb"[\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3]*([\x40-\x4f]?)")
_WITH_IMMEDIATE = frozenset({0x70, 0x71, 0x72, 0x73, 0xC2, 0xC4, 0xC5, 0xC6})
_MANDATORY_PREFIXES = {0x66: 1, 0xF3: 2, 0xF2: 3}
_ESCAPES = {0x38: 2, 0x3A: 3}  # The opcode map, by the byte after 0F.
_XGETBV = b"\x0f\x01\xd0"


class Opcode(NamedTuple):
    """What the table says about one instruction."""

    features: int
    size: int | None
    """The size, for a VEX, EVEX or XOP instruction only. Capstone does not know all of those."""


@cache
def _table() -> dict[str, tuple[str, dict[str, int]]]:
    """Each opcode's deciding fields, and the mask for each of their values."""
    table: dict[str, tuple[str, dict[str, int]]] = {}
    rows = json.loads(Path(__file__).with_suffix(".json").read_bytes())["opcodes"]
    for names, spellings in rows.items():
        for spelling in spellings.split():
            opcode, _, fields = spelling.partition(":")
            _, masks = table.setdefault(opcode, (fields[::2], {}))
            masks[fields[1::2]] = sum(NAMED_MASKS[name] for name in names.split())
    return table


def read_opcode(code: bytes) -> Opcode:
    """Classify the instruction at the start of `code`."""
    code = code[:MAX_INSTRUCTION].ljust(24, b"\0")
    prefixes = _PREFIXES.match(code)
    assert prefixes is not None
    at = prefixes.end()
    first, one, two, three = code[at : at + 4]
    wide = length = 0
    if first == 0xC5:
        encoding, table, prefix, length, at = "vex", 1, one & 3, one >> 2 & 1, at + 2
    elif first == 0xC4 or (first == 0x8F and one & 31 >= 8):
        encoding, table, prefix, at = "vex" if first == 0xC4 else "xop", one & 31, two & 3, at + 3
        wide, length = two >> 7, two >> 2 & 1
    elif first == 0x62:
        encoding, table, prefix, wide, at = "evex", one & 7, two & 3, two >> 7, at + 4
        length = 2 if three & 16 and code[at + 1] >= 0xC0 else three >> 5 & 3  # Rounding control implies 512 bits.
    else:
        if code.startswith(_XGETBV):
            return Opcode(ASKS_CPU, None)
        prefix = max((_MANDATORY_PREFIXES.get(byte, 0) for byte in prefixes[0]), default=0)
        table = _ESCAPES.get(one, 1) if first == 0x0F else 0
        encoding, wide, at = "legacy", bool(prefixes[1] and prefixes[1][0] & 8), at + min(table, 2)
    byte, modrm = code[at : at + 2]
    known = _table().get(f"{encoding}.{table}.{prefix}.{byte:02x}")
    if known is None:
        return Opcode(0, None)
    values = {"w": int(wide), "l": length, "m": int(modrm < 0xC0), "r": modrm >> 3 & 7}
    features = known[1].get("".join(str(values[field]) for field in known[0]), 0)
    if encoding == "legacy" or not features:
        return Opcode(features, None)
    if (table, byte) == (1, 0x77):  # vzeroupper has no operands.
        return Opcode(features, at + 1)
    immediate = 1 if table in (3, 8) or (table == 1 and byte in _WITH_IMMEDIATE) else 0
    return Opcode(features, at + 2 + _addressing_size(modrm, code[at + 2]) + immediate)


def _addressing_size(modrm: int, sib: int) -> int:
    mode, register = modrm >> 6, modrm & 7
    if mode == 3:
        return 0
    base = sib & 7 if register == 4 else register
    displacement = 4 if mode == 2 or (mode == 0 and base == 5) else mode
    return displacement + 1 if register == 4 else displacement
