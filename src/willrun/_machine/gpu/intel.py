"""Intel's GPUs, from the kernel's list of render nodes."""

import re

from willrun._knowledge.gpus.intel import INTEL, intel_gpu
from willrun._machine.gpu.kernel import kernel_text
from willrun._model.gpu import Gpu
from willrun._tree import Tree

_DRM = "/sys/class/drm"


def intel_gpus(tree: Tree) -> list[Gpu]:
    """The discrete ones."""
    folders = [f"{_DRM}/{name}/device" for name in sorted(tree.entries(_DRM)) if name.startswith("renderD")]
    ids = (kernel_text(tree, f"{each}/device") for each in folders if kernel_text(tree, f"{each}/vendor") == hex(INTEL))
    return [gpu for device in ids if re.fullmatch(r"0x[0-9a-f]{4}", device) and (gpu := intel_gpu(int(device, 16)))]
