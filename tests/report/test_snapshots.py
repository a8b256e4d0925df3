"""Whole text reports, as a user sees them, compared with the files in `snapshots/`.

After a change of wording, write the files again and read the diff:

    WILLRUN_UPDATE_SNAPSHOTS=1 pytest tests/report/test_snapshots.py

Each case names its machine, and its binaries link nothing of the host's and spell out their instructions and symbols,
so that a report depends on neither the host nor its compiler.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.changing import LOADS, cores
from tests.support.cli import willrun
from tests.support.cuda import holding
from tests.support.emulation import x86_linux
from tests.support.environments import install, make_venv, site_packages, write_files
from tests.support.gpu_stacks import fat_binary
from tests.support.snapshots import assert_snapshot
from tests.support.tools import compile_native

pytestmark = x86_linux
SNAPSHOTS = Path(__file__).with_name("snapshots")
LIBRARIES = {"libc.so.6": ["GLIBC_2.2.5", "GLIBC_2.36"], "libm.so.6": ["GLIBC_2.2.5"], "ld-linux-x86-64.so.2": []}
SYSTEM = {"os": "linux", "distribution": "debian", "version": "12", "libc": "glibc", "libc_version": "2.36"}
PROFILE = {"schema": 1, "cpu": {"arch": "x86_64"}, "system": {**SYSTEM, "libraries": LIBRARIES}, "gpus": []}
MACHINE = {"machine": "debian.json", "cpu": "haswell"}
NEEDS_AVX = '__attribute__((constructor)) void prepare(void) { __asm__("vaddps %ymm0, %ymm1, %ymm2"); }'
ON_NUMPY_1 = """const char *texts[] = {"numpy.core._multiarray_umath", "_ARRAY_API",
    "module compiled against ABI version 0x%x but this version of numpy is 0x%x",
    "numpy.core.multiarray failed to import"};"""
PARSE = "_ZN5frame5parseE"
OLD_STRING, NEW_STRING = "RKSs", "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def defining(*symbols):
    return "".join(f"void {symbol}(void) {{}}" for symbol in symbols)


def calling(*symbols):
    declared = "".join(f"void {symbol}(void);" for symbol in symbols)
    return f"{declared} void work(void) {{ {''.join(f'{symbol}();' for symbol in symbols)} }}"


class Project:
    """A folder with the environment `env`, in which willrun is run."""

    def __init__(self, folder):
        self.folder, self.venv = folder, make_venv(folder / "env")
        write_files(folder, {MACHINE["machine"]: json.dumps(PROFILE)})

    def library(self, name, source="", *flags):
        flags = ("-nostdlib", f"-Wl,-soname,{name}", "-Wl,-z,now,--no-as-needed", *flags)
        return compile_native(source, self.folder / "build" / name, *flags)

    def add(self, name, version, core, requires=()):
        """Install a package whose import loads a library."""
        files = {f"{name}/__init__.py": LOADS, f"{name}/libcore.so": core}
        install(self.venv, name, version, files, requires=requires)

    def add_kernels(self, name, version, runtime, *targets):
        cudart = self.library(f"libcudart.so.{runtime}")
        code = {".nv_fatbin": fat_binary(*((2, target) for target in targets))}
        flags = ("-nostdlib", "-Wl,--no-as-needed,-rpath,$ORIGIN", cudart)
        core = holding(self.folder / "build/libcore.so", code, *flags)
        files = {"__init__.py": LOADS, "libcore.so": core, cudart.name: cudart}
        install(self.venv, name, version, {f"{name}/{path}": content for path, content in files.items()})

    def check(self, *arguments, **machine):
        flags = (word for name, value in (MACHINE | machine).items() for word in (f"--{name}", value))
        return self.run("check", *(arguments or ["env"]), *flags)

    def check_nodes(self, target, nodes):
        items = [
            {"metadata": {"name": name, "labels": {"kubernetes.io/os": system, "kubernetes.io/arch": arch}}}
            for name, (system, arch) in nodes.items()
        ]
        write_files(self.folder, {"nodes.json": json.dumps({"items": items})})
        return self.run("check", target, "--machine", "nodes.json", "--os", "debian-12")

    def run(self, *arguments, stdin=None):
        """The command, its output and its exit status."""
        done = willrun(*arguments, cwd=self.folder, stdin=stdin, env={"COLUMNS": "120"})
        return f"$ willrun {' '.join(arguments)}\n{done.stdout}{done.stderr}[exit {done.status}]\n"


@case
def a_pass(project):
    project.add("fastmath", "2.0", project.library("libcore.so", NEEDS_AVX))
    return project.check()


@case
def cpu_without_avx(project):
    project.add("fastmath", "2.0", project.library("libcore.so", NEEDS_AVX))
    install(project.venv, "plots", "1.0", {"plots/__init__.py": "import fastmath"}, requires=["fastmath"])
    return project.check(cpu="westmere")


@case
def frozen_app_without_avx(project):
    core = project.library("core.abi3.so", NEEDS_AVX + defining("PyInit_core"))
    write_files(project.folder, {"app/_internal/fastmath/core.abi3.so": core})
    return project.check("app", cpu="westmere")


@case
def log_of_a_dead_kernel(project):
    return project.run("explain", stdin="The kernel appears to have died. It will restart automatically.\n")


@case
def gpu_too_old(project):
    project.add_kernels("kernels", "3.1", 12, 75, 80, 90)
    return project.check(gpu="GTX-1080", driver="550.54")


@case
def gpu_too_new(project):
    project.add_kernels("kernels", "1.4", 11, 60, 70, 75)
    return project.check(gpu="H100", driver="550.54")


@case
def driver_too_old(project):
    project.add_kernels("kernels", "3.1", 12, 75, 80, 90)
    return project.check(gpu="T4", driver="470.82")


@case
def library_missing(project):
    project.add("viewer", "4.11", project.library("libcore.so", "", project.library("libGL.so.1")))
    return project.check()


@case
def library_missing_for_ctypes(project):
    install(project.venv, "pictures", "3.2", {"pictures/__init__.py": 'import ctypes\nctypes.CDLL("libvips.so.42")'})
    return project.check()


@case
def library_that_a_named_system_may_lack(project):
    install(project.venv, "pictures", "3.2", {"pictures/__init__.py": 'import ctypes\nctypes.CDLL("libvips.so.42")'})
    return project.run("check", "env", "--os", "ubuntu-22.04", "--cpu", "haswell", "--gpu", "none")


@case
def fix_that_could_not_tell(project):
    project.add("viewer", "4.11", project.library("libcore.so", "", project.library("libGL.so.1")))
    return project.run("fix", "env", "--os", "ubuntu-22.04", "--cpu", "haswell", "--gpu", "none")


@case
def glibc_too_old(project):
    project.add("future", "5.0", cores(project.folder)[0])
    return project.check()


def add_frame_and_audio(project, has, calls, *libraries, requires):
    """Install a framework that has some symbols, and an add-on that was linked with another release of it."""
    frame = project.library("libframe.so", defining(*calls))
    audio = project.library("libcore.so", calling(*calls), frame, *libraries, "-Wl,-rpath,$ORIGIN/../frame")
    project.add("audio", "2.5", audio, [requires])
    files = {"frame/__init__.py": "", "frame/libframe.so": project.library("libframe.so", defining(*has))}
    install(project.venv, "frame", "2.13", files)


@case
def undefined_symbol(project):
    add_frame_and_audio(project, [f"{PARSE}ib"], [f"{PARSE}i"], requires="frame>=2")
    return project.check()


def add_mismatched_pair(project):
    cuda_half = project.library("libframe_cuda.so")
    add_frame_and_audio(project, [PARSE + NEW_STRING], [PARSE + OLD_STRING], cuda_half, requires="frame==2.5")


@case
def one_mismatch_that_fails_several_checks(project):
    add_mismatched_pair(project)
    return project.check()


@case
def numpy_abi(project):
    if sys.version_info >= (3, 13):
        pytest.skip("no NumPy 1 supports this Python, so the advice differs")
    files = {"tables/__init__.py": "import numpy\nfrom . import core\nMISSING = numpy.NaN\n"}
    files["tables/core.abi3.so"] = project.library("core.abi3.so", ON_NUMPY_1 + defining("PyInit_core"))
    install(project.venv, "numpy", "2.0.2", {"numpy/__init__.py": "nan = None"})
    install(project.venv, "tables", "2.0.3", files, requires=["numpy"])
    return project.check()


@case
def dependency_missing(project):
    install(project.venv, "charts", "0.9", {"charts/__init__.py": "import six"}, requires=["six>=1.10"])
    return project.check()


@case
def dependency_mismatch(project):
    install(project.venv, "tools", "3.1", {"tools/__init__.py": "", "tools/urls.py": "def quote(): pass"})
    install(project.venv, "web", "2.0", {"web/__init__.py": "from tools.urls import url_quote"}, requires=["tools"])
    return project.check()


@case
def file_cut_short(project):
    project.add("fastmath", "2.0", project.library("libcore.so").read_bytes().ljust(1 << 16, b"\0"))
    os.truncate(site_packages(project.venv) / "fastmath/libcore.so", 40)
    return project.check()


@case
def could_not_tell(project):
    for name in "abcd":
        project.library(f"lib{name}.so", NEEDS_AVX)
    return project.check_nodes("build", {"fargate-1": ("linux", "amd64"), "fargate-2": ("linux", "amd64")})


@case
def nodes_of_other_platforms(project):
    project.library("libcore.so")
    nodes = {"intel": ("linux", "amd64"), "graviton": ("linux", "arm64"), "win": ("windows", "amd64")}
    return project.check_nodes("build", nodes)


@case
def log_of_a_crash(project):
    log = "On my 2010 MacBook Pro:\n>>> import tensorflow\nIllegal instruction: 4\n"
    return project.run("explain", stdin=log)


@case
def log_of_a_plugin(project):
    log = f"""Traceback (most recent call last):
  File "/usr/lib/python3/dist-packages/tensorflow/python/framework/load_library.py", line 64, in load_op_library
NotFoundError: ./custom.so: undefined symbol: _ZN10tensorflow12OpDefBuilderC1E{NEW_STRING}
"""
    return project.run("explain", stdin=log)


@pytest.mark.parametrize("name", CASES)
def test_report(name):
    with tempfile.TemporaryDirectory() as temporary:  # pytest's own is long enough to change how lines wrap.
        folder = Path(temporary).resolve()
        text = CASES[name](Project(folder)).replace(f"{folder}/", "")
    assert_snapshot(text, SNAPSHOTS / f"{name}.txt")


def test_verbose_and_json_keep_each_cause_of_a_mismatch(tmp_path):
    project = Project(tmp_path)
    add_mismatched_pair(project)
    causes = ["cuda-library-mismatch", "cxx-abi-mismatch", "dependency-mismatch"]
    assert re.findall(r"\[([a-z-]+)\]$", project.check("env", "--verbose"), re.MULTILINE) == causes
    assert re.findall(r'"cause": "(.*?)"', project.check("env", "--json")) == causes


def test_every_snapshot_has_a_case():
    assert {path.stem for path in SNAPSHOTS.iterdir()} == set(CASES)
