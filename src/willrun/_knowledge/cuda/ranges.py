"""The drivers and CUDA versions that suit a card. No advice may step outside them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from willrun._knowledge.cuda.toolkits import cuda_of_driver, is_past_tables, releases
from willrun._knowledge.gpus.limits import LAST_JETSON_CUDA, first_driver_of, limits
from willrun._model.gpu import Capability, Driver, Gpu, Vendor
from willrun._model.machine import Machine
from willrun._model.versions import dotted, numbers

FIRST_MINOR_COMPATIBLE = 11
"""From this major on, a driver also starts the runtimes of later minor releases."""


@dataclass(frozen=True)
class Range:
    """An end that is None is open, or not known."""

    first_driver: int | None = None
    last_driver: int | None = None
    first_cuda: tuple[int, ...] | None = None
    last_cuda: tuple[int, ...] | None = None

    def drivers(self, at_least: str | None = None) -> str | None:
        """ "352.31 to 470", or None if no driver is both new enough and able to drive the card."""
        first = max(filter(None, (at_least, str(self.first_driver or ""))), key=numbers, default=None)
        if first and self.last_driver and numbers(first)[0] > self.last_driver:
            return None
        return _span(first, self.last_driver and str(self.last_driver))

    def toolkits(self, at_most: tuple[int, ...] | None = None) -> str | None:
        last = min(filter(None, (at_most, self.last_cuda)), default=None)
        if self.first_cuda and last and self.first_cuda > last:
            return None
        return _span(self.first_cuda and dotted(self.first_cuda), last and dotted(last))


def _span(first: object, last: object) -> str:
    if first and last:
        return f"{first}" if first == last else f"{first} to {last}"
    return f"{first} or later" if first else f"up to {last}" if last else "any"


def range_of(capabilities: Sequence[Capability]) -> Range:
    """What suits all of the capabilities. Jetson boards have drivers of their own."""
    known = list(filter(None, map(limits, capabilities)))
    desktop = [row for row in known if not row.tegra]
    first_cuda = max((row.first_cuda for row in known), default=None)
    first_driver = max(filter(None, (row.first_driver for row in desktop)), default=None)
    # Nobody has software from before the first toolkit in the tables, so such a lower end is only noise.
    if first_cuda and first_cuda < releases()[0].version:
        first_cuda = first_driver = None
    last_cudas = (*(row.last_cuda for row in known), *map(LAST_JETSON_CUDA.get, capabilities))
    return Range(
        first_driver=first_driver,
        last_driver=min(filter(None, (row.last_driver for row in desktop)), default=None),
        first_cuda=first_cuda,
        last_cuda=min(filter(None, last_cudas), default=None),
    )


def cards(machine: Machine, vendor: Vendor = "nvidia") -> list[Gpu]:
    """The visible GPUs of one vendor."""
    return [gpu for gpu in machine.gpus or () if gpu.vendor == vendor and gpu.visible]


def main_cards(machine: Machine) -> list[Gpu]:
    """The visible GPUs of the vendor that frameworks serve best."""
    return cards(machine) or cards(machine, "amd") or cards(machine, "intel")


def machine_range(machine: Machine) -> Range:
    """The drivers and CUDA releases that support all of a machine's visible NVIDIA GPUs."""
    return range_of_cards(cards(machine))


def range_of_cards(gpus: Sequence[Gpu]) -> Range:
    """What suits all of these cards. Some products came later than the first driver for their chip."""
    suits = range_of([capability for gpu in gpus for capability in gpu.capabilities])
    firsts = filter(None, (suits.first_driver, *map(first_driver_of, gpus)))
    return replace(suits, first_driver=max(firsts, default=None))


def driver_cuda(driver: Driver | None) -> tuple[int, ...] | None:
    """The newest CUDA that a driver supports in full; None if not known, or newer than the tables."""
    if driver is None:
        return None
    if driver.cuda:
        return numbers(driver.cuda)
    if not driver.version or driver.numbering == "tegra" or is_past_tables(numbers(driver.version)):
        return None
    return cuda_of_driver(numbers(driver.version), driver.numbering)


def suits_machine(cuda: tuple[int, ...], machine: Machine) -> bool:
    """False if a CUDA release, or a whole major, has dropped a card, came before it, or is beyond the driver."""
    suits, has = machine_range(machine), driver_cuda(machine.driver)
    if not cuda:
        return True
    is_early = cuda < (suits.first_cuda or ())[: len(cuda)]
    is_late = suits.last_cuda is not None and cuda[:2] > suits.last_cuda
    reach = 1 if cuda[0] >= FIRST_MINOR_COMPATIBLE else 2
    return not (is_early or is_late or (has is not None and cuda[:reach] > has[:reach]))


def usable_toolkits(suits: Range, driver: Driver | None) -> str | None:
    """ "CUDA 8.0 to 11.8", for a card with its present driver. None if neither sets a known limit."""
    cuda, has = suits.toolkits(), driver_cuda(driver)
    if cuda in (None, "any"):
        return None
    if has is None:
        return f"CUDA {cuda}"
    limit = has
    if has[0] >= FIRST_MINOR_COMPATIBLE:
        limit = max((has, *(row.version for row in releases() if row.version[0] == has[0])))
    if suits.toolkits(limit) is None:
        return f"CUDA {cuda}, which also takes a newer driver"
    if limit >= (suits.last_cuda or releases()[-1].version):
        return f"CUDA {cuda}"
    return f"CUDA {suits.toolkits(limit)} (later ones need a newer driver)"
