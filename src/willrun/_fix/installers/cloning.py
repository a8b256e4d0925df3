"""Walks, clones and removes files, with hard links where they are safe."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress

_EDITED_FOLDERS = ("/bin/", "/conda-meta/", "/etc/")
_EDITED_NAMES = (".pth", ".cfg", ".cache", ".compiled", "/dir", "/RECORD", "/INSTALLER", "/REQUESTED")
_SMALL = 4 << 20


def walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """A path and all below it, parents first, without following links. Nothing if it is absent."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    yield path, status
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            yield from walk(os.path.join(path, name))


def is_edited_in_place(name: str, size: int) -> bool:
    """Whether installers may write into the file rather than replace it. `name` is relative to the prefix."""
    return size <= _SMALL and (f"/{name}".startswith(_EDITED_FOLDERS) or name.endswith(_EDITED_NAMES))


def clone(source: str, destination: str, *, copy: bool = False) -> None:
    """A hard link where the file system allows it, or else a copy with the same mode, times and owner."""
    if not copy:
        with suppress(OSError):
            os.link(source, destination)
            return
    shutil.copy2(source, destination)
    status = os.stat(source)
    with suppress(OSError):
        os.chown(destination, status.st_uid, status.st_gid)
        os.chmod(destination, stat.S_IMODE(status.st_mode))


def remove(path: str) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
