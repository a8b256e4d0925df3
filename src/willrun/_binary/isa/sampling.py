"""What an even sample of a binary's functions says about the flags it was compiled with."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import MARKS, NEW_VECTOR, VECTOR, Scan
from willrun._binary.isa.program import Program
from willrun._binary.isa.walk import bits

T = TypeVar("T")
_APPLICATION_IMPORTS = ("_Z", "Py", "__cxa_", "_Unwind_")  # The C++ runtime and Python, which kernels do not call.


class ScannedFunction(NamedTuple):
    """A function's address, with its scan."""

    address: int
    scan: Scan

    @property
    def mostly_scalar(self) -> bool:
        """Whether its few vector instructions are a compiler's choice. Hand-tuned kernels are dense."""
        return self.scan.vector <= self.scan.instructions * thresholds.MAX_VECTOR_SHARE

    @property
    def is_baseline(self) -> bool:
        """Whether it has vector code, and all of that is in the old encoding."""
        return bool(self.scan.features & VECTOR) and not self.scan.features & NEW_VECTOR


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` items, evenly spaced."""
    if len(items) <= count:
        return list(items)
    return [items[(2 * step + 1) * len(items) // (2 * count)] for step in range(count)]


def windows(program: Program, size: int, count: int) -> list[tuple[int, int]]:
    """Pieces of code with their address and length: all of it, or about `count` pieces evenly spaced."""
    return [
        (at, min(size, end - at))
        for start, end in program.code.spans
        for at in spread(range(start, end, size), 1 + count * (end - start) // max(program.size, 1))
    ]


def functions_at(program: Program, addresses: Iterable[int]) -> Iterator[int]:
    """The functions that hold ascending addresses, each once."""
    end = 0
    for address in addresses:
        if address >= end and (extent := program.code.extent(address)):
            yield extent[0]
            end = extent[1]


def has_unlisted_code(program: Program) -> bool:
    """Whether much code lies outside the known functions, as in a stripped file without unwind tables."""
    code = program.code
    if not code.lists_leaves:
        return True
    if code.function_count() > thresholds.FEW_LISTED_FUNCTIONS:
        return False
    extents = filter(None, map(code.extent, code.functions()))
    return sum(end - start for start, end in extents) < program.size * thresholds.MIN_LISTED_SHARE


def follow_leads(program: Program, wanted: int) -> list[ScannedFunction]:
    """Functions whose bytes hint at a wanted feature. This finds the single one that an even sample would miss."""
    code, decoder = program.code, program.decoder
    searched = windows(program, thresholds.SEARCH_WINDOW, thresholds.SEARCH_WINDOWS)
    pieces = [(at, code.read(at, size + 4)) for at, size in searched]
    tiny = program.size <= thresholds.MAX_DECODED_WHOLE and code.function_count() <= thresholds.MAX_DECODED_WHOLE
    starts = set(code.functions()) if tiny else set()
    for lead in decoder.leads(wanted):
        hits = [at + offset for at, piece in pieces for offset in islice(lead(piece), thresholds.MAX_LEADS)]
        starts.update(spread(list(functions_at(program, spread(hits, thresholds.MAX_HITS))), thresholds.MAX_LEADS))
    bodies = ((at, program.body(at, thresholds.LEAD_FUNCTION_HEAD)) for at in sorted(starts))
    return [ScannedFunction(at, decoder.scan(body, at)) for at, body in bodies if tiny or decoder.may_use(body, wanted)]


def any_may_use(program: Program, functions: Iterable[int], wanted: int) -> bool:
    """Whether the start of any of these functions may use a wanted feature, and so is worth decoding."""
    return any(program.decoder.may_use(program.body(at, thresholds.FUNCTION_HEAD), wanted) for at in functions)


def sampled_functions(program: Program, count: int) -> Iterator[int]:
    """The addresses of at most `count` evenly spaced functions."""
    if program.size > max(thresholds.MAX_SEARCHED_WHOLE, program.code.function_count() * thresholds.MAX_MEAN_FUNCTION):
        searched = windows(program, thresholds.FUNCTION_HEAD, count * thresholds.WINDOWS_PER_PROLOGUE)
        pieces = ((at, program.code.read(at, size)) for at, size in searched)
        if starts := [start for at, piece in pieces for start in islice(program.decoder.prologues(piece, at), 1)]:
            return iter(starts)
    return map(program.code.function, spread(range(program.code.function_count()), count))


def compiled_for(
    program: Program, sample: Sequence[ScannedFunction], proven: int, *, trial: bool = False
) -> dict[int, int]:
    """The mask of each feature that ordinary code uses throughout, with a function that shows it.

    Code for other CPUs is compiled in files of its own, so it lies in a few stretches. A compiler flag reaches all.
    `proven` holds the features that are already known to be required. A `trial` asks less of a small sample, to learn
    whether a large one could show anything.
    """
    decoder = program.decoder
    stretches = _in_stretches(sample)
    vector = [function for function in sample if function.scan.features & VECTOR]
    new = [function for function in vector if function.scan.features & NEW_VECTOR]
    found: dict[int, int] = {}
    min_stretches = 1 if trial else thresholds.MIN_STRETCHES
    share = thresholds.TRIAL_ENCODING_SHARE if trial else thresholds.MIN_ENCODING_SHARE
    if len(new) >= len(vector) * share and len(new) >= (1 if trial else thresholds.MIN_VECTOR_FUNCTIONS):
        found = _widespread(stretches, decoder.encoding, min_stretches)
    dispatched = 0
    if not found and proven & decoder.encoding and (trial or not _has_baseline_bindings(program, stretches)):
        # The file's own code is linked with libraries that were built for the baseline and bring their own kernels.
        newer = (f.address for f in new if f.scan.features & ~MARKS != decoder.encoding)
        own = {address for address in newer if program.calls_import(address, *_APPLICATION_IMPORTS)}
        stretches = [[f for f in stretch if f.address in own] for stretch in stretches]
        min_stretches = 1 if trial else thresholds.MIN_APPLICATION_STRETCHES
    elif not found:
        dispatched = NEW_VECTOR
    for tier in decoder.tiers:
        # Where kernels for newer CPUs lie, those for older ones lie between them.
        plain = [stretch for stretch in stretches if not any(f.scan.features & dispatched for f in stretch)]
        assumed = _widespread(plain, tier, min_stretches)
        found |= assumed
        if not assumed and tier == decoder.tiers[0]:
            dispatched |= tier
    return found


def _in_stretches(sample: Sequence[ScannedFunction]) -> list[list[ScannedFunction]]:
    stretches: list[list[ScannedFunction]] = [[] for _ in range(thresholds.STRETCHES)]
    for index, function in enumerate(sample):
        stretches[index * thresholds.STRETCHES // len(sample)].append(function)
    return stretches


def _has_baseline_bindings(program: Program, stretches: Sequence[Sequence[ScannedFunction]]) -> bool:
    """Whether much of the code that calls Python is for the baseline. The module is then built once for each CPU."""
    having = (any(f.is_baseline and program.calls_import(f.address, "Py") for f in stretch) for stretch in stretches)
    return sum(having) >= thresholds.MIN_APPLICATION_STRETCHES


def newer_part(sample: Sequence[ScannedFunction]) -> Sequence[ScannedFunction]:
    """The longest run of functions with no vector code in the old encoding, if it is most of the sample."""
    runs = [list(run) for is_baseline, run in groupby(sample, lambda f: f.is_baseline) if not is_baseline]
    longest = max(runs, key=len, default=[])
    vector = sum(1 for function in longest if function.scan.features & NEW_VECTOR)
    return longest if len(longest) > len(sample) / 2 and vector >= thresholds.MIN_VECTOR_FUNCTIONS else ()


def used_throughout(sample: Sequence[ScannedFunction], wanted: int) -> dict[int, int]:
    """The mask of each wanted feature that mostly scalar functions use in several places, with one of them."""
    return _widespread(_in_stretches(sample), wanted, thresholds.MIN_APPLICATION_STRETCHES)


def _widespread(stretches: Sequence[Sequence[ScannedFunction]], wanted: int, min_stretches: int) -> dict[int, int]:
    seen: dict[int, list[int]] = {}
    for stretch in stretches:
        examples = {bit: f.address for f in stretch if f.mostly_scalar for bit in bits(f.scan.features & wanted)}
        for bit, address in examples.items():
            seen.setdefault(bit, []).append(address)
    return {bit: addresses[0] for bit, addresses in seen.items() if len(addresses) >= min_stretches}
