"""Shows two packages that do not fit each other as one problem, however many checks the pair fails.

The findings themselves stay apart, since scripts, `willrun fix` and a project's accepted findings go by each cause.
"""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model import causes
from willrun._model.environment import canonical
from willrun._model.findings import Finding, Fix
from willrun._rules.wording import listing

_PROBLEMS = {
    causes.CUDA_LIBRARY_MISMATCH: "needs another CUDA build of it",
    causes.CXX_ABI_MISMATCH: "has a different C++ ABI",
    causes.LIBRARY_VERSION_MISMATCH: "is built for another version of it",
    causes.NUMPY_ABI_MISMATCH: "is built for another version of it",
    causes.DEPENDENCY_MISMATCH: "requires another version of it",
}


def one_for_each_pair(findings: Sequence[Finding]) -> list[Finding]:
    """The findings, with the later ones on a pair of packages folded into the pair's first error."""
    groups: dict[object, list[Finding]] = {}
    for position, finding in enumerate(findings):
        pair = _pair(finding)
        joins = pair is not None and (pair in groups or finding.severity == "error")
        groups.setdefault(pair if joins else position, []).append(finding)
    return [_folded(first, rest) if rest else first for first, *rest in groups.values()]


def _pair(finding: Finding) -> tuple[str, str | None, str] | None:
    """The finding's package and version, and the one other package that it does not fit."""
    if finding.cause not in _PROBLEMS or finding.severity == "note" or finding.package is None:
        return None
    own = canonical(finding.package)
    others = set(map(canonical, finding.subjects.packages)) - {own}
    return (own, finding.version, others.pop()) if len(others) == 1 else None


def _folded(first: Finding, rest: Sequence[Finding]) -> Finding:
    other = next(name for name in first.subjects.packages if canonical(name) != canonical(first.package or ""))
    problems = listing(f"{_problem(finding)} [{finding.cause}]" for finding in rest)
    fact = f"The mismatch with {other} goes further: {first.package} also {problems}."
    return replace(first.with_facts(fact), fixes=_fixes(first, rest))


def _problem(finding: Finding) -> str:
    names = finding.subjects.names
    return f"needs {listing(names)}" if names else _PROBLEMS[finding.cause]


def _fixes(first: Finding, rest: Sequence[Finding]) -> tuple[Fix, ...]:
    """The first finding's fixes. If none of them installs anything, it borrows those of the next that do."""
    if any(fix.requirements for fix in first.fixes):
        return first.fixes
    installs = ([fix for fix in finding.fixes if fix.requirements] for finding in rest)
    fixes = (*first.fixes, *next(filter(None, installs), ()))
    return tuple(sorted(fixes, key=lambda fix: not fix.steps))
