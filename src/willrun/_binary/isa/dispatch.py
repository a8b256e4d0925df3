"""Signs that a binary chooses code by the CPU."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import islice

from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import ASKS_CPU, SELF_GUARDED
from willrun._binary.isa.graph import FlowGraph
from willrun._binary.isa.program import Program
from willrun._binary.isa.sampling import follow_leads, windows

_CPUINFO = b"/proc/cpuinfo"
_FALLBACK_WORDS = re.compile(r"(?i)generic|scalar|default|baseline|fallback|portable|plain|serial|ref|_c$|[\d_.]")


def may_test_cpu(program: Program) -> bool:
    """Whether the binary has any way to learn what the CPU has. Without one it cannot avoid any of its code."""
    code, decoder = program.code, program.decoder
    if program.size > thresholds.MAX_QUERY_SEARCH or _imports_a_test(program):
        return True
    if code.has_resolvers() or _reads_cpuinfo(program):
        return True
    checked: set[int] = set()
    for at, size in windows(program, 1 << 20, thresholds.MAX_QUERY_SEARCH >> 20):
        for match in decoder.cpu_queries.finditer(code.read(at, size + 3)):
            extent = code.extent(at + match.start())
            if extent is None or len(checked) > thresholds.MAX_QUERY_CANDIDATES:
                return True  # Assembly without an unwind record: there is no telling where instructions start.
            if extent[0] not in checked:
                checked.add(extent[0])
                if decoder.scan(program.body(extent[0]), extent[0]).features & ASKS_CPU:
                    return True
    return False


def _imports_a_test(program: Program) -> bool:
    """Whether the file imports a test of the CPU. One that only serves outline atomics does not count."""
    decoder = program.decoder
    tests = set(filter(decoder.feature_imports.search, program.code.imports()))
    if tests != {"getauxval"} or "__getauxval" in program.code.imports():
        return bool(tests)
    callers = [function for function, _ in _callers(program, tests.__contains__)]
    if len(callers) != 1 or not decoder.only_guards_itself(program.body(callers[0])):
        return True
    return not any(function.scan.features & SELF_GUARDED for function in follow_leads(program, decoder.self_guarded))


def _reads_cpuinfo(program: Program) -> bool:
    """Whether a small file names the system's list of CPU features."""
    if program.size > thresholds.MAX_THIN_LAYER:
        return False
    code, pieces = program.code, windows(program, thresholds.MAX_THIN_LAYER, 1)
    taken = {address for at, size in pieces for address in program.decoder.addresses(code.read(at, size), at)}
    return any(code.read(address, len(_CPUINFO)) == _CPUINFO for address in taken)


def _callers(program: Program, wanted: Callable[[str], bool]) -> Iterator[tuple[int, set[str]]]:
    """Each function of a small file that calls wanted imports, with their names."""
    if program.size > thresholds.MAX_THIN_LAYER:
        return
    for function in islice(program.code.functions(), thresholds.MAX_THIN_LAYER_FUNCTIONS):
        names = {name for name in program.called(function) if isinstance(name, str) and wanted(name)}
        if names and not program.is_stubs(function):
            yield function, names


def chosen_by_imports(program: Program, features: int) -> set[int]:
    """Kernels that baseline code calls only after it has asked another library, which may have tested the CPU."""
    unversioned = set(program.code.unversioned_imports())
    foreign = {name for name in unversioned if not name.startswith(("Py", "_Py"))}
    if not foreign:
        return set()
    pending: list[int | str | None] = []
    for function, _ in _callers(program, foreign.__contains__):
        if not program.scan(function).features & features:
            pending += FlowGraph(program, function).guarded_callees()
    chosen: set[int] = set()
    for kernel in pending:
        if isinstance(kernel, int) and kernel not in chosen and program.scan(kernel).features & features:
            called = list(program.called(kernel))
            if unversioned.isdisjoint(called):  # A kernel only computes.
                chosen.add(kernel)
                pending += called
    return chosen


def guards_imports(program: Program, wanted: Callable[[str], bool]) -> bool | None:
    """True if a file can test the CPU and branches before each call of these imports; False if it does neither."""
    guarded = [names <= FlowGraph(program, function).guarded_callees() for function, names in _callers(program, wanted)]
    return all(guarded) if guarded and all(guarded) == may_test_cpu(program) else None


def has_sibling(program: Program, name: str, names: Mapping[int, str]) -> bool:
    """Whether a function is named as one version of several, like `sum_avx2` beside `sum_sse2` or `sum`."""
    words = program.decoder.variant_words
    if not words.search(name.lower()):
        return False
    stem = _stem(words, name)
    return any(other != name and _stem(words, other) == stem for other in names.values())


@lru_cache(maxsize=1 << 12)
def _stem(words: re.Pattern[str], name: str) -> str:
    return _FALLBACK_WORDS.sub("", words.sub("", name.lower()))
