"""The `libcuda` that a program would load, found and read without loading it."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from willrun._loader import ldcache
from willrun._model.machine import Machine
from willrun._tree import Tree

_NAME = "libcuda.so.1"
_NAMED_VERSION = re.compile(r"libcuda\.so\.([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})")
# The library holds other releases' numbers too, but its own is in the name of a settings file.
_EMBEDDED_VERSION = re.compile(rb"nvidia-application-profiles-([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})-rc")
_MAX_LIBRARY = 512 << 20
_COMPAT_FOLDER = re.compile(r"/(?:cuda[\w.-]*/compat|cuda-compat[\w.-]*)/")


class Libcuda(NamedTuple):
    """A copy of the driver's library, as its path and content describe it."""

    path: str
    """With links followed."""
    version: str | None = None
    stub: bool = False
    compat: bool = False
    """Whether it comes from a forward-compatibility package."""
    damage: str | None = None


def may_have_libcuda(tree: Tree, arch: str, variables: Mapping[str, str]) -> bool:
    """Whether `libcuda` might be found. This quick test spares most machines the loader's search."""
    setting = variables.get("LD_LIBRARY_PATH", "")
    if "$" in setting or "libcuda" in variables.get("LD_PRELOAD", ""):
        return True
    triplet = f"{arch}-linux-gnu"
    folders = ("/usr/lib", "/usr/lib64", f"/usr/lib/{triplet}", "/lib", "/lib64", f"/lib/{triplet}", "/usr/local/lib")
    if _NAME.encode() in tree.read_or_empty(ldcache.PATH):
        return True
    listed = re.split("[:;]", setting) if setting else []
    return any(tree.is_file(posixpath.join(folder, _NAME)) for folder in (*listed, *folders))


def find_libcuda(tree: Tree, machine: Machine, variables: Mapping[str, str], cwd: str) -> Libcuda | None:
    """The `libcuda.so.1` that the loader would pick with these variables."""
    from willrun._binary.store import Store
    from willrun._loader.platform import Platform
    from willrun._loader.process import Process
    from willrun._loader.search import Search, WorkingFolder
    from willrun._model.faults import Unreadable
    from willrun._model.usage import FileRef

    with closing(Store(tree)) as store:
        platform = Platform(store, machine.cpu.arch or "x86_64")
        process = Process(
            Search(platform, machine, variables, lambda path: FileRef(path, path), cwd=WorkingFolder(lambda: cwd))
        )
        if variables.get("LD_PRELOAD"):
            process.start(None)
        opening = process.open(_NAME)
    if opening.root is not None and opening.root.ref is not None:
        return _describe(tree, opening.root.ref.path)
    for fault in opening.faults:
        if isinstance(fault, Unreadable):
            return Libcuda(tree.resolve(fault.file.path), damage=fault.reason)
    return None


def _describe(tree: Tree, found: str) -> Libcuda:
    path = tree.resolve(found)
    name = posixpath.basename(path)
    if posixpath.basename(posixpath.dirname(path)) == "stubs":
        return Libcuda(path, stub=True)
    named = _NAMED_VERSION.fullmatch(name)
    # The container runtime mounts an image's compatibility copy beside the host's library.
    mounted = named is not None and tree.is_file(f"/usr/local/cuda/compat/{name}")
    compat = mounted or any(_COMPAT_FOLDER.search(spelling) for spelling in (found, path))
    return Libcuda(path, named[1] if named else _embedded_version(tree, path), compat=compat)


def _embedded_version(tree: Tree, path: str) -> str | None:
    """The version in the library's content, for copies that lost their full name, as Apptainer's and Nix's do."""
    found = _EMBEDDED_VERSION.search(tree.read_or_empty(path, _MAX_LIBRARY))
    return found[1].decode() if found else None
