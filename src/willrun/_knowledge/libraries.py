"""Which package holds a system library, and which wheels do without one."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from willrun._knowledge.tables import read_table
from willrun._model.environment import canonical

_DESKTOP = r"lib(?:GL|EGL|OpenGL|X\w+|SM|ICE|xcb[\w-]*|(?:glib|gthread)-2\.0)\.so.*"
# Wheels with the same modules and version numbers. From general knowledge.
_BETTER_WHEELS = {
    "opencv-python": (_DESKTOP, "opencv-python-headless"),
    "opencv-contrib-python": (_DESKTOP, "opencv-contrib-python-headless"),
    "psycopg2": (r"libpq\.so.*", "psycopg2-binary"),
    "psycopg-c": (r"libpq\.so.*", "psycopg-binary"),
}


class SystemLibrary(NamedTuple):
    """A library, and its package in each family of systems. A conda name may pin a version: `openssl=1.1.1`."""

    what: str
    debian: str | None
    fedora: str | None
    alpine: str | None
    conda: str | None


def lookup_library(soname: str) -> SystemLibrary | None:
    """What the library of this name or path is, and which packages hold it."""
    name = posixpath.basename(soname)
    for pattern, what, *packages in read_table("system_libraries.tsv"):
        # Comparing the fixed start first spares compiling two hundred patterns.
        if not name.startswith(pattern.partition("{")[0].partition("#")[0]):
            continue
        if found := re.fullmatch(_expression(pattern), name):
            version = found[1] if found.groups() else ""
            return SystemLibrary(what, *(package.replace("{}", version) or None for package in packages))
    return None


def likeliest_library(asked: Sequence[str]) -> str:
    """Of the names that code has asked for in vain, the one to install.

    A name that ends in `.so*` stands for any version.
    """
    plausible = [name for name in asked if re.fullmatch(r"lib(?!lib)[\w+.-]+?\.so(?:[.\d]*|\*)", name)]
    plausible = [name for name in plausible if not re.search(r"\.(?:so|dll|dylib)\b.*\.so", name)] or list(asked)
    alike = tuple(dict.fromkeys(name for name in plausible if name[:6].lower() == plausible[-1][:6].lower()))
    for name in alike:
        if name.endswith("*") and (versioned := _with_version(name[:-1])):
            return versioned
        if lookup_library(name):
            return name
    return alike[0].rstrip("*")


def _with_version(name: str) -> str | None:
    """The first name in the table for a library that is given without its version."""
    for row in read_table("system_libraries.tsv"):
        stem, _, version = row[0].partition(".so")
        if re.fullmatch(r"[.\d]*", version) and re.fullmatch(_expression(stem), name.removesuffix(".so")):
            return name + version
    return None


def better_wheel(package: str, soname: str) -> str | None:
    """A wheel that can take the package's place and does not need the library."""
    row = _BETTER_WHEELS.get(canonical(package))
    return row[1] if row and re.fullmatch(row[0], soname) else None


def _expression(pattern: str) -> str:
    parts = {"#": r"(\d+(?:\.\d+)*)", "{": "(?:", ",": "|", "}": ")"}
    return "".join(parts.get(character) or re.escape(character) for character in pattern)
