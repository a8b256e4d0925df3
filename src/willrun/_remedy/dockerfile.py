"""Advice for a shell, as lines for the Dockerfile of the image that it is about."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace

from willrun._model.findings import Fix
from willrun._report.shells import assignments

_UNATTENDED = {
    "sudo apt-get install ": "apt-get update && apt-get install -y --no-install-recommends ",
    "sudo dnf install ": "dnf install -y ",
    "apk add ": "apk add --no-cache ",
    "conda install ": "conda install -y ",
}
_CHANGES_FILES = re.compile(r"(?:\S+ -m pip|uv pip|pip|conda|ln|patchelf|rm) ")


def _quoted(value: str) -> str:
    return value if value and shlex.quote(value) == value else '"' + re.sub(r'["$\\]', r"\\\g<0>", value) + '"'


def for_dockerfile(fix: Fix, variables: Mapping[str, str]) -> Fix:
    """Commands that concern the host, such as those for its driver, and those that only ask something, are kept."""
    command = fix.command
    if command is None or "\n" in command:
        return fix
    if changes := assignments(command, variables):
        line = " ".join(f"{name}={_quoted(value or '')}" for name, value in changes)
        return replace(fix, command=f"ENV {line}") if line.isprintable() else replace(fix, command=None)
    for start, unattended in _UNATTENDED.items():
        if command.startswith(start):
            return replace(fix, command=f"RUN {unattended}{command.removeprefix(start)}")
    return replace(fix, command=f"RUN {command}") if _CHANGES_FILES.match(command) else fix
