"""What a package opens when it first uses an NVIDIA GPU, and what it fails to open."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from willrun._model.environment import Package
from willrun._model.faults import Fault
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, Use


@dataclass(frozen=True, kw_only=True)
class BuiltWith:
    """The releases that a package was built with. Each may be only a major version, or empty if not known."""

    cuda: tuple[int, ...] = ()
    cudnn: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class GpuStart:
    """The loads that follow a package's import once it is put to work on the GPU."""

    package: Package
    code: FileRef
    """Its main GPU code, which the import may not load."""
    built_with: BuiltWith
    faults: tuple[Fault, ...] = ()
    """Each of these keeps it from the GPU."""
    partial_faults: tuple[Fault, ...] = ()
    """These stop only some operations."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The names that it asks the loader for, each with the file that serves: `libcudnn.so.8` for `libcudnn.so`."""
    cudnn: FileRef | None = None
    """The file with the kernels of the cuDNN that it gets."""
    is_complete: bool = True
    """False if it opens libraries whose names are not known."""

    @property
    def use(self) -> Use:
        """Its main GPU code, as a file that is loaded after the import."""
        return Use(file=self.code, root=self.code, reach=Reach.LATER)

    def file_for(self, name: str) -> str:
        """The name of the file that serves when it asks the loader for a library."""
        return self.libraries.get(name, name)
