"""Finding interpreters, and installing with uv, pip, micromamba and debootstrap."""

import ast
import functools
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from scoreboard.cache import Cache
from scoreboard.tools import Command, ScoreboardError, build_step

_OLDEST_FOR_UV = (3, 8)
# The pip that comes with older Pythons predates manylinux2014 wheels. This is the last one for 3.6.
_PIP_FOR_OLD_PYTHONS = "pip==21.3.1"


def find_python(version: str, cache: Cache) -> Path:
    """An interpreter of this minor version: from PATH, pyenv or uv, or else installed from conda-forge."""
    question = "import os, sys; print('%d.%d' % sys.version_info[:2]); print(os.path.realpath(sys.executable))"
    for candidate in _installed_pythons(version):
        # A pyenv shim is on PATH for every version, selected or not, so only running it tells.
        answer = Command([candidate, "-S", "-c", question]).run().stdout.splitlines()
        if len(answer) == 2 and answer[0] == version:
            return Path(answer[1])
    if not shutil.which("micromamba"):
        raise ScoreboardError(f"no Python {version} through PATH, pyenv or uv, and no micromamba to install one")
    packages = [f"python={version}", "pip"]
    folder = cache.ensure(f"shared/python-{version}", packages, lambda at: create_conda(at / "env", packages))
    return folder / "env/bin/python"


def _installed_pythons(version: str) -> Iterator[str | Path]:
    if on_path := shutil.which(f"python{version}"):
        yield on_path
    if root := _output("pyenv", "root"):
        yield from sorted(Path(root).glob(f"versions/{version}.*/bin/python"))
    if from_uv := _output("uv", "python", "find", "--system", "--no-project", version):
        yield from_uv


def _output(program: str, *arguments: str) -> str:
    """What an optional program prints, or nothing if it is absent or fails."""
    if not shutil.which(program):
        return ""
    done = Command([program, *arguments]).run()
    return done.stdout.strip() if done.returncode == 0 else ""


def uv_source_options(pip_config: str) -> list[str]:
    """The package sources in the output of `pip config list`, as options for uv, which does not read pip's settings."""
    listed = dict(line.split("=", 1) for line in pip_config.splitlines() if "=" in line)
    options = []
    for name in ("index-url", "extra-index-url", "find-links"):
        for section in (":env:", "install", "global"):
            if value := listed.get(f"{section}.{name}"):
                options += [f"--{name}={source}" for source in ast.literal_eval(value).split()]
                break
    # pip weighs all sources alike, whereas uv would stop at the first that knows the name.
    return [*options, "--index-strategy=unsafe-best-match"]


@functools.cache
def _uv_sources() -> list[str]:
    return uv_source_options(_output(sys.executable, "-m", "pip", "config", "list") or _output("pip", "config", "list"))


def _is_old(version: str) -> bool:
    return tuple(map(int, version.split("."))) < _OLDEST_FOR_UV


def _uses_uv(version: str) -> bool:
    return not _is_old(version) and shutil.which("uv") is not None


def create_venv(path: Path, version: str, cache: Cache, *, with_pip: bool = False) -> None:
    python = find_python(version, cache)
    if _uses_uv(version):
        build_step("uv", "venv", "--no-project", "--python", python, *(["--seed"] if with_pip else []), path)
        return
    build_step(python, "-m", "venv", path)
    if _is_old(version):
        install(path, version, [_PIP_FOR_OLD_PYTHONS])


def install(venv: Path, version: str, arguments: Sequence[str]) -> None:
    """Install into a venv. uv links files from its cache, so a large wheel takes its space once."""
    python = venv / "bin/python"
    if _uses_uv(version):
        build_step("uv", "pip", "install", "--python", python, "--link-mode=hardlink", *_uv_sources(), *arguments)
    else:
        build_step(python, "-m", "pip", "install", "--no-compile", *arguments)


def _python_with_pip(version: str, cache: Cache) -> Path:
    venv = cache.ensure(f"shared/pip-{version}", version, lambda at: create_venv(at, version, cache, with_pip=True))
    return venv / "bin/python"


def install_foreign(site: Path, version: str, arguments: Sequence[str], cache: Cache) -> None:
    """Unpack wheels meant for another Python or platform into `site`, as `pip install --target` lets people do."""
    options = ["--no-compile", "--no-deps", "--only-binary=:all:", f"--target={site}"]
    build_step(_python_with_pip(version, cache), "-m", "pip", "install", *options, *arguments)


def install_for_platform(site: Path, version: str, platform: str, arguments: Sequence[str]) -> None:
    """Install wheels with their dependencies into `site`, for one of uv's platform names."""
    options = [f"--target={site}", f"--python-version={version}", f"--python-platform={platform}"]
    build_step("uv", "pip", "install", *options, "--only-binary=:all:", *_uv_sources(), *arguments)


def download_wheel(folder: Path, version: str, arch: str, requirement: str, cache: Cache) -> None:
    """Fetch one manylinux wheel, of any architecture."""
    platforms = [f"--platform={name}_{arch}" for name in ("manylinux_2_28", "manylinux2014")]
    options = ["--no-deps", "--only-binary=:all:", f"--dest={folder}", *platforms]
    build_step(_python_with_pip(version, cache), "-m", "pip", "download", *options, requirement)


def create_conda(prefix: Path, arguments: Sequence[str]) -> None:
    options = ["--quiet", "--yes", "--no-pyc", "--override-channels", "--channel=conda-forge"]
    build_step("micromamba", "create", *options, "--prefix", prefix, *arguments)


def debian_root(release: str, cache: Cache) -> Path:
    """A minimal Debian system with Python, shared by all cases. Making it needs the root user."""
    arguments = ["--variant=minbase", "--include=python3", release]
    return cache.ensure(f"shared/debian-{release}", arguments, lambda at: build_step("debootstrap", *arguments, at))
