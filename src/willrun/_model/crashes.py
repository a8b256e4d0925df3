"""The death of a process."""

import signal
from dataclasses import dataclass
from typing import Literal, NamedTuple

from willrun._model.findings import Report
from willrun._model.usage import FileRef


class Frame(NamedTuple):
    """One level of a Python stack."""

    file: str
    line: int
    function: str


@dataclass(frozen=True, kw_only=True)
class Death:
    """What a tracer or a core file shows of a process that a signal ended."""

    signal: int
    origin: Literal["fault", "self", "other"] | None = None
    """Whether an instruction caused the signal, or the process or another one sent it."""
    program: str | None = None
    """The path of its executable."""
    child: bool = False
    """Whether the command started it, rather than being it."""
    arch: str = "x86_64"
    address: int | None = None
    """Of the instruction."""
    code: bytes = b""
    """The memory from there on."""
    file: str | None = None
    """The file that is mapped there."""
    offset: int | None = None
    """Where the instruction is in that file."""
    data_address: int | None = None
    """What a faulting access aimed at."""
    data_file: str | None = None
    out_of_memory: bool = False
    """Whether the kernel counted an out-of-memory kill meanwhile."""


@dataclass(frozen=True, kw_only=True)
class Crash:
    """A death, with its instruction decoded and its file named."""

    death: Death
    instruction: str | None = None
    features: tuple[str, ...] = ()
    trap: bool = False
    """Whether the instruction is one that is meant to stop the program, such as `ud2`."""
    function: str | None = None
    ref: FileRef | None = None
    stack: tuple[Frame, ...] = ()
    """Innermost first, without Python's import machinery."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What `willrun run` saw."""

    status: int
    """As a shell gives it: 128 plus the signal, for a command that one ended."""
    report: Report
    crashes: tuple[Crash, ...] = ()
    traced: bool = False
    interrupted: bool = False
    """Whether Ctrl-C at the terminal ended it."""
    lost_output: str | None = None
    """Why some of its output could not be written, if so. The status is then not 0."""


def signal_name(number: int) -> str:
    """Such as SIGILL."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
