"""Combines what the driver API, NVML, the kernel and the library's file say of NVIDIA's GPUs and driver."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from willrun._knowledge.cuda.toolkits import cuda_of_driver, is_past_tables
from willrun._knowledge.gpus.names import lookup_gpu
from willrun._knowledge.gpus.pci import gpu_from_pci
from willrun._machine.gpu.ask import TIMEOUT_VARIABLE, Answer, ask_driver
from willrun._machine.gpu.jetson import Jetson
from willrun._machine.gpu.kernel import (
    NVIDIA,
    Card,
    device_minors,
    in_container,
    module_cards,
    module_kind,
    module_version,
)
from willrun._machine.gpu.libcuda import Libcuda
from willrun._machine.gpu.sanitize import one_line, shareable
from willrun._machine.gpu.visibility import repeats_device, visible_indexes
from willrun._model.errors import WillrunError
from willrun._model.gpu import Driver, DriverState, Gpu
from willrun._model.versions import dotted, numbers
from willrun._tree import Tree

_STUB, _NO_DEVICE, _INVALID_DEVICE, _NO_FABRIC, _MISMATCH, _COMPAT_UNSUPPORTED = 34, 100, 101, 802, 803, 804
_PASSTHROUGH = ("vfio-pci", "pci-stub")
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True, kw_only=True)
class Observations:
    """What was seen without asking the driver."""

    library: Libcuda | None
    cards: Sequence[Card] = ()
    """Those on the PCI bus."""
    module: bool = False
    jetson: Jetson | None = None
    windows: bool = False
    """Whether the kernel's part of the driver is that of Windows, as in WSL 2."""


def nvidia_facts(tree: Tree, seen: Observations, variables: Mapping[str, str]) -> tuple[tuple[Gpu, ...] | None, Driver]:
    """NVIDIA's GPUs, visible ones first, and its driver. The GPUs are None if they could not be listed."""
    library = seen.library
    loadable = library.path if library and not (library.stub or library.damage) else None
    ask = tree.is_host and (loadable or (seen.module and device_minors(tree)))
    answer = (ask_driver(loadable, variables) if ask else None) or Answer()
    driven = module_cards(tree, responsive=answer.responsive)
    cards = _merge(answer.usable, answer.managed, driven, seen.cards)
    if seen.jetson and not (answer.usable or answer.managed):
        cards.insert(0, seen.jetson.card)
    gpus = [_gpu(card) for card in cards]

    containerized = in_container(tree, variables) and not (seen.windows or seen.jetson)
    assigned = _assigned(cards, answer, driven, device_minors(tree) if containerized else None)
    offered = list(range(len(_merge(answer.usable))))
    visible = offered if answer.status == 0 else _visible(cards, gpus, assigned, variables)
    order = dict.fromkeys([*visible, *range(len(gpus))])
    by_bus = sorted({*assigned, *visible}, key=lambda index: (cards[index].address or (), index))
    bus_orders = {index: number for number, index in enumerate(by_bus)}
    gpus = [replace(gpus[index], visible=index in visible, bus_order=bus_orders.get(index)) for index in order]
    driver = _versions(tree, seen, answer, variables)
    hidden = _VISIBLE in variables and not visible and bool(assigned or seen.windows)
    state, detail = _state(driver, seen, answer, gpus, hidden=hidden)
    if state == "working" and hidden and repeats_device(variables[_VISIBLE], [cards[index].uuid for index in assigned]):
        state, driver = "failed", replace(driver, failure="repeated-device")
    elif answer.status == _NO_FABRIC:
        driver = replace(driver, failure="no-fabric")
    details = [detail, *_other_drivers(cards)]
    if containerized and cards and not (assigned or visible):
        details.append("this container was not given a GPU")
        state = "no-module" if state in ("working", "failed") else state
    driver = replace(driver, state=state, detail=one_line("; ".join(filter(None, details))) or None)
    unlisted = answer.status != 0 and state != "no-module" and (seen.windows or seen.module or state == "hung")
    return None if unlisted and not gpus else tuple(gpus), driver


def _merge(*sources: Sequence[Card]) -> list[Card]:
    """One card for each address. Earlier sources are believed first."""
    cards: list[Card] = []
    for source in sources:
        earlier = len(cards)
        for card in source:
            same = [index for index, known in enumerate(cards) if card.address and known.address == card.address]
            # Old drivers and Jetson's NVML give no address.
            same = same or [
                index
                for index, known in enumerate(cards[:earlier])
                if not (known.address and card.address) and _may_be_same(known, card)
            ]
            if same:
                cards[same[0]] = cards[same[0]].completed_by(card)
            else:
                cards.append(card)
    return cards


def _may_be_same(known: Card, card: Card) -> bool:
    if known.capability and card.capability:
        return known.capability == card.capability
    return not (known.name and card.name and card.address) or known.name == card.name


def _gpu(card: Card) -> Gpu:
    listed = None if card.pci_device is None else gpu_from_pci(NVIDIA, card.pci_device)
    if card.name and not (listed and listed.capabilities):
        with suppress(WillrunError):
            listed = lookup_gpu(card.name)
    listed = listed or Gpu()
    return Gpu(
        name=card.name or listed.name,
        capabilities=(card.capability,) if card.capability else listed.capabilities,
        pci_id=None if card.pci_device is None else f"{NVIDIA:04x}:{card.pci_device:04x}",
        datacenter=listed.datacenter,
    )


