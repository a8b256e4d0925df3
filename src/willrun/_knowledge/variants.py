"""Builds of one library for different CPUs or GPU runtimes, recognized by a word such as `avx2` in their paths."""

import re
from collections.abc import Sequence
from functools import lru_cache

_START = r"(?<![a-z])"
"""Goes before words that also end ordinary names, as `neon` ends `libneon`."""
_BASELINE_CPU = rf"no[-_]?avx\d*|(?:sse2|{_START}sse)(?!_?\d)"
"""Names a kind of CPU, but demands nothing that one may lack."""
_CPU = (
    r"avx\d*(?:_\d+)?(?:[a-z]+\d*)?(?:_(?:spr|skx|icl|clx|knl|mic|core|amx|vnni|vbmi2?|bf16|fp16|bw|dq|vl|f))*"
    r"|s?sse_?\d[._]?\d?|x86[-_]64[-_]v\d|fma\d?|haswell|(?:sandy|ivy)bridge|skylakex?|sapphirerapids|piledriver|zen\d"
    rf"|(?:ice|alder|cascade|cannon|cooper)lake|armv[89](?:[._]\d)?(?:_\d)?|{_START}(?:neon|sve\d?|dotprod|i8mm|pmull|mc3)"
)
_GPU = r"(?:cuda|cu|rocm)\d+(?:_nocublaslt)?|xpu\d*"
_GENERIC = r"generic|baseline|basic|compat|default|def|fallback|portable|polyfill|scalar|nosimd|mc|x64|cpu"
_WORD = re.compile(
    rf"[-_.]?(?:(?P<baseline>{_BASELINE_CPU})|(?P<cpu>{_CPU})|{_START}(?:(?P<gpu>{_GPU})|{_GENERIC}))(?![a-z])", re.I
)


@lru_cache(maxsize=4096)
def _without_words(name: str) -> str:
    return _WORD.sub("", name)


def variant_key(path: str) -> str:
    """Return what all builds of a file have in common: its name or path without the words for hardware."""
    return "/".join(filter(None, map(_without_words, path.split("/"))))


def variant_groups(paths: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Map each path that differs from others only by words for hardware to all of those paths."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(variant_key(path), []).append(path)
    return {path: tuple(group) for group in groups.values() if len(group) > 1 for path in group}


def are_variants(paths: Sequence[str]) -> bool:
    """Say whether these are several builds of one library."""
    return len(paths) > 1 and len(set(map(variant_key, paths))) == 1


def is_variant(name: str) -> bool:
    """Say whether a file is named for particular CPUs."""
    return any(word["cpu"] or word["baseline"] for word in _WORD.finditer(name))


def has_baseline_build(paths: Sequence[str]) -> bool:
    """Say whether one of these builds is named for no special hardware. Words that they all share do not count."""
    demands = [{word[0] for word in _WORD.finditer(path) if word["cpu"] or word["gpu"]} for path in paths]
    return set.intersection(*demands) in demands
