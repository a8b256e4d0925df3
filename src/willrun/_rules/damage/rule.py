"""`file-damaged`: native files that are cut short, missing or overwritten, by the install's own record."""

from collections.abc import Sequence

from willrun._model.damage import Damage
from willrun._model.environment import Package
from willrun._model.findings import SEVERITIES, Finding, Severity
from willrun._model.usage import RuleContext
from willrun._remedy.damage import damage_fixes
from willrun._rules.wording import counted, finding, listing, outcome, owner, subject, why_loaded


def judge_damage(damages: Sequence[Damage], context: RuleContext) -> list[Finding]:
    """One finding for each package, about its worst file."""
    groups: dict[Package, list[Damage]] = {}
    for damage in sorted(damages, key=lambda damage: (SEVERITIES.index(_severity(damage)), not damage.failure)):
        if package := damage.use.file.package:
            groups.setdefault(package, []).append(damage)
    return [_finding(package, group, context) for package, group in groups.items()]


def _severity(damage: Damage) -> Severity:
    if damage.failure:
        return damage.use.severity(catchable=not damage.crashes)
    return "warning" if (damage.rival or damage.suspect) and damage.use.severity() != "note" else "note"


def _change(damage: Damage) -> str:
    if damage.size is None:
        return "is missing"
    if damage.rival:
        return f"was overwritten by {damage.rival.label}"
    if not damage.failure:
        return "was changed after it was installed"
    return "is cut short" if damage.failure.startswith("cut short") or not damage.size else "is damaged"


def _comparison(damage: Damage) -> str:
    name = damage.use.file.name
    if damage.size is None:
        size = f" with {counted(damage.recorded, 'byte')}" if damage.recorded is not None else ""
        return f"The install's record lists {name}{size}, but it is not there."
    if damage.size == damage.recorded:
        return f"{name} has the size that the install's record gives, but another hash."
    return f"{name} has {counted(damage.size, 'byte')}; the install's record says {damage.recorded or 0:,}."


def _finding(package: Package, group: Sequence[Damage], context: RuleContext) -> Finding:
    damage, use = group[0], group[0].use
    evidence = [_comparison(damage)]
    if damage.rival:
        evidence.append(f"The record of {damage.rival.name} lists the same path.")
    if damage.size is None:
        if not damage.rival:
            evidence.append(
                "Uninstalling a package that had the same files does this, as can a tool that trims images."
            )
    elif damage.failure:
        evidence.append(f"It cannot be used: {damage.failure}.")
    elif damage.suspect:
        evidence.append("It lacks symbols that another file needs, and this may be why.")
    elif not damage.rival:
        evidence.append("It still looks sound, as it would after `strip` or `patchelf`.")
    others = sorted({other.use.file.name for other in group} - {use.file.name})
    if others:
        evidence.append(f"Its record also disagrees with {counted(len(others), 'more file')}.")
    start = f"{subject(use)} will crash" if damage.crashes else outcome(use)
    what = f"{use.file.base} {_change(damage)}"
    return finding(
        "file-damaged",
        use,
        f"{start}: {what}." if damage.failure else f"In {owner(use.file)}, {what}.",
        [*evidence, *(why_loaded(use) if damage.failure else ())],
        damage_fixes(package, list(dict.fromkeys(other.rival for other in group if other.rival)), context),
        severity=_severity(damage),
        details=[f"The others: {listing(others, most=20)}."] if others else [],
    )
