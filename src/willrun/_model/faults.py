"""What stops the dynamic loader. The loader model gives whole faults, and a log those parts that it shows."""

from dataclasses import dataclass
from typing import Literal

from willrun._model.errors import UnreadableError
from willrun._model.needs import Header
from willrun._model.usage import FileRef

Source = Literal["path", "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "LD_PRELOAD", "cache", "default", "profile", "variable"]


@dataclass(frozen=True)
class Look:
    """One place where the loader looks for a library."""

    folder: str
    source: Source
    owner: str | None = None
    """The file whose RPATH or RUNPATH names the folder, or on other systems the setting that does."""


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A library as the loader found it."""

    name: str
    ref: FileRef | None
    """None when it is known only from a machine profile."""
    look: Look | None = None
    versions: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One reason for which a file does not load. The rules decide its cause."""

    file: FileRef
    """The file whose demand is not met, or which is itself refused."""


@dataclass(frozen=True, kw_only=True)
class MissingLibrary(Fault):
    """A library that cannot be found."""

    name: str
    """Empty if a log does not say which."""
    linking: bool = False
    """Whether the linker misses it, rather than the loader."""
    looked: tuple[Look, ...] = ()
    foreign: tuple[tuple[FileRef, Header], ...] = ()
    """Files of that name that were passed over as built for another processor."""
    relatives: tuple[FileRef, ...] = ()
    """The same library under another version's name."""
    elsewhere: tuple[FileRef, ...] = ()
    """Files of that name in folders that the loader does not search."""
    counterpart: FileRef | None = None
    """For the CUDA half of a library, the other half."""

    @property
    def has_near_miss(self) -> bool:
        """Whether a copy exists, but in another folder, for another processor or in another version."""
        return bool(self.elsewhere or self.foreign or self.relatives)


@dataclass(frozen=True, kw_only=True)
class UnknownLibrary(Fault):
    """A system library about which the machine's profile says nothing."""

    name: str
    looked: tuple[Look, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Unreadable(Fault):
    """A file that could not be read, or is broken."""

    reason: str
    error: type[UnreadableError]
    """Tells a file that was read and found broken from one that was not read at all."""


@dataclass(frozen=True, kw_only=True)
class Foreign(Fault):
    """A file for another processor or operating system."""

    header: Header | None = None
    expected: str | None = None
    """The architecture of the process."""


@dataclass(frozen=True, kw_only=True)
class OtherPython(Fault):
    """An extension module whose name is tagged for another interpreter."""

    module: str | None = None


@dataclass(frozen=True, kw_only=True)
class OldSystem(Fault):
    """A file for a later release of the operating system."""

    minimum: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ExecutableStack(Fault):
    """A library that asks for an executable stack, where that is refused."""

    glibc: str | None = None


@dataclass(frozen=True, kw_only=True)
class MissingVersions(Fault):
    """A library that is found, but lacks symbol versions that the file needs."""

    provider: Provider
    versions: tuple[str, ...]
    hidden: Provider | None = None
    """A copy later in the search order that has them all."""


Nearness = Literal["elsewhere", "string-abi", "parameters", "member", "namespace", "version", "unknown", "unread"]
"""How close a library comes to a missing symbol, closest first:

- `elsewhere`: a library that is not in scope defines it exactly.
- `string-abi`: it is defined with the other `std::string`.
- `parameters`: a function of that name has other parameters.
- `member`: its class is there, without this member.
- `namespace`: only its namespace, or the prefix of a C name, is there.
- `version`: it is defined under another symbol version.
- `unknown`: no library comes close.
- `unread`: a log names the symbol, and there are no libraries to compare it with.
"""


@dataclass(frozen=True, kw_only=True)
class MissingSymbol:
    """A symbol that nothing in scope defines, and what comes closest to it."""

    symbol: str
    readable: str
    version: str | None = None
    nearness: Nearness = "unknown"
    supplier: Provider | None = None
    """The library in scope that should have it."""
    near: str | None = None
    """What that library has instead, demangled."""
    copy: Provider | None = None
    """A library that is not in scope and has it."""


@dataclass(frozen=True, kw_only=True)
class MissingSymbols(Fault):
    """The symbols of one file that the loader cannot bind."""

    symbols: tuple[MissingSymbol, ...]
    glibc_build: bool = False
    """Whether the file was linked against glibc."""
    lazy: bool = False
    """Whether the failure waits for the first call."""
    preceded: bool = False
    """Whether a missing library stops the loader before it gets to symbols."""
    linking: bool = False
    """Whether the linker misses them, rather than the loader."""
    plain_library: bool = False
    """Whether what was opened is no Python extension, so that another program may be its real host."""


@dataclass(frozen=True, kw_only=True)
class UndefinedSymbol:
    """A symbol that the linker would not find."""

    symbol: MissingSymbol
    users: tuple[tuple[FileRef, str | None], ...]
    """The objects that refer to it: each a file, and the member if that is an archive."""
    sure: bool
    """Whether a library that was given should have it, so that nothing else on the link line would."""


def is_python_symbol(symbol: str) -> bool:
    """Whether a name is one that CPython reserves. NumPy's table of functions only looks like one."""
    return symbol.startswith(("Py", "_Py")) and not symbol.startswith(("PyArray_", "PyUFunc_"))
