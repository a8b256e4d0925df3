"""The recipe of a case's environment, and building it."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from scoreboard import installers
from scoreboard.cache import Cache
from scoreboard.tools import ScoreboardError, build_step


@dataclass(frozen=True)
class Recipe:
    """What to build, in the order of the fields. Paths are relative to the case's folder."""

    python: str | None = None
    """The minor version of the venv in `env`, if the case has one."""
    install: Sequence[str] = ()
    no_deps: Sequence[str] = ()
    """Requirements to install without their dependencies."""
    force: Sequence[Sequence[str]] = ()
    """The same in several steps, each with its own options."""
    foreign: Sequence[str] = ()
    """Arguments for `pip install --target`: a requirement, with `--platform` or `--python-version`."""
    clear_execstack: Sequence[str] = ()
    """Patterns for files in site-packages that patchelf clears of their executable-stack flag."""
    debian: str | None = None
    """The release of a minimal system in `root`, which has the venv's packages in `/site`."""
    conda: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Folders, and the arguments of `micromamba create` for each."""
    copy: Mapping[str, str] = field(default_factory=dict)
    """File patterns, and the folder that the matches of each are copied to."""

    @classmethod
    def take_from(cls, row: dict[str, Any]) -> "Recipe":
        """Remove the recipe's keys from a row of a case list, leaving those that belong to the suite."""
        return cls(**{each.name: row.pop(each.name) for each in fields(cls) if each.name in row})


@dataclass(frozen=True)
class Environment:
    """A recipe and its place in the cache. The paths are known before it is built."""

    name: str
    recipe: Recipe
    cache: Cache

    @property
    def folder(self) -> Path:
        return self.cache.path / "cases" / self.name

    @property
    def venv(self) -> Path:
        return self.folder / "env"

    @property
    def python(self) -> Path:
        return self.venv / "bin/python"

    @property
    def site(self) -> Path:
        return self.venv / f"lib/python{self.recipe.python}/site-packages"

    @property
    def root(self) -> Path:
        return self.folder / "root"

    def expand(self, text: str) -> str:
        """Replace `$WORK` with the case's folder and `$SITE` with the venv's site-packages."""
        return text.replace("$WORK", str(self.folder)).replace("$SITE", str(self.site))

    def build(self) -> None:
        # Leaving out unused steps keeps built environments valid when Recipe gains a field.
        steps = {name: value for name, value in asdict(self.recipe).items() if value}
        try:
            self.cache.ensure(f"cases/{self.name}", steps, lambda _: self._fill())
        except OSError as error:
            raise ScoreboardError(str(error)) from None

    def copy_venv(self, folder: str) -> Path:
        """A copy to try a fix in. Installers replace files and never edit them, so links are safe."""
        venv = Path(folder, "env")
        build_step("cp", "--archive", "--link", self.venv, venv)
        return venv

    def _fill(self) -> None:
        if self.recipe.python:
            self._fill_venv(self.recipe.python)
        if self.recipe.debian:
            build_step("cp", "--archive", "--link", installers.debian_root(self.recipe.debian, self.cache), self.root)
            build_step("cp", "--archive", "--link", self.site, self.root / "site")
        for prefix, arguments in self.recipe.conda.items():
            installers.create_conda(self.folder / prefix, arguments)
        for pattern, destination in self.recipe.copy.items():
            sources = _matches(self.folder, pattern)
            build_step("cp", "--archive", "--remove-destination", *sources, self.folder / destination)

    def _fill_venv(self, version: str) -> None:
        installers.create_venv(self.venv, version, self.cache)
        if self.recipe.install:
            installers.install(self.venv, version, self.recipe.install)
        for arguments in filter(None, (self.recipe.no_deps, *self.recipe.force)):
            installers.install(self.venv, version, ["--no-deps", *arguments])
        if self.recipe.foreign:
            installers.install_foreign(self.site, version, self.recipe.foreign, self.cache)
        for pattern in self.recipe.clear_execstack:
            for library in _matches(self.site, pattern):
                self._clear_execstack(library, version)

    def _clear_execstack(self, library: Path, version: str) -> None:
        # Distributions' patchelf is often older than this option.
        requirements = ["patchelf>=0.17.2"]

        def install_patchelf(venv: Path) -> None:
            installers.create_venv(venv, version, self.cache)
            installers.install(venv, version, requirements)

        patchelf = self.cache.ensure("shared/patchelf", requirements, install_patchelf) / "bin/patchelf"
        # The file is a hard link shared with other environments, so it is replaced and not edited.
        private = shutil.copy(library, self.folder / library.name)
        build_step(patchelf, "--clear-execstack", private)
        Path(private).replace(library)


def _matches(folder: Path, pattern: str) -> list[Path]:
    found = sorted(folder.glob(pattern))
    if not found:
        raise ScoreboardError(f"nothing matches {pattern} in {folder}")
    return found
