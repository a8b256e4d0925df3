"""Wheels: the zip archive, METADATA, WHEEL and RECORD, as a target and as a planned install."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from fuzz.targets._texts import bundle, check, split, tree_of, unbundle
from willrun._model.errors import UnreadableError
from willrun._target.environment.opening import empty_target
from willrun._target.environment.search_path import SearchPath
from willrun._target.records import Records
from willrun._target.requirements.planned import planned_target
from willrun._target.system import System
from willrun._target.wheels import open_wheel
from willrun._tree import BytesBlob

_PATH = "/pkg.whl"
_FILES = {
    "pkg/__init__.py": "from . import core\nimport other\n",
    "pkg/core.cpython-311-x86_64-linux-gnu.so": "\x7fELF",
    "pkg-1.0.data/platlib/extra.py": "",
    "pkg-1.0.data/scripts/tool": "#!python\n",
    "pkg.pth": "pkg\nimport extra\n",
    "pkg-1.0.dist-info/METADATA": "Name: pkg\nVersion: 1.0\nRequires-Dist: numpy>=1.2; (os_name=='posix')\n\nText\n",
    "pkg-1.0.dist-info/WHEEL": "Tag: cp311-cp311-manylinux_2_17_x86_64\nTag: cp38-abi3-macosx_11_0_arm64\n",
    "pkg-1.0.dist-info/RECORD": f'pkg/__init__.py,sha256={"A" * 43},32\r\n"pkg/a,b.so",sha256={"0" * 64},1\n../x,,\n',
}


def _zip(files: dict[str, bytes], method: int) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in files.items():
            with archive.open(_member(name, method), "w", force_zip64=method == zipfile.ZIP_STORED) as member:
                member.write(content)
    return output.getvalue()


def _member(name: str, method: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = method
    return member


def seeds(scratch: Path) -> Iterator[bytes]:
    yield b"F" + bundle(_FILES)
    yield b"F" + bundle({"EGG-INFO/PKG-INFO": "Name: egg\n", "EGG-INFO/top_level.txt": "egg\n", "egg.py": ""})
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield b"Z" + _zip(unbundle(bundle(_FILES)), method)


def run(data: bytes) -> None:
    kind, rest = split(data)
    wheel = rest if kind == b"Z" else _zip(unbundle(rest), zipfile.ZIP_DEFLATED)
    system = System(tree_of({_PATH: wheel}), {})
    target = open_wheel(system, _PATH, None)
    for path in target.tree.walk(_PATH):
        with suppress(UnreadableError):
            target.tree.read_bytes(path)
    Records(target).files(target.packages[0])
    check(target)
    base = empty_target(SearchPath(system.tree), system, None)
    blob = BytesBlob(_PATH, wheel)
    planned = planned_target([blob], base=base, python_version="3.11", variables={}, label="planned")
    with closing(planned.tree):
        Records(planned).files(planned.packages[0])
