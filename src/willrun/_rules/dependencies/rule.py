"""`dependency-missing` and `dependency-mismatch`."""

from collections.abc import Sequence
from dataclasses import dataclass

from willrun._knowledge.packages.modules import PYTHON, Removal, package_of, removal_of
from willrun._model.causes import DEPENDENCY_MISMATCH, DEPENDENCY_MISSING
from willrun._model.environment import Package, canonical
from willrun._model.findings import Finding, Fix, Severity, Subjects
from willrun._model.loads import SCRIPT, Absence
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.dependencies.declared import Unmet
from willrun._rules.installing import install_fix
from willrun._rules.wording import error_or_own_message, finding, importer, listing, owner


@dataclass(frozen=True, kw_only=True)
class BrokenImport:
    """An import that surely misses a module or a name."""

    use: Use
    """Its file is the one that asks."""
    absence: Absence
    supplier: Package | None
    """The installed package that should have had it."""
    unmet: Unmet | None
    """The requirement for it that the asking package declares, and that is not met."""
    severity: Severity

    @property
    def removal(self) -> Removal | None:
        absence = self.absence
        if absence.name:
            return removal_of(absence.module, absence.name)
        return removal_of(absence.instead_of or "") or removal_of(absence.module)

    @property
    def is_mismatch(self) -> bool:
        return bool(self.absence.name or self.supplier)


def _start(fault: BrokenImport) -> str:
    name = owner(fault.use.file)
    if fault.use.module == SCRIPT and fault.use.package is None:
        return f"{name} will fail"
    return f"{name} cannot be imported" if fault.severity != "warning" else f"Part of {name} cannot be imported"


def _route(fault: BrokenImport) -> str:
    absence, use = fault.absence, fault.use
    what = f"uses {absence.module}.{absence.name}" if absence.name else f"imports {absence.module}"
    fall_back = f" because {absence.instead_of} is missing" if absence.instead_of else ""
    return f"{importer(use.module)} reaches {use.site or use.file.name}, which {what}{fall_back}."


def _newer_release(fault: BrokenImport, context: RuleContext, goal: str) -> Fix:
    """`goal` completes "a later release may"."""
    package = fault.use.package
    if package is None or not package.metadata:
        return Fix(f"Change {fault.use.site or fault.use.file.name} to {goal}.")
    return install_fix(f"Upgrade {package.name}: a later release may {goal}.", context, package.name)


def judge_missing(faults: Sequence[BrokenImport], absent: Sequence[Unmet], context: RuleContext) -> Finding:
    """The finding for all the modules that one package misses. `absent` has all its requirements that are."""
    first = faults[0]
    modules = [fault.removal.module if fault.removal else fault.absence.module for fault in faults]
    requirements = list(dict.fromkeys([*filter(None, map(_supplying, faults)), *(each.requirement for each in absent)]))
    removal = first.removal
    removers = {fault.removal and (fault.removal.package, fault.removal.since) for fault in faults}
    if removal and len(removers) == 1:
        remover = "Python" if removal.package == PYTHON else removal.package
        state = f"{remover} {dotted(removal.since)} removed"
    else:
        state = "is not installed" if len(set(modules)) == 1 else "are not installed"
    fixes = (
        [install_fix(f"Install {listing(requirements)}.", context, *requirements, upgrade=False)]
        if requirements
        else []
    )
    if removed := [fault.removal.module for fault in faults if fault.removal]:
        fixes.append(_newer_release(first, context, f"work without {listing(removed)}"))
    if removal and removal.package == PYTHON:
        fixes.append(Fix(f"Or use a Python older than {dotted(removal.since)}."))
    if unknown := [
        module for module, fault in zip(modules, faults, strict=True) if not (fault.removal or _supplying(fault))
    ]:
        fixes.append(Fix(f"Install the package that provides {listing(unknown)}. It is not a declared dependency."))
    return finding(
        DEPENDENCY_MISSING,
        first.use,
        f"{_start(first)}: it needs {listing(modules)}, which {state}.",
        [_route(first)],
        fixes,
        symptom=error_or_own_message(f"No module named '{first.absence.module}'"),
        severity=first.severity,
        subjects=Subjects(requirements=tuple(requirements), names=(first.absence.module,)),
    )


def _supplying(fault: BrokenImport) -> str | None:
    """The requirement that supplies an absent module."""
    if fault.removal:
        return fault.removal.instead or None
    return fault.unmet.requirement if fault.unmet else package_of(fault.absence.module)


def judge_mismatch(fault: BrokenImport, context: RuleContext) -> Finding:
    """The finding for a name or submodule that the installed release of another package does not have."""
    absence, supplier, removal = fault.absence, fault.supplier, fault.removal
    python = f"Python {dotted(context.python)}".strip()
    wanted = f"{absence.module}.{absence.name}" if absence.name else absence.module
    holder = supplier.label if supplier else python if absence.provider is None else absence.module
    facts, fixes = [_route(fault)], []
    requirement = fault.unmet.requirement if fault.unmet else removal.instead if removal else None
    if fault.unmet:
        facts.append(f"It requires {requirement}.")
    if requirement:
        why = "as it requires" if fault.unmet else f"which still supports {wanted}"
        fixes.append(install_fix(f"Install {requirement}, {why}.", context, requirement, upgrade=False))
    if absence.hook_is_outdated and supplier:
        reason = f"it needs {wanted}, and {holder} is too old to provide that on {python}"
        fixes.append(install_fix(f"Upgrade {supplier.name} to a release for {python}.", context, supplier.name))
    elif removal and absence.name not in removal.names:
        reason = f"it calls {wanted}, which {holder} no longer allows"
    else:
        reason = f"it needs {wanted}, which {holder} does not have"
    if supplier != fault.use.package and not (absence.hook_is_outdated and supplier):
        fixes.append(_newer_release(fault, context, f"work with {holder}"))
    if supplier and supplier != fault.use.package and not (requirement or absence.hook_is_outdated):
        fixes.append(Fix(f"Or install a release of {supplier.name} that has {wanted}."))
    if not fixes:
        fixes.append(_newer_release(fault, context, f"work without {wanted}"))
    if removal and removal.package == PYTHON:
        fixes.append(Fix(f"Or use a Python older than {dotted(removal.since)}."))
    return finding(
        DEPENDENCY_MISMATCH,
        fault.use,
        f"{_start(fault)}: {reason}.",
        facts,
        fixes,
        severity=fault.severity,
        confidence="certain" if removal or not absence.name else "likely",
        subjects=Subjects(
            packages=(supplier.name,) if supplier else (),
            requirements=(requirement,) if requirement else (),
            names=(wanted,),
        ),
    )


def judge_unmet(use: Use, unmet: Sequence[Unmet], context: RuleContext) -> Finding:
    """The warning for a package's requirements that are all absent, or all installed in another version."""
    present = [each.installed for each in unmet if each.installed]
    requirements = [each.requirement for each in unmet]
    verb = "is" if len(unmet) == 1 else "are"
    state = f"but {listing(p.label for p in present)} {verb} installed" if present else f"which {verb} not installed"
    return finding(
        DEPENDENCY_MISMATCH if present else DEPENDENCY_MISSING,
        use,
        f"{owner(use.file)} requires {listing(requirements)}, {state}.",
        ["No import was found to fail because of this, but code that runs later may."],
        [install_fix("Install what it requires.", context, *requirements, upgrade=False)],
        severity="warning",
        subjects=Subjects(packages=tuple(canonical(package.name) for package in present)),
    )
