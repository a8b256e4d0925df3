"""Intel's discrete GPUs, which frameworks call XPU. The graphics inside its processors are left out.

Source: include/drm/intel/pciids.h of Linux for Battlemage and Ponte Vecchio; the rest is general knowledge.
"""

import re

from willrun._model.gpu import Gpu

INTEL = 0x8086
_FAMILIES = {
    range(0x5690, 0x56C0): "Intel Arc A-series",
    range(0x56C0, 0x56C3): "Intel Data Center GPU Flex",
    range(0x0BD0, 0x0BE6): "Intel Data Center GPU Max",
    range(0xE202, 0xE224): "Intel Arc B-series",
}
_NAME = re.compile(
    r"(?i)(?:intel(?:\(r\))? )?"
    r"(arc(?:\(tm\))? (?:[ab]\d{3}m?|pro [ab]\d\dm?)|(?:data center gpu )?(?:max|flex) \d{3,4})"
    r"(?: graphics)?(?: \d+ ?gb)?"
)


def intel_gpu(device: int) -> Gpu | None:
    """The GPU with one of Intel's PCI device ids."""
    name = next((name for ids, name in _FAMILIES.items() if device in ids), None)
    return Gpu(vendor="intel", name=name, pci_id=f"{INTEL:04x}:{device:04x}") if name else None


def intel_gpu_named(text: str) -> Gpu | None:
    """The GPU for a name such as "Arc A770", or for `xpu`."""
    if text.lower() == "xpu":
        return Gpu(vendor="intel", name="Intel GPU")
    found = _NAME.fullmatch(text)
    return Gpu(vendor="intel", name=f"Intel {re.sub(r'(?i)[(]tm[)]', '', found[1]).title()}") if found else None
