"""Advice that names a release: the nearest in the table of measured releases that suits the machine."""

from collections.abc import Iterator
from dataclasses import replace

from willrun._knowledge.cuda.ranges import cards, suits_machine
from willrun._knowledge.gpus.compatibility import fit
from willrun._knowledge.packages.other_builds import other_builds
from willrun._knowledge.packages.published import releases_of
from willrun._knowledge.packages.releases import MeasuredWheel, measured_wheels
from willrun._knowledge.toolchains import glibc_release
from willrun._model import causes
from willrun._model.causes import Cause, Remedy
from willrun._model.environment import Package, canonical
from willrun._model.findings import Finding, Fix
from willrun._model.usage import RuleContext
from willrun._model.versions import dotted, numbers
from willrun._rules.gpu.builds_advice import torch_add_ons, torch_build_fix
from willrun._rules.installing import install_fix, swap_fix

_WHAT_SUITS: dict[Cause, str] = {
    causes.CPU_ISA_MISSING: "that runs on this CPU",
    causes.GLIBC_TOO_OLD: "that works with this glibc",
    causes.EXEC_STACK_REFUSED: "that asks for no executable stack",
    causes.DRIVER_TOO_OLD: "that works with this driver",
    causes.GPU_PTX_TOO_NEW: "that works with this driver",
    **dict.fromkeys(
        (causes.GPU_ARCH_TOO_OLD, causes.GPU_ARCH_TOO_NEW, causes.GPU_ARCH_NOT_BUILT),
        "whose default build has code for this card",
    ),
}


def naming_releases(finding: Finding, context: RuleContext) -> Finding:
    """The finding with named releases and builds in place of its vague advice, where the tables have any."""
    known = (*context.packages, *context.unread)
    package = next((each for each in known if canonical(each.name) == canonical(finding.package or "")), None)
    if finding.package is None and finding.cause.family == "driver":
        package = context.suspect
    # Advice that names nothing to change, as for one feature that the card lacks, needs no release.
    is_open = any(fix.is_vague for fix in finding.fixes) or finding.cause == causes.EXEC_STACK_REFUSED
    if finding.cause not in _WHAT_SUITS or not is_open or package is None or package.conda_record:
        return finding
    named = [*_other_builds(finding, package, context), *_other_releases(finding, package, context)]
    if not named:
        return finding
    # What needs a new environment is the last resort.
    first, last = ([fix for fix, is_easy in named if is_easy == wanted] for wanted in (True, False))
    place = next((place for place, fix in enumerate(finding.fixes) if fix.is_vague), min(len(finding.fixes), 1))
    before, after = finding.fixes[:place], (fix for fix in finding.fixes[place:] if not fix.is_vague)
    return replace(finding, fixes=(*before, *first, *after, *last))


def _other_builds(finding: Finding, package: Package, context: RuleContext) -> Iterator[tuple[Fix, bool]]:
    name = canonical(package.name)
    is_for_cuda = Remedy.OTHER_CUDA in finding.cause.remedies
    if name == "torch" and is_for_cuda and _knows_gpu(finding, context) and (fix := torch_build_fix(package, context)):
        yield fix, True
    variants = other_builds(name, "cpu") if finding.cause == causes.CPU_ISA_MISSING else []
    # A variant with a name of its own has rows up to its last release. Later ones have the variant as an extra.
    own = numbers(package.version or "")
    named = [other for other in variants if own and any(numbers(row.version) >= own for row in measured_wheels(other))]
    extras = [other for other in variants if "[" in other]
    if named:
        summary = f"Use {named[0]}, the same release for older CPUs."
        yield swap_fix(summary, context, [name], f"{named[0]}=={package.version}", wheel=True), True
    elif extras:
        yield install_fix(f"Use {extras[0]}, which adds the build for older CPUs.", context, extras[0]), True


def _knows_gpu(finding: Finding, context: RuleContext) -> bool:
    """Whether enough is known of the machine to choose a build for it."""
    if finding.cause in (causes.DRIVER_TOO_OLD, causes.GPU_PTX_TOO_NEW):
        driver = context.machine.driver
        return bool(driver and (driver.version or driver.cuda))
    return any(gpu.capabilities for gpu in cards(context.machine))


def _other_releases(finding: Finding, package: Package, context: RuleContext) -> Iterator[tuple[Fix, bool]]:
    machine, own = context.machine, numbers(package.version or "")
    is_for_gpu = Remedy.OTHER_CUDA in finding.cause.remedies
    # The rows are of x86-64 Linux. Other systems' wheels need the same of the CPU, but have other GPU code.
    if machine.cpu.arch not in (None, "x86_64") or (is_for_gpu and not _knows_gpu(finding, context)):
        return
    if machine.system.os not in (None, "linux") and finding.cause != causes.CPU_ISA_MISSING:
        return
    names = (canonical(package.name), *other_builds(package.name, "history"))
    suited = (row for name in names for row in releases_of(name) if _suits(row, finding, context))
    rows = sorted((row for row in suited if numbers(row.version) != own), key=lambda row: numbers(row.version))
    newer = [row for row in rows if own and numbers(row.version) > own]
    if not rows:
        return
    row, is_newest = (newer[0], False) if newer else (rows[-1], True)
    # If the latest release suits and the user's is not known, theirs is older, or not the published build.
    is_latest = row is releases_of(row.name)[-1]
    if is_latest and not own and finding.cause not in (causes.GPU_ARCH_TOO_NEW, causes.EXEC_STACK_REFUSED):
        return
    if is_latest and not own:
        row, is_newest = rows[0] if finding.cause == causes.GPU_ARCH_TOO_NEW else _start_of_last_run(rows), False
    which = "newest release" if is_newest else "nearest newer release" if own else "first release"
    summary = f"Install {row.name} {row.version}, the {which} {_WHAT_SUITS[finding.cause]}"
    summary += "." if own or is_newest else ", or a later one."
    if row.last_python:
        summary += f" It has wheels for Python {dotted(row.last_python)} and older only."
    is_easy = not (row.last_python and context.python > row.last_python)
    if is_easy or context.from_log:
        add_ons = torch_add_ons(row.version, context) if row.name == "torch" else []
        bound = "==" if own or is_newest else ">="
        yield install_fix(summary, context, f"{row.name}{bound}{row.version}", *add_ons), is_easy
    else:
        yield Fix(summary), False


def _start_of_last_run(suited: list[MeasuredWheel]) -> MeasuredWheel:
    """The oldest release from which all later ones suit."""
    rows = releases_of(suited[-1].name)
    return rows[max((place + 1 for place, row in enumerate(rows) if row not in suited), default=0)]


def _suits(row: MeasuredWheel, finding: Finding, context: RuleContext) -> bool:
    machine = context.machine
    if finding.cause == causes.CPU_ISA_MISSING:
        lacks = set(row.features) - machine.cpu.features if machine.cpu.features else set(row.features)
        blamed = finding.subjects.features
        return bool(blamed) and not (lacks if machine.cpu.features else lacks.intersection(blamed))
    if finding.cause == causes.GLIBC_TOO_OLD:
        has = numbers(machine.system.libc_version or "")
        return bool(has) and row.glibc_tag <= has and all(glibc_release(each) <= has for each in row.symbol_versions)
    if finding.cause == causes.EXEC_STACK_REFUSED:
        return not row.stack_file
    chips = [capability for gpu in cards(machine) for capability in gpu.capabilities]
    has_code = bool(row.targets) and all(fit(row.targets, chip, row.cuda) == "sass" for chip in chips)
    return has_code and suits_machine(row.toolkit, machine)
