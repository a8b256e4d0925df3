"""What a spread of a binary's functions says about the flags it was compiled with."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from willrun._binary.isa.decoder import MARKS, NEW_VECTOR, OLD_VECTOR, Scan
from willrun._binary.isa.program import Program
from willrun._binary.isa.walk import bits

T = TypeVar("T")

_BYTES_PER_FUNCTION = 2048
_WINDOW, _WINDOWS = 1 << 13, 64
SEARCHED_WHOLE = _WINDOW * _WINDOWS
"""Bytes of code up to which `follow_leads` sees all of it."""
DECODED_WHOLE = 1 << 14
"""Bytes of code up to which every function is a lead, so that even a lone instruction is found."""
_MAX_LEADS = 32
_STRETCHES = 40
_WIDESPREAD = 9
"""Stretches, of 40, that make a feature ordinary. Kernels chosen at run time were seen in up to 5."""
_ENCODING_SHARE = 0.9
"""Of vector functions. Libraries that dispatch reach 0.65 (MKL); those compiled for AVX have 0.96 and more."""
_FEWEST_VECTOR_FUNCTIONS = 24


class Sampled(NamedTuple):
    address: int
    scan: Scan

    @property
    def incidental(self) -> bool:
        """Mostly scalar code, in which a compiler used what it was allowed to. Hand-tuned kernels are dense."""
        return self.scan.vector * 4 <= self.scan.instructions


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` items, evenly spaced."""
    if len(items) <= count:
        return list(items)
    return [items[(2 * step + 1) * len(items) // (2 * count)] for step in range(count)]


def take_sample(program: Program, count: int) -> list[Sampled]:
    starts = sampled_functions(program, count)
    return [Sampled(at, program.decoder.scan(program.body(at, _BYTES_PER_FUNCTION), at)) for at in starts]


def windows(program: Program, size: int, most: int) -> list[tuple[int, int]]:
    """Pieces of code with their address and length: all of it, or about `most` pieces evenly spaced."""
    return [
        (at, min(size, end - at))
        for start, end in program.code.spans()
        for at in spread(range(start, end, size), 1 + most * (end - start) // max(program.size, 1))
    ]


def functions_at(program: Program, addresses: Iterable[int]) -> Iterator[int]:
    """The functions that hold ascending addresses, each once."""
    end = 0
    for address in addresses:
        if address >= end and (extent := program.code.extent(address)):
            yield extent[0]
            end = extent[1]


def is_tiny(program: Program) -> bool:
    return program.size <= DECODED_WHOLE and program.code.function_count() <= DECODED_WHOLE


def has_unlisted_code(program: Program) -> bool:
    """Whether much code lies outside the known functions, as in a stripped file without unwind tables."""
    if not program.code.lists_leaves:
        return True
    if program.code.function_count() > _MAX_LEADS:
        return False
    extents = map(program.code.extent, map(program.code.function, range(program.code.function_count())))
    return 2 * sum(extent[1] - extent[0] for extent in extents if extent) < program.size


def follow_leads(program: Program, wanted: int) -> list[Sampled]:
    """Functions whose bytes hint at a wanted feature. This finds the single one that an even sample would miss."""
    pieces = [(at, program.code.read(at, size + 4)) for at, size in windows(program, _WINDOW, _WINDOWS)]
    tiny = is_tiny(program)
    starts = set(map(program.code.function, range(program.code.function_count()))) if tiny else set()
    for lead in program.decoder.leads(wanted):
        hits = [at + offset for at, code in pieces for offset in islice(lead(code), _MAX_LEADS)]
        starts.update(spread(list(functions_at(program, spread(hits, 8 * _MAX_LEADS))), _MAX_LEADS))
    bodies = ((at, program.body(at, 8 * _BYTES_PER_FUNCTION)) for at in sorted(starts))
    decoder = program.decoder
    return [Sampled(at, decoder.scan(body, at)) for at, body in bodies if tiny or decoder.may_use(body, wanted)]


def any_may_use(program: Program, functions: Iterable[int], wanted: int) -> bool:
    """False if the starts of these functions are not worth decoding."""
    return any(program.decoder.may_use(program.body(at, _BYTES_PER_FUNCTION), wanted) for at in functions)


def sampled_functions(program: Program, count: int) -> Iterator[int]:
    return map(program.code.function, spread(range(program.code.function_count()), count))


def compiled_for(program: Program, sample: Sequence[Sampled], proven: int, *, trial: bool = False) -> dict[int, int]:
    """The mask of each feature that ordinary code uses throughout, with a function that shows it.

    Code for other CPUs is compiled in files of its own, so it lies in a few stretches. A compiler flag reaches all.
    `proven` holds the features that are already known to be required. A `trial` asks less of a small sample, to learn
    whether a large one could show anything.
    """
    decoder = program.decoder
    stretches: list[list[Sampled]] = [[] for _ in range(_STRETCHES)]
    for index, function in enumerate(sample):
        stretches[index * _STRETCHES // len(sample)].append(function)
    vector = [function for function in sample if function.scan.features & (OLD_VECTOR | NEW_VECTOR)]
    new = [function for function in vector if function.scan.features & NEW_VECTOR]
    found: dict[int, int] = {}
    fewest, share = (1, _ENCODING_SHARE * 0.8) if trial else (_WIDESPREAD, _ENCODING_SHARE)
    if len(new) >= max(1 if trial else _FEWEST_VECTOR_FUNCTIONS, len(vector) * share):
        found = _widespread(stretches, decoder.encoding, fewest)
    dispatched = 0
    if not found and proven & decoder.encoding:
        # The file's own code is linked with libraries that were built for the baseline and bring their own kernels.
        own = {f.address for f in new if f.scan.features & ~MARKS != decoder.encoding and _is_application(program, f)}
        stretches = [[f for f in stretch if f.address in own] for stretch in stretches]
        fewest = max(fewest // 2, 1)
    elif not found:
        dispatched = NEW_VECTOR
    for tier in decoder.tiers:
        # Where kernels for newer CPUs lie, those for older ones lie between them.
        plain = [stretch for stretch in stretches if not any(f.scan.features & dispatched for f in stretch)]
        assumed = _widespread(plain, tier, fewest)
        found |= assumed
        if not assumed and tier == decoder.tiers[0]:
            dispatched |= tier
    return found


def _is_application(program: Program, function: Sampled) -> bool:
    """Whether a function calls the C++ runtime or Python, as numerical kernels do not."""
    called = (program.destination(*call) for call in program.scan(function.address).calls)
    return any(isinstance(name, str) and name.startswith(("_Z", "Py", "__cxa_", "_Unwind_")) for name in called)


def _widespread(stretches: Sequence[Sequence[Sampled]], wanted: int, fewest: int) -> dict[int, int]:
    seen: dict[int, list[int]] = {}
    for stretch in stretches:
        examples = {bit: f.address for f in stretch if f.incidental for bit in bits(f.scan.features & wanted)}
        for bit, address in examples.items():
            seen.setdefault(bit, []).append(address)
    return {bit: addresses[0] for bit, addresses in seen.items() if len(addresses) >= fewest}
