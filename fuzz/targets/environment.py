"""What describes an environment: pyvenv.cfg, .pth files and their hooks, conda's records, eggs and Windows layouts."""

import json
from collections.abc import Iterator
from pathlib import Path

from fuzz.targets._texts import bundle, check, edited, split, tree_of, unbundle
from willrun._target.environment.installation import read_installation
from willrun._target.environment.opening import open_environment
from willrun._target.records import Records
from willrun._target.system import System

_SITE = "lib/python3.11/site-packages"
_WINDOWS_PROGRAM = b"MZ".ljust(60, b"\0") + b"\x40\0\0\0PE\0\0\x64\x86".ljust(300, b"\0")
_PROGRAM = b"\x7fELF\2\1\1".ljust(16, b"\0") + b"\2\0\x3e\0".ljust(48, b"\0") + b"Py_Main\0"
_BASE = {
    "p/bin/python3.11": _PROGRAM,
    "p/lib/python3.11/os.py": b"",
    "p/lib/python3.11/lib-dynload/a.cpython-311.so": b"",
}
_VENV = {
    "v/bin/python -> /p/bin/python3.11": "",
    "v/pyvenv.cfg": "home = /p/bin\ninclude-system-site-packages = false\nversion = 3.11.7\nuv = 1\n",
    f"v/{_SITE}/a.pth": "# comment\n/src\n..\\other\nC:\\src\nimport hook; hook.install()\nimport sys.__egginsert\n",
    f"v/{_SITE}/hook.py": "MAPPING: dict = {'b': '/src/b', \"c.d\": 'C:\\\\src\\\\d.py'}\nF.map_module('e', '/e.py')\n",
    f"v/{_SITE}/a-1.dist-info/RECORD": "a.pth,,\nhook.py,,\n",
    f"v/{_SITE}/f-1.egg-info/installed-files.txt": "../f/__init__.py\n../f/libf.so\n",
    "src/b/__init__.py": "import c.d",
}
_OLD: dict[str, str | bytes] = {
    "v/bin/python": _PROGRAM,
    "v/lib/python3.11/os.py": "",
    "v/lib/python3.11/orig-prefix.txt": "/p",
    "p/lib/python3.11/site.py": "dist-packages",
    "p/include/python3.11/patchlevel.h": '#define PY_VERSION "3.11.7"',
}
_WINDOWS: dict[str, str | bytes] = {
    "v/bin/python": _WINDOWS_PROGRAM,
    "v/pyvenv.cfg": "home = C:\\Py\r\nversion = 3.11.7\r\n",
    "py/python311.dll": "",
    "py/python311._pth": "python311.zip\n.\nLib\\more\nimport site\n",
    "py/include/patchlevel.h": '#define PY_VERSION "3.11.7"',
    "v/Lib/site-packages/a.py": "",
}
_RECORD = {
    "files": [f"{_SITE}/a/__init__.py", f"{_SITE}/a-1.dist-info/RECORD", "lib/liba.so"],
    "paths_data": {"paths": [{"_path": "lib/liba.so", "path_type": "hardlink", "size_in_bytes": 4, "sha256": "00"}]},
}


def _conda(record: object) -> dict[str, bytes]:
    return {
        "v/bin/python -> /p/bin/python3.11": b"",
        "p/conda-meta/a-1-0.json": json.dumps(record).encode(),
        f"p/{_SITE}/a/__init__.py": b"import ctypes\nctypes.CDLL('/p/lib/liba.so')",
        f"p/{_SITE}/a-1.dist-info/INSTALLER": b"pip",
        f"p/{_SITE}/a-1.dist-info/RECORD": b"a/__init__.py,,",
        "p/lib/liba.so": b"\x7fELF",
    }


def seeds(scratch: Path) -> Iterator[bytes]:
    yield from (b"F" + files for files in (bundle(_VENV), bundle(_OLD), bundle(_WINDOWS), bundle(_conda(_RECORD))))
    yield b"J\1\0\x81c"


def run(data: bytes) -> None:
    kind, rest = split(data)
    files = _conda(edited(_RECORD, rest)) if kind == b"J" else unbundle(rest)
    target = open_environment(read_installation(System(tree_of(_BASE | files), {"HOME": "/"}), "/v/bin/python"))
    records = Records(target)
    for package in target.packages:
        records.files(package)
    check(target)
