"""Applies `--os` and `--glibc` to a system."""

import re
from dataclasses import replace

from willrun._model.errors import WillrunError
from willrun._model.machine import System
from willrun._model.options import Options

_NAME = r"(?P<macos>macosx?|osx|mac|darwin)|(?P<windows>win(?:dows)?(?:server)?)|(?P<linux>linux)"


def named_system(system: System, options: Options) -> System:
    """The system with whatever `--os` and `--glibc` say of it."""
    if options.os is not None:
        system = _with_os(system, options.os)
    if options.glibc is not None:
        system = with_glibc(system, options.glibc)
    return system


def _with_os(system: System, text: str) -> System:
    """The named operating system. What is known of `system` stays only if the text is just its name."""
    from willrun._knowledge.reports import code_names

    macos = {code.replace(" ", ""): version for code, (owner, version) in code_names().items() if owner == "macos"}
    spelling = re.sub(r"[\s-]", "", text.lower()).replace("_", ".")
    found = re.match(_NAME, spelling)
    name = found.lastgroup if found else None
    rest = spelling[found.end() if found else 0 :].strip(".")
    if name in ("macos", None) and rest in macos:
        return System(os="macos", version=macos[rest])
    if name and not rest:
        return system if system.os == name else System(os=name)
    if name in ("macos", "windows") and re.fullmatch(r"\d{1,5}(?:\.\d{1,5}){0,2}", rest):
        return System(os=name, version=None if rest in ("32", "64") else rest)
    raise WillrunError(
        f"--os {text!r} is not a system that willrun knows: give one such as macos-10.13, windows-10 or linux"
    )


def with_glibc(system: System, text: str) -> System:
    """The system with the glibc version that `--glibc` names."""
    found = re.fullmatch(r"(?:glibc|manylinux)?[ _-]?(2)[._](\d{1,3})(?:[.-][\w.+-]*)?", text.strip(), re.IGNORECASE)
    if found is None:
        raise WillrunError(f"--glibc {text!r} is not a glibc version: give one such as 2.17, as `ldd --version` prints")
    return replace(system, os="linux", libc="glibc", libc_version=f"{found[1]}.{int(found[2])}")
