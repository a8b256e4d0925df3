"""Where else a release is published: under another name, or on PyTorch's own indexes."""

import re
from typing import Literal, NamedTuple

from willrun._knowledge.tables import read_table, split_list
from willrun._model.environment import canonical
from willrun._model.gpu import Vendor
from willrun._model.versions import numbers

Reason = Literal["cpu", "library", "no-gpu", "cuda", "history"]

TORCH_PACKAGES = ("torch", "torchvision", "torchaudio")
# The CUDA builds of torch, from each release on. Source: pytorch.org/get-started/previous-versions for 2.5, 2.6 and
# 2.9 (read December 2026), and torch/cuda/__init__.py of 2.13 and 2.16; the other rows are from general knowledge.
# Later releases are taken to follow the last row.
_TORCH_BACKENDS = {
    (1, 12): ("cu102", "cu113", "cu116"),
    (1, 13): ("cu116", "cu117"),
    (2, 0): ("cu117", "cu118"),
    (2, 1): ("cu118", "cu121"),
    (2, 4): ("cu118", "cu121", "cu124"),
    (2, 6): ("cu118", "cu124", "cu126"),
    (2, 7): ("cu118", "cu126", "cu128"),
    (2, 8): ("cu126", "cu128", "cu129"),
    (2, 9): ("cu126", "cu128", "cu130"),
    (2, 13): ("cu126", "cu130", "cu132"),
}
# The newest ROCm build, likewise. The same page gave the rows for 1.13, 2.6 and 2.9.
_TORCH_ROCM = {
    (1, 13): "5.2", (2, 0): "5.4.2", (2, 1): "5.6", (2, 2): "5.7", (2, 3): "6.0", (2, 4): "6.1", (2, 5): "6.2",
    (2, 6): "6.2.4", (2, 7): "6.3", (2, 8): "6.4", (2, 10): "7.1", (2, 11): "7.2",
}  # fmt: skip


class GpuPackage(NamedTuple):
    """A row of `gpu_builds.tsv`."""

    cuda: tuple[int, ...]
    requirement: str
    folders: tuple[str, ...]
    cmake: str


def other_builds(package: str, reason: Reason) -> list[str]:
    """The builds that may replace a package for this reason, as names with any extra, in the order to try them."""
    name = canonical(package)
    rows = read_table("other_builds.tsv")
    builds = [build for pattern, build, when in rows if reason in split_list(when) and re.fullmatch(pattern, name)]
    return [build for build in builds if build != name]


def torch_backends(release: tuple[int, ...]) -> dict[str, tuple[int, int]]:
    """Each index that has a release of torch, with its CUDA version. Oldest first."""
    rows = [names for first, names in _TORCH_BACKENDS.items() if first <= release]
    return {name: (int(name[2:-1]), int(name[-1])) for name in (rows[-1] if rows else ())}


def torch_rocm_backend(release: tuple[int, ...]) -> str | None:
    """The index with the newest ROCm build of a release of torch."""
    return next((f"rocm{rocm}" for first, rocm in reversed(_TORCH_ROCM.items()) if first <= release), None)


def gpu_packages(name: str, release: tuple[int, ...], vendor: Vendor) -> list[GpuPackage]:
    """What would give a release of a package support for a vendor's GPUs, the newest CUDA first."""
    return [
        GpuPackage(numbers(cuda), requirement, split_list(folders), cmake)
        for pattern, first, before, own, cuda, requirement, folders, cmake in read_table("gpu_builds.tsv")
        if own == vendor and re.fullmatch(pattern, name) and release >= numbers(first)
        if not before or release < numbers(before)
    ]
