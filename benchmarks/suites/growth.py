"""`check` of ten times the files, in each way that a target can grow."""

import json
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import WILLRUN, BenchmarkError, Prepared, Result, side_by_side

_FEW, _MANY = 500, 5000
_EXTENSION = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, NULL};
PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&definition); }
"""


def _install(site: Path, name: str, files: dict[str, bytes]) -> None:
    info = f"{name}-1.0.dist-info"
    files = {**files, f"{info}/METADATA": f"Name: {name}\nVersion: 1.0\n".encode()}
    files[f"{info}/RECORD"] = "".join(f"{path},,{len(data)}\n" for path, data in files.items()).encode()
    for path, data in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)


def _site(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/*/site-packages"))


def _part(folder: str, extension: bytes) -> dict[str, bytes]:
    return {f"{folder}/__init__.py": b"from . import _c, a", f"{folder}/a.py": b"x = 1", f"{folder}/_c.so": extension}


def _packages(folder: Path, count: int, extension: bytes) -> None:
    site = _site(folder)
    for number in range(count):
        _install(site, f"p{number}", _part(f"p{number}", extension))


def _one_package(folder: Path, count: int, extension: bytes) -> None:
    files = {"big/__init__.py": "".join(f"from . import p{number}\n" for number in range(count)).encode()}
    for number in range(count):
        files |= _part(f"big/p{number}", extension)
    _install(_site(folder), "big", files)


def _libraries(folder: Path, count: int, extension: bytes) -> None:
    folder.mkdir()
    for number in range(count):
        (folder / f"lib{number}.so").write_bytes(extension)


_SHAPES: dict[str, Callable[[Path, int, bytes], None]] = {
    "packages": _packages,
    "extensions in one package": _one_package,
    "libraries in a folder": _libraries,
}


def _first_check(folder: Path, cache: Path) -> Prepared:
    command = [
        "env",
        "-u",
        "WILLRUN_NO_CACHE",
        f"WILLRUN_CACHE_DIR={cache}",
        *WILLRUN,
        "check",
        "--no-config",
        "--json",
    ]
    return Prepared(lambda: shutil.rmtree(cache, ignore_errors=True), [*command, str(folder)])


def run(scratch: Path) -> Iterator[Result]:
    built = scratch / "_c.so"
    command = ["cc", "-shared", "-fPIC", "-O2", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", str(built)]
    subprocess.run(command, input=_EXTENSION, text=True, check=True)
    for name, make in _SHAPES.items():
        folders = [scratch / f"{count} {name}" for count in (_FEW, _MANY)]
        for folder, count in zip(folders, (_FEW, _MANY), strict=True):
            make(folder, count, built.read_bytes())
        few, many = side_by_side(*(_first_check(folder, scratch / "cache") for folder in folders))
        if json.loads(many.output)["verdict"] != "runs":
            raise BenchmarkError(f"{_MANY} sound {name} did not pass")
        yield Result(f"check {_MANY:,} {name}", many.cpu_seconds, few.cpu_seconds, f"{_FEW} of them", 12, "s of CPU")
