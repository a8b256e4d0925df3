"""Why objects do not link: "undefined reference to ..."."""

from collections.abc import Sequence

from willrun._model import causes
from willrun._model.causes import Cause
from willrun._model.faults import UndefinedSymbol
from willrun._model.findings import Confidence, Finding, Fix, Severity
from willrun._model.usage import Use
from willrun._rules.libraries.near_misses import (
    header_release,
    main_supplier,
    near_misses,
    other_string,
    supplier_name,
    symbol_lines,
    symbol_names,
    symbol_subjects,
)
from willrun._rules.wording import Explanation, counted, finding, listing, shortened

_Group = Sequence[UndefinedSymbol]


def judge_link(undefined: _Group) -> list[Finding]:
    """Judge a link. Its command is not known, so only what a given library should have and lacks is an error."""
    mismatched = [each for each in undefined if each.symbol.supplier]
    blamed = {each.symbol.supplier for each in mismatched if each.sure}
    groups = (
        (judge_mismatch, [each for each in mismatched if each.symbol.supplier in blamed]),
        (judge_mismatch, [each for each in mismatched if each.symbol.supplier not in blamed]),
        (judge_undefined, [each for each in undefined if not each.symbol.supplier and not each.symbol.copy]),
        (_judge_left_out, [each for each in undefined if not each.symbol.supplier and each.symbol.copy]),
    )
    return [judge(group) for judge, group in groups if group]


def judge_mismatch(group: _Group, cause: Cause | None = None) -> Finding:
    """Symbols that a library should have, and lacks. Their near misses tell the cause, unless it is given."""
    symbols = [each.symbol for each in group]
    supplier, release = main_supplier(symbols), header_release(symbols)
    assert supplier is not None
    is_sure, is_shown = any(each.sure for each in group), any(symbol.near or symbol.copy for symbol in symbols)
    if cause is None:
        mostly_strings = 2 * sum(symbol.nearness == "string-abi" for symbol in symbols) >= len(symbols)
        cause = causes.CXX_ABI_MISMATCH if mostly_strings and not release else causes.LIBRARY_VERSION_MISMATCH
    library = supplier.name if supplier.ref else supplier_name(supplier, None)
    fixes = [
        Fix(f"Delete the objects and build again, with the headers of the {supplier.name} that you link."),
        Fix(
            "If it still fails, two releases are probably installed. Make the compiler's -I and the linker's -L name "
            "the same one. Compiling with -H shows which headers are used."
        ),
    ]
    if cause == causes.CXX_ABI_MISMATCH:
        reason, fix = other_string(symbols, library)
        fixes = [fix] if is_shown else [fix, fixes[0]]
    elif release:
        linked = library if supplier.ref else "of another major version"
        reason = f"it is compiled with {release} headers, and the library is {linked}"
    elif is_shown:
        reason = f"it is compiled with the headers of another version than {library}"
    else:
        reason = f"{library} lacks {symbol_names(symbols)}, so the headers are of another version or a part is left out"
        fixes.append(Fix(f"Check too that every part of the {supplier.name} that it uses is on the link line."))
    if copy := next((symbol.copy.ref for symbol in symbols if symbol.copy), None):
        fixes.insert(0, Fix(f"Link {copy.path} in its place."))
    if is_sure:
        explanation = Explanation(cause, f"will not link: {reason}", fixes)
        result = _finding(explanation, group, "error", "certain" if is_shown else "likely")
    else:
        fixes.append(Fix("To settle it, finish compiling, and name the libraries of the link line too."))
        result = _finding(Explanation(cause, f"may not link: {reason}", fixes), group, "warning", "possible")
    return result.with_facts(f"The library is {supplier.ref.path}.") if supplier.ref else result


def judge_undefined(group: _Group) -> Finding:
    """Symbols that no library comes close to."""
    names = symbol_names([each.symbol for each in group])
    if group[0].symbol.nearness == "unread":
        reason = f"needs {names}, which nothing on the link line defines: a library is left out, or a definition is"
        fix = Fix("Add the library that defines it with -l, after the objects that use it.")
    else:
        reason = f"needs {names}, which nothing that was given and no system library defines"
        fix = Fix("If the link line has other objects or libraries, name them too. If not, one is missing from it.")
    return _finding(Explanation(causes.LIBRARY_MISSING, reason, [fix]), group, "warning", "possible")


def _judge_left_out(group: _Group) -> Finding:
    """Symbols that are in libraries which were not given."""
    libraries = [each.symbol.copy.name for each in group if each.symbol.copy]
    flags = dict.fromkeys("-l" + name.removeprefix("lib").partition(".so")[0].removesuffix(".a") for name in libraries)
    fix = Fix(f"If the link fails, add {' '.join(flags)} after the objects.")
    reason = f"links only with {listing(libraries)} on the link line"
    return _finding(Explanation(causes.LIBRARY_MISSING, reason, [fix]), group, "note", "likely")


def _finding(explanation: Explanation, group: _Group, severity: Severity, confidence: Confidence) -> Finding:
    cause, predicate, fixes = explanation
    symbols = [each.symbol for each in group]
    names = (f"{ref.base}({member})" if member else ref.base for each in group for ref, member in each.users)
    users = list(dict.fromkeys(name or "The code" for name in names))
    subject = f"{users[0]} (with {counted(len(users) - 1, 'other object')})" if users[1:] else users[0]
    symptom = f'"undefined reference to `{shortened(symbols[0].readable, 100)}\'"'
    return finding(
        cause,
        Use.of(group[0].users[0][0]),
        f"{subject} {predicate}.",
        near_misses(subject, symbols),
        fixes,
        symptom=None if cause == causes.LIBRARY_MISSING else symptom,
        severity=severity,
        confidence=confidence,
        details=(*symbol_lines(symbols), f"Used by {listing(users, limit=50)}."),
        subjects=symbol_subjects(symbols),
    )
