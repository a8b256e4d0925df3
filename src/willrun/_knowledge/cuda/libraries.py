"""The names of NVIDIA's libraries, and the wheels that hold them.

Source: the file lists of NVIDIA's wheels for CUDA 11 to 13 (December 2026); older names from general knowledge.
"""

import re

_DRIVER = re.compile(r"lib(?:cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so(?:\.[\d.]+)?|nvcuda\.dll|nvml\.dll")
# The start of a file name, to the wheel's name between `nvidia-` and any `-cu12`.
_WHEELS = {
    "cudart": "cuda-runtime",
    "cublas": "cublas",
    "nvblas": "cublas",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparseLt": "cusparselt",
    "cusparse": "cusparse",
    "cufile": "cufile",
    "cupti": "cuda-cupti",
    "nccl": "nccl",
    "nvrtc": "cuda-nvrtc",
    "nvJitLink": "nvjitlink",
    "nvToolsExt": "nvtx",
    "nvjpeg": "nvjpeg",
    "npp": "npp",
    "nvshmem": "nvshmem",
    "nvvm": None,
    "nvinfer": None,
    "nvonnxparser": None,
    "nvparsers": None,
    "cutensor": None,
    "nvgraph": None,
}
_FOLLOWS_RELEASE = ("cudart", "cublas", "nvrtc", "nvJitLink", "cupti", "nvjpeg", "npp")
"""Libraries whose number is the CUDA major. CUDA 13 ships libcufft.so.12 and libcurand.so.10."""


def is_driver_library(name: str) -> bool:
    """Whether a library comes with the NVIDIA driver, and not with a toolkit."""
    return _DRIVER.fullmatch(name) is not None


def toolkit_part(name: str) -> str | None:
    """The part of the toolkit that a library belongs to: `cublas` for `libcublasLt.so.12`. None if not NVIDIA's."""
    stem = name.removeprefix("lib")
    return next((part for part in _WHEELS if stem.startswith(part)), None)


def cuda_release_of(name: str) -> str | None:
    """The CUDA release that a library's name shows: `9.0` up to 10, and only the major from 11 on."""
    part, number = toolkit_part(name), re.search(r"\.so\.(\d{1,2})(\.\d)?", name)
    if part is None or number is None:
        return None
    major = int(number[1])
    if number[2] and major <= 10 and part not in ("cudnn", "nccl", "nvinfer"):
        return number[1] + number[2]
    return number[1] if part in _FOLLOWS_RELEASE and major >= 10 else None


def wheel_of(name: str, major: int) -> str | None:
    """The wheel with a library for one CUDA major. From 13 on, the toolkit's own parts have no suffix."""
    part = toolkit_part(name)
    wheel = _WHEELS.get(part or "")
    if wheel is None or major < 11:
        return None
    if major >= 13 and part not in ("cudnn", "nccl", "cusparseLt", "nvshmem"):
        return f"nvidia-{wheel}"
    return f"nvidia-{wheel}-cu{major}"
