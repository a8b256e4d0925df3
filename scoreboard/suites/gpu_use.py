"""Will a framework find the libraries that it opens on the GPU, and does it after the first fix is pasted?

The oracle is the framework's own loader, over a stub driver that reports a card. The host must lack cuBLAS and cuDNN.
"""

import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scoreboard.cache import Cache
from scoreboard.environment import Environment, Recipe
from scoreboard.product import ask_for_report, willrun
from scoreboard.suite import CASE_LISTS, Score, Suite, Target
from scoreboard.suites.drivers import unpacked_driver
from scoreboard.tools import Command, build_step, last_words, require

# Each makes a framework open its libraries. The CUDA runtime goes no further over the stub, so its errors do not count.
_FIRST_USE = {
    "tensorflow": "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
    "onnxruntime": """
import onnxruntime, onnxruntime.datasets
try:
    onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"), providers=["CUDAExecutionProvider"])
except RuntimeError as error:
    assert "CUDA failure" in str(error)
""",
    "ctranslate2": """
import ctypes, ctranslate2, pathlib
for path in sorted(pathlib.Path(ctranslate2.__path__[0] + ".libs").glob("libc[tu]*")):
    call = "cudnnCreate" if "cudnn" in path.name else "cublasCreate_v2"
    getattr(ctypes.CDLL(str(path)), call)(ctypes.byref(ctypes.c_void_p()))
    if "cudnn" in path.name:
        ctypes.CDLL(str(path)).cudnnCreateConvolutionDescriptor(ctypes.byref(ctypes.c_void_p()))
""",
    "jax": """
import jax_plugins.xla_cuda12 as plugin
plugin._load_nvidia_libraries()
from jax_cuda12_plugin import _versions
for part in ("cudnn", "cufft", "cupti", "cublas", "cusparse"):
    getattr(_versions, part + "_get_version")()
""",
    "cupy": """
import cupy
from cupy_backends.cuda.libs import cublas, curand, cusolver, cusparse, nvrtc
nvrtc.getVersion()
""",
    "faiss": "import faiss; faiss.StandardGpuResources",
    "paddle": "import paddle; assert paddle.base.core.cudnn_version() > 0",
    "torch": """
import ctypes, torch
assert torch._C._cudnn.getVersionInt()
ctypes.CDLL("libcudnn.so.9").cudnnCreateConvolutionDescriptor(ctypes.byref(ctypes.c_void_p()))
""",
}
_DRIVER_CALL = re.compile(r"\bcu[A-Z]\w+")
_NOT_LOADED = re.compile(r".*(?:cannot open shared object file|Failed to load library).*")


@dataclass(frozen=True)
class GpuUseCase:
    id: str
    environment: Environment
    framework: str
    driver: str
    missing: Sequence[str] = ()
    """Libraries that the report must name. Empty for a healthy environment."""

    @property
    def expected(self) -> str:
        return "broken, then mended" if self.missing else "healthy"

    def build(self) -> None:
        self.environment.build()

    def commands(self) -> list[Command]:
        return [self._check(self.environment.venv)]

    def _check(self, venv: Path) -> Command:
        return willrun("check", venv, "--gpu", "T4", "--driver", self.driver, "--cuda", "none", "--require-gpu")

    def _failure(self, venv: Path, scratch: Path, before: str = ":") -> str | None:
        """What the framework says if it does not find a library, in a shell that has run a command."""
        first_use = shlex.join((str(venv / "bin/python"), "-B", "-c", _FIRST_USE[self.framework]))
        variables = {"LD_LIBRARY_PATH": str(_stub_driver(venv, scratch, self.environment.cache))}
        done = Command(["sh", "-c", f"{before} && {first_use}"], variables).run(scratch)
        said = _NOT_LOADED.search(done.stdout + done.stderr) if self.framework == "onnxruntime" else None
        return last_words(done) if done.returncode else said[0][-160:] if said else None

    def measure(self) -> str | None:
        with tempfile.TemporaryDirectory() as scratch:
            failure = self._failure(self.environment.venv, Path(scratch))
        return None if bool(failure) == bool(self.missing) else failure or "it finds its libraries"

    def score(self) -> Score:
        if not self.missing:
            complaint = _complaint(self._check(self.environment.venv))
            return Score(not complaint, "alarm" if complaint else "healthy", complaint, false_alarm=bool(complaint))
        with tempfile.TemporaryDirectory(dir=self.environment.cache.path) as scratch:
            venv = self.environment.copy_venv(scratch)
            answer, report = ask_for_report(self._check(venv))
            if answer.status != 1 or not all(name in answer.summary for name in self.missing):
                return Score(False, str(answer), answer.summary)
            fix = report["findings"][0]["fixes"][0]["command"] or "false"
            complaint = _complaint(Command(["sh", "-c", f"{{ {fix}; }} >&2 && {self._check(venv)}"]))
            # Pasting it again sets its variables in the framework's shell.
            failure = self._failure(venv, Path(scratch), fix) or complaint
        return Score(not failure, "still broken" if failure else self.expected, failure or "")


def _complaint(check: Command) -> str:
    """The first error or warning, or else that no framework is said to use the GPU."""
    _, report = ask_for_report(check)
    said = [each["summary"] for each in report["findings"] if each["severity"] != "note"]
    outcomes = {each["outcome"] for each in report["gpu_use"]}
    return said[0] if said else "" if outcomes == {"gpu"} else f"the outcomes are {sorted(outcomes)}"


def _stub_driver(venv: Path, folder: Path, cache: Cache) -> Path:
    """Build the stub. Each further function of a real driver, or that ONNX Runtime links, is there and fails."""
    source = (CASE_LISTS / "gpu-use/libcuda.c").read_text()
    libraries = (*unpacked_driver("libcuda1", cache).rglob("libcuda.so.*.*"), *venv.rglob("*_providers_cuda.so"))
    listed = Command([require("nm"), "-D", *libraries]).run().stdout
    names = set(_DRIVER_CALL.findall(listed)) - set(_DRIVER_CALL.findall(source))
    source += "".join(f"int {name}(void) {{ return NOT_SUPPORTED; }}\n" for name in sorted(names))
    (folder / "libcuda.c").write_text(source)
    build_step(
        "gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", folder / "libcuda.c"
    )
    return folder


def parse(row: dict[str, Any], cache: Cache) -> GpuUseCase:
    return GpuUseCase(environment=Environment(row["id"], Recipe.take_from(row), cache), **row)


def targets(scored: Sequence[tuple[GpuUseCase, Score]]) -> list[Target]:
    broken = [score.right for case, score in scored if case.missing]
    healthy = [score.right for case, score in scored if not case.missing]
    return [
        Target("The libraries are named, and the first fix supplies them", sum(broken), len(broken)),
        Target("A healthy environment gets no error or warning", sum(healthy), len(healthy)),
    ]


SUITE = Suite("gpu-use", parse, targets)
