"""Where an installer would put files for an interpreter."""

import os
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from willrun._fix.installers.programs import InstallError
from willrun._model.environment import Interpreter, Manager
from willrun._target.environment.unfinished import BACKUP
from willrun._target.system import is_below

TAKEN_OUT = ".willrun-taken-out"
_NOT_THE_ENVIRONMENT = ("envs", "pkgs", BACKUP, TAKEN_OUT)
"""A conda installation's other environments and its cache, and willrun's own folders."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The interpreter and the folders of an environment, the folders with their links resolved."""

    python: str
    prefix: str
    site: str
    manager: Manager | None
    variables: Mapping[str, str]

    @classmethod
    def of(cls, interpreter: Interpreter, manager: Manager | None, variables: Mapping[str, str]) -> "Layout":
        if sys.platform == "win32":
            raise InstallError("--verify and --apply need Linux or macOS; the command that `willrun fix` shows works")
        if not (interpreter.entry and interpreter.prefix and interpreter.version):
            raise InstallError("--verify and --apply need an environment; name its interpreter with --python")
        prefix = os.path.realpath(interpreter.prefix)
        site = "lib/python{}.{}{}/site-packages".format(*interpreter.version[:2], "t" * interpreter.free_threaded)
        return cls(
            python=os.path.abspath(interpreter.entry),
            prefix=prefix,
            site=os.path.realpath(os.path.join(prefix, site)),
            manager=manager,
            variables=variables,
        )

    @property
    def is_virtual(self) -> bool:
        return os.path.isfile(os.path.join(self.prefix, "pyvenv.cfg"))

    def parts(self) -> list[str]:
        """The names in the prefix that make up the environment. A venv may share its folder with a project."""
        names = sorted(os.listdir(self.prefix))
        if self.manager == "conda":
            return [name for name in names if name not in _NOT_THE_ENVIRONMENT]
        return [name for name in names if name in ("bin", "etc", "include", "lib", "lib64", "pyvenv.cfg", "share")]

    def others(self) -> list[str]:
        """The names in the prefix that are no part of it, with those that would not be if they appeared."""
        return sorted({*os.listdir(self.prefix), *_NOT_THE_ENVIRONMENT} - set(self.parts()))

    def destinations(self, wheel: str) -> Iterator[str]:
        """Where a wheel's files go, less the scripts that the installer makes. Headers are given by their folder."""
        schemes = {"scripts": f"{self.prefix}/bin", "data": self.prefix}
        try:
            with zipfile.ZipFile(wheel) as archive:
                names = [name for name in archive.namelist() if not name.endswith("/")]
        except (OSError, zipfile.BadZipFile) as error:
            raise InstallError(f"{os.path.basename(wheel)} is not a readable wheel: {error}") from error
        for name in names:
            if name.startswith("/") or ".." in name.split("/"):
                raise InstallError(f"{os.path.basename(wheel)} has a file outside its own folders: {name!r}")
            top, scheme, rest = [*name.split("/", 2), "", ""][:3]
            if not (top.endswith(".data") and rest):
                yield os.path.join(self.site, name)
            elif scheme == "headers":
                yield os.path.join(self.prefix, "include")
            else:
                yield os.path.join(schemes.get(scheme, self.site), rest)


def outermost(paths: Iterable[str]) -> list[str]:
    """Those that are not inside another."""
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not kept or not is_below(path, kept[-1]):
            kept.append(path)
    return kept
