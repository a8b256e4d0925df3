"""The CUDA toolkits that a build could use, and the host compiler that nvcc would call."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from willrun._knowledge.cuda.toolkits import READS_CCBIN_FROM
from willrun._machine.gpu.sanitize import shareable
from willrun._model.gpu import Toolkit
from willrun._model.machine import Machine
from willrun._model.versions import cuda_number, numbers
from willrun._target.native import peek
from willrun._tree import Tree

_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX")
# Debian spreads one toolkit over these, with the real nvcc in the first.
_DEBIAN = ("/usr/lib/nvidia-cuda-toolkit", "/usr/lib/cuda", "/usr")
_RELEASE = r"([0-9]{1,2}\.[0-9]{1,2})"
_GCC_VERSION = r"[0-9]{1,2}(?:\.[0-9]{1,2}){0,2}"
_BANNER = rf"Cuda compilation tools, release {_RELEASE}"
_MAX_HEAD = 64 << 10
_MAX_NVCC = 256 << 20
_TIMEOUT_SECONDS = 10


def probe_toolkits(tree: Tree, machine: Machine, variables: Mapping[str, str]) -> Machine:
    """The machine with its toolkits and, if it has one, the host compiler."""
    found: dict[str, Toolkit] = {}
    prefixes = (_toolkit_folder(tree, folder) for folder in _candidate_folders(tree, variables))
    for prefix in dict.fromkeys(filter(None, prefixes)):
        if version := _version_from_files(tree, prefix) or _version_by_running(tree, prefix, variables):
            found[prefix] = Toolkit(version=version, path=shareable(prefix, variables))
    gcc = next((host_compiler(tree, variables, first.version, prefix) for prefix, first in found.items()), None)
    return replace(machine, toolkits=tuple(found.values()), gcc=gcc)


def toolkit_at(tree: Tree, prefix: str) -> Toolkit | None:
    """The toolkit whose `bin/nvcc` is under a folder. Nothing is run."""
    home = _toolkit_folder(tree, prefix)
    version = _version_from_files(tree, home) if home else None
    return Toolkit(version=version, path=shareable(home, os.environ)) if home and version else None


def _candidate_folders(tree: Tree, variables: Mapping[str, str]) -> Iterator[str]:
    if nvcc := _which(tree, "nvcc", variables):
        yield posixpath.dirname(posixpath.dirname(_real_nvcc(tree, nvcc)))
    yield from (variables[name].replace("\\", "/") for name in _VARIABLES if variables.get(name))
    for folder in ("/usr/local", "/opt"):
        names = sorted((name for name in tree.entries(folder) if name.startswith("cuda")), key=numbers, reverse=True)
        yield from (f"{folder}/{name}" for name in sorted(names, key=lambda name: name != "cuda"))
    yield _DEBIAN[0]


def _program(tree: Tree, path: str) -> str | None:
    return next((spelling for spelling in (path, f"{path}.exe") if tree.is_file(spelling)), None)


def _which(tree: Tree, name: str, variables: Mapping[str, str]) -> str | None:
    if "/" in name:
        return _program(tree, name)
    folders = filter(os.path.isabs, variables.get("PATH", os.defpath).replace("\\", "/").split(os.pathsep))
    return next(filter(None, (_program(tree, posixpath.join(folder, name)) for folder in folders)), None)


def _resolve(tree: Tree, path: str) -> str:
    """Follow the links in a path. A Windows path stays as it is, since it is shown and run."""
    return tree.resolve(path) if path.startswith("/") else path.rstrip("/")


def _head(tree: Tree, path: str) -> str:
    return peek(tree, path, _MAX_HEAD).decode(errors="replace")


def _real_nvcc(tree: Tree, nvcc: str) -> str:
    """The real nvcc behind a link, or behind a script that only starts it."""
    path = _resolve(tree, nvcc)
    text = _head(tree, path)
    wrapped = re.search(r"""(?m)^\s*(?:exec\s+)?["']?(/[^\s"'$]+/nvcc)\b""", text) if text.startswith("#!") else None
    if wrapped and tree.is_file(wrapped[1]):
        return tree.resolve(wrapped[1])
    return path if posixpath.basename(path).startswith("nvcc") else nvcc  # Otherwise it is a link to ccache.


def _toolkit_folder(tree: Tree, prefix: str) -> str | None:
    """The canonical folder of the toolkit at a prefix. None if it has no nvcc, and so is only a runtime."""
    prefix = _resolve(tree, prefix)
    if prefix in _DEBIAN and tree.is_file(f"{_DEBIAN[0]}/bin/nvcc"):
        return _DEBIAN[0]
    nvcc = _program(tree, f"{prefix}/bin/nvcc")
    if nvcc is None:
        return None
    real = posixpath.dirname(posixpath.dirname(_real_nvcc(tree, nvcc)))
    # conda links between `bin` and `targets/*/bin`.
    return re.sub(r"/targets/[\w-]+$", "", real) if _program(tree, f"{real}/bin/nvcc") else prefix


def _version_from_files(tree: Tree, prefix: str) -> str | None:
    # conda and pip install nvcc apart from the headers, which may then be of another release.
    site = posixpath.dirname(posixpath.dirname(prefix)) if "/nvidia/" in prefix else None
    installed = " ".join([*tree.entries(f"{prefix}/conda-meta"), *(tree.entries(site) if site else ())])
    if found := re.search(rf"(?:\bcuda-nvcc(?:-tools)?|\bnvidia_cuda_nvcc)-{_RELEASE}", installed):
        return found[1]
    folders = _DEBIAN if prefix == _DEBIAN[0] else (prefix,)
    for folder in folders:
        listed = _head(tree, f"{folder}/version.json")
        for part in ("cuda_nvcc", "cuda"):
            if found := re.search(rf'"{part}"\s*:\s*\{{[^{{}}]*"version"\s*:\s*"{_RELEASE}', listed):
                return found[1]
        if found := re.search(rf"CUDA Version {_RELEASE}", _head(tree, f"{folder}/version.txt")):
            return found[1]
        for base in (folder, *(f"{folder}/targets/{name}" for name in sorted(tree.entries(f"{folder}/targets")))):
            if found := re.search(r"#define\s+CUDA_VERSION\s+([0-9]{4,5})\b", _head(tree, f"{base}/include/cuda.h")):
                return cuda_number(int(found[1]))
    banner = re.search(_BANNER.encode(), tree.read_or_empty(_program(tree, f"{prefix}/bin/nvcc") or "", _MAX_NVCC))
    return banner[1].decode() if banner else None


def _version_by_running(tree: Tree, prefix: str, variables: Mapping[str, str]) -> str | None:
    found = re.search(_BANNER, _output([f"{prefix}/bin/nvcc", "--version"], variables)) if tree.is_host else None
    return found[1] if found else None


def host_compiler(tree: Tree, variables: Mapping[str, str], cuda: str, prefix: str | None = None) -> str | None:
    """The version of the gcc that a release of nvcc, under `prefix`, would call. None also for another compiler."""
    flags = f"{variables.get('NVCC_PREPEND_FLAGS', '')} {variables.get('NVCC_APPEND_FLAGS', '')}"
    flagged = re.findall(r"""(?:-ccbin|--compiler-bindir)[= ]+["']?([^\s"']+)""", flags)
    chosen = variables.get("NVCC_CCBIN") if numbers(cuda) >= READS_CCBIN_FROM else None
    name = flagged[-1] if flagged else chosen or variables.get("CUDAHOSTCXX")
    if not name:
        # nvcc puts its own folder first on PATH.
        name = f"{prefix}/bin/gcc" if prefix and tree.is_file(f"{prefix}/bin/gcc") else "gcc"
    path = _which(tree, f"{name}/gcc" if "/" in name and tree.is_dir(name) else name, variables)
    if path is None:
        return None
    if tree.is_host:
        found = re.search(rf"(?m)^gcc version ({_GCC_VERSION})", _output([path, "-v"], variables))
        return found[1] if found else None
    return _compiler_by_files(tree, tree.resolve(path))


def _compiler_by_files(tree: Tree, path: str) -> str | None:
    """gcc's version from its name or from its only library folder, since programs in another root are not run."""
    named = re.search(rf"(?:^|-)g(?:cc|\+\+)(?:-({_GCC_VERSION}))?$", posixpath.basename(path))
    if named is None or named[1] or _head(tree, path).startswith("#!"):
        return named[1] if named else None
    base = posixpath.dirname(posixpath.dirname(path))
    folders = [f"{base}/{lib}/gcc/{arch}" for lib in ("lib", "lib64") for arch in tree.entries(f"{base}/{lib}/gcc")]
    paths = (tree.resolve(f"{folder}/{name}") for folder in folders for name in tree.entries(folder))
    versions = {name for name in map(posixpath.basename, paths) if re.fullmatch(_GCC_VERSION, name)}
    return versions.pop() if len(versions) == 1 else None


def _output(command: list[str], variables: Mapping[str, str]) -> str:
    import subprocess

    try:
        return subprocess.run(
            command,
            env={**variables, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT_SECONDS,
        ).stdout.decode(errors="replace")
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ""
