"""CUDA fat binaries, ROCm bundles, their compression, and the reader of the CUDA runtime's version."""

from pathlib import Path

from fuzz import gpu_samples
from fuzz.driving import each, image_of
from willrun._binary.gpu import gpu_needs


def seeds(scratch: Path) -> list[bytes]:
    return gpu_samples.libraries(scratch)


def run(data: bytes) -> None:
    image = image_of(data)
    each(lambda: gpu_needs(image), lambda: gpu_needs(image, everywhere=True))
