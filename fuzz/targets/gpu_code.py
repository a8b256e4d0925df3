"""CUDA fat binaries, ROCm bundles, their compression, the CUDA runtime's version, and the driver's note."""

from pathlib import Path

from fuzz import gpu_samples
from fuzz.driving import each, image_of
from willrun._binary.gpu import gpu_needs
from willrun._binary.gpu.compat import compat_note
from willrun._binary.gpu.names import named_libraries


def seeds(scratch: Path) -> list[bytes]:
    return gpu_samples.libraries(scratch)


def run(data: bytes) -> None:
    image = image_of(data)
    each(lambda: gpu_needs(image), lambda: gpu_needs(image, everywhere=True))
    each(lambda: named_libraries(image), lambda: compat_note(image))
