"""GPUs by PCI id."""

from willrun._knowledge.gpus.tables import gpu_of, pair, row
from willrun._model.gpu import Gpu

NVIDIA = 0x10DE
# From Maxwell on, NVIDIA gives each chip whole blocks of ids.
FIRST_BLOCK = 0x1340
_BLOCK = 0x40
# Blackwell's first id. Below it, a block without a known GPU holds none.
_STILL_GROWING = 0x2900


def gpu_from_pci(vendor: int, device: int) -> Gpu | None:
    """None for whatever cannot run CUDA or ROCm code, and for AMD ids that are not listed."""
    pci_id = f"{vendor:04x}:{device:04x}"
    if cells := row("ids", pci_id):
        return None if cells[0] == "-" else gpu_of(cells, pci_id)
    # A device that has dropped off the bus reads as all ones.
    if vendor != NVIDIA or not FIRST_BLOCK <= device < 0xFFFF:
        return None
    start = device - device % _BLOCK
    neighbours = {cells[0] for other in range(start, start + _BLOCK) if (cells := row("ids", f"10de:{other:04x}"))}
    if len(neighbours) == 1 and neighbours.isdisjoint({"", "-"}):
        return Gpu(capabilities=(pair(neighbours.pop()),), pci_id=pci_id)
    return Gpu(pci_id=pci_id) if device >= _STILL_GROWING or neighbours - {"-"} else None
