"""Where willrun keeps what it could work out or download again."""

import os
from collections.abc import Mapping


def cache_folder(variables: Mapping[str, str], part: str) -> str:
    """The path of one part of the cache, below WILLRUN_CACHE_DIR or the user's cache folder."""
    if not (home := variables.get("WILLRUN_CACHE_DIR")):
        import platformdirs

        home = platformdirs.user_cache_dir("willrun")
    return os.path.join(os.path.abspath(os.path.expanduser(home)), part)
