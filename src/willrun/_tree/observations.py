"""What a piece of work has seen of this host, so that a later run can tell whether it would see the same."""

import errno
import os
import stat as modes
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, Protocol

Aspect = Literal["file", "listing", "link", "variable", "working folder", "everything"]
Sighting = tuple[tuple[Aspect, str], object]

_UNREPEATABLE: tuple[Aspect, str] = ("everything", "")
_LASTING_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EINVAL, errno.ENAMETOOLONG, None)
"""Errors that the files themselves cause. Others, such as a network's, may be gone the next time."""
_WITHOUT_TIMES = ("/proc/", "/sys/")
_SECOND = 1_000_000_000
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
"""Two changes this close may get one time stamp: in the kernel's clock, and where stamps are whole seconds."""


def stamp_of(found: os.stat_result) -> tuple[int, ...]:
    """A file's identity and version. The change time comes last: no program can set it, and any change moves it."""
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def current_folder() -> str:
    """The working folder, or `/` if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _file_mark(found: os.stat_result | Exception) -> object:
    """What identifies a file's state. For a folder it leaves out the content, which only a listing shows."""
    if isinstance(found, Exception):
        return getattr(found, "errno", None)
    return (found.st_dev, found.st_ino) if modes.S_ISDIR(found.st_mode) else stamp_of(found)


def variable_mark(value: str | None) -> bytes | None:
    """A hash of the value, which may be a secret."""
    from hashlib import sha256

    return None if value is None else sha256(value.encode("utf-8", "surrogatepass")).digest()


def _look(aspect: Aspect, name: str, variables: Mapping[str, str]) -> object:
    if aspect == "variable":
        return variable_mark(variables.get(name))
    if aspect == "working folder":
        return current_folder()
    try:
        if aspect == "link":
            return os.readlink(name)
        return stamp_of(os.stat(name)) if aspect == "listing" else _file_mark(os.stat(name))
    except (OSError, ValueError) as error:
        return None if aspect == "link" else _file_mark(error)


def still_hold(sightings: Iterable[Sighting], variables: Mapping[str, str]) -> bool:
    """Whether every file, folder, link and variable is still as it was seen."""
    return all(_look(aspect, name, variables) == mark for (aspect, name), mark in sightings)


class Observations:
    """Each file, folder, link and variable that was looked at, found or not, with a mark of its state."""

    def __init__(self) -> None:
        self._began = time.time_ns()
        self._marks: dict[tuple[Aspect, str], object] = {}

    def __len__(self) -> int:
        return len(self._marks)

    def _note(self, key: tuple[Aspect, str], mark: object) -> None:
        if self._marks.setdefault(key, mark) != mark:
            self.spoil()

    def file(self, path: str, found: os.stat_result | Exception) -> None:
        self._note(("file", path), _file_mark(found))

    def listing(self, folder: str) -> None:
        """Call it before reading the folder."""
        self._note(("listing", folder), _look("listing", folder, {}))

    def link(self, path: str, target: str | None) -> None:
        self._note(("link", path), target)

    def variable(self, name: str, value: str | None) -> None:
        if ("variable", name) not in self._marks:
            self._marks["variable", name] = variable_mark(value)

    def working_folder(self) -> None:
        self._note(("working folder", ""), current_folder())

    def error(self, error: Exception) -> None:
        if getattr(error, "errno", None) not in _LASTING_ERRORS:
            self.spoil()

    def spoil(self) -> None:
        """Note that the work saw something which cannot be checked again."""
        self._marks[_UNREPEATABLE] = True

    def since(self, count: int) -> list[Sighting]:
        return list(islice(self._marks.items(), count, None))

    def add(self, sightings: Iterable[Sighting]) -> None:
        """Take over what a forked process has seen."""
        for key, mark in sightings:
            self._note(key, mark)

    @property
    def is_spoiled(self) -> bool:
        return _UNREPEATABLE in self._marks

    def is_settled(self, path: str, stamp: Sequence[int | str]) -> bool:
        """Whether a file's next change must move its stamp. Just after a write, the next may get the same time."""
        changed = int(stamp[-1])
        tick = _TICK if changed % _SECOND else _COARSE_TICK
        return changed <= self._began - tick and not path.startswith(_WITHOUT_TIMES)

    def repeatable(self) -> list[Sighting] | None:
        """All of them, unless a change could pass unnoticed."""
        if self.is_spoiled:
            return None
        for (_, name), mark in self._marks.items():
            if isinstance(mark, tuple) and len(mark) > 2 and not self.is_settled(name, mark):
                return None
        return self.since(0)


class VariableWatcher(Protocol):
    """Is told of each variable that is read. It is spoiled by a look at all of them."""

    def variable(self, name: str, value: str | None) -> None: ...

    def spoil(self) -> None: ...


class WatchedVariables(Mapping[str, str]):
    """Environment variables that note which of them are read."""

    def __init__(self, variables: Mapping[str, str], watcher: VariableWatcher) -> None:
        self._variables, self._watcher = variables, watcher

    def __getitem__(self, name: str) -> str:
        self._watcher.variable(name, self._variables.get(name))
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        self._watcher.spoil()
        return iter(self._variables)

    def __len__(self) -> int:
        self._watcher.spoil()
        return len(self._variables)
