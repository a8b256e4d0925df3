"""Symbols that nothing defines, and what their near misses say about the cause."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from willrun._knowledge.marker_symbols import release_marked_by
from willrun._model.faults import MissingSymbol, MissingSymbols, Provider, is_python_symbol
from willrun._model.findings import Confidence, Finding, Fix
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._remedy import symbols as remedy
from willrun._rules.libraries.advice import glibc_fixes, hidden_copy_fixes, libstdcxx_fixes, rebuild_fixes
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.libraries.near_misses import main_supplier, near_misses, string_flag, supplier_name, symbol_lines
from willrun._rules.wording import counted, finding, found_at, listing, outcome, owner, shortened, why_loaded

NVIDIA_SYMBOL = re.compile(
    r"_*(?:cu(?:da|blas|dnn|fft|rand|solver|sparse|pti|tensor)?|nccl|nv(?:rtc|JitLink|ml|jpeg))[A-Z]"
)
_CUDA_PART = re.compile(r"(?i)\bcuda\w*::|::cuda")
_STANDARD = re.compile(r"_Z(?:T[VTIS])?N?K?(?:S[tsiod]|9__gnu_cxx|10__cxxabiv1)|__cxa_|__gxx_|_Z(?:n[wa]|d[la])")
GLIBC_ONLY = re.compile(r"__isoc\d\d_|__libc_single_threaded")
_GLIBC = re.compile(r"lib(?:c|m|dl|rt|pthread)\.so\.\d")
_CAUSES = (
    "libc-musl-mismatch",
    "python-abi-mismatch",
    "cxx-abi-mismatch",
    "cuda-library-mismatch",
    "library-version-mismatch",
    "glibc-too-old",
    "libstdcxx-too-old",
    "library-missing",
)


def judge_symbols(fault: MissingSymbols, use: Use, context: RuleContext) -> list[Finding]:
    groups = by_cause(fault.symbols, musl_gap=fault.glibc_build and context.machine.system.libc == "musl")
    return [_finding(cause, symbols, fault, use, context) for cause, symbols in groups.items()]


def by_cause(symbols: Sequence[MissingSymbol], *, musl_gap: bool = False) -> dict[str, list[MissingSymbol]]:
    """One library gives one cause, and symbols that point nowhere go with those that do."""
    causes = {symbol: _cause(symbol, musl_gap) for symbol in symbols}
    votes = Counter((symbol.supplier, cause) for symbol, cause in causes.items())
    groups: dict[str, list[MissingSymbol]] = {}
    for symbol, cause in causes.items():
        if cause in ("cxx-abi-mismatch", "library-version-mismatch") and not symbol.copy:
            # With the other string, no signature that holds one can match: a few changed ones hide nothing.
            strings, others = (votes[symbol.supplier, c] for c in ("cxx-abi-mismatch", "library-version-mismatch"))
            groups.setdefault("cxx-abi-mismatch" if strings >= others else "library-version-mismatch", []).append(
                symbol
            )
        else:
            groups.setdefault(cause, []).append(symbol)
    ordered = {cause: groups[cause] for cause in _CAUSES if cause in groups}
    first = next(iter(ordered), "library-missing")
    if first not in ("library-missing", "glibc-too-old", "libstdcxx-too-old"):
        ordered[first] += ordered.pop("library-missing", [])
    return ordered


def _cause(symbol: MissingSymbol, musl_gap: bool) -> str:
    library = symbol.supplier.name if symbol.supplier else ""
    if is_python_symbol(symbol.symbol):
        return "python-abi-mismatch"
    if (symbol.version or "").startswith("GLIBC_") or _GLIBC.fullmatch(library) or GLIBC_ONLY.match(symbol.symbol):
        return "libc-musl-mismatch" if musl_gap else "glibc-too-old"
    if symbol.nearness == "string-abi":
        return "cxx-abi-mismatch"
    if library.startswith("libstdc++"):
        return "libstdcxx-too-old"
    if NVIDIA_SYMBOL.match(symbol.symbol) or (is_cuda_library(library) and not symbol.symbol.startswith("_Z")):
        return "cuda-library-mismatch"
    if symbol.nearness == "namespace" and _CUDA_PART.search(symbol.readable.partition("(")[0]):
        return "library-version-mismatch" if is_cuda_library(library) else "cuda-library-mismatch"
    if symbol.supplier is None and _STANDARD.match(symbol.symbol) and symbol.copy is None:
        return "cxx-abi-mismatch" if "std::__1::" in symbol.readable else "libstdcxx-too-old"
    return "library-version-mismatch" if symbol.supplier else "library-missing"


def _finding(
    cause: str, symbols: list[MissingSymbol], fault: MissingSymbols, use: Use, context: RuleContext
) -> Finding:
    supplier, package = main_supplier(symbols), use.package
    summary, fixes = _explain(cause, symbols, supplier, fault, use, context)
    evidence = near_misses(fault.file.base, symbols)
    if copy := next((symbol.copy for symbol in symbols if symbol.copy and symbol.supplier == supplier), None):
        if supplier:
            evidence.insert(0, f"The loader takes {found_at(supplier)}, which hides {found_at(copy)}.")
            fixes = [*hidden_copy_fixes(supplier, copy, context), *fixes]
    elif supplier and supplier.ref and supplier.ref.package is None:
        evidence.append(f"The loader takes {found_at(supplier)}.")
    other = supplier.ref.package if supplier and supplier.ref else None
    if package and other and (asked := remedy.asked_for(package, other)):
        verdict = f"which {other.version} meets, so the installer saw no conflict" if asked[1] else None
        evidence.append(f"{package.name} asks for {asked[0]}, {verdict or f'and {other.version} is installed'}.")
    symptom = f'You would see "undefined symbol: {shortened(symbols[0].symbol, 100)}", unless the package hides it.'
    if fault.preceded:
        symptom = "A missing library stops the loader first; supplying it would lead to this."
    elif all(symbol.nearness == "version" and not symbol.near for symbol in symbols):
        symptom = 'You would see "no version information available", and the loader would abort.'
    result = finding(
        cause,
        use,
        f"{outcome(use, _lazy_verb(use)) if fault.lazy else outcome(use)}: {summary}.",
        [*evidence, *why_loaded(use), symptom],
        fixes,
        confidence=_confidence(cause, symbols, fault),
        details=symbol_lines(symbols),
    )
    return _softened(result, symbols, fault, use, context)


def _confidence(cause: str, symbols: Sequence[MissingSymbol], fault: MissingSymbols) -> Confidence:
    shown = cause == "python-abi-mismatch" or any(symbol.near or symbol.copy or symbol.version for symbol in symbols)
    return "certain" if shown and not fault.lazy else "likely"


def _softened(
    result: Finding, symbols: Sequence[MissingSymbol], fault: MissingSymbols, use: Use, context: RuleContext
) -> Finding:
    """Without a near miss, something that is not at hand may yet supply the symbols."""
    if fault.lazy and use.module and result.severity == "error":
        result = replace(result, severity="warning")  # The import works.
    if result.cause == "python-abi-mismatch" or any(s.near or s.version or (s.copy and s.supplier) for s in symbols):
        return result
    needs = f"{owner(fault.file)} needs {counted(len(symbols), 'symbol')} that"
    soft = replace(result, confidence="possible", evidence=result.evidence[:-1])
    if use.package and context.out_of_sight(use.package):
        hint = Fix(summary="To check that, name an environment that has them with --python.")
        summary = f"{needs} the packages that it depends on should supply."
        return replace(soft, cause="library-missing", severity="note", summary=summary, fixes=(hint,))
    if result.severity != "error" or any(_is_claimed(symbol) for symbol in symbols):
        return result
    if fault.plain_library and use.module is None:
        return replace(soft, severity="warning", summary=f"{needs} the program that loads it must supply.")
    # A library's unused corner may call what its program does not have.
    return replace(result, severity="warning") if fault.lazy and fault.file != use.root else result


def _is_claimed(symbol: MissingSymbol) -> bool:
    """Whether a library surely should have it. A host program may share a prefix with one, but not its name."""
    if symbol.supplier is None or symbol.nearness != "namespace":
        return symbol.supplier is not None
    prefix = re.match(r"_*([A-Z]*[a-z\d]*)", symbol.readable.partition("(")[0].rpartition(" ")[2])
    return prefix is not None and prefix[1].lower() in symbol.supplier.name.lower().removeprefix("lib").split(".")[0]


def _explain(
    cause: str,
    symbols: Sequence[MissingSymbol],
    supplier: Provider | None,
    fault: MissingSymbols,
    use: Use,
    context: RuleContext,
) -> tuple[str, list[Fix]]:
    """What is wrong, as the end of a summary, and the ways out."""
    package, interpreter = use.package, context.interpreter
    names = listing((shortened(symbol.readable.partition("(")[0], 60) for symbol in symbols), most=2)
    if cause == "python-abi-mismatch":
        python = f"Python {dotted(interpreter.version[:2])}" if interpreter and interpreter.version else "this Python"
        return f"it is built for another Python, and {python} lacks {names}", rebuild_fixes(package, context, python)
    if cause == "libc-musl-mismatch":
        return f"it is built for glibc, and musl lacks {names}", rebuild_fixes(package, context, "musl")
    if cause == "glibc-too-old":
        return f"it is built for a glibc that has {names}", glibc_fixes(package, "a later release", context)
    if cause == "libstdcxx-too-old":
        if supplier is None:
            fix = Fix(summary="Link it with g++, not gcc, and run it with a libstdc++ as new as that compiler's.")
            return f"no C++ library that loads with it has {names}", [fix]
        return f"the {supplier.name} that loads lacks {names}", libstdcxx_fixes(supplier, None, package, context)
    if supplier is None:
        copy = next((symbol.copy for symbol in symbols if symbol.copy), None)
        if copy:
            return f"it uses {copy.name} without being linked to it", remedy.unlinked_fixes(copy)
        return f"it needs {names}, which no library that loads with it defines", remedy.unlinked_fixes(None)
    fixes, has = remedy.matching_pair_fixes(package, supplier, context), supplier_name(supplier, package)
    if cause == "cxx-abi-mismatch":
        ours, flag = string_flag(symbols)
        summary = f"it is compiled with {ours}, and {has} with another"
        return summary, [*fixes, remedy.string_abi_fix(flag, supplier)]
    if cause == "cuda-library-mismatch":
        if is_cuda_library(supplier.name):
            return f"it is built for another CUDA release than that of {has}", fixes
        return f"it needs the CUDA parts of {has}, and that build has none", fixes
    if release := release_marked_by(symbol.symbol for symbol in symbols):
        return f"it is built for {release}, and what loads is {has}", fixes
    other = supplier.ref.package if supplier.ref else None
    if other is not None and other != package and other.version:
        return f"it is built for another version of {other.name} than the {other.version} that is installed", fixes
    return f"it is built for another version of {has} than the one that loads", fixes


def _lazy_verb(use: Use) -> str:
    return "imports, but one of its calls would stop it" if use.module else "starts, but stops at the first call"
