"""The names of NVIDIA's libraries, and the wheels that hold them.

Source: the file lists of NVIDIA's wheels for CUDA 11 to 13 (December 2026); older names from general knowledge.
"""

import re

from willrun._model.versions import dotted, numbers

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
_NUMBERS = {
    "cudart": {11: "11.0", 12: "12", 13: "13"},
    "cublas": {11: "11", 12: "12", 13: "13"},
    "cublasLt": {11: "11", 12: "12", 13: "13"},
    "cufft": {11: "10", 12: "11", 13: "12"},
    "curand": {11: "10", 12: "10", 13: "10"},
    "cusolver": {11: "11", 12: "11", 13: "12"},
    "cusparse": {11: "11", 12: "12", 13: "12"},
    "nvrtc": {11: "11.2", 12: "12", 13: "13"},
    "cupti": {11: "11.8", 12: "12", 13: "13"},
}
"""What follows `.so.` in the name of each of the toolkit's libraries, by CUDA major."""
_EARLY_NUMBERS = {("cusolver", "11.0"): "10", ("nvrtc", "11.0"): "11.0", ("nvrtc", "11.1"): "11.1"}
_OPTIONAL = ("nccl", "nvshmem", "nvinfer", "nvonnxparser", "nvparsers", "cutensor", "cusparseLt", "cufile")
"""The parts for several GPUs, for TensorRT and for special kernels. Frameworks use one GPU without them."""
_NOT_IN_TOOLKIT = ("cudnn", "nccl", "cusparseLt", "nvshmem")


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


def is_optional_library(name: str) -> bool:
    """Whether a library is one of NVIDIA's that only a special feature needs."""
    return toolkit_part(name) in _OPTIONAL


def toolkit_library(stem: str, cuda: tuple[int, ...]) -> str | None:
    """A library's file name in a CUDA release: `libcufft.so.11` for `cufft` in 12. None if none is known."""
    if not cuda or stem not in _NUMBERS:
        return None
    release = (*cuda, 0)[:2]
    if release >= (11, 0):
        number = _EARLY_NUMBERS.get((stem, dotted(cuda[:2]))) or _NUMBERS[stem].get(cuda[0])
    elif release >= (10, 1) and stem not in ("cudart", "nvrtc", "cupti"):
        number = "10"
    else:
        number = None if stem == "cublasLt" else f"{release[0]}.{release[1]}"
    return number and f"lib{stem}.so.{number}"


def is_in_toolkit(name: str, cuda: tuple[int, ...]) -> bool:
    """Whether the toolkit of a CUDA release has a library of this name, with its version or as a link without."""
    stem, _, number = name.removeprefix("lib").partition(".so")
    own = toolkit_library(stem, cuda)
    if own and (name == own or not number):
        return True
    release = numbers(cuda_release_of(name) or "")
    return bool(release) and cuda[: len(release)] == release


def wheel_of(name: str, major: int) -> str | None:
    """The wheel with a library for one CUDA major. From 13 on, the toolkit's own parts have no suffix."""
    part = toolkit_part(name)
    wheel = _WHEELS.get(part or "")
    if wheel is None or major < 11:
        return None
    if major >= 13 and part not in _NOT_IN_TOOLKIT:
        return f"nvidia-{wheel}"
    return f"nvidia-{wheel}-cu{major}"


def wheel_folder(name: str, major: int) -> str:
    """Where that wheel puts the library, below site-packages."""
    part = toolkit_part(name) or ""
    is_shared = major >= 13 and part not in _NOT_IN_TOOLKIT
    return f"nvidia/cu{major}/lib" if is_shared else f"nvidia/{(_WHEELS.get(part) or part).replace('-', '_')}/lib"


def conda_package_of(name: str, cuda: tuple[int, ...]) -> str:
    """conda-forge's package with a library. Before CUDA 12, one package holds the whole toolkit."""
    part = toolkit_part(name) or ""
    if part in ("cudnn", "nccl"):
        return part
    if cuda < (12,):
        return "cudatoolkit"
    return f"cuda-{part}" if part in ("cudart", "nvrtc", "cupti") else f"lib{part.lower()}"
