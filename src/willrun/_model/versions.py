"""Dotted version numbers."""

import re


def numbers(version: str) -> tuple[int, ...]:
    """The first dotted number in a text: `GLIBC_2.2.5` gives (2, 2, 5), and `GLIBC_PRIVATE` nothing."""
    found = re.search(r"\d{1,9}(?:\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def dotted(version: tuple[int, ...]) -> str:
    """Such as `2.17` for (2, 17)."""
    return ".".join(map(str, version))


def cuda_number(number: int) -> str:
    """From the form of `CUDA_VERSION`: 12040 is 12.4."""
    return f"{number // 1000}.{number % 1000 // 10}"