def _assigned(cards: Sequence[Card], answer: Answer, driven: Sequence[Card], minors: set[int] | None) -> list[int]:
    """The cards that programs here are meant to use. `minors` are a container's device files."""
    # A container shows the host's whole bus, and a driver passes over cards that it has dropped.
    listed = {card.address for card in answer.managed or driven}
    return [
        index
        for index, card in enumerate(cards)
        if card.bound not in _PASSTHROUGH
        and (not listed or None in listed or card.address is None or card.address in listed)
        and (minors is None or answer.managed or (minors and (card.minor is None or card.minor in minors)))
    ]


def _visible(
    cards: Sequence[Card], gpus: Sequence[Gpu], assigned: list[int], variables: Mapping[str, str]
) -> list[int]:
    """What the driver would offer if it worked."""
    order = sorted(assigned, key=lambda index: cards[index].address or ())
    if variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and order:
        # CUDA puts the fastest first by a rule that is not published. The newest is the best guess.
        fastest = max(order, key=lambda index: gpus[index].capabilities)
        order.sort(key=lambda index: index != fastest)
    return [order[index] for index in visible_indexes(variables.get(_VISIBLE), [cards[index].uuid for index in order])]


def _versions(tree: Tree, seen: Observations, answer: Answer, variables: Mapping[str, str]) -> Driver:
    library = seen.library
    reported = answer.version if re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", answer.version or "") else None
    kernel = module_version(tree) or reported
    version = library.version if library else None
    if library and answer.status == 0 and (seen.windows or not (version or library.compat)):
        version = kernel
    elif library and seen.windows and not library.stub:
        version = version or kernel
    numbering: Literal["linux", "windows", "tegra"] = "tegra" if seen.jetson else "linux"
    if seen.windows and (version == kernel or version is None):
        numbering = "windows"
    cuda = answer.cuda
    if cuda is None and library and not library.stub:
        if seen.jetson:
            cuda = None if library.compat else seen.jetson.cuda
        elif version and not is_past_tables(numbers(version)):
            cuda = dotted(cuda_of_driver(numbers(version), numbering) or ()) or None
    ours, theirs = numbers(version or ""), numbers(kernel or "")
    runs_on_older_module = answer.status == 0 and bool(theirs) and ours > theirs
    compat = library is not None and (runs_on_older_module or (library.compat and not (ours and ours <= theirs)))
    path = shareable(library.path, variables) if library else None
    driver = Driver(version=version, kernel_version=kernel, cuda=cuda, numbering=numbering, library=path, compat=compat)
    return replace(driver, module=module_kind(tree))


def _state(
    driver: Driver, seen: Observations, answer: Answer, gpus: Sequence[Gpu], *, hidden: bool
) -> tuple[DriverState, str | None]:
    """The driver's state and any detail. `hidden` means that the variables hide every GPU, so the driver finds none."""
    library, status = seen.library, answer.status
    if library is None:
        return "no-library" if seen.module else "absent", None
    if library.stub or status == _STUB:
        return "stub", None
    if library.damage or answer.unloadable:
        # The loader's message starts with a path, which may hold the user's name.
        reason = re.sub(r"\S*/", "", library.damage or answer.unloadable or "")
        return "failed", f"libcuda does not load: {reason}"
    if answer.hung_after:
        return "hung", f"libcuda did not answer in {answer.hung_after:g} s ({TIMEOUT_VARIABLE} sets the limit)"
    if answer.death:
        return "failed", f"libcuda crashed with {answer.death}"
    if status == 0:
        return "working", None
    error_name = f" ({answer.error})" if answer.error else ""
    error = None if status is None else f"cuInit gives error {status}{error_name}"
    if status == _NO_FABRIC:
        return "failed", error
    if status in (_MISMATCH, _COMPAT_UNSUPPORTED):
        return "mismatch", error
    if seen.windows and driver.numbering == "linux":
        return "mismatch", "a Linux driver's libcuda hides the one that WSL supplies in /usr/lib/wsl/lib"
    if not (seen.module or seen.jetson or seen.windows or driver.kernel_version):
        return "no-module", error
    ours, theirs = numbers(driver.version or ""), numbers(driver.kernel_version or "")
    if ours and theirs and ours != theirs and not seen.jetson:
        forward = driver.compat and all(gpu.datacenter is not False for gpu in gpus if gpu.visible)
        if not forward:
            return "mismatch", error
    if status is None or (hidden and status in (_NO_DEVICE, _INVALID_DEVICE)):
        return "working", None
    return "failed", error


def _other_drivers(cards: Sequence[Card]) -> list[str]:
    holders = sorted({card.bound for card in cards if card.bound and not card.bound.startswith("nvidia")})
    return [
        f"a GPU is bound to {holder}, " + ("for a virtual machine" if holder in _PASSTHROUGH else "which has no CUDA")
        for holder in holders
    ]
