"""The file of `--output`."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from willrun._model.errors import WillrunError
from willrun._tree.writing import replacing

_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/")
"""Names of files that are already open. Replacing such a file would cut its owner off."""
_WAIT_FOR_READER = 2.0


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WillrunError(f"cannot write {path or repr(path)}: {error.strerror}") from error


def _mode(path: str) -> int | None:
    try:
        return os.stat(path).st_mode
    except FileNotFoundError:
        return None


def require_writable(path: str) -> None:
    """Raise WillrunError, with the reason, if the file cannot be written."""
    with _explained(path):
        mode = _mode(path)
        if path.endswith(os.sep) or (mode is not None and stat.S_ISDIR(mode)):
            raise OSError(errno.EISDIR, "it is a folder")
        if mode is not None and stat.S_ISSOCK(mode):
            raise OSError(errno.ENXIO, "it is a socket")
        folder = os.path.dirname(os.path.realpath(path))
        if not path or (mode is None and not os.path.isdir(folder)):
            raise OSError(errno.ENOENT, "its folder does not exist" if path else "a file needs a name")
        if not os.access(folder if mode is None else path, os.W_OK):
            raise OSError(errno.EACCES, f"{'its folder' if mode is None else 'it'} is read-only")


def save(path: str, text: str) -> None:
    """Replace a file only once the new content is whole."""
    data = text.replace("\n", os.linesep).encode("utf-8", "backslashreplace")
    with _explained(path):
        mode = _mode(path)
        replaceable = (mode is None or stat.S_ISREG(mode)) and not path.startswith(_DESCRIPTORS)
        if not (replaceable and _replace(os.path.realpath(path), data, mode)):
            place = _open_pipe(path) if mode is not None and stat.S_ISFIFO(mode) else path
            with suppress(BrokenPipeError), open(place, "wb") as file:
                file.write(data)


def _replace(path: str, data: bytes, mode: int | None) -> bool:
    """False where only the file itself can be written: in another user's folder, or mounted into a container."""
    try:
        with replacing(path) as draft:
            if mode is not None:
                with suppress(OSError):
                    os.chmod(draft.name, mode)
            draft.write(data)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
            raise
        return False
    return True


def _open_pipe(path: str) -> int:
    """A plain `open` would wait for a reader for ever."""
    deadline = time.monotonic() + _WAIT_FOR_READER
    while True:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            if time.monotonic() > deadline:
                raise OSError(errno.ENXIO, "it is a pipe that nothing reads") from None
            time.sleep(0.05)
        else:
            os.set_blocking(descriptor, True)
            return descriptor
