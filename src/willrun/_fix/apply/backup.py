"""The former state of an environment, kept inside it until a change has proved good.

`files/N` holds the file of entry N of `manifest.json`. The manifest is written last and deleted first, so a backup
without one guards nothing.
"""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from willrun._fix.apply.footprint import Footprint
from willrun._fix.installers.cloning import clone, is_edited_in_place, remove, walk
from willrun._fix.installers.layout import TAKEN_OUT, outermost
from willrun._fix.installers.programs import InstallError
from willrun._target.environment.unfinished import BACKUP, MANIFEST, restore_command
from willrun._target.system import is_below
from willrun._tree.writing import replacing


class _Entry(NamedTuple):
    """A file, folder or link as it was before the change."""

    path: str
    mode: int
    size: int
    modified: int
    inode: int
    link: str | None


def _first_absent(path: str) -> str:
    """An installer makes the missing folders above a new file, and they have to go with it."""
    while not os.path.lexists(parent := os.path.dirname(path)):
        path = parent
    return path


class Backup:
    """An environment's former state. Its `with` block keeps other runs of willrun from changing the environment."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.folder = os.path.join(prefix, BACKUP)
        self._manifest = os.path.join(self.folder, MANIFEST)
        self.taken_out: str | None = None
        """The folder to which files were moved, if any were."""
        self.moved: list[str] = []
        """The paths from which they came."""
        self.left_edited: list[str] = []
        """The files that were edited in place meanwhile. The backup's links changed with them, so they stay."""
        self._numbers: dict[str, int] = {}

    def __enter__(self) -> Self:
        import fcntl

        try:
            self._lock = os.open(self._prefix, os.O_RDONLY)
        except OSError as error:
            raise InstallError(f"{self._prefix}: {error.strerror}") from error
        os.set_inheritable(self._lock, True)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise InstallError(f"another willrun, or its installer, is still changing {self._prefix}") from None
        except OSError:  # Some network file systems have no locks. The manifest still keeps a second change out.
            pass
        return self

    def __exit__(self, *_: object) -> None:
        if not os.path.exists(self._manifest):
            with suppress(OSError):
                remove(self.folder)
        os.close(self._lock)

    def take(
        self, roots: Iterable[str], overwritten: Collection[str] = (), others: Collection[str] | None = None
    ) -> None:
        """Keep all that is at or below `roots`. Files in `overwritten` may be written into, so they are copied.

        If `others` is given, any new name in the prefix besides those counts as part of the change.
        """
        tops = outermost(_first_absent(root) for root in roots if not is_below(self._prefix, root))
        entries: list[_Entry] = []
        try:
            remove(self.folder)
            os.makedirs(os.path.join(self.folder, "files"))
            for path, status in (found for top in tops for found in walk(top)):
                if stat.S_ISREG(status.st_mode):
                    edited = is_edited_in_place(path.removeprefix(self._prefix + "/"), status.st_size)
                    clone(path, self._kept(len(entries)), copy=edited or path in overwritten)
                link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
                entries.append(_Entry(path, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino, link))
            self._numbers = {entry.path: number for number, entry in enumerate(entries)}
            manifest = {"prefix": self._prefix, "roots": tops, "others": others, "entries": entries}
            with replacing(self._manifest) as file:
                file.write(json.dumps(manifest).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InstallError(f"no backup could be made in {self.folder}: {error.strerror}") from error

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._manifest)

    def keep(self, paths: Iterable[str]) -> None:
        """Save the former content of these files in `taken_out`, where it outlasts the backup."""
        for path in paths:
            if path in self._numbers:
                clone(self._kept(self._numbers[path]), self._place_aside(path), copy=True)

    def restore(self, own: Footprint | None = None) -> None:
        """Put everything back, then drop the backup. It can be repeated, since it takes nothing out of the backup.

        What is in the way may be the user's later work, so it is moved aside. Only the files in `own` are deleted.
        """
        try:
            with open(self._manifest, encoding="ascii") as file:
                manifest = json.load(file)
            if manifest["prefix"] != self._prefix:
                raise ValueError(f"it was made for {manifest['prefix']}")
            entries, roots = [_Entry(*row) for row in manifest["entries"]], manifest["roots"]
            if manifest["others"] is not None:
                names = set(os.listdir(self._prefix)) - {BACKUP, TAKEN_OUT, *manifest["others"]}
                roots = outermost([*roots, *(os.path.join(self._prefix, name) for name in names)])
            problems = self._undo(roots, entries, own)
        except (OSError, ValueError, KeyError, TypeError) as error:
            problems = [str(error)]
        if problems:
            more = f", and {len(problems) - 1} more" if problems[1:] else ""
            raise InstallError(
                f"the former state could not be restored ({problems[0]}{more}); it is kept in {self.folder}, "
                f"and `{restore_command(self._prefix)}` tries again"
            )
        self.discard()

    def _kept(self, number: int) -> str:
        return os.path.join(self.folder, "files", str(number))

    def _place_aside(self, path: str) -> str:
        if self.taken_out is None:
            os.makedirs(home := os.path.join(self._prefix, TAKEN_OUT), exist_ok=True)
            self.taken_out = tempfile.mkdtemp(prefix="", dir=home)
        aside = os.path.join(self.taken_out, path.removeprefix(self._prefix + "/").lstrip("/"))
        os.makedirs(os.path.dirname(aside), exist_ok=True)
        return aside

    def _clear(self, top: str, own: Footprint | None) -> None:
        """Take a file or a folder out of the environment."""
        for path, status in list(walk(top)):
            if not stat.S_ISDIR(status.st_mode) and (own is None or path not in own):
                shutil.move(path, self._place_aside(path))
                self.moved.append(path)
        remove(top)

    def _undo(self, roots: list[str], entries: list[_Entry], own: Footprint | None) -> list[str]:
        """Removing comes first, which makes room on a full disk. One bad file does not stop the rest."""
        problems = []
        kinds = {entry.path: stat.S_IFMT(entry.mode) for entry in entries}
        for path, status in [found for root in roots for found in walk(root)]:
            try:
                if kinds.get(path) != stat.S_IFMT(status.st_mode):
                    self._clear(path, own)
            except OSError as error:
                problems.append(f"{path}: {error.strerror}")
        for number, entry in enumerate(entries):
            try:
                self._put_back(entry, self._kept(number), own)
            except OSError as error:
                problems.append(f"{entry.path}: {error.strerror or error}")
        return problems

    def _put_back(self, entry: _Entry, kept: str, own: Footprint | None) -> None:
        path = entry.path
        now = os.lstat(path) if os.path.lexists(path) else None
        if entry.link is not None:
            if now is None or os.readlink(path) != entry.link:
                self._clear(path, own)
                os.symlink(entry.link, path)
            return
        if stat.S_ISDIR(entry.mode):
            os.makedirs(path, exist_ok=True)
        elif not stat.S_ISREG(entry.mode):
            return
        elif now is None or (now.st_ino, now.st_size, now.st_mtime_ns) != (entry.inode, entry.size, entry.modified):
            saved = os.stat(kept)
            if saved.st_size != entry.size or (saved.st_ino == entry.inode and saved.st_mtime_ns != entry.modified):
                if now is not None and now.st_ino == entry.inode and (own is None or path not in own):
                    self.left_edited.append(path)
                    return
                raise OSError("it was rewritten in place, which changed the backup's link to it as well")
            self._clear(path, own)
            clone(kept, path)
        if os.stat(path).st_mode != entry.mode:
            os.chmod(path, stat.S_IMODE(entry.mode))
