"""Fixes that install packages, with the installer that suits the environment, and other steps that many rules take."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from willrun._model.environment import Package
from willrun._model.findings import Fix
from willrun._model.steps import NEW_ENVIRONMENT, CondaInstall, Install, Installer, Remove, Run, SetVariable, Step
from willrun._model.usage import RuleContext
from willrun._model.versions import dotted

_NAME = re.compile(r"[\w.-]*")
_LOCAL_VERSION = re.compile(r"==[^+]+\+")
_CHECK = Run(("willrun", "check"))
CHECK_GPU_USE = Run(("willrun", "check", "--require-gpu"))


def installer_for(context: RuleContext) -> Installer:
    """pip or uv, whichever made the environment."""
    python = (context.interpreter and context.interpreter.entry) or "python"
    return Installer("uv" if context.manager == "uv" else "pip", python)


def prefix_of(context: RuleContext) -> str:
    """The environment's folder."""
    return (context.interpreter.prefix if context.interpreter else None) or NEW_ENVIRONMENT


def site_folder(package: Package, context: RuleContext) -> str:
    """The folder that an installer puts further packages in, beside this one."""
    if package.location.endswith("-packages"):
        return package.location
    return f"{prefix_of(context)}/lib/python{dotted(context.python or (3,))}/site-packages"


def conda_release(package: Package) -> tuple[str, str]:
    """The name and version by which conda knows a package. PyTorch's `torch` is its `pytorch`."""
    parts = posixpath.basename(package.conda_record or "").rsplit("-", 2)
    return (parts[0], parts[1]) if len(parts) == 3 else (package.name, package.version or "")


def install_fix(
    summary: str, context: RuleContext, *requirements: str, reinstall: bool = False, upgrade: bool = True
) -> Fix:
    """Install or upgrade to the requirements. `reinstall` lays the same files down again, and touches nothing else."""
    package = context.package(_split(requirements[0])[0])
    # In a conda environment, what pip installed is changed with pip.
    has_address = any("@" in requirement for requirement in requirements)
    is_for_conda = context.manager == "conda" and not (has_address or context.from_log)
    if is_for_conda and (package is None or package.conda_record is not None):
        specs = [_conda_spec(requirement, context) for requirement in requirements]
        return replace(conda_fix(summary, context, specs, reinstall=reinstall), requirements=requirements)
    return _pip_fix(summary, context, requirements, reinstall=reinstall, upgrade=upgrade)


def conda_fix(
    summary: str, context: RuleContext, specs: Sequence[str], *, channel: str | None = None, reinstall: bool = False
) -> Fix:
    """Install conda's packages into the environment."""
    prefix = context.interpreter.prefix if context.interpreter else None
    return Fix(summary, (CondaInstall(tuple(specs), prefix, channel, reinstall, context.conda_program),))


def swap_fix(summary: str, context: RuleContext, leaving: Sequence[str], pin: str, *, wheel: bool = False) -> Fix:
    """Replace packages by another. Uninstalling deletes shared files, so `pin` is laid down even if it is there.

    A `wheel` is a name that conda's channels may not have.
    """
    if wheel:
        fix = _pip_fix(summary, context, (pin,), reinstall=True)
    else:
        fix = install_fix(summary, context, pin, reinstall=True)
    return replace(fix, steps=(Remove(installer_for(context), tuple(leaving)), *fix.steps))


def variable_fix(summary: str, **values: str | None) -> Fix:
    """Set environment variables."""
    return Fix(summary, tuple(SetVariable(name, value) for name, value in values.items()))


def ask_fix(what: str, step: Step = _CHECK) -> Fix:
    """The command that would settle what a log leaves open."""
    return Fix(f"To see {what}, run this on that machine.", (step,))


def _pip_fix(
    summary: str, context: RuleContext, requirements: tuple[str, ...], *, reinstall: bool, upgrade: bool = True
) -> Fix:
    step = Install(installer_for(context), requirements)
    if reinstall:
        step = replace(step, mode="reinstall")
        if any(map(_LOCAL_VERSION.search, requirements)):
            summary += " The default index has no version with a `+`: add --index-url with the one that this came from."
    elif upgrade and not all("==" in requirement for requirement in requirements):
        step = replace(step, mode="upgrade")
    return Fix(summary, (step,), requirements)


def _split(requirement: str) -> tuple[str, str]:
    """Its name, and what follows."""
    rest = _NAME.sub("", requirement, count=1)
    return requirement.removesuffix(rest), rest


def _conda_spec(requirement: str, context: RuleContext) -> str:
    name, rest = _split(requirement)
    package = context.package(name)
    if package is None or package.conda_record is None:
        return requirement
    name, version = conda_release(package)
    return f"{name}=={version}" if requirement == package.pin and version else name + rest
