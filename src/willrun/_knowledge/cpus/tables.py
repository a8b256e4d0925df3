"""Reads the CPU tables in `data/`, each on first use."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from willrun._knowledge.cpus.features import without
from willrun._knowledge.tables import data_rows

_ROOT_32_BIT = ("i686", "yonah", "diamondville")


class Generation(NamedTuple):
    id: str
    arch: str
    label: str
    year: int
    march: str | None
    features: frozenset[str]
    aliases: tuple[str, ...]
    signatures: tuple[str, ...]


class QemuModel(NamedTuple):
    name: str
    widely_available: bool
    generation: Generation | None
    features: frozenset[str]
    brands: tuple[str, ...]


class Family(NamedTuple):
    """A retail brand and its numbering. Patterns stay text so that a lookup compiles only those it needs."""

    pattern: str
    example: str
    bare_models: str
    rules: list[tuple[str, str]]


def evaluate(recipe: str, known: Mapping[str, Generation]) -> frozenset[str]:
    """The features that a cell such as `haswell -aes +sha_ni` stands for."""
    features: frozenset[str] = frozenset()
    for term in recipe.split():
        if term.startswith("-"):
            features = without(features, [term[1:]])
        else:
            features |= {term[1:]} if term.startswith("+") else known[term].features
    return features


@cache
def generations() -> dict[str, Generation]:
    known: dict[str, Generation] = {}
    for key, label, year, march, recipe, aliases, signatures in data_rows("cpu_x86_generations.txt"):
        known[key] = Generation(
            id=key,
            arch="x86" if key in _ROOT_32_BIT else "x86_64",
            label=label,
            year=int(year),
            march=march or None,
            features=evaluate(recipe, known),
            aliases=tuple(filter(None, aliases.split(","))),
            signatures=tuple(signatures.split()),
        )
    return known


@cache
def qemu_models() -> tuple[QemuModel, ...]:
    known = generations()
    return tuple(
        QemuModel(
            name=name,
            widely_available=available == "yes",
            generation=known[generation] if generation else None,
            features=evaluate(recipe, known),
            brands=tuple(filter(None, brands.split(";"))),
        )
        for name, available, generation, recipe, brands in data_rows("cpu_x86_qemu.txt")
    )


@cache
def families() -> tuple[Family, ...]:
    found: list[Family] = []
    for row in data_rows("cpu_x86_retail.txt"):
        if row[0] == "=":
            found.append(Family(row[1], row[2], row[3], []))
        else:
            found[-1].rules.append((row[0], row[1]))
    return tuple(found)
