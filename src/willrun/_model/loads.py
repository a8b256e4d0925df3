"""Which native files Python code loads, and how much it depends on each."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Protocol

SCRIPT = "__main__"
"""The module name of a script or notebook that is the target."""


class Reach(IntEnum):
    """How surely an import leads to a load. A chain is as weak as its weakest link, so combine with `max`."""

    REQUIRED = 0
    """It always happens, and an exception from it ends the import."""
    GUARDED = 1
    """It always happens, but a handler swallows an exception from it. No handler catches a signal."""
    CONDITIONAL = 2
    """It depends on a condition that the source does not settle."""
    LATER = 3
    """The import does not load it, but it is there to be used: an extension module, or a package's only library."""
    UNUSED = 4
    """Nothing is known to load it: a plugin, or a helper program."""


@dataclass(frozen=True)
class Site:
    """A line of Python source."""

    path: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Load:
    """One request by import-time code to load a native file."""

    kind: Literal["extension", "library"]
    """An extension module that is imported, or a library opened with ctypes, cffi or `load_library`."""
    path: str | None
    """The file in the target's tree; `None` when only a name is given and the loader must search."""
    name: str
    """The dotted module name, or the library name as it is passed to the loader."""
    reach: Reach
    site: Site | None = None
    """The line that asks for the load."""
    global_scope: bool = False
    """Whether it is opened with `RTLD_GLOBAL`."""
    lazy: bool = False
    """Whether it is opened with `RTLD_LAZY`, so that a missing function fails only when it is called."""
    alternatives: tuple[str, ...] = ()
    """When Python code picks one of several builds (per CPU, per CUDA version): all their paths, this one too."""
    foreign: bool = False
    """The module exists only as a file whose suffix this interpreter does not accept; `path` is that file."""


@dataclass(frozen=True, kw_only=True)
class Absence:
    """An import that finds no module at all, or a module that lacks a name."""

    module: str
    reach: Reach
    site: Site | None = None
    name: str | None = None
    """The name that `module` lacks; None if the module itself is absent."""
    provider: str | None = None
    """The file or folder of the module that lacks the name or submodule; None for the standard library."""
    sure: bool = True
    """False where code that the walk cannot follow may supply it, or may swallow the exception."""
    hook_is_outdated: bool = False
    """Whether the provider's import hook would supply it, if this Python still called hooks of that kind."""
    instead_of: str | None = None
    """The absent module for which this import is the fall-back."""


@dataclass(frozen=True, kw_only=True)
class ImportTrace:
    """What `import module` does in a fresh interpreter."""

    module: str
    found: bool
    is_guess: bool = False
    """Whether it is judged only because its package offers so little that users must import submodules."""
    is_command: bool = False
    """Whether one of the commands of such a package starts with it."""
    loads: tuple[Load, ...] = ()
    """In the order in which they happen, each file once, with its strongest reach."""
    absent: tuple[Absence, ...] = ()
    """Imports with reach `REQUIRED` that find nothing."""
    missing_names: tuple[Absence, ...] = ()
    """Names that such code surely takes from another package, which lacks them."""
    direct: tuple[str, ...] = ()
    """For a script, the installed modules that it and its local modules surely import."""
    unseen: tuple[str, ...] = ()
    """The modules on the way whose imports are not known, as they have only bytecode or no file at all."""
    unreadable: tuple[tuple[str, str], ...] = ()
    """Path and reason of each source file on the way that could not be read."""


class LibraryFinder(Protocol):
    """Answers the look-ups that Python code makes by a library's name."""

    def lacks(self, name: str) -> bool:
        """Whether `dlopen` surely finds no file of this name."""

    def find_library(self, stem: str) -> str | Literal[False] | None:
        """What `ctypes.util.find_library` returns: a name, or None. False if that is not known."""
