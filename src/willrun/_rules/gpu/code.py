"""GPU code as the rules see it, whether it was read from a file or named in a log."""

from dataclasses import dataclass

from willrun._knowledge.frameworks import Framework, framework_of
from willrun._model.environment import canonical
from willrun._model.findings import Severity
from willrun._model.gpu import GpuTarget
from willrun._model.usage import Use


@dataclass(frozen=True, kw_only=True)
class GpuBuild:
    """The GPU code of one file. What is not known is empty."""

    use: Use
    severity: Severity = "error"
    """Of a fault in it: an error for a package's main code, less for its other parts."""
    targets: frozenset[GpuTarget] = frozenset()
    """What its ordinary kernels are built for."""
    rare_targets: frozenset[GpuTarget] = frozenset()
    """What only some of its kernels are built for."""
    ptx_version: tuple[int, ...] | None = None
    zstd: bool = False
    runtime: tuple[int, ...] = ()
    """The CUDA version; possibly only its major."""
    gfx: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """What it links, which tells what it was built with."""
    cached: bool = False
    """Whether it was compiled on this machine, into a cache."""

    @property
    def framework(self) -> Framework:
        """The framework that it is part of, or is built on."""
        package = self.use.package
        return framework_of(canonical(package.name) if package else None, (self.use.file.base, *self.libraries))

    @property
    def name(self) -> str:
        """What advice calls it."""
        return self.use.package.name if self.use.package and not self.cached else self.use.file.base or "it"
