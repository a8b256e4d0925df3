"""willrun on hosts other than Linux, as far as Linux can show it. scripts/wine_check.sh does the rest."""

import os
import sys

import pytest

from tests.support.cli import willrun
from tests.support.environments import build_wheel, install, make_venv, write_files
from tests.support.tools import compile_native
from willrun._machine.cpu import cpuid, probe
from willrun._machine.os import macos
from willrun._machine.os.probe import system_libraries
from willrun._model import causes
from willrun._model.findings import Finding, Fix, Report
from willrun._model.machine import Machine
from willrun._model.steps import Install, Installer
from willrun._report.commands import command_of
from willrun._report.windows_paths import for_windows
from willrun._tree import HostTree, host
from willrun._tree.drives import from_windows, long_form, to_windows, with_drives

# Only willrun's own modules are deceived: the standard library and the dependencies know their systems.
WITHOUT_POSIX = """
import builtins, os, signal, sys, types

class Reduced(types.ModuleType):
    def __init__(self, real, hidden, **changed):
        self.__dict__.update(changed, _real=real, _hidden=hidden)
    def __getattr__(self, name):
        if self._hidden(name):
            raise AttributeError(f"{name} is not on every system")
        return getattr(self._real, name)

POSIX = '''pread pwrite fork uname getuid geteuid getgid killpg setsid getsid getpgid sched_getaffinity sysconf confstr
    wait mkfifo memfd_create register_at_fork set_blocking fchmod statvfs O_NONBLOCK O_NOFOLLOW O_CLOEXEC'''.split()
SIGNALS = "SIGABRT SIGFPE SIGILL SIGINT SIGSEGV SIGTERM SIG_DFL SIG_IGN".split()
STAND_INS = {
    "os": Reduced(os, lambda name: name in POSIX or name.startswith("WIF")),
    "signal": Reduced(signal, lambda name: name.startswith(("SIG", "pthread")) and name not in SIGNALS),
    "sys": Reduced(sys, lambda name: False, platform="darwin"),
}
real_import = builtins.__import__

def reduced_import(name, scope=None, *rest, **more):
    if (scope or {}).get("__name__", "").startswith("willrun"):
        if name in ("fcntl", "termios", "pwd", "grp", "resource", "pty", "tty"):
            raise ImportError(f"{name} is not on every system")
        if name in STAND_INS:
            return STAND_INS[name]
    return real_import(name, scope, *rest, **more)

builtins.__import__ = reduced_import
"""
REDUCED = (sys.executable, "-c", WITHOUT_POSIX + "from willrun._cli import main; main()")
LINUX = ("--os", "linux", "--cpu", "westmere")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    source = '__attribute__((constructor)) void start(void) { __asm__ volatile("vxorps %xmm0, %xmm0, %xmm0"); }'
    compile_native(source + "void *PyInit_fast(void) { return 0; }", folder / "fast.so")
    build_wheel(folder, "fast", "1.0")
    return build_wheel(folder, "fast", "2.0", {"fast.so": folder / "fast.so"})


def test_the_disguise_holds():
    done = willrun("run", command=(sys.executable, "-c", WITHOUT_POSIX + "import willrun._crash.relay"))
    assert "fcntl is not on every system" in done.stderr
    assert willrun("machine", "--format", "json", command=REDUCED).json["system"]["os"] == "macos"


def test_check_and_needs_use_nothing_of_posix(wheel, tmp_path):
    report = willrun("check", wheel, *LINUX, "--format", "json", command=REDUCED).json
    assert [found["cause"] for found in report["findings"]] == ["cpu-isa-missing"]
    assert willrun("needs", wheel, "--format", "json", command=REDUCED).json["binaries"][0]["cpu"]["requires"] == [
        "avx"
    ]
    venv = make_venv(tmp_path / "venv")
    for name in "abcde":
        install(venv, name)
    assert willrun("check", venv, "--os", "linux", command=REDUCED).status == 0


def test_explain_uses_nothing_of_posix(tmp_path):
    write_files(tmp_path, {"log": "ImportError: DLL load failed: The specified module could not be found.\n"})
    assert "library-missing" in willrun("explain", tmp_path / "log", command=REDUCED).stdout


def test_fix_uses_nothing_of_posix(wheel, tmp_path):
    venv = make_venv(tmp_path / "venv")
    install(venv, "fast", "2.0", {"fast.so": wheel.parent / "fast.so"})
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheel.parent}
    assert "fast==1.0" in willrun("fix", venv, *LINUX, env=offline, command=REDUCED).stdout


