"""Trees over this host's file system."""

import errno
import os
import stat as modes
from _thread import allocate_lock
from collections.abc import Mapping

from willrun._model.errors import ForbiddenError, UnreadableError
from willrun._tree.base import MAX_LINKS, Blob, Kind, Origin, Stat, Tree
from willrun._tree.drives import WINDOWS, from_windows, is_on_volume, long_form, native_path, to_windows, tree_path
from willrun._tree.observations import Observations, current_folder, stamp_of

# Without O_NONBLOCK, opening a FIFO that took a file's place would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_KINDS = {modes.S_IFREG: Kind.FILE, modes.S_IFDIR: Kind.DIRECTORY}
_SEEKING = allocate_lock()


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    """`os.pread` for Windows. Copies of a descriptor share one position."""
    with _SEEKING:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)


_pread = getattr(os, "pread", _seek_and_read)


def describe_error(error: Exception) -> str:
    """An error's message without its number or path, starting in lower case."""
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]


def unreadable(path: str, error: Exception) -> UnreadableError:
    """The error to raise when the system fails to open, read or list a path."""
    kind = ForbiddenError if getattr(error, "errno", None) == errno.EACCES else UnreadableError
    return kind(path, describe_error(error))


class FileBlob(Blob):
    """A blob over a descriptor, which it owns."""

    def __init__(self, path: str, descriptor: int, size: int, observations: Observations | None = None) -> None:
        self.path = path
        self.size = size
        self._descriptor = descriptor
        self._observations = observations

    def read(self, offset: int, length: int) -> bytes:
        if length > self.size - offset:
            length = self.size - offset
        if length <= 0 or offset < 0:
            return b""
        try:
            data = _pread(self._descriptor, length, offset)
            # One call returns 2 GB at most, and less on some network file systems.
            while len(data) < length and (more := _pread(self._descriptor, length - len(data), offset + len(data))):
                data += more
            return data
        except OSError as error:
            if self._observations is not None:
                self._observations.spoil()
            raise unreadable(self.path, error) from error

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


class HostTree(Tree):
    """The host's files under their own paths."""

    is_host = True

    def __init__(self) -> None:
        super().__init__()
        self._listings: dict[str, Mapping[str, Kind]] = {}
        self._listing_failures: dict[str, UnreadableError] = {}
        self._stats: dict[str, Stat | None] = {}
        self.observations = Observations()

    def _native(self, path: str) -> str:
        return long_form(to_windows(path)) if WINDOWS else path

    def entries(self, directory: str) -> Mapping[str, Kind]:
        listing = self._listings.get(directory)
        if listing is None:
            try:
                self.observations.listing(native := self._native(directory))
                with os.scandir(native) as found:
                    listing = {entry.name: _kind(entry) for entry in found}
            except (FileNotFoundError, NotADirectoryError, ValueError):
                listing = {}
            except OSError as error:
                self._note_failure(directory, error)
                self._listing_failures[directory] = unreadable(directory, error)
                listing = {}
            self._listings[directory] = listing
        return listing

    def _note_failure(self, path: str, error: Exception) -> None:
        self.observations.error(error)
        if isinstance(error, PermissionError) and self.stat(path):
            self.observations.spoil()  # The refusal may be meant for this process alone, as in a sandbox.

    def listing_failure(self, directory: str) -> UnreadableError | None:
        self.entries(directory)
        return self._listing_failures.get(directory)

    def stat(self, path: str) -> Stat | None:
        if path not in self._stats:
            self._stats[path] = self._stat(path)
        return self._stats[path]

    def _stat(self, path: str) -> Stat | None:
        native = ""
        try:
            found = os.stat(native := self._native(path))
        except (OSError, ValueError) as error:
            self.observations.error(error)
            if native:
                self.observations.file(native, error)
            return None
        self.observations.file(native, found)
        return Stat(_KINDS.get(modes.S_IFMT(found.st_mode), Kind.OTHER), found.st_size, stamp_of(found))

    def origin(self, path: str) -> Origin | None:
        stat = self.stat(path)
        if stat is None or not self.observations.is_settled(self._native(path), stat.stamp):
            return None
        return Origin(None, stat.stamp)

    def working_folder(self) -> str:
        """This process's working folder, which the work then depends on."""
        self.observations.working_folder()
        return current_folder()

    def may_read_and_write(self, path: str) -> bool:
        """Whether this user's permissions allow both, as using a device takes."""
        return os.access(self._native(path), os.R_OK | os.W_OK)

    def link_target(self, path: str) -> str | None:
        return _final_name(path) if WINDOWS else self._read_link(path)

    def _read_link(self, native: str) -> str | None:
        try:
            target = os.readlink(native)
        except (OSError, ValueError) as error:
            self.observations.error(error)
            target = None
        self.observations.link(native, target)
        return target and tree_path(target)

    def open(self, path: str) -> Blob:
        known = self.stat(path)
        if known is not None and known.kind is not Kind.FILE:
            raise UnreadableError(path, "not a regular file")
        try:
            descriptor = os.open(self._native(path), _OPEN_FLAGS)
        except (OSError, ValueError) as error:
            self._note_failure(path, error)
            raise unreadable(path, error) from error
        found = os.fstat(descriptor)
        blob = FileBlob(path, descriptor, found.st_size, self.observations)
        blob.stamp = (found.st_ino, found.st_size, found.st_mtime_ns)
        if self.observations.is_settled(path, version := stamp_of(found)):
            blob.version = version
        return blob


class RootTree(HostTree):
    """A folder seen as `/`, as after chroot. Absolute links and `..` stay inside it."""

    is_host = False

    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = tree_path(os.path.realpath(native_path(root))).rstrip("/")

    def _native(self, path: str) -> str:
        resolved = self._follow(path, [MAX_LINKS])
        if resolved is None:
            raise OSError("too many levels of symbolic links")
        return super()._native(self.root + resolved)

    def link_target(self, path: str) -> str | None:
        return self._read_link(super()._native(self.root + path))


def _final_name(path: str) -> str | None:
    """On Windows a junction, a short name and a name in another case all act as links to the file's own name."""
    try:
        final = from_windows(os.path.realpath(to_windows(path), strict=True)) if is_on_volume(path) else path
    except (OSError, ValueError):
        return None
    return None if final == path else final


def _kind(entry: "os.DirEntry[str]") -> Kind:
    if entry.is_file(follow_symlinks=False):
        return Kind.FILE
    if entry.is_dir(follow_symlinks=False):
        return Kind.DIRECTORY
    return Kind.LINK if entry.is_symlink() else Kind.OTHER
