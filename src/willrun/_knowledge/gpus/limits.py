"""NVIDIA's compute capabilities: the chips that have each, and the drivers and toolkits that support it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from willrun._knowledge.tables import find_row, major_minor, read_table
from willrun._model.gpu import Capability, Driver, Gpu, KernelModule

LAST_JETSON_CUDA: Mapping[Capability, tuple[int, int]] = {
    (3, 2): (6, 5),
    (5, 3): (10, 2),
    (6, 2): (10, 2),
    (7, 2): (12, 2),
}
"""The CUDA of each board's last JetPack, long before nvcc drops its target. From general knowledge (December 2026)."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The range of drivers and toolkits that support one compute capability."""

    generation: str
    first_driver: int
    """A branch. 0 for Tegra, whose drivers have their own numbers."""
    last_driver: int | None
    """None while it is current, and for Tegra."""
    first_cuda: tuple[int, int]
    last_cuda: tuple[int, int] | None
    tegra: bool
    chips: str
    """A pattern for the start of its chips' names. Empty if none is known."""


@cache
def known_limits() -> Mapping[Capability, Limits]:
    """Every capability that some toolkit in the tables can target."""
    rows = read_table("gpu_capabilities.tsv")
    return {
        major_minor(capability): Limits(
            generation=generation,
            first_driver=int(first_driver or 0),
            last_driver=int(last_driver) if last_driver else None,
            first_cuda=major_minor(first_cuda),
            last_cuda=major_minor(last_cuda) if last_cuda else None,
            tegra=kind == "tegra",
            chips=chips,
        )
        for capability, generation, kind, first_cuda, last_cuda, first_driver, last_driver, chips in rows
    }


def limits(capability: Capability) -> Limits | None:
    """A capability's limits, or None past the tables. An unlisted minor runs a lower one's code, so it takes those."""
    known = known_limits()
    if capability in known:
        return known[capability]
    lower = [other for other in known if other[0] == capability[0] and other < capability]
    return known[max(lower, key=lambda other: (not known[other].tegra, other))] if lower else None


def first_driver_of(gpu: Gpu) -> int | None:
    """The first driver branch that lists a product, if that came after the first for its chip."""
    row = find_row("gpu_first_drivers.tsv", gpu.name) if gpu.name else None
    return int(row[1]) if row else None


def needed_module(gpu: Gpu) -> KernelModule | None:
    """The kind of kernel module that alone drives a card. From each module's message when it refuses one."""
    if not gpu.capabilities or is_tegra(gpu):
        return None
    return "open" if min(gpu.capabilities) >= (10, 0) else "proprietary" if max(gpu.capabilities) < (7, 5) else None


def missing_module(gpu: Gpu, driver: Driver) -> KernelModule | None:
    """The kind of kernel module that a card needs, if the driver is known to have the other."""
    needed = needed_module(gpu)
    return None if driver.module in (None, needed) else needed


def is_tegra(gpu: Gpu) -> bool:
    """Whether a GPU is that of a Jetson board."""
    return any(span is not None and span.tegra for span in map(limits, gpu.capabilities))


def capability_of_chip(chip: str) -> Capability | None:
    """The capability of a chip, whose name may have suffixes: `GK107GLM`."""
    if re.fullmatch(r"(?:g[a-z]?|tu|ad|c|mcp)[0-9]{1,3}[a-z]{0,4}", chip, re.I):
        for capability, known in known_limits().items():
            if known.chips and re.fullmatch(f"(?:{known.chips})[A-Z]*", chip.upper()):
                return capability
    return None
