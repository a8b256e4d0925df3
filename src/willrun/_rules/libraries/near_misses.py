"""What missing symbols have in common, and phrases about them, for the loader's failures and the linker's."""

import re
from collections import Counter
from collections.abc import Sequence

from willrun._knowledge.marker_symbols import project_of, release_marked_by
from willrun._model.environment import Package
from willrun._model.faults import MissingSymbol, Nearness, Provider
from willrun._model.findings import Fix, Subjects
from willrun._rules.wording import listing, owner, shortened

_TELLING_FIRST: tuple[Nearness, ...] = ("elsewhere", "string-abi", "parameters", "version", "member", "namespace")
_TALLIES = {
    "elsewhere": "only in a library that is not loaded",
    "string-abi": "present with a different std::string",
    "parameters": "present with different parameters",
    "version": "present under a different symbol version",
    "member": "absent from a class that exists",
}
_STRING = re.compile(r"std::(\w+::)?basic_string<char, std::(?:__1::)?char_traits<char>, std::[\w:]+<char> ?>")
_MAX_LISTED = 200
_UNNAMED = Provider(name="library", ref=None)


def namespace_of(symbol: MissingSymbol) -> str:
    """The outermost C++ namespace or class; empty for a C name."""
    found = re.search(r"\b(\w++)::", symbol.readable.partition("(")[0])
    return found[1] if found else ""


def main_supplier(symbols: Sequence[MissingSymbol]) -> Provider | None:
    """The library that should have most of the symbols. A near miss counts for more than a shared namespace."""
    if symbols[0].nearness == "unread":
        projects = filter(None, (project_of(namespace_of(symbol)) for symbol in symbols))
        return next((Provider(name=project, ref=None) for project in projects), _UNNAMED)
    telling = [symbol for symbol in symbols if symbol.supplier and (symbol.near or symbol.copy)] or symbols
    votes = Counter(symbol.supplier for symbol in telling if symbol.supplier)
    return max(votes, key=votes.__getitem__, default=None)


def supplier_name(supplier: Provider, asker: Package | None) -> str:
    """Such as "torch 2.13.0", or the library's own name where no other package owns it."""
    if supplier is _UNNAMED:
        return "a library"
    ref = supplier.ref
    return owner(ref) if ref and ref.package not in (None, asker) else supplier.name.rpartition("/")[2]


def header_release(symbols: Sequence[MissingSymbol]) -> str | None:
    """The release whose headers the symbols come from, if they give it away."""
    return release_marked_by(name for symbol in symbols for name in (symbol.symbol, symbol.readable))


def symbol_subjects(symbols: Sequence[MissingSymbol]) -> Subjects:
    """The symbols, with the library that should have them and its package."""
    supplier = main_supplier(symbols) if any(symbol.supplier for symbol in symbols) else None
    package = supplier.ref.package if supplier and supplier.ref else None
    return Subjects(
        libraries=(supplier.name.rpartition("/")[2],) if supplier else (),
        symbols=tuple(dict.fromkeys(symbol.symbol for symbol in symbols)),
        packages=(package.name,) if package else (),
    )


def symbol_names(symbols: Sequence[MissingSymbol]) -> str:
    """A few of their names, without parameters, for a summary."""
    return listing((shortened(symbol.readable.partition("(")[0], 60) for symbol in symbols), limit=2)


def other_string(symbols: Sequence[MissingSymbol], library: str) -> tuple[str, Fix]:
    """The end of a summary on a file and a library with different string ABIs, and the way to recompile the file."""
    ours, flag = _string_flag(symbols)
    fix = Fix(f"Compile it from source with {flag}, to match {library}.")
    return f"its C++ ABI differs from that of {library}, because it uses {ours}", fix


def _string_flag(symbols: Sequence[MissingSymbol]) -> tuple[str, str]:
    """Which `std::string` the asking file has, and the compiler flag that gives the library's."""
    example = max(symbols, key=lambda s: (s.nearness == "string-abi", s.nearness == "unread" and "cxx11" in s.symbol))
    if "std::__1::" in example.readable:
        return "the std::string of libc++", "-stdlib=libstdc++"
    if "std::__1::" in (example.near or ""):
        return "the std::string of libstdc++", "-stdlib=libc++"
    if "cxx11" in example.symbol:
        return "the C++11 std::string", "-D_GLIBCXX_USE_CXX11_ABI=0"
    return "the old std::string (before C++11)", "-D_GLIBCXX_USE_CXX11_ABI=1"


def _brief(text: str) -> str:
    return shortened(_STRING.sub(r"std::\1string", text), 200)


def _sentence(symbol: MissingSymbol) -> str:
    wants = _brief(symbol.readable) + (f"@{symbol.version}" if symbol.version else "")
    library = symbol.supplier.name.rpartition("/")[2] if symbol.supplier else None
    if symbol.nearness == "unread":
        return f"{wants}."
    if symbol.copy:
        return f"{wants}, which {symbol.copy.ref.name if symbol.copy.ref else symbol.copy.name} has."
    if symbol.near:
        return f"{wants}; {library} has {_brief(symbol.near)}."
    if symbol.nearness == "version":
        return f"{wants}; {library} has no symbol versions."
    if symbol.nearness == "member":
        return f"{wants}; {library} has the class, but not this member."
    return f"{wants}, which {library} does not have." if library else f"{wants}, which nothing defines."


def near_misses(asker: str, symbols: Sequence[MissingSymbol]) -> list[str]:
    """A count, and the most readable example of the two most telling kinds."""
    kinds = {kind: found for kind in _TELLING_FIRST if (found := [s for s in symbols if s.nearness == kind])}
    groups = list(kinds.values())[:2] or [list(symbols)]
    examples = [
        min(group, key=lambda s: (s.near is not None and "[abi:" in s.near, len(s.readable))) for group in groups
    ]
    if len(symbols) == 1:
        return [f"{asker} needs {_sentence(symbols[0])}"]
    lines = [f"It needs {_sentence(example)}" for example in examples]
    counts = {kind: "all" if len(found) == len(symbols) else len(found) for kind, found in kinds.items()}
    tally = listing(
        f"{n} {'is' if n == 1 else 'are'} {_TALLIES[kind]}" for kind, n in counts.items() if kind in _TALLIES
    )
    of_those = f" Of those, {tally}." if tally else ""
    return [f"{asker} needs {len(symbols):,} symbols that are missing.{of_those}", *lines]


def symbol_lines(symbols: Sequence[MissingSymbol]) -> list[str]:
    """A line for each symbol, for `--verbose`."""
    lines = [
        f"Missing {symbol.symbol + ': ' if symbol.symbol != symbol.readable else ''}{_sentence(symbol)}"
        for symbol in symbols[:_MAX_LISTED]
    ]
    if len(symbols) > _MAX_LISTED:
        lines.append(f"And {len(symbols) - _MAX_LISTED:,} more.")
    return lines
