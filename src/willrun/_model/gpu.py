"""GPUs, their driver and toolkit, and the code that is built for them. `None` always means "not known"."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Capability = tuple[int, int]
"""NVIDIA's compute capability: (6, 1)."""
Vendor = Literal["nvidia", "amd", "intel"]
GpuPlatform = Literal["CUDA", "ROCm", "XPU"]
PLATFORMS: dict[Vendor, GpuPlatform] = {"nvidia": "CUDA", "amd": "ROCm", "intel": "XPU"}


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """One graphics card."""

    vendor: Vendor = "nvidia"
    name: str | None = None
    capabilities: tuple[Capability, ...] = ()
    """One; several when the name was sold with unlike chips; none for other vendors, or a card past the tables."""
    gfx: str | None = None
    """AMD's target, with any features: `gfx1030`, `gfx90a:xnack-`."""
    pci_id: str | None = None
    """`10de:1b06`."""
    datacenter: bool | None = None
    """Whether NVIDIA supports forward compatibility on it."""
    visible: bool = True
    """False when `CUDA_VISIBLE_DEVICES` or the like hides it."""
    forbidden: bool = False
    """Whether the user lacks permission for its device files. Probed only for AMD's."""
    bus_order: int | None = field(default=None, compare=False, repr=False)
    """Its number under `CUDA_DEVICE_ORDER=PCI_BUS_ID`. Only the probe knows it, and it is never saved."""


KernelModule = Literal["open", "proprietary"]
StartFailure = Literal["no-fabric", "repeated-device"]
"""The fabric manager is not running; or `CUDA_VISIBLE_DEVICES` names a GPU twice, which leaves none."""
DriverState = Literal["working", "absent", "no-library", "no-module", "mismatch", "stub", "failed", "hung"]
"""
- `absent`: neither library nor kernel module.
- `no-library`: a kernel module but no `libcuda`, as in a container that was not given the GPU.
- `no-module`: `libcuda` but no kernel module or device.
- `mismatch`: `libcuda` and the kernel module are of releases that do not work together.
- `stub`: the `libcuda` that would load is the toolkit's link-time stub.
- `failed`: it would not initialise; `detail` has its error.
- `hung`: it did not answer in time, so nothing can be said.
"""


@dataclass(frozen=True, kw_only=True)
class Driver:
    """NVIDIA's driver."""

    state: DriverState = "working"
    version: str | None = None
    """Of the `libcuda` that would load: `535.183.01`."""
    kernel_version: str | None = None
    cuda: str | None = None
    """The newest CUDA that it reports: `12.2`."""
    numbering: Literal["linux", "windows", "tegra"] = "linux"
    """WSL 2 has Windows numbers. Jetson's say nothing about CUDA."""
    library: str | None = None
    """The path of that `libcuda`, with the home folder as `~`."""
    compat: bool = False
    """Whether that is a forward-compatibility copy over an older kernel module."""
    detail: str | None = None
    failure: StartFailure | None = None
    """Why it `failed`, where that is known."""
    module: KernelModule | None = None


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    """A CUDA toolkit, as used for compiling."""

    version: str
    """`12.4`."""
    path: str | None = None
    """With the home folder as `~`."""


class GpuTarget(NamedTuple):
    """What one entry of a fat binary is built for."""

    kind: Literal["sass", "ptx"]
    number: int
    """75, 90, 120."""
    suffix: str = ""
    """`a` for that GPU only, `f` for its family."""

    @property
    def capability(self) -> Capability:
        return divmod(self.number, 10)

    def __str__(self) -> str:
        return f"{'sm' if self.kind == 'sass' else 'compute'}_{self.number}{self.suffix}"


@dataclass(frozen=True, kw_only=True)
class CodeGroup:
    """The containers of a file that share a section and a set of targets. A container is about one source file."""

    section: Literal["loadable", "relocatable", "other"]
    targets: frozenset[GpuTarget]
    count: int = 1
    size: int = 0
    """Bytes in the file."""
    stub: bool = False
    """Whether they hold no kernels, like the one that an nvcc link adds."""
    ptx_version: tuple[int, int] | None = None
    """The highest PTX ISA version among them."""
    zstd: bool = False


@dataclass(frozen=True, kw_only=True)
class GpuNeeds:
    """What one file asks of a GPU and its driver."""

    groups: tuple[CodeGroup, ...] = ()
    runtime: str | None = None
    """The CUDA runtime that it links or holds: `12.8`, or only `12` where no more can be told."""
    static_runtime: bool = False
    gfx: tuple[str, ...] = ()
    """ROCm targets, with their features."""
    rocm: str | None = None
    """The major version of the HIP runtime that it links."""

    def __bool__(self) -> bool:
        return bool(self.groups or self.runtime or self.static_runtime or self.gfx or self.rocm)
