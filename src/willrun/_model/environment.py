"""A Python environment, as far as its files show it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    """The Python that would do the importing."""

    executable: str | None
    """Its path in the target's tree; `None` for a lone wheel or folder, which brings no interpreter."""
    version: tuple[int, ...] | None
    """(major, minor) or (major, minor, micro); `None` when any version may be meant."""
    suffixes: tuple[str, ...]
    """Extension suffixes in the order it tries them; empty when any suffix will do."""
    platform: str = "linux"
    """`sys.platform`: `linux`, `darwin` or `win32`."""
    arch: str | None = None
    """`platform.machine()`, normalized: `x86_64`, `aarch64`."""
    prefix: str | None = None
    entry: str | None = None
    """The path by which a user starts it in this environment: the link in a venv, not what it leads to."""
    stdlib: tuple[str, ...] = ()
    """The standard library's folders, `lib-dynload` included; empty when not at hand."""

    @property
    def cpu_arch(self) -> str | None:
        """`arch` as machines and the headers of binaries spell it."""
        return {"i686": "x86", "armv7l": "arm"}.get(self.arch or "", self.arch)

    @property
    def free_threaded(self) -> bool:
        return any(re.search(r"\dt-", suffix) for suffix in self.suffixes)


@dataclass(frozen=True, kw_only=True)
class Package:
    """An installed distribution, or a wheel."""

    name: str
    version: str | None
    location: str
    """The folder on the import path that holds it."""
    modules: tuple[str, ...] = ()
    """What a user would import: its top-level modules, or for a namespace package the regular ones below."""
    requires: tuple[str, ...] = ()
    """`Requires-Dist` lines."""
    tags: tuple[str, ...] = ()
    """Wheel tags, such as `cp311-cp311-manylinux_2_17_x86_64`."""
    installer: str | None = None
    """`pip`, `uv`, `conda`, `dpkg` or whatever else `INSTALLER` says."""
    metadata: str | None = None
    """Its `.dist-info` or `.egg-info` path, or its `conda-meta` record."""
    conda_record: str | None = None
    """The `conda-meta` record of the conda package that installed it, whose name may differ."""

    @property
    def label(self) -> str:
        """As a sentence names it: "torch 2.13.0"."""
        return f"{self.name} {self.version}" if self.version else self.name

    @property
    def pin(self) -> str:
        """The requirement for this very release."""
        return f"{self.name}=={self.version}" if self.version else self.name


@dataclass(frozen=True, kw_only=True)
class RecordedFile:
    """What an install's own record says about one file."""

    path: str
    size: int | None = None
    sha256: str | None = None
    """In hexadecimal."""


Manager = Literal["pip", "uv", "conda", "system"]
SYSTEM_INSTALLERS = ("dpkg", "rpm", "apk", "debian")
"""What `INSTALLER` says in a distribution's own packages."""


def required_names(package: Package) -> list[str]:
    """The names of the packages that it requires, without those of its extras."""
    names = (re.match(r"[\w.-]+", line) for line in package.requires if not re.search(r";.*\bextra\b", line))
    return list(dict.fromkeys(name[0] for name in names if name))


def all_required(packages: Iterable[Package]) -> set[str]:
    """The canonical names of the packages that any of these requires."""
    return {canonical(name) for package in packages for name in required_names(package)}


def main_modules(package: Package) -> list[str]:
    """The modules that a package is there for. Wheels also ship private helpers and add-ons for other packages."""
    public = [module for module in package.modules if not module.startswith(("_", "test"))]
    named = [module for module in public if f"{canonical(package.name)}-".startswith(f"{canonical(module)}-")]
    return named or public or list(package.modules)


@cache
def canonical(name: str) -> str:
    """A package's name as PEP 503 normalizes it."""
    return re.sub(r"[-_.]+", "-", name).lower()
