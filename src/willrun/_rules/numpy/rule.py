"""`numpy-abi-mismatch`: a package that was built for another NumPy than the installed one."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model.environment import Package
from willrun._model.findings import CONFIDENCES, SEVERITIES, Finding, Severity
from willrun._model.numpy_abi import BrokenPin, NumpyBuild
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._remedy.numpy_abi import numpy_too_new_fixes, numpy_too_old_fixes
from willrun._rules.wording import counted, finding, listing, outcome, owner, why_loaded

_CAUSE = "numpy-abi-mismatch"
_SYMPTOMS = {
    "import_array": 'You would see "numpy.core.multiarray failed to import" or "_ARRAY_API not found".',
    "dtype size": 'You would see "numpy.dtype size changed, may indicate binary incompatibility".',
    "none": "That does not stop it from loading, but passing arrays to it may fail or give wrong results.",
}


def judge_numpy(
    builds: Sequence[tuple[Use, NumpyBuild]], pins: Sequence[BrokenPin], numpy: Package, context: RuleContext
) -> list[Finding]:
    """The gravest finding of each package."""
    declared = {pin.use.package: pin.specifier for pin in pins if pin.too_old}
    groups: dict[object, list[Finding]] = {}
    for use, build in builds:
        if found := _from_build(use, build, declared.get(use.package), numpy, context):
            groups.setdefault(use.package or use.root, []).append(found)
    files = {key: {found.file or "" for found in group} for key, group in groups.items()}
    for pin in pins:
        groups.setdefault(pin.use.package, []).append(_from_pin(pin, numpy, context))
    findings = []
    for key, group in groups.items():
        worst = min(group, key=lambda found: (SEVERITIES.index(found.severity), CONFIDENCES.index(found.confidence)))
        if others := sorted(files.get(key, set()) - {worst.file}):
            worst = replace(worst, details=(f"{counted(len(others), 'more file')}: {listing(others, most=8)}.",))
        findings.append(worst)
    return findings


def _from_build(
    use: Use, build: NumpyBuild, declared: str | None, numpy: Package, context: RuleContext
) -> Finding | None:
    installed = numbers(numpy.version or "")
    if build.major < installed[0]:
        built, sign = f"NumPy {build.major}", _SYMPTOMS[build.check]
        evidence = f"{use.file.base} was compiled with NumPy {build.major}, whose binary interface is another."
        fixes = numpy_too_new_fixes(use.package, f"<{build.major + 1}", context)
    elif build.oldest and installed < build.oldest:
        built = f"NumPy {dotted(build.oldest)} or later"
        evidence = f"{use.file.base} tests for the C API that came with NumPy {dotted(build.oldest)}."
        sign = _SYMPTOMS["none"] if build.check == "none" else 'You would see "compiled against ... API version".'
        # What was built with NumPy 1 would fail on NumPy 2, which a plain upgrade brings.
        bounds = filter(None, (declared, f">={dotted(build.oldest)}", "<2" if build.major == 1 else None))
        fixes = numpy_too_old_fixes(",".join(bounds), context)
    else:
        return None
    survives, surely_fails = build.check == "none", build.passes_error_on and not build.in_pybind11
    start = f"{owner(use.file)} may fail on arrays" if survives else outcome(use, "will not import")
    return finding(
        _CAUSE,
        use,
        f"{start}: it was built for {built}, and NumPy {numpy.version} is installed.",
        [evidence, *why_loaded(use), sign],
        fixes,
        severity="warning" if survives and use.severity() == "error" else None,
        confidence="possible" if survives else "certain" if surely_fails else "likely",
    )


def _from_pin(pin: BrokenPin, numpy: Package, context: RuleContext) -> Finding:
    use = pin.use
    severity: Severity | None = None
    start = outcome(use, "will not import")
    if pin.refusal:
        evidence = f"It tests NumPy's version as it is imported, and raises an error ({pin.refusal})."
    elif pin.absent:
        evidence = f"{use.file.name} imports {pin.absent}, which this NumPy does not have."
    else:
        start = f"{owner(use.root)} may not work"
        evidence = "Its metadata says so. Nothing in its files shows that the import fails."
        # Upper bounds are often set in advance, before the release that they exclude exists.
        severity = "warning" if pin.too_old else "note"
    return finding(
        _CAUSE,
        use,
        f"{start}: it requires numpy{pin.specifier}, and NumPy {numpy.version} is installed.",
        [evidence],
        numpy_too_old_fixes(pin.specifier, context)
        if pin.too_old
        else numpy_too_new_fixes(use.package, pin.specifier, context),
        severity=severity,
        confidence="possible" if severity else "likely",
    )
