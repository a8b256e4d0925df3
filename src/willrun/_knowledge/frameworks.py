"""How each GPU framework is built for a card, made to use the CPU, and what it compiles at run time.

Source: general knowledge of each project's build instructions (December 2026). In settings, `{dotted}` stands for a
compute capability such as 6.1, and `{number}` for 61.
"""

import re
from dataclasses import dataclass
from typing import Literal

from willrun._model.steps import Run, SetVariable


@dataclass(frozen=True, kw_only=True)
class Compiler:
    """What a package compiles GPU code with while it runs."""

    tool: Literal["nvcc", "nvrtc", "nvvm", "ptxas"]
    """nvcc and NVVM are the machine's toolkit's. NVRTC is the one that the package links; ptxas is bundled."""
    essential: bool
    """Whether the package cannot use the GPU without it."""
    default_target_until: tuple[int, ...] | None = None
    """Releases before this one compile their core without naming a target."""
    nvrtc_from: tuple[int, ...] | None = None
    """From this release on it uses the toolkit's NVRTC in place of nvcc, and so no host compiler."""
    builds_extensions: bool = False
    """Whether it also compiles Python extensions, with the system's C compiler and the interpreter's headers."""

    def uses_nvrtc(self, release: tuple[int, ...]) -> bool:
        return self.nvrtc_from is not None and release >= self.nvrtc_from


@dataclass(frozen=True, kw_only=True)
class Cache:
    """Where a package keeps what it compiled."""

    variable: str
    pattern: str
    """Finds the folder in that variable."""
    folder: str
    """The default, below the home folder."""
    for_python: str
    """Matches the subfolders for a Python `{major}`, `{minor}`."""


@dataclass(frozen=True, kw_only=True)
class Framework:
    """What advice needs to know about one GPU framework."""

    name: str
    packages: str
    """A pattern of canonical distribution names."""
    libraries: str = "(?!)"
    """A pattern of the libraries that it, and code built on it, link."""
    target: str = "Set CMake's -DCMAKE_CUDA_ARCHITECTURES={number}, or nvcc's -arch=sm_{number}."
    target_steps: tuple[SetVariable | Run, ...] = ()
    on_cpu: str = "Hide the GPU, so that it falls back to the CPU if it can."
    on_cpu_steps: tuple[SetVariable, ...] = (SetVariable("CUDA_VISIBLE_DEVICES", ""),)
    gpu_build: str | None = None
    """How to get GPU support, for a framework whose CPU build has the same import name."""
    plugins: str = "(?!)"
    """A pattern of the distributions that bring its GPU code."""
    backend: str | None = None
    """The package through which it uses the GPU, in the releases that compile with NVRTC."""
    other_backends: str = "(?!)"
    """A pattern of its libraries that drive any vendor's GPU, such as through Vulkan."""
    survives_old_driver: bool = False
    """Whether it works on the CPU, with at most a warning, when the driver is too old for it."""
    compiler: Compiler | None = None
    cache: Cache | None = None


