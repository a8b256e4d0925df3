"""What the GPU and toolkit probes share: reading the kernel's files, and wording what may be saved."""

import os
from collections.abc import Mapping

from willrun._model.errors import UnreadableError
from willrun._tree import Tree

_MAX_FILE = 1 << 20
_MAX_LINE = 300


def kernel_text(tree: Tree, path: str) -> str:
    """A file of /proc or /sys; empty if it is absent or forbidden."""
    try:
        with tree.open(path) as blob:
            blob.size = _MAX_FILE  # The kernel makes these files as they are read, and lists them as empty.
            return blob.read(0, _MAX_FILE).decode(errors="replace").strip()
    except UnreadableError:
        return ""


def one_line(text: str) -> str:
    """Text from outside, in a form that a profile can hold."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())[:_MAX_LINE]


def shareable(path: str, variables: Mapping[str, str]) -> str:
    """A path without the user's name, which clusters also use outside the home folder."""
    home = (variables.get("HOME") or variables.get("USERPROFILE") or os.path.expanduser("~")).replace("\\", "/")
    home = home.rstrip("/")
    for spelling in (home, os.path.realpath(home)) if home else ():
        if f"{path}/".startswith(f"{spelling}/"):
            path = f"~{path[len(spelling) :]}"
    names = {home.rpartition("/")[2], *map(variables.get, ("USER", "LOGNAME", "USERNAME"))} - {"", "root"}
    return one_line("/".join("$USER" if part in names else part for part in path.split("/")))
