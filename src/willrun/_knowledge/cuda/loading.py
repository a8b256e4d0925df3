"""What frameworks open when they first use an NVIDIA GPU on Linux, where their files do not show it.

A package without a row is judged by its files alone: its largest file of GPU code is opened, and cuBLAS and cuDNN are
looked for if that file names them. Each row says how it was found out.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from willrun._model.environment import Package, canonical
from willrun._model.versions import numbers


@dataclass(frozen=True, kw_only=True)
class Loading:
    """How one framework opens NVIDIA's libraries. A library is named by its stem: `cublas` for libcublas.so.12."""

    packages: str
    """A pattern of canonical distribution names."""
    before: tuple[int, ...] | None = None
    """The first release that the row does not hold for."""
    caller: str = "(?!)"
    """A pattern for the file that calls `dlopen`, whose search path counts. Otherwise it is the main GPU code."""
    needs: tuple[str, ...] = ()
    """Without one of these it does not use the GPU. What its files link is needed anyway."""
    wants: tuple[str, ...] = ()
    """Only some operations need these."""
    names: Literal["release", "strings", "unversioned"] = "release"
    """Where the file names come from: its CUDA release, the caller's strings, or the stem alone."""
    build_info: str = "(?!)"
    """A pattern for the Python file that states its CUDA and cuDNN versions."""
    finds_wheels: bool = False
    """Whether its Python code looks in NVIDIA's wheels before it asks the loader."""
    preloader: str | None = None
    """The function that a program can call to make it do so."""
    folders: tuple[str, ...] = ()
    """Where it looks after the loader has failed. They may name variables."""
    extras: str | None = None
    """The extras that install the libraries, in those releases that have them."""
    checks_cudnn: bool = False
    """Whether it refuses a cuDNN of an earlier minor version than it was built with."""
    without_cudnn: str | None = None
    """A requirement for the releases that need no cuDNN."""
    falls_back: bool = False
    """Whether it goes on with the CPU when a library is missing."""
    symptom: str | None = None


UNLISTED = Loading(packages="(?!)", wants=("cublas", "cudnn"), names="strings", finds_wheels=True)
# The log of its library loader over a stub driver, for 1.15.5 and for releases from 2.11 to 2.22.
_TENSORFLOW = Loading(
    packages="(tensorflow|tf-nightly)(-gpu|-base)?",
    caller=r"libtensorflow_framework\.so.*",
    needs=("cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cudnn"),
    build_info=r"/python/platform/build_info\.py",
    extras="and-cuda",
    checks_cudnn=True,
    falls_back=True,
    symptom='"Cannot dlopen some GPU libraries", and no GPU among its devices',
)
# The links of the CUDA provider, and onnxruntime/__init__.py, in 1.18, 1.19, 1.22 and 1.32.
_ONNX_RUNTIME = Loading(
    packages="onnxruntime-gpu",
    wants=("cudnn", "cufft"),
    preloader="preload_dlls",
    extras="cuda,cudnn",
    falls_back=True,
    symptom='"Failed to create CUDAExecutionProvider", and a session on the CPU',
)
_CUPY = r"cupy(-cuda\d+x?|-core)?"
_CUPY_WANTS = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse")
_ROWS = (
    replace(_TENSORFLOW, before=(2, 14), needs=(*_TENSORFLOW.needs, "curand")),
    _TENSORFLOW,
    # jax_plugins/xla_cuda12/__init__.py of 0.12.1. Older plugins reach the same wheels through their RPATH.
    Loading(
        packages=r"jax-cuda\d+-plugin",
        caller=r"_versions\.so",
        needs=("cudart", "cudnn", "cufft", "cupti", "cublas", "cusparse"),
        wants=("cusolver",),
        finds_wheels=True,
        extras="with-cuda",
        checks_cudnn=True,
        falls_back=True,
        symptom='"Jax plugin configuration error" or "Unable to load cuDNN. Is it installed?"',
    ),
    replace(_ONNX_RUNTIME, before=(1, 21), preloader=None),
    _ONNX_RUNTIME,
    # src/cuda/cublas_stub.cc and CHANGELOG.md of CTranslate2, and the wheels of 3.24, 4.4 and 4.9.
    Loading(
        packages="ctranslate2",
        needs=("cublas",),
        names="strings",
        without_cudnn="ctranslate2>=4.6.3",
        symptom='"Library libcublas.so is not found or cannot be loaded", or an abort that names a part of cuDNN',
    ),
    # The wheel of 13.6, which leaves the search to the loader.
    Loading(packages=_CUPY, before=(14,), needs=("nvrtc",), wants=_CUPY_WANTS),
    # The wheel of 14.3, and the order in which cuda-pathfinder 1.10 searches.
    Loading(
        packages=_CUPY,
        needs=("nvrtc",),
        wants=_CUPY_WANTS,
        finds_wheels=True,
        folders=("$CONDA_PREFIX/lib", "$CUDA_HOME/lib64", "$CUDA_PATH/lib64"),
        extras="ctk",
    ),
    # paddle/phi/backends/dynload/dynamic_loader.cc of Paddle, and the wheel of 2.6.2.
    Loading(
        packages="paddlepaddle-gpu",
        before=(3,),
        needs=("cudnn", "cublas"),
        wants=("cublasLt", "curand", "cusolver"),
        names="unversioned",
        build_info=r"/paddle/version(/__init__)?\.py",
        folders=("$FLAGS_cudnn_dir", "$FLAGS_cuda_dir", "/usr/local/cuda/lib64"),
        symptom='"The third-party dynamic library that Paddle depends on is not configured correctly"',
    ),
)
_GPU_ONLY = re.compile(r".*-(gpu|cuda\d*x?|cu\d+)(-.*)?|cupy(-core)?|pycuda|(pytorch-)?triton")


def loading_of(package: Package) -> Loading:
    """The row for a package's release."""
    name, version = canonical(package.name), numbers(package.version or "")
    rows = (row for row in _ROWS if re.fullmatch(row.packages, name))
    return next((row for row in rows if row.before is None or version < row.before), UNLISTED)


def is_only_for_gpus(package: Package) -> bool:
    """Whether a package has no other purpose than to use a GPU."""
    return _GPU_ONLY.fullmatch(canonical(package.name)) is not None
