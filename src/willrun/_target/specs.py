"""Tells targets that are not installed from local ones, without importing what resolves them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from willrun._target.environment.locating import has_python_name
from willrun._target.system import System

_LIST = re.compile(r"requirements?[^/]*(/[^/]+)?\.(txt|in)$|(^|/)pyproject\.toml$", re.IGNORECASE)
_LOCK = re.compile(r"uv\.lock|pylock(\.[^.]+)?\.toml")
_FILE_NAME = re.compile(
    r"\.(whl|egg|zip|gz|tgz|bz2|xz|zst|tar|conda|so(\.\d+)*|pyd|dll|dylib|exe|bin|out|[ao]|ko|cubin|fatbin|ptx"
    r"|py|ipynb|txt|in|toml|lock|json|yml|cfg|log|core)$",
    re.IGNORECASE,
)


@dataclass
class Specs:
    local: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)
    """Requirements files and `pyproject.toml` files."""
    locks: list[str] = field(default_factory=list)

    @property
    def planned(self) -> bool:
        return bool(self.requirements or self.lists or self.locks)


def sort_specs(specs: Sequence[str], lists: Sequence[str], root: str | None, variables: Mapping[str, str]) -> Specs:
    """Whatever exists, or looks like a path, is not looked up in an index."""
    found = Specs(lists=list(lists))
    for spec in dict.fromkeys(specs):
        path = os.path.expanduser(spec)
        if os.path.isfile(path) and _LOCK.fullmatch(os.path.basename(path)):
            found.locks.append(spec)
        elif os.path.isfile(path) and _LIST.search(path.replace(os.sep, "/")):
            found.lists.append(spec)
        elif os.path.lexists(path) or not _is_requirement(spec) or (root and System.open(root, variables).find(spec)):
            found.local.append(spec)
        else:
            found.requirements.append(spec)
    return found


def _is_requirement(spec: str) -> bool:
    if not re.match(r"[A-Za-z0-9][\w.-]*\s*($|[\[(<>=!~;@])", spec) or has_python_name(spec):
        return False
    # A project that is named like a file, such as `discord.py`, is taken as one when it has a version.
    if re.fullmatch(r"[\w.-]+", spec) and _FILE_NAME.search(spec):
        return False
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        url = Requirement(spec).url
    except InvalidRequirement:
        return bool(re.search("[<>=]", spec)) and "/" not in spec  # It is reported as a bad requirement.
    return url is None or ":" in url
