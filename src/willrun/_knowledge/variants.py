"""Files that are builds of one thing for different CPUs or GPU runtimes."""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache

_VARIANT = re.compile(
    r"[-_.]?(?:(?:no)?avx(?:512|10|2)?[a-z]*(?:_[a-z]+\d*)?|s?sse\d[._]?\d?|x86[-_]64[-_]v\d|fma\d?|haswell|sandybridge|"
    r"ivybridge|skylakex?|(?:ice|alder|cascade|cannon|cooper)lake|sapphirerapids|piledriver|zen\d|armv[89](?:[._]\d)?(?:_\d)?|"
    r"(?<![a-z])(?:sve2?|dotprod|i8mm|pmull)|"
    r"(?<![a-z])(?:generic|baseline|basic|default|def|mc3?|x64|(?:cuda|cu|rocm)\d+|cpu))(?![a-z])",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return _VARIANT.sub("", name)


def variant_groups(paths: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each path that differs from others only by words such as `avx2`, all of those paths."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(posixpath.normpath("/".join(map(_plain, path.split("/")))), []).append(path)
    return {path: tuple(group) for group in groups.values() if len(group) > 1 for path in group}


def is_variant(name: str) -> bool:
    """Whether a file's name says that it is for particular CPUs."""
    return any(
        re.search("avx|sse|fma|_v|-v|well|bridge|lake|rapids|zen|armv|sve|dotprod|i8mm|pmull", word[0].lower())
        for word in _VARIANT.finditer(name)
    )
