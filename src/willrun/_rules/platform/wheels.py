"""`wheel-unavailable`: a release that has no wheel for this Python and system."""

from collections.abc import Sequence
from dataclasses import dataclass

from willrun._knowledge.build_tools import BuildTool
from willrun._knowledge.packages.other_builds import other_builds
from willrun._model import causes
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix
from willrun._model.steps import Install, Run
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.installing import install_fix, installer_for
from willrun._rules.toolkit.build_tools import development_fixes, tool_fixes
from willrun._rules.wording import finding, listing


@dataclass(frozen=True, kw_only=True)
class Elsewhere:
    """Where a release does have a wheel. Each part is what alone would have to change."""

    pythons: tuple[tuple[int, int], ...] = ()
    system: str | None = None
    """Such as "glibc 2.27 or later"."""


@dataclass(frozen=True, kw_only=True)
class Building:
    """What building a release from source takes."""

    tools: Sequence[BuildTool]
    missing: Sequence[BuildTool] | None
    """None for a machine whose tools are not known."""
    packages: Sequence[str] = ()
    """What it is compiled against."""
    libraries: Sequence[str] = ()
    """The helper programs of the libraries whose headers it needs."""


@dataclass(frozen=True, kw_only=True)
class MissingWheel:
    """A release for which an installer finds no wheel."""

    package: Package
    reason: str
    """Follows its name: "has no wheel for this Python (3.13), only for 3.9"."""
    has_source: bool
    needed_by: str | None = None
    elsewhere: Elsewhere = Elsewhere()
    building: Building | None = None


def judge_missing_wheel(fault: MissingWheel, context: RuleContext) -> Finding:
    """An error, unless the release is always built on such a system and nothing is known to be missing for that."""
    package, building = fault.package, fault.building
    absent = [name for name in building.packages if not context.package(name)] if building else []
    lacking = [*(tool.name for tool in (building and building.missing) or ()), *absent]
    is_outgrown = bool(fault.elsewhere.pythons or fault.elsewhere.system)
    name = f"{package.label}, which {fault.needed_by} requires," if fault.needed_by else package.label
    summary = f"{name} {fault.reason}" + (", so the installer would compile it." if fault.has_source else ".")
    fixes = _elsewhere_fixes(package, fault.elsewhere, context)
    if building:
        state = "Whether that machine has those is not known." if building.missing is None else "Those are installed."
        summary += f" That needs {listing([*(tool.name for tool in building.tools), *building.packages], limit=9)}."
        summary += f" Missing here: {listing(lacking)}." if lacking else f" {state}"
        if building.libraries:
            summary += f" It also needs the development package that provides {listing(building.libraries)}."
        elif not lacking:
            summary += " It may also need the headers of a library."
        fixes += _building_fixes(package, building, absent, context)
    return finding(
        causes.WHEEL_UNAVAILABLE,
        Use.unknown(package),
        summary,
        fixes=fixes,
        symptom='"Failed to build"' if fault.has_source else '"No matching distribution found"',
        severity="error" if lacking or is_outgrown or not fault.has_source else "warning",
        confidence="likely" if fault.has_source and not lacking else "certain",
    )


def new_python_fix(summary: str, python: tuple[int, ...], context: RuleContext) -> Fix:
    """Make an environment with another Python."""
    version = dotted(python)
    if context.manager == "conda":
        return Fix(summary, (Run((context.conda_program, "create", "-n", f"py{version}", f"python={version}")),))
    return Fix(summary, (Run(("uv", "venv", "--python", version, f".venv-{version}")),))


def prebuilt_fixes(package: str, context: RuleContext) -> list[Fix]:
    """Install the variant of a package that brings its libraries, if it has one."""
    others = other_builds(package, "library")[:1]
    return [install_fix(f"Use {name}, which needs no building.", context, name) for name in others]


def _elsewhere_fixes(package: Package, elsewhere: Elsewhere, context: RuleContext) -> list[Fix]:
    fixes = []
    for python in elsewhere.pythons[:1]:
        summary = f"To keep {package.label}, use Python {dotted(python)}, the nearest that it has a wheel for."
        fixes.append(new_python_fix(summary, python, context))
    if elsewhere.system:
        fixes.append(Fix(f"To keep {package.label}, use a system or a container with {elsewhere.system}."))
    return fixes


def _building_fixes(package: Package, building: Building, absent: Sequence[str], context: RuleContext) -> list[Fix]:
    fixes = prebuilt_fixes(package.name, context)
    fixes += [*tool_fixes(building.missing or (), context), *development_fixes(building.libraries, context)]
    if building.packages:
        installer, names = installer_for(context), listing(building.packages)
        first = [Install(installer, tuple(absent))] if absent else []
        build = Install(installer, (package.pin,), mode="unisolated")
        fixes.append(
            Fix(f"Build it against the {names} of the environment, which the installer hides.", (*first, build))
        )
    return fixes
