"""An environment of real extension modules, each of which fails to import in its own way."""

import importlib.machinery
import os
import subprocess

from tests.support.changing import LOADS, cores, needy
from tests.support.environments import install, make_venv, python_of, site_packages
from tests.support.tools import compile_native, tool

SUFFIX = importlib.machinery.EXTENSION_SUFFIXES[0]
CAUSES = {
    "needy": "library-missing",
    "wrapped": "library-missing",
    "future": "glibc-too-old",
    "arm": "cpu-arch-mismatch",
    "older": "python-abi-mismatch",
    "private": "python-abi-mismatch",
    "stale": "library-version-mismatch",
    "launcher": "driver-too-old",
    "alpine": "libc-musl-mismatch",
    "short": "file-damaged",
}
"""Each package, with the cause of its failure."""
_OWN_WORDS = """
try:
    from . import core
except ImportError:
    raise RuntimeError("The native backend could not be started. See our guide.") from None
"""


def _calling(symbol):
    return f"int {symbol}(void); void *PyInit_core(void) {{ {symbol}(); return 0; }}"


def broken_environment(folder):
    """Make the environment, and return its interpreter."""

    def library(name, source):
        return compile_native(source, folder / "libraries" / name, f"-Wl,-soname,{name}")

    def module(name, source, *flags, **more):
        return compile_native(source, folder / name / "core.so", "-Wl,-rpath,$ORIGIN", *flags, **more)

    _, gone = needy(folder)
    plain = "void *PyInit_core(void) { return 0; }"
    needs_gone = module("needy", _calling("gone"), gone)
    new_shapes = library("libshapes.so.1", "int shapes_area(void) { return 1; } int shapes_new(void) { return 1; }")
    stale = module("stale", _calling("shapes_new"), new_shapes)
    old_shapes = library("libshapes.so.1", "int shapes_area(void) { return 1; }")
    driver = library("libcuda.so.1", "int cuInit(void) { return 0; } int cuLaunchKernel(void) { return 0; }")
    alpine = module("alpine", _calling("getpid"), compiler="musl-gcc")
    subprocess.run([tool("patchelf"), "--replace-needed", "libc.so", "libc.musl-x86_64.so.1", alpine], check=True)
    core = f"core{SUFFIX}"
    packages = {
        "needy": {core: needs_gone},
        "wrapped": {core: needs_gone, "__init__.py": _OWN_WORDS},
        "future": {"libcore.so": cores(folder)[0], "__init__.py": LOADS},
        "arm": {core: module("arm", plain, compiler="aarch64-linux-gnu-gcc")},
        "older": {"core.cpython-36m-x86_64-linux-gnu.so": module("older", plain)},
        "private": {core: module("private", _calling("_PyGone_Send"))},
        "stale": {core: stale, "libshapes.so.1": old_shapes},
        "launcher": {
            core: module("launcher", _calling("cuLaunchKernelEx"), "-Wl,--no-as-needed", driver),
            "libcuda.so.1": driver,
        },
        "alpine": {core: alpine},
        "short": {core: module("short", plain)},
    }
    venv = make_venv(folder / "env")
    for name, files in packages.items():
        files = {"__init__.py": "from . import core\n", **files}
        install(venv, name, files={f"{name}/{path}": content for path, content in files.items()})
    install(venv, "bare", files={"_older.cpython-36m-x86_64-linux-gnu.so": module("bare", plain)})
    os.truncate(site_packages(venv) / "short" / core, 40)
    return python_of(venv)


def traceback_of(python, code):
    done = subprocess.run([python, "-B", "-c", code], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return done.stderr
