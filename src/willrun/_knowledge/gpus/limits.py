"""The drivers and toolkits that support each compute capability."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from willrun._knowledge.gpus.tables import pair, rows
from willrun._model.gpu import Capability

LAST_JETSON_CUDA: Mapping[Capability, tuple[int, int]] = {
    (3, 2): (6, 5),
    (5, 3): (10, 2),
    (6, 2): (10, 2),
    (7, 2): (12, 2),
}
"""A board's last JetPack ends long before nvcc drops its target. From general knowledge (December 2026)."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    generation: str
    first_driver: int
    """A branch. 0 for Tegra, whose drivers have their own numbers."""
    last_driver: int | None
    """None while it is current, and for Tegra."""
    first_cuda: tuple[int, int]
    last_cuda: tuple[int, int] | None
    tegra: bool


@cache
def known_limits() -> Mapping[Capability, Limits]:
    """Every capability that some toolkit in the tables can target."""
    return {
        pair(capability): Limits(
            generation=generation,
            first_driver=int(first_driver or 0),
            last_driver=int(last_driver) if last_driver else None,
            first_cuda=pair(first_cuda),
            last_cuda=pair(last_cuda) if last_cuda else None,
            tegra=kind == "tegra",
        )
        for capability, generation, kind, first_cuda, last_cuda, first_driver, last_driver, _ in rows("capabilities")
    }


def limits(capability: Capability) -> Limits | None:
    """None past the tables. An unlisted minor takes the limits of the nearest lower one, whose code it runs."""
    known = known_limits()
    if capability in known:
        return known[capability]
    lower = [other for other in known if other[0] == capability[0] and other < capability]
    return known[max(lower, key=lambda other: (not known[other].tegra, other))] if lower else None
