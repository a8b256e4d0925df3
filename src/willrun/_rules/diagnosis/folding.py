"""Claims to findings: one for each cause, root causes first, each quoting its lines."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._logs.symptoms import Symptom
from willrun._model.findings import CONFIDENCES, SEVERITIES, Finding
from willrun._rules.diagnosis.case import Case, Claim
from willrun._rules.wording import counted, listing

_MAX_QUOTED, _MAX_QUOTE, _LEAD = 5, 200, 60
# A cause, and those whose symptoms it brings about.
_LEADS_TO = {
    "driver-library-mismatch": ("driver-unavailable", "driver-too-old"),
    "driver-too-old": ("driver-unavailable",),
    "gpu-arch-too-old": ("gpu-arch-not-built",),
    "gpu-arch-too-new": ("gpu-arch-not-built",),
    "gpu-ptx-too-new": ("gpu-arch-not-built",),
    "toolkit-arch-unsupported": ("gpu-arch-not-built",),
    "libc-musl-mismatch": ("library-missing", "library-version-mismatch"),
    "os-too-old": ("library-version-mismatch",),
    "cuda-library-mismatch": ("gpu-build-missing",),
}
_FACTS = {"cpu": "CPU", "gpu": "GPU", "cuda": "CUDA version", "os": "system", "built_for": "architecture list"}


def _rank(claim: Claim) -> tuple[int, bool, bool, int]:
    first = claim.symptoms[0].lines[0].number
    return SEVERITIES.index(claim.severity), claim.weak, claim.cause == "out-of-memory", first


def _explains(root: Claim, claim: Claim) -> bool:
    if root.cause == claim.cause:
        return root.cause != "not-compatibility"
    if root.severity == "note" or (root.cause == "out-of-memory" and claim.severity != "note"):
        return False
    if claim.weak:
        return not root.weak or (claim.severity == "note" and root.severity == "error")
    return claim.cause in _LEADS_TO.get(root.cause, ()) and not root.weak and _rank(root)[0] <= _rank(claim)[0]


def findings_of(claims: Sequence[Claim], case: Case) -> list[Finding]:
    causes = list(_LEADS_TO)
    roots: list[Claim] = []

    def precedence(claim: Claim) -> tuple[object, ...]:
        depth = causes.index(claim.cause) if claim.cause in causes else len(causes)
        severity = SEVERITIES.index(claim.severity)
        return claim.severity == "note", claim.weak, severity, depth, CONFIDENCES.index(claim.confidence), _rank(claim)

    for claim in sorted(claims, key=precedence):
        same_first = sorted(range(len(roots)), key=lambda index: roots[index].cause != claim.cause)
        index = next((index for index in same_first if _explains(roots[index], claim)), None)
        if index is None:
            roots.append(claim)
        else:
            # A warning that led to an error is an error.
            root = roots[index]
            severity = min(root.severity, claim.severity, key=SEVERITIES.index)
            roots[index] = replace(root, symptoms=[*root.symptoms, *claim.symptoms], severity=severity)
    return [_finding(claim, case) for claim in sorted(roots, key=_rank)]


def _quotes(symptoms: Sequence[Symptom]) -> list[str]:
    """Each distinct line once, cut to the part that matched."""
    quotes: dict[int, str] = {}
    seen, numbers = set[str](), set[int]()
    for symptom in symptoms:
        numbers.update(line.number for line in symptom.lines)
        if symptom.text in seen or len(quotes) >= _MAX_QUOTED:
            continue
        seen.add(symptom.text)
        for line in symptom.lines[:3]:
            text = line.text.strip()
            start = max(text.find(symptom.text[:40]) - _LEAD, 0) if len(text) > _MAX_QUOTE else 0
            end = start + _MAX_QUOTE
            quotes.setdefault(line.number, f"{'...' * bool(start)}{text[start:end]}{'...' * (end < len(text))}")
    more = len(numbers) - len(quotes)
    lines = [f"line {number}: {text}" for number, text in sorted(quotes.items())]
    return lines + [f"And {counted(more, 'more line')} of the kind."] * bool(more)


def _finding(claim: Claim, case: Case) -> Finding:
    sources = dict(reversed(case.facts.sources))
    used = [f"{_FACTS.get(n, n)} (line {sources[n].number})" for n in dict.fromkeys(claim.used) if n in sources]
    return Finding(
        cause=claim.cause,
        severity=claim.severity,
        confidence=claim.confidence,
        summary=claim.summary,
        package=claim.package.name if claim.package else None,
        version=claim.package.version if claim.package else None,
        file=claim.file,
        evidence=(*_quotes(claim.symptoms), *claim.reasons, *[f"Facts used: {listing(used, most=6)}."] * bool(used)),
        fixes=tuple(dict.fromkeys(claim.fixes)),
    )
