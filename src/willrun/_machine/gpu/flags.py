"""Applies `--gpu`, `--driver` and `--cuda` to a machine."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Literal

from willrun._knowledge.cuda.toolkits import (
    BRANCH_WIDTH,
    cuda_of_driver,
    is_past_tables,
    is_windows_number,
    parse_cuda,
    parse_driver,
)
from willrun._knowledge.gpus.limits import first_driver_of, is_tegra, limits, missing_module
from willrun._knowledge.gpus.typed import gpus_named
from willrun._model.errors import WillrunError
from willrun._model.gpu import Driver, Gpu, Toolkit
from willrun._model.machine import Machine
from willrun._model.versions import dotted, numbers

_ABSENT = Driver(state="absent")


def _is_none(text: str) -> bool:
    return text.strip().lower() == "none"


def named_gpus(names: Sequence[str]) -> tuple[Gpu, ...]:
    """The GPUs that `--gpu` names; empty for `none`."""
    gpus = tuple(gpu for name in names if not _is_none(name) for gpu in gpus_named(name))
    if gpus and any(map(_is_none, names)):
        raise WillrunError("--gpu none cannot be given together with a GPU")
    return gpus


def with_gpus(machine: Machine, gpus: tuple[Gpu, ...]) -> Machine:
    """The machine with these GPUs and a working driver, which is its own only if that supports them."""
    cards = [gpu for gpu in gpus if gpu.vendor == "nvidia"]
    driver = machine.driver
    if not cards:
        driver = _ABSENT
    elif driver is None or driver.state != "working" or not all(_supports(driver, card) for card in cards):
        driver = Driver(numbering=_numbering(machine, gpus))
    return replace(machine, gpus=gpus, driver=driver)


def with_driver(machine: Machine, text: str) -> Machine:
    """The machine with the driver that `--driver` names."""
    if _is_none(text):
        return replace(machine, driver=_ABSENT)
    version = parse_driver(text)
    numbering = _numbering(machine, machine.gpus or ())
    if numbering == "linux" and is_windows_number(numbers(version)) and not is_past_tables(numbers(version)):
        numbering = "windows"
    # Beyond the tables only a lower bound is known, and that would be taken for the driver's limit.
    cuda = None if is_past_tables(numbers(version)) else cuda_of_driver(numbers(version), numbering)
    driver = Driver(version=version, cuda=dotted(cuda) if cuda else None, numbering=numbering)
    if "open" in text.lower():
        driver = replace(driver, module="open")
    # A driver is there for some GPU, though the machine does not say which.
    return replace(machine, driver=driver, gpus=machine.gpus or None)


def with_toolkit(machine: Machine, text: str) -> Machine:
    """The machine with only the toolkit that `--cuda` names."""
    return replace(machine, toolkits=() if _is_none(text) else (Toolkit(version=parse_cuda(text)),))


def _numbering(machine: Machine, gpus: Sequence[Gpu]) -> Literal["linux", "windows", "tegra"]:
    if gpus and all(map(is_tegra, gpus)):
        return "tegra"
    windows = machine.system.os == "windows" or (machine.driver is not None and machine.driver.numbering == "windows")
    return "windows" if windows else "linux"


def _supports(driver: Driver, card: Gpu) -> bool:
    """Whether a driver is certain to support a card. For a name sold with different chips, it must support them all."""
    if is_tegra(card) or driver.numbering == "tegra":
        return is_tegra(card) and driver.numbering == "tegra"
    # Under forward compatibility the older kernel module is what drives the card.
    version = numbers((driver.compat and driver.kernel_version) or driver.version or "")
    if not version or not card.capabilities or (driver.compat and not card.datacenter):
        return False
    if version[0] < (first_driver_of(card) or 0) or missing_module(card, driver):
        return False
    spans = map(limits, card.capabilities)
    return all(span and span.first_driver <= version[0] < (span.last_driver or inf) + BRANCH_WIDTH for span in spans)