OTHER = Framework(name="", packages="(?!)")
FRAMEWORKS = (
    Framework(
        name="PyTorch",
        packages="(py)?torch",
        libraries=r"lib(c10|torch)(_\w+)?\.so",
        target="Set TORCH_CUDA_ARCH_LIST.",
        target_steps=(SetVariable("TORCH_CUDA_ARCH_LIST", "{dotted}"),),
        on_cpu='Use device="cpu", or hide the GPU.',
        gpu_build="Install torch's build for your GPU, for instance with uv's --torch-backend=auto.",
        plugins="libtorch",
        cache=Cache(
            variable="TORCH_EXTENSIONS_DIR",
            pattern="(.+)",
            folder=".cache/torch_extensions",
            for_python="py{major}{minor}t?_.*",
        ),
    ),
    Framework(
        name="TensorFlow",
        packages="(tensorflow|tf-nightly)(-cpu|-gpu|-base|-intel|-rocm)?",
        libraries=r"libtensorflow_\w+\.so.*",
        target="Set the compute capability for ./configure.",
        target_steps=(
            SetVariable("TF_CUDA_COMPUTE_CAPABILITIES", "{dotted}"),
            SetVariable("HERMETIC_CUDA_COMPUTE_CAPABILITIES", "{dotted}"),
        ),
        on_cpu_steps=(SetVariable("CUDA_VISIBLE_DEVICES", "-1"),),
        gpu_build='Install "tensorflow[and-cuda]" (tensorflow-gpu for 1.x).',
        plugins="libtensorflow(-cc)?|intel-extension-for-tensorflow.*",
    ),
    Framework(
        name="JAX",
        packages=r"jaxlib|jax-cuda\d+-\w+",
        target="Pass --cuda_compute_capabilities=sm_{number} to build/build.py.",
        on_cpu="Set JAX's platform.",
        on_cpu_steps=(SetVariable("JAX_PLATFORMS", "cpu"),),
        gpu_build='Install JAX with its CUDA extra, such as "jax[cuda12]".',
        plugins=r"jax-(cuda|rocm)\d+-\w+|intel-extension-for-openxla",
    ),
    Framework(
        name="Theano",
        packages="theano",
        target="Set nvcc.flags, and clear the compile cache, which holds code for the old target.",
        target_steps=(
            SetVariable("THEANO_FLAGS", "nvcc.flags=-arch=sm_{number}", adds="option"),
            Run(("theano-cache", "purge")),
        ),
        on_cpu="Set Theano's device.",
        on_cpu_steps=(SetVariable("THEANO_FLAGS", "device=cpu", adds="option"),),
        backend="pygpu",
        compiler=Compiler(
            tool="nvcc", essential=True, default_target_until=(0, 10), nvrtc_from=(0, 10), builds_extensions=True
        ),
        cache=Cache(
            variable="THEANO_FLAGS",
            pattern=r"(?:^|,)\s*base_compiledir=([^,]+)",
            folder=".theano",
            for_python=r"compiledir_.*-{major}\.{minor}\.[^-]+-\d+",
        ),
    ),
    Framework(
        name="Caffe",
        packages="caffe(-gpu)?",
        libraries=r"libcaffe(-nv)?\.so.*",
        target="In Makefile.config: CUDA_ARCH := -gencode arch=compute_{number},code=sm_{number}. Then `make clean`.",
        on_cpu="Call caffe.set_mode_cpu(), set solver_mode: CPU, or build with CPU_ONLY := 1.",
        on_cpu_steps=(),
        gpu_build="Build it again without CPU_ONLY in Makefile.config.",
    ),
    Framework(
        name="Kaldi",
        packages="kaldi",
        libraries=r"libkaldi-[\w-]+\.so.*",
        target="Configure it for this card, then `make clean`.",
        target_steps=(Run(("./configure", "--cuda-arch=-gencode arch=compute_{number},code=sm_{number}")),),
        on_cpu="Pass --use-gpu=no, or configure with --use-cuda=no.",
        on_cpu_steps=(),
    ),
    Framework(
        name="MXNet",
        packages=r"mxnet(-cu\d+)?(-?mkl)?",
        libraries=r"libmxnet\.so",
        target="Set CMake's -DMXNET_CUDA_ARCH={dotted}.",
        on_cpu="Use ctx=mx.cpu().",
        on_cpu_steps=(),
        gpu_build="Install the mxnet-cu package for your CUDA version.",
    ),
    Framework(
        name="Paddle",
        packages="paddlepaddle(-gpu)?",
        target="Set CMake's -DCUDA_ARCH_NAME=Manual -DCUDA_ARCH_BIN={number}.",
        on_cpu='Call paddle.set_device("cpu"), or hide the GPU.',
        gpu_build="Install paddlepaddle-gpu in place of paddlepaddle.",
    ),
    Framework(
        name="ONNX Runtime",
        packages="onnxruntime(-gpu)?",
        target="Pass --cmake_extra_defines CMAKE_CUDA_ARCHITECTURES={number} to build.sh.",
        on_cpu='Pass providers=["CPUExecutionProvider"].',
        on_cpu_steps=(),
        gpu_build="Uninstall onnxruntime and install onnxruntime-gpu.",
    ),
    Framework(
        name="llama.cpp",
        packages="llama-cpp(-python)?",
        libraries=r"libggml[\w-]*\.so.*",
        target="Set CMake's architectures.",
        target_steps=(SetVariable("CMAKE_ARGS", "-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES={number}"),),
        gpu_build='Build it again with CMAKE_ARGS="-DGGML_CUDA=on".',
        plugins="llama-cpp",
        other_backends=r"libggml-(vulkan|opencl|metal)\..*",
    ),
    Framework(
        name="CTranslate2",
        packages="ctranslate2",
        target="Set CMake's -DCUDA_ARCH_LIST={dotted}.",
        on_cpu='Pass device="cpu".',
        on_cpu_steps=(),
        gpu_build="Build it with CMake's -DWITH_CUDA=ON.",
        survives_old_driver=True,
    ),
    Framework(
        name="XGBoost",
        packages=r"(py-)?xgboost(-cpu|-cu\d+)?",
        on_cpu='Pass device="cpu".',
        on_cpu_steps=(),
        gpu_build="Install xgboost in place of xgboost-cpu.",
        plugins="libxgboost",
        survives_old_driver=True,
    ),
    Framework(
        name="OpenCV",
        packages="(lib|py-)?opencv(-contrib)?(-python)?(-headless)?",
        target="Set CMake's -DCUDA_ARCH_BIN={dotted}.",
        on_cpu="Use the functions outside cv::cuda.",
        on_cpu_steps=(),
    ),
    Framework(
        name="CuPy",
        packages=r"cupy(-cuda\d+x?|-core)?",
        target="Set the target for CuPy's build.",
        target_steps=(SetVariable("CUPY_NVCC_GENERATE_CODE", "arch=compute_{number},code=sm_{number}"),),
        on_cpu="Use NumPy, which has the same functions.",
        on_cpu_steps=(),
        compiler=Compiler(tool="nvrtc", essential=True),
    ),
    Framework(
        name="PyCUDA",
        packages="pycuda",
        on_cpu="That takes other code, such as NumPy's: PyCUDA itself has no CPU mode.",
        on_cpu_steps=(),
        compiler=Compiler(tool="nvcc", essential=True),
    ),
    Framework(
        name="Numba",
        packages="numba(-cuda)?",
        on_cpu="Use Numba's simulator, or @njit.",
        on_cpu_steps=(SetVariable("NUMBA_ENABLE_CUDASIM", "1"),),
        compiler=Compiler(tool="nvvm", essential=False),
    ),
    Framework(
        name="Triton",
        packages="(pytorch-)?triton",
        on_cpu="Do without torch.compile, or use Triton's interpreter.",
        on_cpu_steps=(SetVariable("TRITON_INTERPRET", "1"),),
        compiler=Compiler(tool="ptxas", essential=False, builds_extensions=True),
    ),
    Framework(name="DeepSpeed", packages="deepspeed", compiler=Compiler(tool="nvcc", essential=False)),
)
ON_CPU_BY_CHOICE = {"faster-whisper": "onnxruntime"}
"""Packages with a framework that they run on the CPU whatever its build. From vad.py of faster-whisper 1.2."""


def framework_of(package: str | None, libraries: tuple[str, ...] = ()) -> Framework:
    """The framework of some code, by its canonical package name, or else by what its code links."""
    for row in FRAMEWORKS:
        if package and re.fullmatch(row.packages, package):
            return row
    return next((row for row in FRAMEWORKS if any(re.fullmatch(row.libraries, name) for name in libraries)), OTHER)
