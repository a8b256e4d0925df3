"""What the kernel says of NVIDIA's hardware and module. It answers also when the driver is dead or ancient."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from willrun._machine.gpu.sanitize import one_line
from willrun._model.errors import UnreadableError
from willrun._model.gpu import Capability, KernelModule
from willrun._tree import Tree

NVIDIA = 0x10DE
_PCI = "/sys/bus/pci/devices"
_PROC = "/proc/driver/nvidia"
_GPU_CLASSES = ("0x0300", "0x0302")
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container", "/.singularity.d")
_MAX_FILE = 1 << 20

Address = tuple[int, int, int]
"""PCI domain, bus and device."""


class Card(NamedTuple):
    """What one source knows of one NVIDIA GPU."""

    address: Address | None = None
    name: str | None = None
    capability: Capability | None = None
    pci_device: int | None = None
    uuid: str | None = None
    """Only for matching `CUDA_VISIBLE_DEVICES`. It is never saved."""
    minor: int | None = None
    """The N of its `/dev/nvidiaN`."""
    bound: str | None = None
    """The kernel driver that holds it."""

    def completed_by(self, other: "Card") -> "Card":
        """This card, with whatever it lacks taken from another source's."""
        return Card._make(theirs if ours is None else ours for ours, theirs in zip(self, other, strict=True))


def kernel_text(tree: Tree, path: str) -> str:
    """A file of /proc or /sys; empty if it is absent or forbidden."""
    try:
        with tree.open(path) as blob:
            blob.size = _MAX_FILE  # The kernel makes these files as they are read, and lists them as empty.
            return blob.read(0, _MAX_FILE).decode(errors="replace").strip()
    except UnreadableError:
        return ""


def bus_address(text: str) -> Address | None:
    """Parse a PCI address, whatever its case and the width of its domain."""
    found = re.match(r"([0-9a-f]{1,8}):([0-9a-f]{1,2})[:.]([0-9a-f]{1,2})", text.lower())
    return (int(found[1], 16), int(found[2], 16), int(found[3], 16)) if found else None


def pci_cards(tree: Tree) -> list[Card]:
    """NVIDIA's GPUs on the PCI bus."""
    # One file lists the whole bus, which spares a server without GPUs some hundreds of reads.
    listing = kernel_text(tree, "/proc/bus/pci/devices")
    if listing and f"\t{NVIDIA:x}" not in listing:
        return []
    cards = []
    for name in sorted(tree.entries(_PCI)):
        folder = f"{_PCI}/{name}"
        if kernel_text(tree, f"{folder}/vendor") != hex(NVIDIA):
            continue
        device = re.fullmatch(r"0x[0-9a-f]{4}", kernel_text(tree, f"{folder}/device"))
        if device and kernel_text(tree, f"{folder}/class").startswith(_GPU_CLASSES):
            bound = one_line(posixpath.basename(tree.link_target(f"{tree.resolve(folder)}/driver") or ""))
            cards.append(Card(bus_address(name), pci_device=int(device[0], 16), bound=bound or None))
    return cards


def has_module(tree: Tree) -> bool:
    """Whether NVIDIA's kernel module is loaded."""
    return tree.is_file(f"{_PROC}/version") or tree.is_dir("/sys/module/nvidia")


def module_version(tree: Tree) -> str | None:
    """The version of NVIDIA's kernel module."""
    found = re.search(r"Kernel Module(?: for \S+)? +(\d{1,4}(?:\.\d{1,4}){1,2})", kernel_text(tree, f"{_PROC}/version"))
    found = found or re.fullmatch(r"(\d{1,4}(?:\.\d{1,4}){1,2})", kernel_text(tree, "/sys/module/nvidia/version"))
    return found[1] if found else None


def module_kind(tree: Tree) -> KernelModule | None:
    """Whether the loaded module is NVIDIA's open or its proprietary one."""
    text = kernel_text(tree, f"{_PROC}/version")
    return "open" if "Open Kernel Module" in text else "proprietary" if "Kernel Module" in text else None


def module_cards(tree: Tree, *, responsive: bool) -> list[Card]:
    """The GPUs that the module drives. Their files are written by the driver, so a hung one is not asked for them."""
    cards = []
    for name in sorted(tree.entries(f"{_PROC}/gpus")):
        text = kernel_text(tree, f"{_PROC}/gpus/{name}/information") if responsive else ""
        fields = dict(re.findall(r"(?m)^([\w ]+):[ \t]*(\S.*)", text))
        model, minor = one_line(fields.get("Model", "")), fields.get("Device Minor", "").strip()
        uuid = fields.get("GPU UUID", "?").strip()
        # Old drivers number the folders, and give the address only inside.
        if address := bus_address(name) or bus_address(fields.get("Bus Location", "")):
            product = None if model in ("", "Unknown") else model
            number = int(minor) if re.fullmatch("[0-9]{1,3}", minor) else None
            cards.append(Card(address, name=product, uuid=None if "?" in uuid else uuid, minor=number))
    return cards


def in_container(tree: Tree, variables: Mapping[str, str]) -> bool:
    """Whether there are signs of Docker, Podman, Kubernetes, systemd-nspawn or Apptainer."""
    named = "container" in variables or "KUBERNETES_SERVICE_HOST" in variables
    return named or any(tree.stat(path) for path in _CONTAINER_FILES)


def device_minors(tree: Tree) -> set[int]:
    """The N of each `/dev/nvidiaN`."""
    return {int(found[1]) for name in tree.entries("/dev") if (found := re.fullmatch(r"nvidia([0-9]+)", name))}
