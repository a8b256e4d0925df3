"""Cache entries on disk, one file each. Whatever goes wrong here only costs time."""

import io
import os
import pickle
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from willrun._analysis.cache.key import cache_scope
from willrun._model.options import Options
from willrun._tree import HostTree
from willrun._tree.writing import cache_folder, replacing

MAX_ENTRIES = 2048
MAX_BYTES = 64 << 20
_MAX_UNPACKED = 256 << 20
_OURS = re.compile(r"[0-9a-f]{64}|\.willrun-[0-9a-f]+\.part")
_CAN_VALIDATE = hasattr(os, "geteuid")
"""Windows tells neither who owns a file nor a time of its last change that programs cannot set."""
_OTHER_VALUES = ("NumpyBuild", "Reference", "Version")
"""The classes outside the model that facts are made of."""


class _ValuesOnly(pickle.Unpickler):
    """Builds willrun's own values and nothing else, so that a file cannot make it run code."""

    def find_class(self, module: str, name: str) -> Any:
        is_value = module.startswith("willrun._model.") or (module.startswith("willrun._") and name in _OTHER_VALUES)
        found = super().find_class(module, name) if is_value and "." not in name else None
        if not isinstance(found, type) or found.__module__ != module:
            raise pickle.UnpicklingError(f"{module}.{name} is not one of the values that are stored")
        return found


class CacheFolder:
    """A folder of entries, limited in number and size. A damaged or foreign entry counts as absent."""

    def __init__(self, folder: str, scope: str) -> None:
        self._folder = folder
        self.scope = scope
        """What every key must be made from."""

    @classmethod
    def open(cls, options: Options, part: str) -> Self | None:
        """A part of the user's cache. None if it is off, or would be made in another user's home, as under sudo."""
        variables = options.variables
        if not options.cache or variables.get("WILLRUN_NO_CACHE") or not _CAN_VALIDATE:
            return None
        try:
            existing = folder = cache_folder(variables, part)
            if not variables.get("WILLRUN_CACHE_DIR"):
                while not os.path.exists(existing):
                    existing = os.path.dirname(existing)
                if os.stat(existing).st_uid != os.geteuid() or os.path.expanduser("~") == "~":
                    return None
        except (OSError, KeyError, RuntimeError):
            return None
        return cls(folder, scope) if (scope := cache_scope()) else None

    def take(self, key: str) -> Any:
        """The entry for a key, or None. It is marked as recently used."""
        path = os.path.join(self._folder, key)
        try:
            if os.stat(path).st_uid != os.geteuid():
                return None
            stream = zlib.decompressobj()
            data = stream.decompress(HostTree().read_bytes(path, MAX_BYTES), _MAX_UNPACKED)
            if not stream.eof:  # The checksum is at the end.
                return None
            stored_key, entry = _ValuesOnly(io.BytesIO(data)).load()
        except Exception:  # Unpickling may raise anything.
            return None
        with suppress(OSError):
            os.utime(path)
        return entry if stored_key == key else None

    def put(self, entries: Mapping[str, object]) -> None:
        """Store entries by their keys, and drop the oldest ones if the folder is full."""
        if not entries:
            return
        with suppress(OSError):
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            for key, entry in entries.items():
                with replacing(os.path.join(self._folder, key), 0o600) as file:
                    file.write(zlib.compress(pickle.dumps((key, entry)), 1))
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
