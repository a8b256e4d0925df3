"""Macs, operating systems and packages under the names that bug reports use."""

from functools import cache
from typing import NamedTuple

from willrun._knowledge.tables import read_table, split_list

_REBUILDS = {"centos": "rhel", "rocky": "rhel", "almalinux": "rhel", "pop": "ubuntu"}


class Package(NamedTuple):
    """How to recognize a package in a log. `data/schema.toml` explains its traits and marks."""

    name: str
    traits: tuple[str, ...]
    spellings: tuple[str, ...]
    marks: tuple[str, ...]


def mac_generation(model: str, *, year: str = "", identifier: str = "", text: str = "") -> str | None:
    """The CPU generation of a Mac, or `arm`. `identifier` is the 6 of MacBookPro6,2; `text` is the description."""
    for name, years, identifiers, words, generation in read_table("log_macs.tsv"):
        in_years = year and years and years[:4] <= year <= years[-4:]
        has_words = not words or any(word in text for word in split_list(words))
        if name == model and (identifier in split_list(identifiers) or in_years) and has_words:
            return generation
    return None


def glibc_of(distribution: str, version: str) -> str | None:
    """The glibc version of a Linux distribution's release."""
    wanted = _REBUILDS.get(distribution, distribution)
    for name, release, _, glibc in read_table("log_systems.tsv"):
        if name == wanted and f"{version}.".startswith(f"{release}."):
            return glibc or None
    return None


def code_names() -> dict[str, tuple[str, str]]:
    """The distribution and version that each code name, such as `xenial`, stands for."""
    return {code: (name, version) for name, version, code, _ in read_table("log_systems.tsv") if code}


@cache
def packages() -> dict[str, Package]:
    """The packages that logs are searched for, by name."""
    return {
        name: Package(name, split_list(traits), (name, *split_list(others)), split_list(marks))
        for name, traits, others, marks in read_table("log_packages.tsv")
    }
