"""Recognizes requirements and lock files among the arguments, without importing what resolves them."""

import os
import re
from collections.abc import Mapping

from willrun._target.environment.locating import has_python_name
from willrun._target.system import System

_LIST = re.compile(r"requirements?[^/]*(/[^/]+)?\.(txt|in)$|(^|/)pyproject\.toml$", re.IGNORECASE)
_LOCK = re.compile(r"uv\.lock|pylock(\.[^.]+)?\.toml")
_FILE_NAME = re.compile(
    r"\.(whl|egg|zip|gz|tgz|bz2|xz|zst|tar|conda|so(\.\d+)*|pyd|dll|dylib|exe|bin|out|[ao]|ko|cubin|fatbin|ptx"
    r"|py|ipynb|txt|in|toml|lock|json|yml|cfg|log|core)$",
    re.IGNORECASE,
)


def is_lock_file(spec: str) -> bool:
    """Whether it names an existing `uv.lock` or `pylock.toml`."""
    path = os.path.expanduser(spec)
    return os.path.isfile(path) and _LOCK.fullmatch(os.path.basename(path)) is not None


def is_list_file(spec: str) -> bool:
    """Whether it names an existing requirements file or `pyproject.toml`."""
    path = os.path.expanduser(spec)
    return os.path.isfile(path) and _LIST.search(path.replace(os.sep, "/")) is not None


def names_requirements(spec: str, root: str | None, variables: Mapping[str, str]) -> bool:
    """Whether it is a requirement or a file of them. What exists, or looks like a path, is never a requirement."""
    if os.path.lexists(os.path.expanduser(spec)):
        return is_lock_file(spec) or is_list_file(spec)
    return _is_requirement(spec) and not (root and System.open(root, variables).find(spec))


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
