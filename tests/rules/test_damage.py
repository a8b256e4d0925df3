"""Each verdict is compared with a real import."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.cli import willrun
from tests.support.environments import build_wheel, install, make_venv, python_of, site_packages
from tests.support.tools import compile_native, tool
from willrun._target.records import MAX_GONE

MODULE = """
void *PyModuleDef_Init(void *);
int helper(void);
static struct { long count; void *rest[4]; const char *name; void *more[16]; } definition = {1L << 40, {0}, "_ext"};
void *PyInit__ext(void) { return helper() ? PyModuleDef_Init(&definition) : 0; }
"""
HELPER = '__asm__(".text; .fill 20000, 1, 0x90"); int helper(void) { return 1; }'


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    helper = compile_native(HELPER, folder / "libhelper.so", "-g")
    module = compile_native(MODULE, folder / "_ext.so", f"-L{folder}", "-lhelper", "-Wl,-rpath,$ORIGIN")
    return {"demo/_ext.so": module, "demo/libhelper.so": helper, "demo/libspare.so": helper}


@pytest.fixture
def demo(tmp_path, built):
    install(make_venv(tmp_path / "env"), "demo", "1.2", {"demo/__init__.py": "import demo._ext", **built})
    return site_packages(tmp_path / "env") / "demo"


def judge(demo, *flags):
    python = python_of(demo.parents[3])
    result = willrun("check", "--python", python, *flags, "--format", "json")
    works = subprocess.run([python, "-c", "import demo"], capture_output=True).returncode == 0
    assert result.status == (0 if works else 1), result.stdout
    assert {finding["cause"] for finding in result.json["findings"]} <= {"file-damaged"}
    return result.json["findings"]


def cut(path):
    path.write_bytes(path.read_bytes()[:3000])


def zero_tail(path):
    data = path.read_bytes()
    path.write_bytes(data[:3000].ljust(len(data), b"\0"))


def zero_code(path):
    data = path.read_bytes()
    start = data.index(b"\x90" * 20000)
    path.write_bytes(data[: start + 10000] + bytes(10032) + data[start + 20032 :])


def test_an_untouched_install_has_no_finding(demo):
    assert judge(demo) == []


@pytest.mark.parametrize("name", ["_ext.so", "libhelper.so"])
@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (cut, "is cut short"),
        (zero_tail, "is damaged"),
        (lambda path: path.write_text("<html>Not found</html>"), "is damaged"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_ruined_file_is_named_and_reinstalled(demo, name, harm, words):
    harm(demo / name)
    [finding] = judge(demo, "--import", "demo")
    assert (finding["severity"], finding["file"]) == ("error", f"demo/{name}")
    assert words in finding["summary"]
    assert "--force-reinstall --no-deps demo==1.2" in finding["fixes"][0]["command"]


def test_code_that_became_zeros_is_an_error(demo):
    zero_code(demo / "libhelper.so")
    assert [finding["severity"] for finding in judge(demo)] == ["error"]


@pytest.mark.parametrize("source", ["from . import _ext", "from ._ext import *"])
def test_a_lost_extension_is_found_however_it_is_imported(demo, source):
    (demo / "__init__.py").write_text(source)
    (demo / "_ext.so").unlink()
    assert [finding["file"] for finding in judge(demo, "--import", "demo")] == ["demo/_ext.so"]


def test_a_folder_that_another_uninstall_took_away(demo):
    shutil.rmtree(demo)
    assert [finding["severity"] for finding in judge(demo)] == ["error"]


@pytest.mark.parametrize(("harm", "severity"), [(cut, "error"), (lambda path: path.unlink(), "warning")])
def test_a_handler_survives_a_missing_file_but_not_a_cut_one(demo, harm, severity):
    (demo / "__init__.py").write_text("try:\n    import demo._ext\nexcept ImportError:\n    pass\n")
    harm(demo / "libhelper.so")
    assert [finding["severity"] for finding in judge(demo)] == [severity]


def test_a_stripped_file_is_only_a_note(demo):
    subprocess.run([tool("strip", "binutils"), demo / "libhelper.so"], check=True)
    assert [finding["severity"] for finding in judge(demo)] == ["note"]


def test_a_cut_file_that_nothing_loads_is_no_error(demo):
    cut(demo / "libspare.so")
    assert [finding["file"] for finding in judge(demo)] == ["demo/libspare.so"]


@pytest.mark.parametrize(("source", "severity"), [("int helper(void) { return 2; }", "warning"), ("int x;", "error")])
def test_the_package_that_overwrote_a_file_is_named(demo, tmp_path, source, severity):
    install(demo.parent, "demo-gpu", "3", {"demo/libhelper.so": compile_native(source, tmp_path / "other.so")})
    [finding] = judge(demo, "--import", "demo")
    assert (finding["severity"], finding["package"]) == (severity, "demo")
    assert "overwritten by demo-gpu 3" in finding["summary"]


def test_a_damaged_file_without_a_record_is_not_blamed_on_an_install(demo):
    record = demo.parent / "demo-1.2.dist-info" / "RECORD"
    record.write_text("".join(f"{line.split(',')[0]},,\n" for line in record.read_text().splitlines()))
    cut(demo / "_ext.so")
    report = willrun("check", "--python", python_of(demo.parents[3]), "--format", "json").json
    assert (report["verdict"], report["findings"]) == ("unknown", [])


def test_libraries_that_lose_their_extension_are_not_blamed(demo, tmp_path, built):
    user = compile_native("int x;", tmp_path / "libuser.so", "-Wl,--no-as-needed", f"-L{demo}", "-lhelper")
    install(demo.parent, "demo", "1.2", {"demo/__init__.py": "import demo._ext", **built, "demo/libuser.so": user})
    (demo / "_ext.so").unlink()
    assert [finding["file"] for finding in judge(demo)] == ["demo/_ext.so"]


@pytest.mark.parametrize("needed", ["_ext.so", "libhelper.so"])
def test_of_thousands_of_missing_files_the_one_that_is_needed_is_named(demo, needed):
    record = next(demo.parent.glob("demo-*.dist-info/RECORD"))
    record.write_text("".join(f"demo/lib{n}.so,,\n" for n in range(3 * MAX_GONE)) + record.read_text())
    (demo / needed).unlink()
    [finding] = judge(demo)
    assert f"{needed} is missing" in str(finding)
    assert MAX_GONE - 3 <= int(re.search(r"([\d,]+) more files", str(finding))[1].replace(",", "")) <= MAX_GONE


def test_the_fix_for_uv_does_not_take_the_damaged_file_from_its_cache(tmp_path, built):
    wheel = build_wheel(tmp_path / "dist", "demo", "1.2", {"demo/__init__.py": "import demo._ext", **built})
    variables = {"UV_CACHE_DIR": f"{tmp_path}/uv", "UV_FIND_LINKS": str(wheel.parent), "UV_OFFLINE": "1"}
    variables |= {"UV_LINK_MODE": "hardlink", "PATH": os.path.dirname(find_uv_bin())}
    commands = f"uv venv --python {sys.executable} env && uv pip install --python env demo"
    subprocess.run(commands, shell=True, cwd=tmp_path, env=variables, check=True)
    demo = site_packages(tmp_path / "env") / "demo"
    cut(demo / "libhelper.so")
    (finding,) = judge(demo)
    subprocess.run(finding["fixes"][0]["command"], shell=True, env=variables, check=True)
    assert judge(demo) == []
