"""Reads the x86 CPU tables in `data/`, each on first use."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from willrun._knowledge.cpus.features import without
from willrun._knowledge.tables import read_table, split_list

_32_BIT_GENERATIONS = ("i686", "yonah", "diamondville")


class Generation(NamedTuple):
    """An x86 microarchitecture, or an x86-64 level."""

    id: str
    arch: str
    label: str
    year: int
    march: str | None
    features: frozenset[str]
    aliases: tuple[str, ...]
    signatures: tuple[str, ...]


class QemuModel(NamedTuple):
    """A CPU model of QEMU or Proxmox."""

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


def features_of_recipe(recipe: str, known: Mapping[str, Generation]) -> frozenset[str]:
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
    """The generations, by id."""
    known: dict[str, Generation] = {}
    for key, label, year, march, recipe, aliases, signatures in read_table("cpu_x86_generations.tsv"):
        known[key] = Generation(
            id=key,
            arch="x86" if key in _32_BIT_GENERATIONS else "x86_64",
            label=label,
            year=int(year),
            march=march or None,
            features=features_of_recipe(recipe, known),
            aliases=split_list(aliases),
            signatures=tuple(signatures.split()),
        )
    return known


@cache
def qemu_models() -> tuple[QemuModel, ...]:
    """The CPU models of QEMU and Proxmox."""
    known = generations()
    return tuple(
        QemuModel(
            name=name,
            widely_available=available == "yes",
            generation=known[generation] if generation else None,
            features=features_of_recipe(recipe, known),
            brands=split_list(brands),
        )
        for name, available, generation, recipe, brands in read_table("cpu_x86_qemu.tsv")
    )


@cache
def families() -> tuple[Family, ...]:
    """The retail families, in the order in which to try them."""
    found = {key: Family(start, example, bare, []) for key, start, example, bare in read_table("cpu_x86_families.tsv")}
    for family, pattern, recipe in read_table("cpu_x86_retail.tsv"):
        found[family].rules.append((pattern, recipe))
    return tuple(found.values())
