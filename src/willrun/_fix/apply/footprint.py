"""Tells the files that an installer wrote from those that someone saved in the environment meanwhile."""

import glob
import os
import re
import time
from collections.abc import Sequence

from willrun._fix.installers.layout import Layout
from willrun._target.environment.metadata import conda_files, recorded_files
from willrun._tree import HostTree

_BOOKKEEPING = re.compile(r"/conda-meta/|/\.lock$|/site-packages/(?:~|\.tmp)")
"""conda's records, uv's lock, and where pip and uv put files while they replace them."""


class Footprint:
    """What one run of an installer wrote. Undoing the run deletes these files, and keeps all others."""

    def __init__(self, layout: Layout, wheels: Sequence[str]) -> None:
        self._layout = layout
        self.written = {path for wheel in wheels for path in layout.destinations(wheel)}
        """The paths that the wheels name."""
        self._records = tuple({f"{os.path.dirname(p)}/" for p in self.written if p.endswith(".dist-info/METADATA")})
        self._finished = 0
        self._recorded: set[str] = set()

    def finish(self) -> None:
        """Note that the installer has ended, well or not, and what it has recorded."""
        self._finished, tree = time.time_ns(), HostTree()
        files = [file for folder in self._records for file in recorded_files(tree, folder.rstrip("/")) or ()]
        for pattern in ("conda-meta/*.json", "opt/*/conda-meta/*.json"):
            for record in glob.glob(os.path.join(glob.escape(self._layout.prefix), pattern)):
                files += conda_files(tree, record)
        self._recorded = {file.path for file in files}

    def __contains__(self, path: str) -> bool:
        if path.endswith(".pyc") and "/__pycache__/" in path:
            return True
        if self._finished and os.lstat(path).st_mtime_ns > self._finished:
            return False
        return (
            path in self.written
            or path in self._recorded
            or path.startswith(self._records)
            or _BOOKKEEPING.search(path) is not None
            or (self._layout.manager == "conda" and os.path.islink(path) and not os.path.isdir(path))
        )
