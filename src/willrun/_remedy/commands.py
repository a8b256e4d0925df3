"""Commands that suit the environment, and that stay one command whatever a package calls itself."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from willrun._model.environment import Package
from willrun._model.findings import Fix
from willrun._model.plans import Plan
from willrun._model.usage import RuleContext

_NAME = re.compile(r"[\w.-]*")
_LOCAL_VERSION = re.compile(r"==[^+]+\+")


def command(*words: str) -> str:
    return shlex.join(words)


def pip_words(context: RuleContext, verb: str) -> tuple[str, ...]:
    python = (context.interpreter and context.interpreter.entry) or "python"
    if context.manager == "uv":
        return "uv", "pip", verb, "--python", python
    return python, "-m", "pip", verb, *(("-y",) if verb == "uninstall" else ())


def conda_release(package: Package) -> tuple[str, str]:
    """The name and version by which conda knows a package. PyTorch's `torch` is its `pytorch`."""
    parts = posixpath.basename(package.conda_record or "").rsplit("-", 2)
    return (parts[0], parts[1]) if len(parts) == 3 else (package.name, package.version or "")


def install_fix(summary: str, context: RuleContext, *requirements: str, reinstall: bool = False) -> Fix:
    """Install or upgrade to the requirements. `reinstall` lays the same files down again, and touches nothing else."""
    package = context.package(_split(requirements[0])[0])
    # In a conda environment, what pip installed is changed with pip.
    if context.manager == "conda" and (package is None or package.conda_record is not None):
        specs = [_conda_spec(requirement, context) for requirement in requirements]
        return replace(conda_fix(summary, context, specs, reinstall=reinstall), requirements=requirements)
    return _pip_fix(summary, context, requirements, reinstall=reinstall)


def install_command(context: RuleContext, requirement: str) -> str:
    return install_fix("", context, requirement).command or ""


def conda_fix(
    summary: str, context: RuleContext, specs: Sequence[str], *, channel: str | None = None, reinstall: bool = False
) -> Fix:
    channels = (channel,) if channel else ()
    plan = Plan(conda=True, install=tuple(specs), reinstall=tuple(specs) if reinstall else (), channels=channels)
    words = ["-p", context.interpreter.prefix] if context.interpreter and context.interpreter.prefix else []
    words += ["-c", channel] if channel else []
    words += ["--force-reinstall"] if reinstall else []
    return Fix(summary=summary, command=command("conda", "install", *words, *_operands(specs)), plan=plan)


def swap_fix(summary: str, context: RuleContext, leaving: Sequence[str], pin: str, *, wheel: bool = False) -> Fix:
    """Uninstalling deletes the files that packages share, so `pin` is laid down even if it is there.

    A `wheel` is a name that conda's channels may not have.
    """
    if wheel:
        fix = _pip_fix(summary, context, (pin,), reinstall=True)
    else:
        fix = install_fix(summary, context, pin, reinstall=True)
    removal = command(*pip_words(context, "uninstall"), *_operands(leaving))
    plan = Plan(install=(pin,), uninstall=tuple(leaving), reinstall=(_split(pin)[0],))
    return replace(fix, command=f"{removal} && {fix.command}", plan=plan)


def _pip_fix(summary: str, context: RuleContext, requirements: tuple[str, ...], *, reinstall: bool) -> Fix:
    pinned = all("==" in requirement for requirement in requirements)
    flags = ("--force-reinstall", "--no-deps") if reinstall else () if pinned else ("--upgrade",)
    if reinstall and any(map(_LOCAL_VERSION.search, requirements)):
        summary += " The default index has no version with a `+`: add --index-url with the one that this came from."
    line = command(*pip_words(context, "install"), *flags, *_operands(requirements))
    return Fix(summary=summary, command=line, requirements=requirements)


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


def _operands(requirements: Sequence[str]) -> list[str]:
    return ["--", *requirements] if any(name.startswith("-") for name in requirements) else list(requirements)
