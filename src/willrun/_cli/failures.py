"""What is said when a command ends in an exception. The status is never 1, which would mean that the target fails."""

import errno
import os

from willrun._cli.output import complain, warn
from willrun._model.errors import WillrunError
from willrun._report.page import printable
from willrun._version import __version__

_BAD_INPUT, _COULD_NOT_TELL = 2, 3
_SWITCH = "WILLRUN_TRACEBACK"
_BAD_PATH = ("EACCES", "EPERM", "ELOOP", "ENAMETOOLONG")
_BAD_SYSTEM = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EMFILE", "ENFILE", "EAGAIN", "EIO", "ESTALE")


def report_failure(error: BaseException) -> int:
    """Say in one line what went wrong, and return the exit status."""
    if isinstance(error, WillrunError):
        complain(str(error))
        return _BAD_INPUT
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        error.__traceback__ = None  # Its frames hold what filled the memory.
        complain("could not tell: willrun ran out of memory. Allow it more (`ulimit -v`), or name fewer targets.")
        return _COULD_NOT_TELL
    if isinstance(error, OSError) and (known := _surroundings(error)):
        complain(known[0])
        return known[1]
    if os.environ.get(_SWITCH) not in (None, "", "0"):
        import traceback

        warn("\n".join(map(printable, "".join(traceback.format_exception(error)).split("\n"))))
    complain(_bug(error))
    return _COULD_NOT_TELL


def _surroundings(error: OSError) -> tuple[str, int] | None:
    """The errors that any call may meet, and that are no fault of willrun's."""
    code = errno.errorcode.get(error.errno or 0)
    reason = f"{error.filename}: {error.strerror}" if isinstance(error.filename, str) else str(error.strerror)
    if code in _BAD_PATH and error.filename:
        return reason, _BAD_INPUT
    if code in _BAD_SYSTEM:
        return f"could not tell: {reason}", _COULD_NOT_TELL
    if code == "ENOENT" and "temporary directory" in reason:
        return "could not tell: no temporary folder can be written; name one with TMPDIR", _COULD_NOT_TELL
    if code == "ENOENT":
        try:
            os.getcwd()
        except OSError:
            return "the current folder no longer exists", _BAD_INPUT
    return None


def _bug(error: BaseException) -> str:
    """The exception's own text is left out, since it may quote an address with a password."""
    where, step = "", error.__traceback__
    while step is not None:
        if (module := step.tb_frame.f_globals.get("__name__", "")).startswith("willrun."):
            where = f" in {module}, line {step.tb_lineno}"
        step = step.tb_next
    return (
        f"could not tell, because of a bug in willrun {__version__} ({type(error).__name__}{where}). "
        f"Please report it, with the traceback that {_SWITCH}=1 prints."
    )