def test_run_uses_nothing_of_posix():
    done = willrun("run", "--", sys.executable, "-c", "import os; os.abort()", command=REDUCED)
    assert (done.status, "Traceback" in done.stderr) == (134, False)
    assert "no ptrace" in done.stderr


@pytest.mark.parametrize(
    ("native", "inside"),
    [
        ("C:\\Program Files\\a.dll", "/C:/Program Files/a.dll"),
        ("C:\\", "/C:/"),
        ("\\\\server\\share\\env", "/UNC:/server/share/env"),
        ("env\\Lib", "env/Lib"),
    ],
)
def test_windows_paths_go_into_a_tree_and_back(native, inside):
    assert (from_windows(native), to_windows(inside)) == (inside, native)
    assert from_windows(inside) == inside


def test_other_spellings_of_windows_paths():
    assert from_windows("c:/a") == from_windows("\\\\?\\C:\\a") == "/C:/a"
    assert from_windows("\\\\?\\UNC\\server\\share") == "/UNC:/server/share"
    assert to_windows("/C:") == "C:\\"  # `C:` alone is the drive's current folder.
    long = "x" * 250
    assert long_form(f"C:\\a\\..\\{long}") == f"\\\\?\\C:\\{long}"
    assert long_form(f"\\\\server\\share\\{long}") == f"\\\\?\\UNC\\server\\share\\{long}"


def test_text_shows_drives():
    assert with_drives("in /C:/a, '/UNC:/s/h' and file:///D:/b") == "in C:/a, '//s/h' and file:///D:/b"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "& 'C:\\my env\\python.exe' -m pip install 'a<2'"),
        ({"PROMPT": "$P$G"}, '"C:\\my env\\python.exe" -m pip install "a<2"'),
        ({"SHELL": "/usr/bin/bash"}, "'C:/my env/python.exe' -m pip install 'a<2'"),
    ],
)
def test_commands_suit_the_windows_shell(variables, expected):
    fix = Fix(summary="", steps=(Install(Installer("pip", "/C:/my env/python.exe"), ("a<2",)),))
    found = Finding(
        cause=causes.LIBRARY_MISSING, severity="error", confidence="certain", summary="/C:/a.dll", fixes=(fix,)
    )
    (shown,) = for_windows(Report(machine=Machine(), findings=(found,)), variables).findings
    assert (shown.summary, command_of(shown.fixes[0])) == ("C:/a.dll", expected)


def test_reading_without_pread(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_pread", host._seek_and_read)
    descriptor = os.open(write_files(tmp_path, {"file": "0123456789"}) / "file", os.O_RDONLY)
    with host.FileBlob("a", descriptor, 10) as first, host.FileBlob("b", os.dup(descriptor), 10) as second:
        assert [first.read(6, 2), second.read(1, 2), first.read(8, 9)] == [b"67", b"12", b"89"]


def test_a_windows_profile_lists_system32_in_lower_case(tmp_path):
    write_files(tmp_path, {f"System32/{name}": "" for name in ("VCRUNTIME140.dll", "nvcuda.DLL", "cmd.exe", "a/b.dll")})
    found = system_libraries(HostTree(), {"SYSTEMROOT": str(tmp_path)})
    assert found == (("nvcuda.dll", ()), ("vcruntime140.dll", ()))
    assert system_libraries(HostTree(), {"SYSTEMROOT": str(tmp_path / "absent")}) is None


def test_rosetta_does_not_make_an_intel_mac(monkeypatch):
    def sysctl(*command):
        native = command[:2] == ("/usr/bin/arch", "-arm64")
        return "machdep.cpu.brand_string: Apple M2\nhw.optional.arm.FEAT_LSE: 1\n" if native else ""

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(macos, "is_translated", lambda: True)
    monkeypatch.setattr(macos, "_output", sysctl)
    monkeypatch.setattr(cpuid, "native_instructions", lambda: pytest.fail("CPUID describes the emulated CPU"))
    cpu = probe.probe_cpu()
    assert (cpu.arch, cpu.name) == ("aarch64", "Apple M2")


def test_an_old_python_learns_the_real_macos_version(monkeypatch):
    monkeypatch.setattr("platform.mac_ver", lambda: ("10.16", ("", "", ""), "x86_64"))
    monkeypatch.setattr(macos, "_output", lambda *command: "14.5\n" * ("kern.osproductversion" in command))
    assert macos.version() == "14.5"
