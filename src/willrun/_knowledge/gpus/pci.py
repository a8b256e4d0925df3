"""Looks GPUs up in the two tables that are generated from pci.ids."""

from willrun._knowledge.tables import find_row, major_minor, split_list
from willrun._model.gpu import Gpu

NVIDIA = 0x10DE
# From Maxwell on, NVIDIA gives each chip whole blocks of ids.
FIRST_BLOCK = 0x1340
_BLOCK_SIZE = 0x40
# Below this id, a block without a known GPU holds none.
_FIRST_BLACKWELL = 0x2900
NOT_A_GPU = "-"
"""The target of a listed device that is not a GPU."""


def gpu_from_pci(vendor: int, device: int) -> Gpu | None:
    """The GPU with a PCI id. None for whatever cannot run CUDA or ROCm code, and for AMD ids that are not listed."""
    pci_id = f"{vendor:04x}:{device:04x}"
    if row := find_row("gpu_ids.tsv", pci_id):
        return None if row[1] == NOT_A_GPU else _gpu(row, pci_id)
    # A device that has dropped off the bus reads as all ones.
    if vendor != NVIDIA or not FIRST_BLOCK <= device < 0xFFFF:
        return None
    start = device - device % _BLOCK_SIZE
    block = (find_row("gpu_ids.tsv", f"10de:{other:04x}") for other in range(start, start + _BLOCK_SIZE))
    targets = {row[1] for row in block if row}
    if len(targets) == 1 and targets.isdisjoint({"", NOT_A_GPU}):
        return Gpu(capabilities=(major_minor(targets.pop()),), pci_id=pci_id)
    return Gpu(pci_id=pci_id) if device >= _FIRST_BLACKWELL or targets - {NOT_A_GPU} else None


def gpu_with_key(key: str) -> Gpu | None:
    """The product under a key of the table of names, such as `nvidia:gtx1080`."""
    row = find_row("gpu_names.tsv", key)
    return _gpu(row) if row else None


def _gpu(row: list[str], pci_id: str | None = None) -> Gpu:
    _, targets, datacenter, name = row
    if targets.startswith("gfx"):
        return Gpu(vendor="amd", name=name, gfx=targets, pci_id=pci_id)
    capabilities = tuple(map(major_minor, split_list(targets)))
    is_datacenter = datacenter == "yes" if datacenter else None
    return Gpu(name=name, capabilities=capabilities, pci_id=pci_id, datacenter=is_datacenter)
