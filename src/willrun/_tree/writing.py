"""The files and folders that willrun makes for itself."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all, however many processes write it. The umask applies to `mode`."""
    # The name is not made from the file's own, which may be as long as a name can be.
    draft = os.path.join(os.path.dirname(path), f".willrun-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def scratch_folder(parent: str | None = None) -> "tempfile.TemporaryDirectory[str]":
    """A private folder. Failing to delete it never costs the result."""
    return tempfile.TemporaryDirectory(prefix="willrun-", dir=parent, ignore_cleanup_errors=True)


def cache_folder(variables: Mapping[str, str], part: str) -> str:
    """The path of one part of the cache, below WILLRUN_CACHE_DIR or the user's cache folder."""
    if not (home := variables.get("WILLRUN_CACHE_DIR")):
        import platformdirs

        home = platformdirs.user_cache_dir("willrun")
    return os.path.join(os.path.abspath(os.path.expanduser(home)), part)
