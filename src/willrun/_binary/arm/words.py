"""Control flow and addresses, read from the fields of A64 instruction words."""

import struct
from collections.abc import Iterator, Sequence

from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import Flow


def words_of(code: bytes) -> Sequence[int]:
    """The instruction words in some code."""
    return struct.unpack_from(f"<{len(code) // 4}I", code)


def _signed(value: int, bits: int) -> int:
    return (value & (1 << bits - 1) - 1) - (value & 1 << bits - 1)


def flow_of(word: int) -> tuple[Flow, int | None]:
    """An instruction's flow, and the distance to its target in words if the instruction holds it."""
    if word & 0x1C000000 != 0x14000000:
        return Flow.NEXT if word >> 16 else Flow.TRAP, None
    if word & 0x7C000000 == 0x14000000:
        return Flow.CALL if word >> 31 else Flow.JUMP, _signed(word, 26)
    if word >> 24 == 0x54 or word & 0x7E000000 == 0x34000000:
        return Flow.BRANCH, _signed(word >> 5, 19)
    if word & 0x7E000000 == 0x36000000:
        return Flow.BRANCH, _signed(word >> 5, 14)
    if word >> 25 == 0x6B:
        return (Flow.JUMP, Flow.CALL, Flow.RETURN, Flow.RETURN)[word >> 21 & 3], None
    return Flow.TRAP if word & 0xFFE0001F in (0xD4200000, 0xD4400000) else Flow.NEXT, None


def _relative(word: int) -> int:
    """The immediate of `adr` or `adrp`."""
    return _signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21)


def references(words: Sequence[int], address: int) -> Iterator[tuple[int, int, bool]]:
    """Each register that gets an address, that address, and whether the register is loaded from there."""
    pages: dict[int, int] = {}
    for index, word in enumerate(words):
        register, base, offset = word & 31, word >> 5 & 31, word >> 10 & 0xFFF
        if word & 0x9F000000 == 0x90000000:
            pages[register] = (address + 4 * index & ~0xFFF) + (_relative(word) << 12)
        elif word & 0x9F000000 == 0x10000000:
            yield register, address + 4 * index + _relative(word), False
        elif word >> 22 in (0x244, 0x3E5) and base in pages:  # `add` and `ldr`, of 64 bits
            loads = word >> 22 == 0x3E5
            found = pages[base] + (8 * offset if loads else offset)
            yield register, found, loads
            pages.pop(register, None)
            if not loads:  # GCC reaches neighbouring variables from one anchor.
                pages[register] = found


def pointer_called(words: Sequence[int], index: int, address: int) -> int | None:
    """The address of the pointer that an indirect call or jump has just loaded."""
    register, start = words[index] >> 5 & 31, max(index - thresholds.ARM_POINTER_LOOK_BACK, 0)
    for at in reversed(range(start, index)):
        if flow_of(words[at])[0] is not Flow.NEXT:
            break
        if words[at] & 31 == register:
            base = words[at] >> 5 & 31
            page = next((n for n in reversed(range(start, at)) if words[n] & 31 == base), at)
            if words[at] >> 22 == 0x3E5 and words[page] & 0x9F000000 == 0x90000000:
                return (address + 4 * page & ~0xFFF) + (_relative(words[page]) << 12) + 8 * (words[at] >> 10 & 0xFFF)
            break
    return None


def data_words(words: Sequence[int]) -> set[int]:
    """The indexes of literal pools and tables: words that the code reads, or that no branch leads to."""
    flows = list(map(flow_of, words))
    targets = {index + distance for index, (_, distance) in enumerate(flows) if distance is not None}
    switches = {index + 1 for index, flow in enumerate(flows) if flow == (Flow.JUMP, None)}
    read = {at + _signed(word >> 5, 19) for at, word in enumerate(words) if word & 0x3B000000 == 0x18000000}
    # A switch counts its cases from the address after its jump.
    read |= {at + _relative(word) // 4 for at, word in enumerate(words) if word >> 24 & 0x9F == 0x10} - switches
    data, live = set(), True
    for index, (flow, _) in enumerate(flows):
        live = index == 0 or index in targets or (live and index not in read)
        if not live:
            data.add(index)
        elif flow >= Flow.JUMP:
            live = bool(switches)  # Any block may be a case.
    return data
