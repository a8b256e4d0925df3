"""`numpy-abi-mismatch`: a package that was built for another NumPy than the installed one."""

from dataclasses import dataclass

from willrun._knowledge.numpy_abi import NumpyBuild
from willrun._model.causes import NUMPY_ABI_MISMATCH
from willrun._model.environment import Package
from willrun._model.findings import Confidence, Finding, Fix, Severity, Subjects
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._rules.installing import install_fix
from willrun._rules.wording import finding, installable, outcome, owner, why_loaded

_NUMPY = Subjects(packages=("numpy",))
_SYMPTOMS = {
    "import_array": '"numpy.core.multiarray failed to import" or "_ARRAY_API not found"',
    "dtype size": '"numpy.dtype size changed, may indicate binary incompatibility"',
}


@dataclass(frozen=True, kw_only=True)
class BuildMismatch:
    """A file that was compiled for a NumPy which the installed one cannot stand in for."""

    use: Use
    installed: str | None
    too_old: bool | None
    """Whether the installed NumPy is too old, rather than too new. None if a log does not say."""
    build: NumpyBuild | None = None
    declared: str | None = None
    """The versions that its package requires, if the installed one is below them."""


@dataclass(frozen=True, kw_only=True)
class BrokenPin:
    """A package's requirement that the installed NumPy does not meet."""

    use: Use
    installed: str
    specifier: str
    too_old: bool
    refusal: str | None = None
    """Where its code raises an error for this version, as `file:line`."""
    absent: str | None = None
    """A module of NumPy that it imports, and that this version lacks."""


def build_mismatch(use: Use, build: NumpyBuild, installed: str, declared: str | None) -> BuildMismatch | None:
    """The fault of a file, or None if it suits the installed NumPy."""
    too_new = build.major < numbers(installed)[0]
    if too_new or (build.oldest and numbers(installed) < build.oldest):
        return BuildMismatch(use=use, installed=installed, too_old=not too_new, build=build, declared=declared)
    return None


def judge_build(fault: BuildMismatch, context: RuleContext) -> Finding:
    """A file that tests NumPy as it loads stops the import. One that makes no test gives a warning at most."""
    use, build, facts = fault.use, fault.build, []
    symptom: str | None = '"compiled against ... API version"'
    if build and not fault.too_old:
        built, symptom = f"NumPy {build.major}", _SYMPTOMS.get(build.check)
        facts.append(f"{use.file.base or 'A module'} was compiled with {built}, which has a different ABI.")
        fixes = _too_new_fixes(use.package, f"<{build.major + 1}", context)
    elif build and build.oldest:
        built = f"NumPy {dotted(build.oldest)} or later"
        facts.append(f"{use.file.base} tests for the C API that came with NumPy {dotted(build.oldest)}.")
        # What was built with NumPy 1 would fail on NumPy 2, which a plain upgrade brings.
        floor = f">={dotted(build.oldest)}"
        is_declared = not {floor, f"{floor}.0"}.isdisjoint((fault.declared or "").split(","))
        bounds = (fault.declared, None if is_declared else floor, "<2" if build.major == 1 else None)
        fixes = _too_old_fixes(",".join(filter(None, bounds)), context)
    else:
        built, fixes = "a later NumPy" if fault.too_old else "another NumPy", _too_old_fixes("", context)
    facts += why_loaded(use)
    start, severity = outcome(use, "will not import"), use.severity()
    confidence: Confidence = "certain"
    if build and build.check == "none":
        start, symptom, confidence = f"{owner(use.file)} may fail on arrays", None, "possible"
        severity = "warning" if severity == "error" else severity
        facts.append("That does not stop it from loading, but passing arrays to it may fail or give wrong results.")
    elif build and (build.in_pybind11 or not build.passes_error_on):
        confidence = "likely"
    installed = f", and NumPy {fault.installed} is installed" if fault.installed else " than the installed one"
    return finding(
        NUMPY_ABI_MISMATCH,
        use,
        f"{start}: it was built for {built}{installed}.",
        facts,
        fixes,
        symptom=symptom,
        severity=severity,
        confidence=confidence,
        subjects=_NUMPY,
    )


def judge_pin(pin: BrokenPin, context: RuleContext) -> Finding:
    """An unmet requirement stops the import only if the package's code shows that it does."""
    use = pin.use
    severity: Severity | None = None
    start = outcome(use, "will not import")
    if pin.refusal:
        fact = f"It tests NumPy's version as it is imported, and raises an error ({pin.refusal})."
    elif pin.absent:
        fact = f"{use.file.name} imports {pin.absent}, which this NumPy does not have."
    else:
        start = f"{owner(use.root)} may not work"
        fact = "The requirement is in its metadata. Nothing in its files shows that the import fails."
        # Upper bounds are often set in advance, before the release that they exclude exists.
        severity = "warning" if pin.too_old else "note"
    return finding(
        NUMPY_ABI_MISMATCH,
        use,
        f"{start}: it requires numpy{pin.specifier}, and NumPy {pin.installed} is installed.",
        [fact],
        _too_old_fixes(pin.specifier, context) if pin.too_old else _too_new_fixes(use.package, pin.specifier, context),
        severity=severity,
        confidence="possible" if severity else "likely",
        subjects=_NUMPY,
    )


def _too_new_fixes(package: Package | None, specifier: str, context: RuleContext) -> list[Fix]:
    if package and installable(package):
        # A local version, as in 2.1.0+cpu, is not allowed after `>`.
        newer = f"{package.name}>{package.version.partition('+')[0]}" if package.version else package.name
        forward = install_fix(f"Upgrade {package.name} to a release that was made for this NumPy.", context, newer)
    else:
        forward = Fix("Upgrade the package that it belongs to, or build it again with this NumPy installed.")
    if specifier == "<2" and context.python >= (3, 13):
        return [forward]  # No NumPy 1 supports these Pythons.
    return [forward, install_fix("Or go back to a NumPy that it was made for.", context, f"numpy{specifier}")]


def _too_old_fixes(specifier: str, context: RuleContext) -> list[Fix]:
    return [install_fix("Upgrade NumPy.", context, f"numpy{specifier}")]
