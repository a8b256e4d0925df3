"""`check` and `needs` on a package with a spoiled extension: the loader's model, the rules and the report."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import willrun
from fuzz import binaries, gpu_samples
from fuzz.driving import each, lasting_folder

_FILES = {
    "demo/__init__.py": "from . import _c",
    "demo-1.dist-info/METADATA": "Name: demo\nVersion: 1\n",
    "demo-1.dist-info/RECORD": "demo/__init__.py,,\ndemo/_c.so,,\ndemo/libbase.so,,\n",
    "numpy/__init__.py": "",
    "numpy-2.1.0.dist-info/METADATA": "Name: numpy\nVersion: 2.1.0\n",
    "numpy-2.1.0.dist-info/RECORD": "numpy/__init__.py,,\n",
}
_SITE = "env/lib/python3.11/site-packages"


def seeds(scratch: Path) -> Iterator[bytes]:
    yield from binaries.elf_files(scratch, "x86_64")[:3]
    yield from gpu_samples.libraries(scratch)[::3]
    yield binaries.mach_o(scratch, "x86_64", "-dylib")
    yield binaries.pe(scratch, "x86_64")
    yield binaries.archive(scratch, binaries.objects(scratch))


@cache
def _root() -> Path:
    root = lasting_folder()
    for name, text in _FILES.items():
        (root / _SITE / name).parent.mkdir(parents=True, exist_ok=True)
        (root / _SITE / name).write_text(text)
    binaries.base_library(root).rename(root / _SITE / "demo/libbase.so")
    return root


def run(data: bytes) -> None:
    root, file = _root(), f"/{_SITE}/demo/_c.so"
    (root / file[1:]).write_bytes(data)
    system = "windows" if data.startswith(b"MZ") else "macos" if data.startswith(b"\xcf") else None

    def check(target: str) -> None:
        report = willrun.check(target, root=root, os=system, cpu="westmere", gpu=["T4"], driver="535", no_config=True)
        json.dumps(willrun.to_json(report))

    each(lambda: check(f"/{_SITE}"), lambda: check(file), lambda: json.dumps(willrun.needs(file, root=root)))
