"""`openmp-duplicate`: two OpenMP runtimes, of which the second to start aborts the process."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from willrun._model.findings import SEVERITIES, Finding, Severity
from willrun._model.loads import Reach
from willrun._model.openmp import Runtime
from willrun._model.usage import RuleContext
from willrun._remedy.openmp import openmp_fixes
from willrun._rules.wording import finding, listing, owner

_TRUE_WORDS = {"true": 1, "yes": 1, "1": 1, "on": 2, ".true.": 2, ".t.": 2}
"""What the runtime reads as true, and how many of its letters are enough."""


def judge_openmp(processes: Sequence[Sequence[Runtime]], context: RuleContext) -> list[Finding]:
    """`processes` has the runtimes in use in each process, in the order of loading."""
    findings = [_clash(pair, context, together=True) for runtimes in processes for pair in _pairs(runtimes)]
    met = {(a.ref, b.ref) for runtimes in processes for a in runtimes for b in runtimes}
    everywhere = list({runtime.ref: runtime for runtimes in processes for runtime in runtimes}.values())
    for first, second in _pairs(everywhere):
        # Of two files with one name, the loader takes the first for both.
        if (first.ref, second.ref) not in met and first.soname != second.soname:
            findings.append(_clash((first, second), context, together=False))
            break
    by_package: dict[str | None, Finding] = {}
    for found in sorted(findings, key=lambda found: SEVERITIES.index(found.severity)):
        by_package.setdefault(found.package or found.file, found)
    return list(by_package.values())


def _pairs(runtimes: Sequence[Runtime]) -> list[tuple[Runtime, Runtime]]:
    return [(first, second) for first, second in combinations(runtimes, 2) if first.registry == second.registry]


def _allowed(context: RuleContext) -> bool:
    value = (context.variable("KMP_DUPLICATE_LIB_OK") or "").lower()
    return value == "enabled" or any(len(value) >= n and word.startswith(value) for word, n in _TRUE_WORDS.items())


def _clash(pair: tuple[Runtime, Runtime], context: RuleContext, *, together: bool) -> Finding:
    first, second = pair
    users = list(dict.fromkeys(owner(runtime.caller.root) for runtime in pair))
    names = f"{listing(users)} {'use' if len(users) > 1 else 'uses'} two OpenMP runtimes"
    evidence = [f"{runtime.caller.file.base} calls {runtime.ref.name}." for runtime in pair]
    fixes = openmp_fixes(first.ref, context)
    severity: Severity = "warning"
    if _allowed(context):
        severity, fixes = "note", fixes[:-1]
        summary = f"{names}, and only KMP_DUPLICATE_LIB_OK keeps them from aborting."
    else:
        if together and max(runtime.caller.reach for runtime in pair) <= Reach.GUARDED:
            severity = "error"
        summary = f"{names}: {'the' if together else 'if both are imported, the'} process aborts once both have run."
        evidence.append('You would see "OMP: Error #15" and exit code 134, at the first call into the second one.')
    return finding(
        "openmp-duplicate",
        replace(second.caller, file=second.caller.root),
        summary,
        evidence,
        fixes,
        severity=severity,
        confidence="likely" if together else "possible",
    )
