"""What is known about GPUs: their names, PCI ids and limits. docs/gpu-tables.md describes the tables."""

from willrun._knowledge.gpus.limits import Limits, limits
from willrun._knowledge.gpus.names import lookup_gpu
from willrun._knowledge.gpus.pci import gpu_from_pci
from willrun._knowledge.gpus.prose import find_gpus

__all__ = ["Limits", "find_gpus", "gpu_from_pci", "limits", "lookup_gpu"]
