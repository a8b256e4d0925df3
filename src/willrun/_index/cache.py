"""Downloads on disk, each in a folder that is named after its hash."""

import atexit
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from willrun._index.problems import IndexProblem
from willrun._tree.writing import cache_folder, replacing

DEFAULT_LIMIT_MB = 10_000
_IN_USE = 15 * 60
"""Seconds for which another process may be about to open a file that it has fetched."""


@cache
def _scratch() -> Path:
    """Stands in for a cache that cannot be written, until the process ends."""
    folder = tempfile.mkdtemp(prefix="willrun-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class DownloadCache:
    """The folder of downloaded wheels and metadata, kept below a size limit."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._folders = [Path(cache_folder(variables, "wheels"))]
        limit = variables.get("WILLRUN_CACHE_MB") or str(DEFAULT_LIMIT_MB)
        if not re.fullmatch(r"[0-9]{1,12}", limit):
            raise IndexProblem(f"WILLRUN_CACHE_MB is {limit!r}, not a number of megabytes")
        self._limit = int(limit) * 1_000_000
        self._used: set[str] = set()

    def find(self, key: str, name: str) -> Path | None:
        for folder in self._folders:
            if os.path.isfile(path := folder / key / name):
                self._used.add(key)
                with suppress(OSError):
                    os.utime(path.parent)
                return path
        return None

    @contextmanager
    def writing(self, key: str, name: str) -> Iterator[IO[bytes]]:
        """Open a new entry. It appears whole or not at all, however many processes write it."""
        self._used.add(key)
        with ExitStack() as stack:

            def start_in(folder: Path) -> IO[bytes]:
                (folder / key).mkdir(parents=True, exist_ok=True)
                return stack.enter_context(replacing(folder / key / name))

            try:
                file = start_in(self._folders[0])
            except OSError:
                self._folders.insert(0, _scratch())
                file = start_in(self._folders[0])
            yield file

    def trim(self) -> None:
        """Drop what was used longest ago until the rest fits the limit. What is in use stays."""
        entries = []
        with suppress(OSError):
            for entry in self._folders[0].iterdir():
                with suppress(OSError):
                    if re.fullmatch("[0-9a-f]{64}", entry.name):
                        stats = [file.stat() for file in entry.iterdir()]
                        used = max(stat.st_mtime for stat in (entry.stat(), *stats))
                        entries.append((used, sum(stat.st_size for stat in stats), entry))
        total = sum(size for _, size, _ in entries)
        for used, size, entry in sorted(entries):
            if total > self._limit and entry.name not in self._used and used < time.time() - _IN_USE:
                shutil.rmtree(entry, ignore_errors=True)
                total -= size
