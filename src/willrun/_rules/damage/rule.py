"""`file-damaged`: files that are cut short, missing or overwritten."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from willrun._model.causes import FILE_DAMAGED
from willrun._model.environment import Package, canonical
from willrun._model.findings import SEVERITIES, Finding, Fix, Severity, Subjects
from willrun._model.steps import Install, Installer
from willrun._model.usage import RuleContext, Use
from willrun._rules.installing import install_fix, swap_fix
from willrun._rules.wording import counted, finding, listing, outcome, owner, subject, why_loaded


class Flaw(Enum):
    """Why a file cannot work as it is. The value completes "It cannot be used"."""

    GONE = "it is gone"
    TRUNCATED = "it is cut short"
    TRUNCATED_SEGMENT = "its code or data is cut short"
    """The loader maps such a file and then gets a signal, which no handler can catch."""
    CORRUPT = "it contradicts itself"
    FOREIGN = "it is now a file for another kind of machine"
    NO_INITIALIZER = "it no longer has the function through which Python imports it"
    NO_DYNAMIC_TABLE = "it no longer has the table through which the loader links it"
    LACKS_SYMBOLS = "it lacks what other files need from it"
    ZEROED_CODE = "part of its code is now zeros"
    REFUSED = "it may be a broken download or link, a Git LFS pointer, or another system's file"
    """A log shows that it was refused as broken, and there is no record to compare it with."""


@dataclass(frozen=True, kw_only=True)
class Damage:
    """A file that is not as it was installed. `use.file.package` is the package whose record says so."""

    use: Use
    recorded: int | None = None
    size: int | None = None
    flaw: Flaw | None = None
    reason: str | None = None
    """The reader's own words for the flaw."""
    rival: Package | None = None
    """Another package whose record has the same path. If the file is there, it is that package's."""
    suspect: bool = False
    """Whether it is sound, but has a part in another fault."""


def judge_damage(damages: Sequence[Damage], context: RuleContext) -> list[Finding]:
    """One finding for each package."""
    groups: dict[Package, list[Damage]] = {}
    for damage in sorted(damages, key=lambda damage: (SEVERITIES.index(_severity(damage)), not damage.flaw)):
        if package := damage.use.file.package:
            groups.setdefault(package, []).append(damage)
    return [judge_package(group, context) for group in groups.values()]


def judge_package(damages: Sequence[Damage], context: RuleContext) -> Finding:
    """The finding on the damaged files of one package, of which the worst comes first."""
    damage, use = damages[0], damages[0].use
    facts = _facts(damage)
    others = sorted({other.use.file.name for other in damages} - {use.file.name})
    if others:
        facts.append(f"Its record also disagrees with {counted(len(others), 'more file')}.")
    what = f"{use.file.base or 'a library'} {_change(damage)}"
    if damage.flaw:
        start = f"{subject(use)} will crash" if damage.flaw is Flaw.TRUNCATED_SEGMENT else outcome(use)
        summary, facts = f"{start}: {what}.", [*facts, *why_loaded(use)]
    else:
        summary = f"In {owner(use.file)}, {what}."
    rivals = tuple(dict.fromkeys(other.rival.name for other in damages if other.rival))
    return finding(
        FILE_DAMAGED,
        use,
        summary,
        facts,
        [_fix(use.file.package, rivals, context)],
        severity=_severity(damage),
        details=[f"The others: {listing(others, limit=20)}."] if others else [],
        subjects=Subjects(packages=rivals),
    )


def _severity(damage: Damage) -> Severity:
    if damage.flaw:
        return damage.use.severity(catchable=damage.flaw is not Flaw.TRUNCATED_SEGMENT)
    return "warning" if (damage.rival or damage.suspect) and damage.use.severity() != "note" else "note"


def _change(damage: Damage) -> str:
    if damage.flaw is Flaw.GONE:
        return "is missing"
    if damage.rival:
        return f"was overwritten by {damage.rival.label}"
    if not damage.flaw:
        return "was changed after it was installed"
    return (
        "is cut short" if damage.flaw in (Flaw.TRUNCATED, Flaw.TRUNCATED_SEGMENT) or damage.size == 0 else "is damaged"
    )


def _facts(damage: Damage) -> list[str]:
    name, facts = damage.use.file.name, []
    if damage.flaw is Flaw.GONE:
        size = f" with {counted(damage.recorded, 'byte')}" if damage.recorded is not None else ""
        facts.append(f"The install's record lists {name}{size}, but it is not there.")
    elif damage.size is not None and damage.size == damage.recorded:
        facts.append(f"{name} has the size that the install's record gives, but another hash.")
    elif damage.size is not None:
        facts.append(f"{name} has {counted(damage.size, 'byte')}; the install's record says {damage.recorded or 0:,}.")
    if damage.rival:
        facts.append(f"The record of {damage.rival.name} lists the same path.")
    if damage.flaw is Flaw.GONE:
        if not damage.rival:
            facts.append("Uninstalling a package that had the same files does this, as can a tool that trims images.")
    elif damage.flaw:
        facts.append(f"It cannot be used ({damage.reason or damage.flaw.value}).")
    elif damage.suspect:
        facts.append("It lacks symbols that another file needs, and this may be why.")
    elif not damage.rival:
        facts.append("It still looks sound, as it would after `strip` or `patchelf`.")
    return facts


def _fix(package: Package | None, rivals: Sequence[str], context: RuleContext) -> Fix:
    if package is None:
        return Fix("Install it again on that machine, without the installer's cache. Check that the disk has room.")
    if context.alone:
        return Fix(f"Download or unpack {package.name} again.", requirements=(package.pin,))
    if others := [name for name in rivals if canonical(name) != canonical(package.name)]:
        summary = f"Keep only one of the packages that share these files. This keeps {package.name}."
        return swap_fix(summary, context, others, package.pin)
    fix = install_fix("Install the same version again.", context, package.pin, reinstall=True)
    match fix.steps:
        # uv links files from its cache, so the cached one has the same damage.
        case [Install(installer=Installer(tool="uv")) as step]:
            return replace(fix, steps=(replace(step, mode="rebuild"),))
    return fix
