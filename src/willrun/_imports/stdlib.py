"""The parts of the standard library that import-time code uses to find out where it is."""

import builtins
import fnmatch
import json
import os
import posixpath
import re
import sys
from collections.abc import Callable
from itertools import islice, product
from typing import Any

from willrun._imports.steps import Module
from willrun._imports.values import (
    MAX_ITEMS,
    NO_LIBRARY,
    UNKNOWN,
    Names,
    PathText,
    Record,
    StdlibName,
    Thunk,
    is_plain,
    unknown_from,
)
from willrun._model.errors import UnreadableError
from willrun._target.base import ImportPath

RTLD_LAZY, RTLD_NOW, RTLD_GLOBAL = 1, 2, 0x100
MAX_PARTS_OF_VALUE = 2048
MAX_TEXT = 8192
"""Characters of a computed string."""
MAX_JSON = 8192
"""Bytes of a settings file that are worth reading."""

_SYSTEMS = {"linux": "Linux", "darwin": "Darwin", "win32": "Windows"}
_TEXT_METHODS = frozenset(
    """
    startswith endswith lower upper strip lstrip rstrip split rsplit partition rpartition replace format join find
    removeprefix removesuffix isdigit casefold capitalize count index
    """.split()  # noqa: SIM905
)
_PURE: dict[str, Callable[..., object]] = {
    "str": str,
    "int": int,
    "bool": bool,
    "any": any,
    "all": all,
    "min": min,
    "max": max,
    "sorted": sorted,
    "os.fspath": str,
    "os.fsdecode": str,
    "os.path.expanduser": str,
    "os.path.join": posixpath.join,
    "os.path.dirname": posixpath.dirname,
    "os.path.basename": posixpath.basename,
    "os.path.split": posixpath.split,
    "os.path.splitext": posixpath.splitext,
    "os.path.isabs": posixpath.isabs,
    "os.path.abspath": posixpath.normpath,
    "os.path.normpath": posixpath.normpath,
    "pathlib.Path": lambda *parts: PathText(posixpath.join(*parts)),
}
_ON_SEQUENCES: dict[str, Callable[..., object]] = {
    "len": len,
    "list": tuple,
    "tuple": tuple,
    "reversed": reversed,
    "enumerate": enumerate,
    "zip": zip,
    "itertools.product": lambda *factors: tuple(islice(product(*factors), MAX_ITEMS + 1)),
}


def attempt(function: Callable[..., object], *arguments: Any, **keywords: Any) -> object:
    """Apply one of Python's own pure functions to known values."""
    try:
        result = function(*arguments, **keywords)
        if isinstance(result, (list, reversed, enumerate, zip)):
            result = tuple(result)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
        return unknown_from(*arguments)
    if isinstance(result, (tuple, str)) and len(result) > (MAX_ITEMS if isinstance(result, tuple) else MAX_TEXT):
        return UNKNOWN
    return UNKNOWN if isinstance(result, (tuple, dict)) and _is_too_big(result) else result


def is_library_in_working_folder(path: str) -> bool:
    """Say whether a path leads from the working folder to a library. No install puts one there."""
    return re.fullmatch(r"[\w.][\w./-]*/[\w.+-]+\.(?:so|dll|dylib)[.\d]*", path) is not None


def _is_too_big(value: tuple[object, ...] | dict[object, object]) -> bool:
    """Say whether a value has too many parts in all. Each `x = (x, x)` doubles the work of looking through it."""
    pending = [value]
    room = MAX_PARTS_OF_VALUE
    for each in pending:
        parts = (*each, *each.values()) if isinstance(each, dict) else each
        room -= len(parts)
        if room < 0:
            return True
        pending += [part for part in parts if isinstance(part, (tuple, dict))]
    return False


def _with_tuples(data: object, depth: int) -> object:
    if depth > 8:
        return UNKNOWN
    if isinstance(data, dict):
        return {key: _with_tuples(value, depth + 1) for key, value in data.items()}
    return tuple(_with_tuples(each, depth + 1) for each in data) if isinstance(data, list) else data


