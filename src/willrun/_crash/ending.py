"""What supervising a command yields, on any system."""

from collections.abc import Callable
from dataclasses import dataclass

from willrun._model.crashes import Death

Listener = Callable[[int, bytes], None]
"""Gets each piece of the command's output, with the descriptor that it went to."""


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a supervised command ended."""

    status: int
    """The exit status as a shell gives it: 128 plus the number for a signal."""
    deaths: tuple[Death, ...] = ()
    programs: tuple[str, ...] = ()
    """The executables that were started, where tracing showed them."""
    untraced: str | None = None
    """Why the command was not traced, if it was not."""
    interrupted: bool = False
    lost_output: str | None = None
    """Why some of what it wrote did not reach its destination, if so."""


def lost_output(descriptor: int, error: OSError) -> str:
    """The reason for `Ending.lost_output`."""
    return f"cannot write the command's standard {'output' if descriptor == 1 else 'error'}: {error.strerror}"
