"""The steps of a fix as one line to paste: for each shell, or for a Dockerfile."""

import re
import shlex
from collections.abc import Sequence
from itertools import groupby

from willrun._model.findings import Fix
from willrun._model.steps import (
    CondaInstall,
    Install,
    Installer,
    Pipeline,
    Remove,
    Run,
    SetVariable,
    Shell,
    Step,
    SystemPackage,
)
from willrun._report.shells import assign, chain, quote, run

_SYSTEM_INSTALL = {
    "apt": ("sudo", "apt-get", "install"),
    "dnf": ("sudo", "dnf", "install"),
    "yum": ("sudo", "yum", "install"),
    "tdnf": ("sudo", "tdnf", "install"),
    "zypper": ("sudo", "zypper", "install"),
    "pacman": ("sudo", "pacman", "-S"),
    "apk": ("apk", "add"),
    "brew": ("brew", "install"),
    "winget": ("winget", "install"),
}
_UNATTENDED_INSTALL = {
    "apt": "apt-get update && apt-get install -y --no-install-recommends",
    "dnf": "dnf install -y",
    "yum": "yum install -y",
    "tdnf": "tdnf install -y",
    "zypper": "zypper --non-interactive install",
    "pacman": "pacman -Sy --noconfirm",
    "apk": "apk add --no-cache",
}
_PLAIN = re.compile(r"[\w .,:;/=+-]*")
"""Text that means itself between double quotes."""
_INSTALL_FLAGS = {
    "unisolated": ("--no-build-isolation",),
    "plain": (),
    "upgrade": ("--upgrade",),
    "reinstall": ("--force-reinstall", "--no-deps"),
    "rebuild": ("--force-reinstall", "--no-deps", "--no-cache-dir"),
}


def command_of(fix: Fix) -> str | None:
    """The line that carries out a fix, or None if it has no steps."""
    return "\n".join(command_lines(fix)) or None


def command_lines(fix: Fix) -> list[str]:
    """The same by lines. There is one, unless a Dockerfile needs both RUN and ENV."""
    if not fix.steps:
        return []
    return _dockerfile_lines(fix.steps) if fix.dialect == "dockerfile" else [shell_line(fix.steps, fix.dialect)]


def shell_line(steps: Sequence[Step], shell: Shell = "posix") -> str:
    """The steps as one line, which stops at the first failure."""
    commands = []
    for exports, group in groupby(steps, lambda step: shell == "posix" and _is_export(step)):
        if exports:
            commands.append("export " + " ".join(_posix_assignment(s) for s in group if isinstance(s, SetVariable)))
        else:
            commands += [_command(step, shell) for step in group]
    return chain(commands, shell)


def _is_export(step: Step) -> bool:
    return isinstance(step, SetVariable) and step.value is not None


def _posix_assignment(step: SetVariable) -> str:
    name, value = step.name, step.value or ""
    if step.adds == "path":
        return f'{name}={quote(value, "posix")}"${{{name}:+:${name}}}"'
    if step.adds == "option":
        return f'{name}="${name},{value}"' if _PLAIN.fullmatch(value) else f'{name}="${name},"{shlex.quote(value)}'
    if _PLAIN.fullmatch(value) and not re.fullmatch(r"[\w./:]+", value):
        return f'{name}="{value}"'
    return f"{name}={quote(value, 'posix')}"


def _command(step: Step, shell: Shell) -> str:
    match step:
        case SetVariable(name, value):
            return assign(name, value, shell)
        case Pipeline(line):
            return line
        case Run(words):
            return run(words, shell)
        case SystemPackage(manager, names):
            return run((*_SYSTEM_INSTALL[manager], *names), shell)
        case CondaInstall():
            return run((step.program, "install", *_conda_arguments(step)), shell)
        case Remove(installer, names):
            return run((*_pip(installer, "uninstall"), *_operands(names)), shell)
        case Install():
            return run((*_pip(step.installer, "install"), *_install_arguments(step)), shell)


def _pip(installer: Installer, verb: str) -> list[str]:
    if installer.tool == "uv":
        return ["uv", "pip", verb, "--python", installer.python]
    return [installer.python, "-m", "pip", verb, *(["-y"] if verb == "uninstall" else [])]


def _install_arguments(step: Install) -> list[str]:
    is_uv, words = step.installer.tool == "uv", []
    if is_uv and step.torch_backend:
        words += ["--torch-backend", step.torch_backend]
    elif step.index:
        words += ["--extra-index-url", step.index]
        if is_uv:
            words += ["--index-strategy", "unsafe-best-match"]
    if step.folder:
        words += ["--target", step.folder, "--no-deps"]
    for name in step.refresh:
        words += ["--reinstall-package", name]
    if step.refresh:
        words.append("--no-cache")  # uv links files from its cache, so a damaged one is damaged there too.
    return [*words, *_INSTALL_FLAGS[step.mode], *_operands(step.requirements)]


def _conda_arguments(step: CondaInstall) -> list[str]:
    words = ["-p", step.prefix] if step.prefix else []
    if step.channel:
        words += ["-c", step.channel]
    if step.reinstall:
        words.append("--force-reinstall")
    return [*words, *_operands(step.specs)]


def _operands(names: Sequence[str]) -> Sequence[str]:
    """A package may call itself anything, but it must not pass for an option."""
    return ["--", *names] if any(name.startswith("-") for name in names) else names


def _dockerfile_lines(steps: Sequence[Step]) -> list[str]:
    """Steps that concern the host, such as those for its driver, or that only ask something, stay shell commands."""
    lines = []
    for sets_variables, group in groupby(steps, lambda step: isinstance(step, SetVariable)):
        if sets_variables:
            pairs = (f"{s.name}={_dockerfile_value(s.value or '')}" for s in group if isinstance(s, SetVariable))
            lines.append(f"ENV {' '.join(pairs)}")
            if not lines[-1].isprintable():
                return []
            continue
        commands = [_unattended(step) for step in group]
        if any(command is None or "\n" in command for command in commands):
            return [shell_line(steps)]
        lines.append(f"RUN {chain(filter(None, commands), 'posix')}")
    return lines


def _unattended(step: Step) -> str | None:
    """The command as an image build runs it, or None if it has no place there."""
    match step:
        case SystemPackage(manager, names) if manager in _UNATTENDED_INSTALL:
            return f"{_UNATTENDED_INSTALL[manager]} {shlex.join(names)}"
        case CondaInstall():
            return shlex.join((step.program, "install", "-y", *_conda_arguments(step)))
        case Install() | Remove() | Run(changes_files=True):
            return _command(step, "posix")
    return None


def _dockerfile_value(value: str) -> str:
    return value if value and shlex.quote(value) == value else '"' + re.sub(r'["$\\]', r"\\\g<0>", value) + '"'
