"""Makes text and paths from the host fit to be saved in a profile and shared."""

import os
from collections.abc import Mapping

_MAX_LINE = 300


def one_line(text: str) -> str:
    """Text from outside, in a form that a profile can hold."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())[:_MAX_LINE]


def shareable(path: str, variables: Mapping[str, str]) -> str:
    """A path without the user's name, which clusters also use outside the home folder."""
    home = (variables.get("HOME") or variables.get("USERPROFILE") or os.path.expanduser("~")).replace("\\", "/")
    home = home.rstrip("/")
    spellings = (home, os.path.realpath(home)) if home else ()
    for spelling in spellings:
        if f"{path}/".startswith(f"{spelling}/"):
            path = f"~{path[len(spelling) :]}"
    names = {home.rpartition("/")[2], *map(variables.get, ("USER", "LOGNAME", "USERNAME"))} - {"", "root"}
    return one_line("/".join("$USER" if part in names else part for part in path.split("/")))
