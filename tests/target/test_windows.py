"""Windows and macOS environments, read as folders."""

import json
import shutil
import struct
import subprocess

import pytest

from tests.support.cli import willrun
from tests.support.environments import install, write_files
from tests.support.tools import tool
from willrun._target.local import open_targets

TAG = "cp311-cp311-win_amd64"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A program, and an extension that needs a DLL."""
    folder = tmp_path_factory.mktemp("pe")

    def link(name, source, *flags):
        (folder / "a.c").write_text(source)
        target = "--target=x86_64-pc-windows-msvc"
        subprocess.run([tool("clang"), target, "-c", "a.c", "-o", "a.obj"], cwd=folder, check=True)
        words = [tool("ld.lld", "lld"), "-flavor", "link", "/nodefaultlib", f"/out:{name}", "a.obj", *flags]
        subprocess.run(words, cwd=folder, check=True)

    link("python.exe", "int start(void) { return 0; }", "/entry:start", "/subsystem:console")
    link("Helper.dll", "__declspec(dllexport) int help(void) { return 1; }", "/dll", "/noentry")
    source = "int help(void); __declspec(dllexport) int PyInit_fast(void) { return help(); }"
    link("fast.pyd", source, "/dll", "/noentry", "Helper.lib")
    link("MFPlat.dll", "__declspec(dllexport) int help(void) { return 1; }", "/dll", "/noentry")
    link("media.pyd", source, "/dll", "/noentry", "MFPlat.lib")
    return folder


def python_org(folder, built):
    files = {"python.exe": built / "python.exe", "python311.dll": built / "Helper.dll", "Lib/os.py": ""}
    return write_files(folder, {**files, "DLLs/py.ico": "", "include/patchlevel.h": '#define PY_VERSION "3.11.9"'})


def venv(folder, built, home="C:\\Python311", sees_base="false"):
    config = f"home = {home}\r\ninclude-system-site-packages = {sees_base}\r\nversion = 3.11.4\r\n"
    return write_files(folder, {"Scripts/python.exe": built / "python.exe", "pyvenv.cfg": config})


def opened(path, **variables):
    (target,) = open_targets([str(path)], python=None, root=None, variables=variables)
    return target


def names(target):
    return [package.name for package in target.packages]


def test_an_installed_python_and_its_user_site(tmp_path, built):
    home = python_org(tmp_path / "Python311", built)
    install(home / "Lib/site-packages", "shared")
    install(tmp_path / "Roaming/Python/Python311/site-packages", "own")
    target = opened(home, APPDATA=str(tmp_path / "Roaming"))
    python = target.imports.interpreter
    assert (python.platform, python.arch, python.version) == ("win32", "x86_64", (3, 11, 9))
    assert python.suffixes == (".cp311-win_amd64.pyd", ".pyd")
    assert names(target) == ["own", "shared"]


def test_a_venv_finds_its_python_on_a_mounted_drive(tmp_path, built):
    home = python_org(tmp_path / "c/Python311", built)
    install(home / "Lib/site-packages", "shared")
    folder = venv(tmp_path / "c/Users/me/.venv", built, home="c:\\PYTHON311", sees_base="true")
    install(folder / "lib/site-packages", "own")
    target = opened(folder)
    assert names(target) == ["own", "shared"]
    assert target.imports.interpreter.executable == str(home / "python.exe")
    assert target.imports.interpreter.version == (3, 11, 9)


def test_a_venv_without_its_python_and_pth_files_with_backslashes(tmp_path, built):
    folder = venv(tmp_path / "c/env", built)
    files = {"a.pth": "win32\\lib\r\nC:\\Project\\src\r\n", "win32/Lib/near.py": ""}
    write_files(folder / "Lib/site-packages", files)
    write_files(tmp_path, {"c/project/src/far.py": ""})
    target = opened(folder / "Scripts/python.exe")
    assert (names(target), target.imports.interpreter.version) == (["near", "far"], (3, 11, 4))


def test_the_embeddable_build(tmp_path, built):
    files = {"python.exe": built / "python.exe", "python311.dll": built / "Helper.dll", "python311.zip": ""}
    home = write_files(tmp_path / "embedded", {**files, "python311._pth": "python311.zip\n.\n..\\app\n#import site\n"})
    write_files(tmp_path, {"app/main.py": ""})
    install(home / "Lib/site-packages", "extra")
    assert names(opened(home)) == ["main"]
    write_files(home, {"python311._pth": "python311.zip\n.\nimport site\n"})
    assert names(opened(home)) == ["extra"]


def check(folder):
    return willrun("check", folder, "--os", "windows-10", "--cpu", "haswell", "--format", "json")


def test_the_missing_dll_is_named(tmp_path, built):
    folder = venv(tmp_path / "env", built)
    site = folder / "Lib/site-packages"
    install(site, "fast", files={"fast.cp311-win_amd64.pyd": built / "fast.pyd"}, tag=TAG)
    (found,) = check(folder).json["findings"]
    assert (found["cause"], "Helper.dll" in found["summary"]) == ("library-missing", True)
    assert "--os windows-10" in willrun("check", folder).stdout
    shutil.copy(built / "Helper.dll", site / "HELPER.DLL")
    assert check(folder).status == 0


def test_conda_keeps_dlls_in_library_bin(tmp_path, built):
    home = write_files(python_org(tmp_path / "c/conda", built), {"conda-meta/history": ""})
    folder = venv(tmp_path / "c/env", built, home="C:\\conda")
    for prefix in (home, folder):
        install(prefix / "Lib/site-packages", "fast", files={"fast.pyd": built / "fast.pyd"}, tag=TAG)
    assert (opened(home).manager, check(home).status) == ("conda", 1)
    write_files(home, {"Library/bin/helper.dll": built / "Helper.dll"})
    assert (check(home).status, check(folder).status) == (0, 0)


@pytest.mark.parametrize(("present", "status"), [(["kernel32.dll"], 1), (["kernel32.dll", "mfplat.dll"], 0)])
def test_a_profile_says_which_parts_of_windows_there_are(tmp_path, built, present, status):
    folder = venv(tmp_path / "env", built)
    install(folder / "Lib/site-packages", "fast", files={"fast.pyd": built / "media.pyd"}, tag=TAG)
    profile = willrun("machine", "--os", "windows-10", "--cpu", "haswell", "--json").json
    profile["system"]["libraries"] = {name: [] for name in present}
    write_files(tmp_path, {"pc.json": json.dumps(profile)})
    done = willrun("check", folder, "--machine", tmp_path / "pc.json")
    assert (done.status, "MFPlat.dll" in done.stdout) == (status, bool(status))
    assert check(folder).status == 0


INTEL, APPLE, I386 = 0x01000007, 0x0100000C, 7


def mach_o(*kinds):
    if len(kinds) == 1:
        return struct.pack("<8I", 0xFEEDFACF, kinds[0], 0, 2, 0, 0, 0, 0)
    return struct.pack(">2I", 0xCAFEBABE, len(kinds)) + b"".join(struct.pack(">5I", kind, 0, 0, 0, 0) for kind in kinds)


def framework(folder, program, name="Python.framework"):
    library = {f"lib/python3.11/{name}": "" for name in ("os.py", "lib-dynload/math.cpython-311-darwin.so")}
    return write_files(folder / name / "Versions/3.11", {"bin/python3.11": program, **library})


@pytest.mark.parametrize(
    ("kinds", "arch"), [((INTEL,), "x86_64"), ((APPLE,), "aarch64"), ((INTEL, APPLE), None), ((I386, INTEL), "x86_64")]
)
def test_a_mac_python_and_its_processor(tmp_path, kinds, arch):
    python = opened(framework(tmp_path, mach_o(*kinds)) / "bin/python3.11").imports.interpreter
    assert (python.platform, python.arch, python.suffixes[0]) == ("darwin", arch, ".cpython-311-darwin.so")


def test_a_universal_python_started_as_intel(tmp_path):
    prefix = write_files(framework(tmp_path, mach_o(INTEL, APPLE)), {"bin/python3.11-intel64": mach_o(INTEL)})
    assert opened(prefix / "bin/python3.11-intel64").imports.interpreter.arch == "x86_64"


@pytest.mark.parametrize("name", ["Python.framework", "Python3.framework"])
def test_the_user_site_of_a_framework(tmp_path, name):
    prefix = framework(tmp_path, mach_o(APPLE), name)
    install(tmp_path / "me/Library/Python/3.11/lib/python/site-packages", "own")
    assert names(opened(prefix / "bin/python3.11", HOME=str(tmp_path / "me"))) == ["own"]


def test_homebrew_keeps_packages_outside_the_keg(tmp_path):
    prefix = framework(tmp_path / "Cellar/python@3.11/3.11.9/Frameworks", mach_o(APPLE))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(prefix / "bin/python3.11")
    install(tmp_path / "lib/python3.11/site-packages", "brewed")
    assert names(opened(tmp_path / "bin/python3")) == ["brewed"]
