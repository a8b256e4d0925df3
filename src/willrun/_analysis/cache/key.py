"""The names of cache entries."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from hashlib import sha256
from importlib.util import find_spec

from willrun import _version
from willrun._tree import HostTree, RootTree
from willrun._tree.observations import stamp_of

_LIBRARIES = ("archspec", "capstone", "iced_x86", "multi_demangle", "packaging", "zstandard")
"""The dependencies that take part in judging."""


def cache_scope() -> str | None:
    """A digest of what every entry depends on: willrun's code and the user. None if willrun was upgraded just now."""
    try:
        own = [(path, stamp_of(os.stat(path))) for path in sorted(_own_files())]
        origins = [spec.origin for name in _LIBRARIES if (spec := find_spec(name)) and spec.origin]
        libraries = [(path, stamp_of(os.stat(path))) for path in origins]
    except OSError:
        return None
    if any(stamp[-1] > _version.LOADED_AT for _, stamp in own):
        return None
    # The change time is left out: it moves whenever uv links one of these files into another environment.
    code = [(path, stamp[:-1]) for path, stamp in (*own, *libraries)]
    user = os.geteuid(), os.getegid(), sorted(os.getgroups())
    return sha256(ascii((user, sys.version, code)).encode()).hexdigest()


def cache_key(*inputs: object) -> str:
    """The name of the entry for these inputs."""
    return sha256(ascii(_plain(inputs)).encode()).hexdigest()


def _plain(value: object) -> object:
    """The value in a form that every process prints alike. A set's own order changes from run to run."""
    if isinstance(value, tuple | list):
        return [each if type(each) is str else _plain(each) for each in value]
    if is_dataclass(value):
        return [_plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, frozenset | set):
        return sorted(ascii(_plain(each)) for each in value)
    if isinstance(value, Mapping):
        return _plain(list(value.items()))
    if isinstance(value, HostTree):
        return value.root if isinstance(value, RootTree) else None
    return value


def _own_files() -> Iterator[str]:
    """Every file of willrun, since a version number does not change with each commit."""
    for folder, below, names in os.walk(os.path.dirname(_version.__file__)):
        below[:] = [name for name in below if name != "__pycache__"]
        yield from (f"{folder}/{name}" for name in names)
