"""One read-only view of files, over the host, another root, a wheel or a container image.

Nothing above this package opens a target's path. Paths are absolute, with forward slashes.
"""

from willrun._tree.base import Blob, BytesBlob, Kind, Origin, Stat, Tree
from willrun._tree.host import HostTree, RootTree
from willrun._tree.mounted import MountedTree

__all__ = ["Blob", "BytesBlob", "HostTree", "Kind", "MountedTree", "Origin", "RootTree", "Stat", "Tree"]
