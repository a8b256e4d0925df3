"""How long a path that comes out of a file may be. Resolving one costs the square of its length."""

MAX_PATH = 4096
"""Bytes of a name or a link's text, as in Linux."""
MAX_DEPTH = 128
PATH_LIMITS = f"the limit of {MAX_PATH:,} bytes and {MAX_DEPTH} levels"


def is_overlong(path: str) -> bool:
    """Whether a path is too long or too deep to be resolved."""
    return len(path) > MAX_DEPTH and (len(path) > MAX_PATH or path.count("/") + path.count("\\") > MAX_DEPTH)
