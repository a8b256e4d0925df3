"""Symbols that nothing defines, and what their near misses, or else their names, say about the cause."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from willrun._knowledge.cuda.libraries import is_driver_library
from willrun._knowledge.marker_symbols import needs_string_abi, project_of
from willrun._model import causes
from willrun._model.causes import Cause
from willrun._model.faults import MissingSymbol, MissingSymbols, Provider, is_python_symbol
from willrun._model.findings import Finding, Fix
from willrun._model.usage import RuleContext, Use
from willrun._rules.driver.rule import judge_missing_driver_calls
from willrun._rules.libraries import advice
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.libraries.near_misses import (
    header_release,
    main_supplier,
    namespace_of,
    near_misses,
    other_string,
    supplier_name,
    symbol_lines,
    symbol_names,
    symbol_subjects,
)
from willrun._rules.libraries.versions import version_cause
from willrun._rules.platform.rule import other_libc, other_python, python_name
from willrun._rules.wording import (
    Explanation,
    counted,
    error_or_own_message,
    found_at,
    installable,
    load_failure,
    owner,
    shortened,
)

_NVIDIA = re.compile(r"_*(?:cu(?:da|blas|dnn|fft|rand|solver|sparse|pti|tensor)?|nccl|nv(?:rtc|JitLink|ml|jpeg))[A-Z]")
_DRIVER_CALL = re.compile(r"cu[A-Z]|nvml[A-Z]")
_CUDA_PART = re.compile(r"(?i)\bcuda\w*::|::cuda")
_STANDARD = re.compile(r"_Z(?:T[VTIS])?N?K?(?:S[tsiod]|9__gnu_cxx|10__cxxabiv1)|__cxa_|__gxx_|_Z(?:n[wa]|d[la])")
_STRING = re.compile(r"__cxx11|abi:cxx11|B5cxx11|std::(?:basic_)?string\b")
_GLIBC_ONLY = re.compile(r"__isoc\d\d_|__libc_single_threaded")
_GLIBC = re.compile(r"lib(?:c|m|dl|rt|pthread)\.so\.\d")
_STRING_ABI, _OTHER_VERSION = causes.CXX_ABI_MISMATCH, causes.LIBRARY_VERSION_MISMATCH
_OLD_SYSTEM = (causes.GLIBC_TOO_OLD, causes.LIBSTDCXX_TOO_OLD, causes.DRIVER_TOO_OLD)


def judge_symbols(fault: MissingSymbols, use: Use, context: RuleContext) -> list[Finding]:
    """One finding for each cause among the symbols that a file misses."""
    groups = by_cause(fault, context)
    return [judge_cause(cause, replace(fault, symbols=tuple(each)), use, context) for cause, each in groups.items()]


def by_cause(fault: MissingSymbols, context: RuleContext) -> dict[Cause, list[MissingSymbol]]:
    """The symbols by cause. One library gives one cause, and symbols that point nowhere go with those that do."""
    musl_gap = fault.glibc_build and context.machine.system.libc == "musl"
    own_causes = {symbol: _cause(symbol, musl_gap, fault.linking) for symbol in fault.symbols}
    votes = Counter((_library_of(symbol), cause) for symbol, cause in own_causes.items())
    groups: dict[Cause, list[MissingSymbol]] = {}
    for symbol, cause in own_causes.items():
        if cause in (_STRING_ABI, _OTHER_VERSION) and not symbol.copy:
            strings, others = votes[_library_of(symbol), _STRING_ABI], votes[_library_of(symbol), _OTHER_VERSION]
            # With the other string, no signature that holds one can match, so a few changed ones hide nothing. Names
            # alone only suggest the other string, and one name without a string outweighs them.
            is_string = not others if context.from_log else strings >= others
            cause = _STRING_ABI if is_string else _OTHER_VERSION
        groups.setdefault(cause, []).append(symbol)
    telling = groups.keys() - {causes.LIBRARY_MISSING, *_OLD_SYSTEM}
    if telling and not context.from_log:
        groups[min(telling, key=causes.rank)] += groups.pop(causes.LIBRARY_MISSING, [])
    return groups


def _library_of(symbol: MissingSymbol) -> Provider | str | None:
    return namespace_of(symbol) if symbol.nearness == "unread" else symbol.supplier


def _cause(symbol: MissingSymbol, musl_gap: bool, linking: bool) -> Cause:
    if symbol.nearness == "unread":
        return _cause_by_name(symbol, musl_gap, linking)
    name, library = symbol.symbol, symbol.supplier.name if symbol.supplier else ""
    if is_python_symbol(name):
        return causes.PYTHON_ABI_MISMATCH
    if (symbol.version or "").startswith("GLIBC_") or _GLIBC.fullmatch(library) or _GLIBC_ONLY.match(name):
        return causes.LIBC_MUSL_MISMATCH if musl_gap else causes.GLIBC_TOO_OLD
    if symbol.nearness == "string-abi":
        return _STRING_ABI
    if library.startswith("libstdc++"):
        return causes.LIBSTDCXX_TOO_OLD
    if _NVIDIA.match(name) or (is_cuda_library(library) and not name.startswith("_Z")):
        return _nvidia_cause(symbol)
    if symbol.nearness == "namespace" and _CUDA_PART.search(symbol.readable.partition("(")[0]):
        return _OTHER_VERSION if is_cuda_library(library) else causes.CUDA_LIBRARY_MISMATCH
    if symbol.supplier is None and _STANDARD.match(name) and symbol.copy is None:
        return _cxx_runtime_cause(symbol)
    return _OTHER_VERSION if symbol.supplier else causes.LIBRARY_MISSING


def _cause_by_name(symbol: MissingSymbol, musl_gap: bool, linking: bool) -> Cause:
    """A file that fails to load did link once, so its library has changed. A failed link more often leaves one out."""
    name, readable, namespace = symbol.symbol, symbol.readable, namespace_of(symbol)
    if is_python_symbol(name) or name.startswith("__Py") or readable.startswith("boost::python::detail::init_mod"):
        return causes.LIBRARY_MISSING if linking and not namespace else causes.PYTHON_ABI_MISMATCH
    if musl_gap and not namespace:
        return causes.LIBC_MUSL_MISMATCH
    if symbol.version:
        return version_cause(symbol.version, "")
    if _GLIBC_ONLY.match(name):
        return causes.GLIBC_TOO_OLD
    if _NVIDIA.match(name):
        return causes.LIBRARY_MISSING if linking else _nvidia_cause(symbol)
    if namespace in ("std", "__cxxabiv1", "__gnu_cxx") or name.startswith(("__cxa_", "__gxx_")):
        return _cxx_runtime_cause(symbol)
    if _STRING.search(readable) or needs_string_abi(readable):
        return _STRING_ABI
    return causes.LIBRARY_MISSING if linking and not project_of(namespace) else _OTHER_VERSION


def _nvidia_cause(symbol: MissingSymbol) -> Cause:
    in_driver = is_driver_library(symbol.supplier.name) if symbol.supplier else symbol.nearness == "unread"
    is_too_old = in_driver and _DRIVER_CALL.match(symbol.symbol) and not symbol.copy
    return causes.DRIVER_TOO_OLD if is_too_old else causes.CUDA_LIBRARY_MISMATCH


def _cxx_runtime_cause(symbol: MissingSymbol) -> Cause:
    return _STRING_ABI if "std::__1::" in symbol.readable else causes.LIBSTDCXX_TOO_OLD


def judge_cause(cause: Cause, fault: MissingSymbols, use: Use, context: RuleContext) -> Finding:
    """The finding for symbols that all have one cause."""
    symbols, supplier, package = fault.symbols, main_supplier(fault.symbols), use.package
    facts, subjects = near_misses(fault.file.base or "It", symbols), symbol_subjects(symbols)
    if cause == causes.DRIVER_TOO_OLD:
        result = judge_missing_driver_calls(subjects.symbols, use, context.machine).with_facts(*facts, first=True)
        return _softened(replace(result, confidence="likely", subjects=subjects), fault, use, context)
    explanation = _explain(cause, symbols, use, context)
    copy = next((symbol.copy for symbol in symbols if symbol.copy and symbol.supplier == supplier), None)
    if supplier and copy:
        facts.insert(0, f"The loader takes {found_at(supplier)}, which hides {found_at(copy)}.")
        explanation.fixes[:0] = advice.hidden_copy_fixes(supplier, copy, context)
    elif supplier and supplier.ref and supplier.ref.package is None:
        facts.append(f"The loader takes {found_at(supplier)}.")
    other = supplier.ref.package if supplier and supplier.ref else None
    if package and other and (declared := advice.declared_requirement(package, other)):
        requirement, is_met = declared
        met = f"which {other.version} meets, so the installer saw no conflict"
        facts.append(
            f"{package.name} requires {requirement}, {met if is_met else f'and {other.version} is installed'}."
        )
    symptom = error_or_own_message(f"undefined symbol: {shortened(symbols[0].symbol, 100)}")
    if fault.preceded:
        symptom = "this failure only after installing the missing library"
    elif all(symbol.nearness == "version" and not symbol.near for symbol in symbols):
        symptom = '"no version information available", and the loader would abort'
    is_shown = cause == causes.PYTHON_ABI_MISMATCH or any(s.near or s.copy or s.version for s in symbols)
    result = load_failure(
        explanation,
        use,
        facts,
        verb=_verb(fault, use),
        symptom=symptom,
        confidence="certain" if is_shown and not fault.lazy else "likely",
        details=symbol_lines(symbols),
        subjects=subjects,
    )
    return _softened(result, fault, use, context)


def _verb(fault: MissingSymbols, use: Use) -> str:
    if fault.lazy:
        return f"{'imports' if use.module else 'starts'}, but will crash if it calls a missing function"
    return "will not link" if fault.linking else "will not load"


def _softened(result: Finding, fault: MissingSymbols, use: Use, context: RuleContext) -> Finding:
    """Without a near miss, something that is not at hand may yet supply the symbols."""
    symbols = fault.symbols
    if fault.lazy and use.module and result.severity == "error":
        result = replace(result, severity="warning")  # The import works.
    has_near_miss = any(symbol.near or symbol.version or (symbol.copy and symbol.supplier) for symbol in symbols)
    if has_near_miss or result.cause == causes.PYTHON_ABI_MISMATCH:
        return result
    needs = f"{owner(fault.file)} needs {counted(len(symbols), 'symbol')} that"
    soft = replace(result, confidence="possible", evidence=replace(result.evidence, symptom=None))
    if use.package and context.out_of_sight(use.package):
        summary, fixes = f"{needs} the packages that it depends on should supply.", (advice.NAME_AN_ENVIRONMENT,)
        return replace(soft, cause=causes.LIBRARY_MISSING, severity="note", summary=summary, fixes=fixes)
    if result.severity != "error" or any(map(_is_claimed, symbols)):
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


def _explain(cause: Cause, symbols: Sequence[MissingSymbol], use: Use, context: RuleContext) -> Explanation:
    package, names, supplier = use.package, symbol_names(symbols), main_supplier(symbols)
    match cause:
        case causes.PYTHON_ABI_MISMATCH:
            return other_python(use, context, sign=f"{python_name(context)} lacks {names}")
        case causes.LIBC_MUSL_MISMATCH:
            return other_libc(use, context, on_musl=True, sign=f"musl lacks {names}")
        case causes.GLIBC_TOO_OLD:
            fixes = advice.glibc_fixes(package, "a later release", context)
            return Explanation(cause, f"it is built for a glibc that has {names}", fixes)
        case causes.LIBSTDCXX_TOO_OLD if supplier is None:
            fix = Fix("Link it with g++, not gcc, and run it with a libstdc++ as new as that compiler's.")
            return Explanation(cause, f"no C++ library that loads with it has {names}", [fix])
        case causes.LIBSTDCXX_TOO_OLD if supplier:
            reason = f"the {supplier.name} that loads lacks {names}"
            if context.from_log:
                reason = (
                    f"the C++ runtime lacks {names}, so it is older than the compiler's or was left out of the link"
                )
            return Explanation(cause, reason, advice.libstdcxx_fixes(supplier.ref, None, package, context))
        case causes.CUDA_LIBRARY_MISMATCH if context.from_log:
            fix = Fix("Take other CUDA installations out of LD_LIBRARY_PATH, so that one release loads.")
            return Explanation(cause, f"CUDA libraries of different releases are mixed, and one lacks {names}", [fix])
    if supplier is not None:
        return _explain_mismatch(cause, symbols, supplier, use, context)
    relink = Fix("Link it again, with the library that defines these symbols. The flag -Wl,-z,defs checks for that.")
    copy = next((symbol.copy for symbol in symbols if symbol.copy), None)
    if copy is None:
        released = installable(package)
        other = [Fix(f"Try another release of {released.name}.", is_vague=True)] if released else []
        return Explanation(cause, f"it needs {names}, which no library that loads with it defines", [*other, relink])
    if copy.ref is not None:
        relink = Fix(f"Link it with {copy.name}. Until then, set LD_PRELOAD to {copy.ref.path}.")
    return Explanation(cause, f"it uses {copy.name} without being linked to it", [relink])


def _explain_mismatch(
    cause: Cause, symbols: Sequence[MissingSymbol], supplier: Provider, use: Use, context: RuleContext
) -> Explanation:
    """A file and a library that are not built for each other."""
    fixes, has = advice.matching_pair_fixes(use.package, supplier, context), supplier_name(supplier, use.package)
    other = supplier.ref.package if supplier.ref else None
    if cause == _STRING_ABI:
        reason, fix = other_string(symbols, has)
        fixes.append(fix)
    elif cause == causes.CUDA_LIBRARY_MISMATCH and is_cuda_library(supplier.name):
        reason = f"it is built for another CUDA release than that of {has}"
    elif cause == causes.CUDA_LIBRARY_MISMATCH:
        reason = f"it needs the CUDA parts of {has}, and that build has none"
    elif release := header_release(symbols):
        loads = "another major version" if context.from_log else has
        reason = f"it is compiled with {release} headers, and what loads is {loads}"
    elif other is not None and other != use.package and other.version:
        reason = f"it is built for another version of {other.name}, and {other.label} is installed"
    else:
        reason = f"it is built for another version of {has} than the one that loads"
        if context.from_log:
            reason += f", which lacks {symbol_names(symbols)}"
    return Explanation(cause, reason, fixes)
