"""Keeps what was read of each native file, and the import walks, so that a change costs only what it touches."""

from collections.abc import Hashable, Mapping
from hashlib import file_digest
from typing import Any, Self

from willrun._analysis.cache.key import cache_key
from willrun._analysis.cache.store import CacheFolder
from willrun._binary.store import StoredFacts
from willrun._model.errors import UnreadableError
from willrun._model.options import Options
from willrun._target.base import Target
from willrun._tree import Blob, HostTree
from willrun._tree.base import BlobStream

_MAX_UNUSED = 2000
"""Files that a target's entry keeps although this run has not asked about them. Most have been replaced since."""


class FactCache:
    """The cache as one target uses it.

    The facts about its files on this host share an entry. Each wheel and image layer has its own, named by its hash,
    which serves every target that has it.
    """

    def __init__(self, target: Target, folder: CacheFolder) -> None:
        self._tree, self._folder = target.tree, folder
        self._home = target.imports.interpreter.prefix or target.label
        self._entries: dict[Hashable, dict[Any, Any]] = {}
        self._used: set[Hashable] = set()
        self._digests: dict[Blob, bytes] = {}

    @classmethod
    def open(cls, target: Target, options: Options) -> Self | None:
        """The user's cache, or None if it is not to be used."""
        folder = CacheFolder.open(options, "facts")
        return cls(target, folder) if folder else None

    def take(self, name: Hashable) -> Any:
        """The entry that was stored under this name, or None."""
        return self._folder.take(cache_key(self._folder.scope, name))

    def put(self, entries: Mapping[Hashable, object]) -> None:
        """Store entries by their names, unless something was seen of the host that may not be so the next time."""
        if not (isinstance(self._tree, HostTree) and self._tree.observations.is_spoiled):
            self._folder.put({cache_key(self._folder.scope, name): entry for name, entry in entries.items()})

    def version(self, path: str) -> tuple[bytes | None, tuple[int | str, ...]] | None:
        """What names a file's content in any run: its archive's hash and its place there, or else its time stamps."""
        if (origin := self._tree.origin(path)) is None:
            return None
        try:
            return (self._digest(origin.archive) if origin.archive else None), origin.key
        except UnreadableError:
            return None

    def of_file(self, path: str) -> StoredFacts | None:
        """The facts about a file as it is now. None if a later run could not tell whether it has changed."""
        if (version := self.version(path)) is None:
            return None
        digest, place = version
        name = ("archive", digest) if digest else ("files", self._home)
        self._used.add(place)
        return StoredFacts(version, self._entry(*name).setdefault(place, {}))

    def save(self) -> None:
        """Store the facts about files."""
        files = self._entries.get(("files", self._home), {})
        if len(unused := files.keys() - self._used) > _MAX_UNUSED:
            for place in unused:
                del files[place]
        self.put({name: entry for name, entry in self._entries.items() if entry})
        self._entries.clear()

    def _entry(self, *name: Hashable) -> dict[Any, Any]:
        if name not in self._entries:
            self._entries[name] = self.take(name) or {}
        return self._entries[name]

    def _digest(self, archive: Blob) -> bytes:
        """The hash of an archive. A declared one would not do, as a damaged copy declares it too."""
        if archive not in self._digests:
            known = self._entry("hash", archive.version) if archive.version else {}
            if not known:
                known["sha256"] = file_digest(BlobStream(archive), "sha256").digest()
            self._digests[archive] = known["sha256"]
        return self._digests[archive]
