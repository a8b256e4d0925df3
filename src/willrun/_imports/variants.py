"""Builds of one library that differ in the hardware they are for, told by their names."""

import re
from functools import lru_cache

_CPU = r"avx[\d_]*(?:spr|vnni|bf16|vbmi|skx|f|bw)?|s?sse[\d_]*|fma\d?|neon|sve\d?|x86[-_]64[-_]v\d|haswell|skylakex?"
_GPU = r"(?:cuda|cu|rocm)\d+(?:_nocublaslt)?|xpu\d*"
_PLAIN = r"no[-_]?avx\d*|generic|basic|baseline|compat|default|fallback|cpu|scalar|polyfill|portable|nosimd"
_TOKEN = re.compile(rf"[-_./](?:{_CPU}|{_GPU}|{_PLAIN})(?=[-_./]|$)", re.I)
_DEMANDING = re.compile(rf"[-_./](?!sse2?[-./])(?<!no[-_])(?:{_CPU}|{_GPU})(?=[-_./]|$)", re.I)


@lru_cache(maxsize=4096)
def family(path: str) -> str:
    """Name what stays the same among the builds."""
    return _TOKEN.sub("", path)


def are_builds(paths: list[str]) -> bool:
    return len(paths) > 1 and len({family(path) for path in paths}) == 1


def has_plain_build(paths: list[str]) -> bool:
    """Say whether one of them is named for no special hardware. Words in a folder that they share do not count."""
    marks = [set(_DEMANDING.findall(path)) for path in paths]
    return set.intersection(*marks) in marks
