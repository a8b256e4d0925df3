"""Why objects do not link: "undefined reference to ..."."""

from collections.abc import Sequence

from willrun._knowledge.marker_symbols import release_marked_by
from willrun._model.faults import UndefinedSymbol
from willrun._model.findings import Confidence, Finding, Fix, Severity
from willrun._remedy.symbols import link_flags_fix, rebuild_tree_fixes, string_abi_fix
from willrun._rules.libraries.near_misses import main_supplier, near_misses, string_flag, symbol_lines
from willrun._rules.wording import counted, listing, shortened


def judge_link(undefined: Sequence[UndefinedSymbol]) -> list[Finding]:
    """The link line is not known, so only what a given library should have and lacks is an error."""
    mismatched = [each for each in undefined if each.symbol.supplier]
    unknown = [each for each in undefined if not each.symbol.supplier and not each.symbol.copy]
    unnamed = [each for each in undefined if not each.symbol.supplier and each.symbol.copy]
    blamed = {each.symbol.supplier for each in mismatched if each.sure}
    groups = (
        (_mismatch, [each for each in mismatched if each.symbol.supplier in blamed]),
        (_mismatch, [each for each in mismatched if each.symbol.supplier not in blamed]),
        (_unknown, unknown),
        (_unnamed, unnamed),
    )
    return [judge(group) for judge, group in groups if group]


def _users(group: Sequence[UndefinedSymbol]) -> list[str]:
    names = (f"{ref.base}({member})" if member else ref.base for each in group for ref, member in each.users)
    return list(dict.fromkeys(names))


def _subject(group: Sequence[UndefinedSymbol]) -> str:
    first, *others = _users(group)
    return f"{first} (with {counted(len(others), 'other object')})" if others else first


def _finding(
    cause: str,
    group: Sequence[UndefinedSymbol],
    summary: str,
    evidence: Sequence[str],
    fixes: Sequence[Fix],
    severity: Severity,
    confidence: Confidence,
) -> Finding:
    ref = group[0].users[0][0]
    return Finding(
        cause=cause,
        severity=severity,
        confidence=confidence,
        package=ref.package.name if ref.package else None,
        version=ref.package.version if ref.package else None,
        file=ref.name,
        summary=summary,
        evidence=tuple(evidence),
        fixes=tuple(fixes),
        details=(*symbol_lines([each.symbol for each in group]), f"Used by {listing(_users(group), most=50)}."),
    )


def _mismatch(group: Sequence[UndefinedSymbol]) -> Finding:
    symbols = [each.symbol for each in group]
    supplier = main_supplier(symbols)
    assert supplier is not None
    sure, shown = any(each.sure for each in group), any(symbol.near or symbol.copy for symbol in symbols)
    release = release_marked_by(symbol.symbol for symbol in symbols)
    strings = sum(symbol.nearness == "string-abi" for symbol in symbols)
    cause, fixes = "library-version-mismatch", rebuild_tree_fixes(supplier)
    if strings and 2 * strings >= len(symbols) and not release:
        ours, flag = string_flag(symbols)
        cause, fixes = "cxx-abi-mismatch", [string_abi_fix(flag, supplier)]
        reason = f"it is compiled with {ours}, and {supplier.name} with another"
    elif release:
        reason = f"it is compiled with the headers of {release}, and the library is {supplier.name}"
    elif shown:
        reason = f"it is compiled with the headers of another version than {supplier.name}"
    else:
        reason = f"it uses what {supplier.name} lacks, so its headers are of another version or a library is left out"
    evidence = near_misses(_subject(group), symbols)
    if supplier.ref:
        evidence.append(f"The library is {supplier.ref.path}.")
    if copy := next((symbol.copy.ref for symbol in symbols if symbol.copy), None):
        fixes.insert(0, Fix(summary=f"Link {copy.path} in its place."))
    evidence.append(f'You would see "undefined reference to `{shortened(symbols[0].readable, 100)}\'".')
    if not sure:
        fixes.append(Fix(summary="To settle it, finish compiling, and name the libraries of the link line too."))
    summary = f"{_subject(group)} {'will' if sure else 'may'} not link: {reason}."
    confidence: Confidence = "possible" if not sure else "certain" if shown else "likely"
    return _finding(cause, group, summary, evidence, fixes, "error" if sure else "warning", confidence)


def _unknown(group: Sequence[UndefinedSymbol]) -> Finding:
    symbols = [each.symbol for each in group]
    names = listing((shortened(symbol.readable.partition("(")[0], 60) for symbol in symbols), most=2)
    summary = f"{_subject(group)} needs {names}, which nothing that was given and no system library defines."
    fix = Fix(summary="If the link line has other objects or libraries, name them too. If not, one is missing from it.")
    return _finding(
        "library-missing", group, summary, near_misses(_subject(group), symbols), [fix], "warning", "possible"
    )


def _unnamed(group: Sequence[UndefinedSymbol]) -> Finding:
    libraries = list(dict.fromkeys(each.symbol.copy for each in group if each.symbol.copy))
    summary = f"{_subject(group)} links only with {listing(library.name for library in libraries)} on the link line."
    evidence = near_misses(_subject(group), [each.symbol for each in group])
    return _finding("library-missing", group, summary, evidence, [link_flags_fix(libraries)], "note", "likely")