class Stdlib:
    """The standard library's constants and its functions without effects, as the target's interpreter has them."""

    def __init__(self, path: ImportPath) -> None:
        self.files_read = 0
        self._tree = tree = path.tree
        self._variables = path.variables
        python = path.interpreter
        self._is_windows = windows = python.platform == "win32"
        is_linux2 = python.platform == "linux" and (python.version or (3,)) < (3,)
        self.constants: dict[str, object] = {
            "sys.platform": "linux2" if is_linux2 else python.platform,
            "sys.path": tuple(path.folders),
            "sys.maxsize": UNKNOWN if python.arch in (None, "i686", "armv7l") else 2**63 - 1,
            "sys.prefix": python.prefix or UNKNOWN,
            "sys.base_prefix": UNKNOWN,
            "sys.implementation.name": "cpython",
            "os.name": "nt" if windows else "posix",
            "os.sep": "/",
            "os.path.sep": "/",
            "os.pardir": "..",
            "os.path.pardir": "..",
            "os.pathsep": ";" if windows else ":",
            "typing.TYPE_CHECKING": False,
            "importlib.machinery.EXTENSION_SUFFIXES": python.suffixes or UNKNOWN,
        }
        for owner in ("os", "ctypes", "DLFCN"):
            for name, flag in (("GLOBAL", RTLD_GLOBAL), ("LOCAL", 0), ("LAZY", RTLD_LAZY), ("NOW", RTLD_NOW)):
                self.constants[f"{owner}.RTLD_{name}"] = flag
        version = (*(python.version or (3,)), UNKNOWN, UNKNOWN)[:3]
        self.constants["sys.version_info"] = (*version, "final", 0)
        for name, number in zip(("major", "minor", "micro"), version, strict=True):
            self.constants[f"sys.version_info.{name}"] = number
        machine = {("darwin", "aarch64"): "arm64", ("win32", "x86_64"): "AMD64", ("win32", "aarch64"): "ARM64"}
        self._functions: dict[str, Callable[..., object]] = _PURE | {
            "platform.system": lambda: _SYSTEMS.get(python.platform, UNKNOWN),
            "platform.machine": lambda: machine.get((python.platform, python.arch or ""), python.arch or UNKNOWN),
            "platform.python_implementation": lambda: "CPython",
            "sys.getdlopenflags": lambda: RTLD_NOW,
            "os.getenv": self._variable,
            "os.environ.get": self._variable,
            "os.path.realpath": lambda file: tree.resolve(file) if file.startswith("/") else unknown_from(file),
            "os.path.exists": self._probe(lambda file: tree.stat(file) is not None),
            "os.path.isfile": self._probe(tree.is_file),
            "os.path.isdir": self._probe(tree.is_dir),
            "os.listdir": self._probe(lambda folder: sorted(tree.entries(folder))),
            "os.walk": self._probe(self._walk),
            "glob.glob": self._probe(self._glob),
        }
        self._roots = tuple(folder for folder in (*path.folders, *path.redirects.values(), python.prefix) if folder)

    def _variable(self, key: str, default: object = None) -> object:
        return self._variables.get(key, default)

    def _probe(self, look: Callable[[str], object]) -> Callable[[str], object]:
        """Answer only for the environment's own files: the rest belongs to whichever machine is being asked about."""

        def probe(file: str) -> object:
            if is_library_in_working_folder(file):
                return False
            return look(posixpath.normpath(file)) if self.covers(file) else unknown_from(file)

        return probe

    def covers(self, file: str) -> bool:
        """Say whether a path is inside the environment."""
        return file.startswith((*self._roots, *map(self._tree.resolve, self._roots)))

    def read_json(self, file: str) -> object:
        """Return the content of a small JSON file."""
        try:
            data = _with_tuples(json.loads(self._tree.read_bytes(file, MAX_JSON)), 0)
        except (UnreadableError, ValueError, RecursionError):
            return UNKNOWN
        self.files_read += 1
        return data

    def _walk(self, top: str) -> object:
        files: dict[str, list[str]] = {}
        for count, file in enumerate(self._tree.walk(top)):
            if count > MAX_ITEMS:
                return unknown_from(top)
            files.setdefault(posixpath.dirname(file), []).append(posixpath.basename(file))
        return [(folder, UNKNOWN, tuple(names)) for folder, names in files.items()]

    def _glob(self, pattern: str) -> object:
        if "**" in pattern:
            return unknown_from(pattern)
        found = [""]
        for part in pattern.split("/")[1:]:
            if any(mark in part for mark in "*?["):
                found = [
                    f"{at}/{name}" for at in found for name in sorted(fnmatch.filter(self._tree.entries(at), part))
                ]
            else:
                found = [f"{at}/{part}" for at in found]
            if len(found) > MAX_ITEMS * 32:
                return unknown_from(pattern)
        return [file for file in found if self._tree.stat(file)]

    def lookup(self, name: str) -> object:
        """Return the value of a dotted name."""
        return self.constants[name] if name in self.constants else StdlibName(name)

    def always_has(self, module: str, name: str) -> bool:
        """Say whether a name is one of those that any Python has."""
        return module == "ctypes" or (module in ("os", "os.path", "platform") and f"{module}.{name}" in self._functions)

    def has_attribute(self, owner: object, name: str) -> object:
        """Return what `hasattr` would."""
        if isinstance(owner, (Module, Record)) and name in owner.names:
            return True
        if owner is NO_LIBRARY:
            return False
        if isinstance(owner, StdlibName) and owner.name in ("sys", "os", "builtins"):
            if name.endswith("dlopenflags") or name.startswith("RTLD_"):
                return not self._is_windows
            if name in ("add_dll_directory", "getwindowsversion"):
                return self._is_windows
            # Markers such as `sys.frozen` are set by a host program, and a plain interpreter has none.
            is_marker = name in ("frozen", "pypy_version_info") or not name.islower()
            if is_marker and not any(hasattr(module, name) for module in (sys, os, builtins)):
                return False
        return UNKNOWN

    def environment(self, keys: list[object]) -> dict[str, str]:
        """Return as much of `os.environ` as these keys ask about."""
        return {key: self._variables[key] for key in keys if isinstance(key, str) and key in self._variables}

    def call(self, name: str, arguments: list[object], keywords: Names) -> object:
        """Call a function by its full name."""
        if name in _ON_SEQUENCES and all(isinstance(value, (tuple, dict, str)) for value in arguments):
            return attempt(_ON_SEQUENCES[name], *arguments)
        function = self._functions.get(name)
        if function and is_plain((*arguments, keywords)):
            return attempt(function, *arguments, **keywords)
        if name == "callable" and arguments and (isinstance(arguments[0], Thunk) or is_plain(arguments[0])):
            return isinstance(arguments[0], Thunk)
        if name == "typing.cast" and len(arguments) == 2:
            return arguments[1]
        if name == "platform.uname":
            return Record({key: self._functions[f"platform.{key}"]() for key in ("system", "machine")})
        return unknown_from(*arguments, keywords)

    def path_attribute(self, path: PathText, name: str) -> object | None:
        """Return a property of a `pathlib.Path`, or None if it has none of that name."""
        folder, last = posixpath.split(path)
        if name == "parent":
            return PathText(folder)
        if name == "parents":
            parts = path.split("/")
            return tuple(PathText("/".join(parts[:count]) or "/") for count in range(len(parts) - 1, 0, -1))
        stem, suffix = posixpath.splitext(last)
        return {"name": last, "stem": stem, "suffix": suffix}.get(name)

    def call_method(self, owner: object, name: str, arguments: list[object], keywords: Names) -> object:
        """Call a method of a string, a path or a dictionary."""
        if isinstance(owner, dict):
            if name == "get" and arguments and is_plain(arguments[0]):
                return attempt(owner.get, *arguments)
            if name in ("items", "keys", "values"):
                return tuple(getattr(owner, name)())
        elif isinstance(owner, str) and is_plain((*arguments, keywords)):
            if isinstance(owner, PathText):
                return attempt(self._path_method, owner, name, *arguments)
            # A width in a format could ask for any amount of memory.
            grows = name in ("replace", "format") and len(owner) * len(str((arguments, keywords))) > 1 << 22
            if name in _TEXT_METHODS and not grows and not (name == "format" and ":" in owner):
                return attempt(getattr(owner, name), *arguments, **keywords)
        return unknown_from(owner, *arguments, keywords)

    def _path_method(self, path: PathText, name: str, *arguments: str) -> object:
        if name in ("exists", "is_file", "is_dir"):
            return self._functions[f"os.path.{name.replace('_', '')}"](path)
        if name in ("glob", "iterdir"):
            found = self._functions["glob.glob"](posixpath.join(path, *(arguments or "*")))
            return [PathText(file) for file in found] if isinstance(found, list) else found
        if name in ("resolve", "absolute", "expanduser", "joinpath"):
            return PathText(posixpath.normpath(posixpath.join(path, *arguments)))
        if name == "with_suffix":
            return PathText(posixpath.splitext(path)[0] + arguments[0])
        if name == "with_name":
            return PathText(posixpath.join(posixpath.dirname(path), arguments[0]))
        return str(path) if name == "as_posix" else unknown_from(path, *arguments)
