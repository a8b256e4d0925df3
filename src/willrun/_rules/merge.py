"""Makes one finding of those that have one cause, whichever source they come from."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model import causes
from willrun._model.environment import canonical, required_names
from willrun._model.findings import CONFIDENCES, SEVERITIES, Finding
from willrun._model.usage import RuleContext

_MAX_DETAILS = 20


def merge(findings: Sequence[Finding]) -> list[Finding]:
    """The findings, without those that repeat another or follow from it. The rest keep their order."""
    kept: dict[int, list[Finding]] = {}
    by_identity: dict[object, int] = {}
    by_scope: dict[object, list[int]] = {}
    for position, finding in sorted(enumerate(findings), key=lambda pair: _precedence(pair[1])):
        identity, scope = _identity(finding) or position, _scope(finding) or position
        explaining = (other for other in by_scope.get(scope, ()) if _explains(kept[other][0], finding))
        root = by_identity[identity] if identity in by_identity else next(explaining, position)
        kept.setdefault(root, []).append(finding)
        if root == position:
            by_identity[identity] = position
            by_scope.setdefault(scope, []).append(position)
    return [absorb(root, others) for _, (root, *others) in sorted(kept.items())]


def absorb(root: Finding, others: Sequence[Finding]) -> Finding:
    """A finding with the quotes, files and packages of those that it stands for."""
    if not others:
        return root
    evidence, alike = (
        root.evidence,
        [other for other in others if other.cause == root.cause and other.source == "files"],
    )
    nearby = [other for other in alike if other.package == root.package and other.file not in (None, root.file)]
    packages = (f"{o.package} {o.version or ''}".strip() for o in alike if o.package not in (None, root.package))
    details = (fact for other in nearby[:_MAX_DETAILS] for fact in other.evidence.facts[:1])
    evidence = replace(
        evidence,
        quotes=tuple(quote for each in (root, *others) for quote in each.evidence.quotes),
        details=(*evidence.details, *dict.fromkeys(details)),
        other_files=tuple(dict.fromkeys([*evidence.other_files, *(other.file or "" for other in nearby)])),
        other_packages=tuple(dict.fromkeys([*evidence.other_packages, *packages])),
    )
    # A warning that led to an error is an error.
    severity = min((each.severity for each in (root, *others)), key=SEVERITIES.index)
    return replace(root, severity=severity, evidence=evidence)


def merge_add_ons(findings: Sequence[Finding], context: RuleContext) -> list[Finding]:
    """An add-on that fails as its framework does would be replaced with it, so the two make one finding."""
    errors = {(f.cause, canonical(f.package)): f for f in findings if f.severity == "error" and f.package}
    add_ons: dict[Finding, list[Finding]] = {}
    merged: set[Finding] = set()
    for found in errors.values():
        package = context.package(found.package or "")
        for name in required_names(package) if package else []:
            base = errors.get((found.cause, canonical(name)))
            if base and base != found and base not in merged:
                add_ons.setdefault(base, []).extend([found, *add_ons.pop(found, ())])
                merged.add(found)
                break
    return [absorb(found, add_ons.get(found, ())) for found in findings if found not in merged]


def basic_causes_first(findings: Sequence[Finding]) -> list[Finding]:
    """The most serious findings first, and among those in the order in which the loader meets their causes."""
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), causes.rank(f.cause), _doubt(f)))


def _doubt(finding: Finding) -> int:
    return CONFIDENCES.index(finding.confidence)


def _precedence(finding: Finding) -> tuple[int, ...]:
    """Of two findings that merge, the lower one stays."""
    cause = finding.cause
    depth = causes.rank(cause) if cause.supersedes else len(causes.BY_ID)
    anonymous = cause.machine_wide and finding.package is None
    severity = SEVERITIES.index(finding.severity)
    return finding.severity == "note", finding.vague, severity, depth, anonymous, _doubt(finding)


def _scope(finding: Finding) -> tuple[str, str] | None:
    """Where one cause can follow from another. A log tells of one failure, whichever packages it names."""
    if finding.source == "log":
        return "log", ""
    name = finding.package or finding.file
    return ("files", name) if name else None


def _identity(finding: Finding) -> tuple[object, ...] | None:
    """What makes two findings the same one; None for one that is like no other."""
    cause, subjects = finding.cause, finding.subjects
    if cause == causes.NOT_COMPATIBILITY:
        return None
    if cause.machine_wide or finding.source == "log":
        return (cause,)
    if finding.package:
        return cause, finding.package
    # Files that no package owns share a finding if they lack the same thing. A mere doubt, such as whether a plugin's
    # host has its symbols, is the same in all of them.
    if finding.severity != "error" and finding.confidence == "possible" and finding.file:
        return cause, None
    lacking = (subjects.built_for or subjects.libraries or subjects.symbols, subjects.gpus)
    return (cause, lacking) if any(lacking) else None


def _explains(root: Finding, finding: Finding) -> bool:
    """Whether a finding of another cause, in the same scope, only shows what `root` brings about."""
    if root.severity == "note" or (root.cause == causes.OUT_OF_MEMORY and finding.severity != "note"):
        return False
    if finding.vague:
        return not root.vague or (finding.severity == "note" and root.severity == "error")
    if root.vague or finding.cause not in root.cause.supersedes:
        return False
    if root.source == "log":
        return SEVERITIES.index(root.severity) <= SEVERITIES.index(finding.severity)
    # An optional file says nothing of the others in its package, nor one GPU of another.
    gpus, other_gpus = root.subjects.gpus, finding.subjects.gpus
    return (root.severity == "error" or root.file == finding.file) and (gpus == other_gpus or not (gpus and other_gpus))
