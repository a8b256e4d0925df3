"""The folder in which the manual's examples run.

Its active `.venv` has fastmath 2.0, which needs AVX as it loads. The index also has 1.9, which does not.
"""

import json
import os
import shutil
import sys
from functools import cache
from pathlib import Path

from tests.loader.test_other_systems import link
from tests.support import cli, images
from tests.support.changing import LOADS
from tests.support.cuda import build_cuda_library
from tests.support.environments import build_wheel, install, make_venv, write_files
from tests.support.manual import PROJECT
from tests.support.tools import compile_native

STORED = PROJECT / "tests/fixtures/format_1"
_TAG = "py3-none-manylinux2014_x86_64"
_CORE = "volatile float a, b; __attribute__((constructor)) void prepare(void) { a = a * b; }"
_LOG = """\
Using torch 2.9.0+cu130
RuntimeError: CUDA error: no kernel image is available for execution on the device
"""
_TEXTS = {
    "train.py": "import fastmath\nprint('trained')\n",
    "error.log": _LOG,
    "requirements.txt": "fastmath\n",
    "pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"\ndependencies = ["fastmath"]\n',
    "ci/node.json": STORED / "profile.json",
    "pci.ids": "10de  NVIDIA Corporation\n\t1b06  GP102 [GeForce GTX 1080 Ti]\n1002  Advanced Micro Devices\n",
}


class Workshop:
    def __init__(self, folder, index):
        self._stock, self._bin, self.index = folder / "stock", folder / "bin", index
        self._new = compile_native(_CORE, folder / "new.so", "-O1", "-mavx")
        old = compile_native(_CORE, folder / "old.so", "-O1")
        files = {"fastmath/__init__.py": LOADS, "fastmath/libcore.so": self._new}
        index.add("fastmath", "1.9", {**files, "fastmath/libcore.so": old}, tag=_TAG)
        wheel = index.add("fastmath", "2.0", files, tag=_TAG)
        write_files(self._stock, {**_TEXTS, f"dist/{wheel.name}": wheel})
        venv = make_venv(self._stock / ".venv")
        with (venv / "pyvenv.cfg").open("a") as settings:
            settings.write("uv = 0.8.0\n")
        install(venv, "fastmath", "2.0", files, tag=_TAG, installer="uv")
        write_files(self._bin, {"willrun": f'#!/bin/sh\nexec "{sys.executable}" -m willrun "$@"\n'})
        (self._bin / "willrun").chmod(0o755)
        # These cost time, or a tool that not everyone has, so they are made only for the text that names them.
        self._on_request = {
            "profiles/": self._profiles,
            "app.tar": self._image,
            "libkernels.so": _kernels,
            "win_amd64.whl": _windows_wheel,
            "jupyter install": lambda folder: install(folder / ".venv", "ipykernel"),
        }

    def furnish(self, folder, text):
        """Fill a new folder for the examples in `text`, and return the variables to run them with."""
        shutil.copytree(self._stock, folder, symlinks=True)
        for word, make in self._on_request.items():
            if word in text:
                make(folder)
        home, path = folder.with_name("home"), [self._bin, folder / ".venv/bin", os.environ["PATH"]]
        home.mkdir(exist_ok=True)
        own = {"VIRTUAL_ENV": folder / ".venv", "WILLRUN_CACHE_DIR": home / "cache"}
        if "+++ src/" in text:  # It changes willrun itself, so it gets a copy, and the developer's Python.
            for name in ("src", "scripts", "docs/causes"):
                shutil.copytree(PROJECT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            own |= {"VIRTUAL_ENV": None, "PYTHONPATH": folder / "src"}
            path[1] = Path(sys.executable).parent
        return cli.variables(home, {**self.index.variables, **own, "PATH": os.pathsep.join(map(str, path))})

    def _profiles(self, folder):
        write_files(folder, {"profiles/old.json": _profile("westmere"), "profiles/new.json": _profile("haswell")})

    def _image(self, folder):
        gl = compile_native("int draw(void) { return 0; }", folder / "gl/libGL.so.1", "-Wl,-soname,libGL.so.1")
        source = "int draw(void); int main(void) { return draw(); }"
        viewer = compile_native(source, folder / "gl/viewer", gl, shared=False)
        layer = {**images.libraries_of("/bin/sh"), "etc/os-release": "ID=debian\n", "usr/bin/viewer": viewer}
        images.save(folder / "app.tar", images.old_docker([layer], Cmd=["viewer"]))
        shutil.rmtree(gl.parent)


@cache
def _profile(cpu):
    return json.dumps(cli.willrun("machine", "--json", "--cpu", cpu, "--gpu", "none").json)


def _kernels(folder):
    build_cuda_library(folder / "libkernels.so", "-arch=sm_100")


def _windows_wheel(folder):
    source = "int _fltused; volatile float a, b; __declspec(dllexport) void PyInit_fastmath(void) { a = a * b; }"
    module = folder / "windows/fastmath.pyd"
    link(module, "x86_64-pc-windows-msvc", source, "/dll", "/noentry", compile_flags=["-mavx"])
    build_wheel(folder, "fastmath", "2.0", {module.name: module}, tag="cp311-cp311-win_amd64")
