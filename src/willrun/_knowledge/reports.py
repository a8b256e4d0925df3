"""Macs, operating systems and packages under the names that bug reports use."""

from functools import cache
from typing import NamedTuple

from willrun._knowledge.tables import data_rows

_REBUILDS = {"centos": "rhel", "rocky": "rhel", "almalinux": "rhel", "pop": "ubuntu"}


class Package(NamedTuple):
    name: str
    traits: tuple[str, ...]
    spellings: tuple[str, ...]
    marks: tuple[str, ...]


@cache
def _rows(table: str) -> list[list[str]]:
    return data_rows(f"log_{table}.txt")


def _listed(cell: str) -> tuple[str, ...]:
    return tuple(cell.split(",")) if cell else ()


def mac_generation(model: str, *, year: str = "", identifier: str = "", text: str = "") -> str | None:
    """The CPU generation of a Mac, or `arm`. `identifier` is the 6 of MacBookPro6,2; `text` is the description."""
    for name, years, identifiers, words, generation in _rows("macs"):
        fits = identifier in _listed(identifiers) or (year and years and years[:4] <= year <= years[-4:])
        if name == model and fits and (not words or any(word in text for word in _listed(words))):
            return generation
    return None


def glibc_of(distribution: str, version: str) -> str | None:
    wanted = _REBUILDS.get(distribution, distribution)
    for name, release, _, glibc in _rows("systems"):
        if name == wanted and f"{version}.".startswith(f"{release}."):
            return glibc or None
    return None


def code_names() -> dict[str, tuple[str, str]]:
    """The distribution and version that each stands for."""
    return {code: (name, version) for name, version, code, _ in _rows("systems") if code}


@cache
def packages() -> dict[str, Package]:
    return {
        name: Package(name, _listed(traits), (name, *_listed(others)), _listed(marks))
        for name, traits, others, marks in _rows("packages")
    }
