"""Jetson boards, whose GPU is on no PCI bus and whose driver version says nothing about CUDA.

Both tables are model-labelled from general knowledge of NVIDIA's JetPack releases (2026-12).
"""

import re
from typing import NamedTuple

from willrun._machine.gpu.kernel import Card, kernel_text
from willrun._machine.gpu.sanitize import one_line
from willrun._tree import Tree

_CAPABILITY_OF_CHIP = {"124": (3, 2), "132": (3, 2), "210": (5, 3), "186": (6, 2), "194": (7, 2), "234": (8, 7),
                       "264": (11, 0)}  # fmt: skip
# By the major release of Linux for Tegra: the first revision that has each CUDA version.
_CUDA_OF_L4T = {
    21: {0: "6.5"},
    23: {0: "7.0"},
    24: {0: "7.0", 2: "8.0"},
    27: {0: "8.0"},
    28: {0: "8.0", 2: "9.0"},
    31: {0: "10.0"},
    32: {0: "10.0", 4: "10.2"},
    34: {0: "11.4"},
    35: {0: "11.4"},
    36: {0: "12.2", 4: "12.6"},
    38: {0: "13.0"},
}


class Jetson(NamedTuple):
    """The GPU of a Jetson board."""

    card: Card
    cuda: str | None
    """What its release of Linux for Tegra comes with."""


def find_jetson(tree: Tree) -> Jetson | None:
    """The board's GPU, if the tree is that of a Jetson."""
    release = kernel_text(tree, "/etc/nv_tegra_release")
    chips = re.findall(r"nvidia,tegra([0-9]+)", kernel_text(tree, "/proc/device-tree/compatible"))
    # Containers hide the device tree, and an image made for Jetson has the release file on any host.
    if not chips and not (release and kernel_text(tree, "/sys/devices/soc0/family") == "Tegra"):
        return None
    capability = next((_CAPABILITY_OF_CHIP[chip] for chip in chips if chip in _CAPABILITY_OF_CHIP), None)
    name = one_line(kernel_text(tree, "/proc/device-tree/model")) or "NVIDIA Jetson"
    cuda = None
    if found := re.search(r"R([0-9]{2}) \(release\), REVISION: ([0-9]{1,2})", release):
        revisions = _CUDA_OF_L4T.get(int(found[1]), {})
        cuda = revisions.get(max((first for first in revisions if first <= int(found[2])), default=0))
    return Jetson(Card(name=name, capability=capability), cuda)
