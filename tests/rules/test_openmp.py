"""Copies of real runtimes, renamed as in wheels. Each verdict is compared with a real run."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.environments import install, make_venv, python_of
from tests.support.tools import compile_native, missing, tool

CALLER = "int omp_get_max_threads(void); int work(void) { return omp_get_max_threads(); }"
LOADS = """
import ctypes, os
library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libwork.so"), mode=ctypes.{scope})
library.work()
"""


def runtime(name, package):
    found = subprocess.run([tool("gcc"), f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
    return found if Path(found).is_absolute() else missing(name, f"apt-get install {package}")


def add(venv, name, kind, *, soname=None, scope="RTLD_LOCAL", code=CALLER):
    folder = venv.parent / name
    folder.mkdir()
    copy = folder / (soname or f"librt-{name}.so")
    shutil.copy(runtime("libomp.so.5", "libomp5") if kind == "llvm" else runtime("libgomp.so.1", "libgomp1"), copy)
    subprocess.run([tool("patchelf"), "--set-soname", copy.name, copy], check=True)
    work = compile_native(code, folder / "libwork.so", "-Wl,--no-as-needed", copy, "-Wl,-rpath,$ORIGIN")
    files = {"__init__.py": LOADS.format(scope=scope), "libwork.so": work, copy.name: copy}
    install(venv, name, files={f"{name}/{path}": content for path, content in files.items()})


def judge(venv, env=None, flags=("--import", "one", "--import", "two")):
    report = willrun("check", "--python", python_of(venv), *flags, "--format", "json", env=env).json
    assert {finding["cause"] for finding in report["findings"]} <= {"openmp-duplicate"}
    return report["findings"]


def aborts(venv, env=None):
    done = subprocess.run([python_of(venv), "-c", "import one, two"], env=env or {}, capture_output=True, text=True)
    assert done.returncode == 0 or "Error #15" in done.stderr, done.stderr
    return done.returncode != 0


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "env")


@pytest.mark.parametrize(
    ("kinds", "first", "second", "fails"),
    [
        (("llvm", "llvm"), {}, {}, True),
        (("llvm", "llvm"), {}, {"soname": "libgomp.so.1"}, True),
        (("llvm", "llvm"), {}, {"scope": "RTLD_GLOBAL"}, True),
        (("llvm", "llvm"), {"scope": "RTLD_GLOBAL"}, {}, False),
        (("llvm", "llvm"), {"soname": "libsame.so"}, {"soname": "libsame.so"}, False),
        (("llvm", "llvm"), {}, {"code": "int work(void) { return 0; }"}, False),
        (("llvm", "gnu"), {}, {}, False),
        (("gnu", "gnu"), {}, {}, False),
    ],
)
def test_only_pairs_that_abort_are_reported(venv, kinds, first, second, fails):
    add(venv, "one", kinds[0], **first)
    add(venv, "two", kinds[1], **second)
    assert aborts(venv) == fails
    assert [finding["severity"] for finding in judge(venv)] == (["error"] if fails else [])


@pytest.mark.parametrize(("soname", "wanted"), [(None, ["warning"]), ("libsame.so", [])])
def test_packages_that_do_not_import_each_other_get_one_warning(venv, soname, wanted):
    for name in ("one", "two", "three"):
        add(venv, name, "llvm", soname=soname)
    assert [finding["severity"] for finding in judge(venv, flags=())] == wanted


@pytest.mark.parametrize("value", ["TRUE", "1", "on", "FALSE", "o"])
def test_the_variable_is_read_as_the_runtime_reads_it(venv, value):
    add(venv, "one", "llvm")
    add(venv, "two", "llvm")
    env = {"KMP_DUPLICATE_LIB_OK": value}
    assert [finding["severity"] for finding in judge(venv, env)] == ["error" if aborts(venv, env) else "note"]


def test_the_first_fix_works(venv):
    add(venv, "one", "llvm")
    add(venv, "two", "llvm")
    name, _, value = shlex.split(judge(venv)[0]["fixes"][0]["command"])[1].partition("=")
    assert not aborts(venv, {name: value})
    assert judge(venv, {name: value}) == []
