"""Reports on disk, one file each. Whatever goes wrong here only costs time."""

import io
import os
import pickle
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from willrun._model.findings import Report
from willrun._tree import HostTree
from willrun._tree.observations import Sighting
from willrun._tree.writing import cache_folder, replacing

MAX_ENTRIES = 256
MAX_BYTES = 64 << 20
_MAX_UNPACKED = 256 << 20
_OURS = re.compile(r"[0-9a-f]{64}|\.willrun-[0-9a-f]+\.part")


class Entry(NamedTuple):
    """Stored reports, with the observations of the host that they depend on."""

    sightings: list[Sighting]
    reports: list[Report]


class _ValuesOnly(pickle.Unpickler):
    """Builds the model's own classes and nothing else, so that a file cannot make it run code."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module.startswith("willrun._model.") else None
        if not isinstance(found, type) or found.__module__ != module:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a report")
        return found


class ReportCache:
    """A folder of reports, limited in number and size. A damaged or foreign entry counts as absent."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    @classmethod
    def open(cls, variables: Mapping[str, str]) -> Self | None:
        """The user's cache. None if it has no place, or would be made in another user's home, as under sudo."""
        try:
            existing = folder = cache_folder(variables, "reports")
            if not variables.get("WILLRUN_CACHE_DIR"):
                while not os.path.exists(existing):
                    existing = os.path.dirname(existing)
                if os.stat(existing).st_uid != os.geteuid() or os.path.expanduser("~") == "~":
                    return None
        except (OSError, KeyError, RuntimeError):
            return None
        return cls(folder)

    def take(self, key: str) -> Entry | None:
        """The entry for a key, which is marked as recently used."""
        path = os.path.join(self._folder, key)
        try:
            if os.stat(path).st_uid != os.geteuid():
                return None
            stream = zlib.decompressobj()
            data = stream.decompress(HostTree().read_bytes(path, MAX_BYTES), _MAX_UNPACKED)
            if not stream.eof:  # The checksum is at the end.
                return None
            stored_key, sightings, reports = _ValuesOnly(io.BytesIO(data)).load()
        except Exception:  # Unpickling may raise anything.
            return None
        with suppress(OSError):
            os.utime(path)
        return Entry(sightings, reports) if stored_key == key else None

    def put(self, key: str, sightings: list[Sighting], reports: list[Report]) -> None:
        """Store an entry, and drop the oldest ones if the cache is full."""
        with suppress(OSError):
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with replacing(os.path.join(self._folder, key), 0o600) as file:
                file.write(zlib.compress(pickle.dumps((key, sightings, reports)), 1))
        self._trim()

    def _trim(self) -> None:
        """Drop what was used longest ago, and with it what killed runs have left."""
        files = []
        with suppress(OSError):
            for name in filter(_OURS.fullmatch, os.listdir(self._folder)):
                with suppress(OSError):
                    stat = os.lstat(path := os.path.join(self._folder, name))
                    files.append((stat.st_mtime_ns, stat.st_size, path))
        total = 0
        for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
            total += size
            if count > MAX_ENTRIES or total > MAX_BYTES:
                with suppress(OSError):
                    os.unlink(path)
