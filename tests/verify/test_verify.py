"""`check --verify` on packages that really crash, fail, hang and work."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import willrun as api
from tests.crash.test_run import eventually, is_running
from tests.support.cli import willrun
from tests.support.crashing import AVX, XOP
from tests.support.emulation import PYTHON_HEADERS, x86_linux
from tests.support.environments import build_wheel, install, make_venv, python_of, write_files
from tests.support.tools import compile_native, tool
from willrun._model import causes
from willrun._model.findings import Finding
from willrun._verify.host import VerificationHost
from willrun._verify.revision import settle
from willrun._verify.trials import import_in_turn
from willrun._verify.values import Prediction, Trial

pytestmark = x86_linux
EXTENSION = """
#include <Python.h>
int helper(void);
static PyObject *go(PyObject *self, PyObject *unused) { %s Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"go", go, METH_NOARGS}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, methods};
PyMODINIT_FUNC PyInit__c(void) { %s return PyModule_Create(&definition); }
"""
GENERATED_AVX = """
import ctypes, mmap
page = mmap.mmap(-1, 4096, prot=7)
page.write(bytes.fromhex("c5f857c0c3"))
ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
"""
# Makes the helper library available in a way that no reading of the source follows.
HIDDEN_PRELOAD = "exec(bytes.fromhex(%r).decode())\nfrom . import _c\n"


@pytest.fixture
def qemu():
    tool("qemu-x86_64", "qemu-user")


def files(tmp_path, *flags, loading="", used="", init="from . import _c\n"):
    built = compile_native(EXTENSION % (used, loading), tmp_path / "_c.so", PYTHON_HEADERS, *flags)
    return {"fast/__init__.py": init, "fast/_c.so": built}


def environment(tmp_path, content):
    venv = make_venv(tmp_path / "env")
    install(venv, "fast", "2.0", content)
    return python_of(venv)


def needing_helper(tmp_path, *, preloaded=False):
    helper = compile_native("int helper(void) { return 1; }", tmp_path / "away/libhelp.so", "-Wl,-soname,libhelp.so")
    preload = f"import ctypes; ctypes.CDLL({str(helper)!r})".encode().hex()
    init = HIDDEN_PRELOAD % preload if preloaded else "from . import _c\n"
    return environment(tmp_path, files(tmp_path, helper, loading="helper();", init=init))


def check(python, *flags, **more):
    return willrun("check", "--json", "--python", python, *flags, **more).json


def errors(report):
    return [(f["cause"], f["package"], f["confidence"]) for f in report["findings"] if f["severity"] == "error"]


def evidence(report):
    return " ".join(line for finding in report["findings"] for line in finding["evidence"])


def test_a_predicted_crash_is_confirmed_once_and_importers_are_affected(tmp_path, qemu):
    python = environment(tmp_path, files(tmp_path, loading=AVX))
    install(python.parent.parent, "user", files={"user/__init__.py": "import fast", "user/_c.so": tmp_path / "_c.so"})
    report = check(python, "--verify", "--cpu", "westmere")
    assert errors(report) == [("cpu-isa-missing", "fast", "certain")]
    assert "Verified: `import fast` was run under qemu as Westmere, and crashed." in evidence(report)
    assert "It stopped at `vxorps" in evidence(report)
    assert report["affected"] == ["user"]


def test_a_crash_that_only_running_shows_is_added_for_a_name_or_a_profile(tmp_path, qemu):
    python = environment(tmp_path, files(tmp_path, init="from . import _c\n" + GENERATED_AVX))
    assert check(python, "--cpu", "westmere")["verdict"] == "runs"
    profile = tmp_path / "old.json"
    profile.write_text(willrun("machine", "--json", "--cpu", "westmere").stdout)
    for flags in (("--cpu", "westmere"), ("--machine", profile)):
        assert errors(check(python, "--verify", *flags)) == [("cpu-isa-missing", "fast", "certain")]
    report = check(python, "--verify", "--cpu", "sandybridge")
    assert (report["verdict"], report["imported"]) == ("runs", ["fast"])


def test_a_fault_of_ordinary_use_outlives_a_good_import(tmp_path, qemu):
    python = environment(tmp_path, files(tmp_path, used=AVX))
    report = check(python, "--verify", "--cpu", "westmere")
    assert errors(report) == errors(check(python, "--cpu", "westmere")) != []
    assert "`import fast` works under qemu as Westmere: the fault shows only when the code is used." in evidence(report)


def test_an_instruction_that_qemu_lacks_tells_nothing(tmp_path, qemu):
    python = environment(tmp_path, files(tmp_path, loading='__asm__ volatile("vpxord %zmm0, %zmm0, %zmm0");'))
    report = check(python, "--verify", "--cpu", "x86-64-v4")
    assert report["verdict"] == "unknown"
    assert "qemu does not" in report["skipped"][0]["reason"]


def test_a_missing_library_is_confirmed(tmp_path):
    report = check(needing_helper(tmp_path), "--verify")
    assert errors(report) == [("library-missing", "fast", "certain")]
    assert "and failed: ImportError: libhelp.so: cannot open shared object file" in evidence(report)


def test_a_module_for_another_python_is_confirmed_by_its_absence(tmp_path):
    content = files(tmp_path, init="import fast._c")
    content["fast/_c.cpython-36m-x86_64-linux-gnu.so"] = content.pop("fast/_c.so")
    report = check(environment(tmp_path, content), "--verify")
    assert (errors(report), report["skipped"]) == ([("python-abi-mismatch", "fast", "certain")], [])
    assert "No module named 'fast._c'" in evidence(report)


def test_a_false_alarm_is_withdrawn_but_not_for_a_system_that_was_only_named(tmp_path):
    python = needing_helper(tmp_path, preloaded=True)
    assert check(python)["verdict"] == "fails"
    report = check(python, "--verify")
    assert (report["verdict"], report["findings"], report["imported"]) == ("runs", [], ["fast"])
    profile = tmp_path / "other.json"
    profile.write_text(willrun("machine", "--json").stdout)
    assert check(python, "--verify", "--import", "fast", "--machine", profile)["verdict"] == "fails"


def test_a_named_glibc_is_not_tested_by_this_one(tmp_path):
    python = environment(tmp_path, files(tmp_path, loading="char byte; (void)getentropy(&byte, 1);"))
    report = check(python, "--verify", "--import", "fast", "--glibc", "2.17")
    assert report["imported"] == ["fast"]
    assert ("glibc-too-old", "fast", "certain") in errors(report)


def test_a_good_import_says_nothing_of_gpus():
    finding = Finding(cause=causes.GPU_ARCH_TOO_OLD, severity="error", confidence="likely", summary="")
    claim = Prediction(modules=("fast",), at_import=True, fatal=True)
    trials = [Trial(module="fast", result="imported")]
    assert settle([(finding, claim)], trials, [], VerificationHost(where=""), "python") == ([finding], {})


def test_a_failure_that_no_reading_foresees_is_added(tmp_path):
    init = HIDDEN_PRELOAD % b"import ctypes; ctypes.CDLL('libnowhere.so.7')".hex()
    python = environment(tmp_path, files(tmp_path, init=init))
    assert errors(check(python, "--verify", "--import", "fast")) == [("library-missing", "fast", "certain")]


def test_advice_from_the_output_names_the_environment(tmp_path):
    raises = b"raise ImportError('numpy.core.multiarray failed to import')".hex()
    python = environment(tmp_path, files(tmp_path, init=HIDDEN_PRELOAD % raises))
    fixes = check(python, "--verify")["findings"][0]["fixes"]
    installs = [fix["command"] for fix in fixes if "pip install" in (fix["command"] or "")]
    assert installs and all(command.startswith(str(python)) for command in installs)


@pytest.mark.parametrize(
    ("init", "reason"),
    [
        ("raise ValueError('no licence')", "ValueError: no licence"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("input()", "EOFError"),
        ("import ctypes; ctypes.string_at(8)", "SIGSEGV"),
    ],
)
def test_any_other_failure_is_an_error_that_quotes_it(tmp_path, init, reason):
    report = check(environment(tmp_path, {"fast/__init__.py": init}), "--verify", stdin="typed\n")
    assert errors(report) == [("import-failed", "fast", "certain")]
    assert reason in report["findings"][0]["summary"]


def test_an_unknown_failure_here_says_nothing_of_another_system(tmp_path):
    python, profile = environment(tmp_path, {"fast/__init__.py": "raise OSError('no sound')"}), tmp_path / "other.json"
    profile.write_text(willrun("machine", "--json").stdout)
    assert check(python, "--verify", "--machine", profile)["verdict"] == "unknown"


def test_every_public_module_runs_and_leaves_nothing_behind(tmp_path):
    def marking(name):
        return f"open({str(tmp_path / 'ran')!r}, 'a').write('{name} '); open('litter', 'w')\n"

    content = {f"{name}/__init__.py": marking(name) for name in ("fast", "tests", "_helper")}
    python, work = environment(tmp_path, {**content, "setup.py": marking("setup")}), tmp_path / "work"
    install(python.parent.parent, "plain", files={"plain.py": marking("plain")})
    work.mkdir()
    assert check(python, "--verify", cwd=work, env={"TMPDIR": work})["imported"] == ["fast", "plain"]
    assert sorted((tmp_path / "ran").read_text().split()) == ["fast", "plain"]
    assert [*work.iterdir(), *(tmp_path / "env").rglob("__pycache__")] == []


def test_the_package_that_fails_is_blamed_and_its_users_are_affected(tmp_path):
    python = environment(tmp_path, {"fast/__init__.py": "int('licence')"})
    install(python.parent.parent, "app", files={"app/__init__.py": "import fast"}, requires=["fast"])
    install(python.parent.parent, "careful", files={"careful.py": "try: import fast\nexcept ValueError: pass"})
    report = check(python, "--verify")
    assert (errors(report), report["affected"]) == ([("import-failed", "fast", "certain")], ["app"])
    assert report["imported"] == ["careful"]


def test_a_second_module_that_fails_is_a_warning_and_spoils_no_other(tmp_path):
    content = {"fast/__init__.py": "", "fast_gui.py": "int('display')", "fast_io.py": ""}
    report = check(environment(tmp_path, content), "--verify")
    assert (report["verdict"], report["imported"]) == ("runs", ["fast", "fast_io"])
    assert [(found["cause"], found["severity"]) for found in report["findings"]] == [("import-failed", "warning")]


def test_a_module_is_not_blamed_for_what_its_sibling_did(tmp_path):
    content = {"one.py": "import sys; sys.taken = True", "two.py": "import sys; assert not hasattr(sys, 'taken')"}
    assert check(environment(tmp_path, content), "--verify")["imported"] == ["one", "two"]


def test_named_imports_follow_one_another(tmp_path):
    content = {"fast/__init__.py": "", "second.py": "import sys; sys.modules['fast']"}
    report = check(environment(tmp_path, content), "--verify", "--import", "fast", "--import", "second")
    assert report["imported"] == ["fast", "second"]


def daemon(tmp_path, then):
    """Source that leaves a process in a session of its own, and records its number."""
    return (
        "import os, subprocess, time\n"
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        f"os.symlink(str(child.pid), {str(tmp_path / 'pid')!r})\n{then}"
    )


def test_what_an_import_starts_is_ended(tmp_path):
    python = environment(tmp_path, {"fast/__init__.py": daemon(tmp_path, "")})
    assert import_in_turn(str(python), None, {"PATH": "/usr/bin:/bin"}, 60, (), ["fast"])[0].result == "imported"
    assert not is_running((tmp_path / "pid").readlink())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_willrun_stops_the_import(tmp_path, number, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    python = environment(tmp_path, {"fast/__init__.py": daemon(tmp_path, "time.sleep(600)")})
    command = [sys.executable, "-m", "willrun", "check", "--verify", "--python", python, "--import", "fast"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        assert eventually((tmp_path / "pid").is_symlink)
        process.send_signal(number)
    assert eventually(lambda: not is_running((tmp_path / "pid").readlink()))


def test_a_timeout_is_no_verdict(tmp_path):
    python = environment(tmp_path, {"fast/__init__.py": "import time; time.sleep(600)"})
    report = api.check(python=python, imports=["fast"], verify=True, timeout=0.5)
    assert report.verdict == "unknown"
    assert "still running after 0.5 s" in report.skipped[0].reason


def test_wheels_and_folders_run_with_a_named_python(tmp_path):
    python, content = python_of(make_venv(tmp_path / "env")), files(tmp_path, loading=XOP)
    wheel = build_wheel(tmp_path, "fast", "2.0", content)
    for target in (wheel, write_files(tmp_path / "source", content) / "fast"):
        report = check(python, "--verify", target)
        assert errors(report) == [("cpu-isa-missing", "fast", "certain")]
        assert "Verified" in evidence(report)
        assert "/willrun-" not in json.dumps(report["findings"])
        refused = willrun("check", "--verify", target)
        assert (refused.status, "--python" in refused.stderr) == (2, True)


def test_what_cannot_be_run_is_refused(tmp_path):
    python = environment(tmp_path, files(tmp_path))
    for flags, variables, words in [
        (("--verify", tmp_path / "_c.so"), {}, "`willrun run` starts a program"),
        (("--verify", "--cpu", "x86-64"), {"PATH": Path(python).parent}, "apt-get install qemu-user"),
        (("--verify", "--timeout", "nan"), {}, "above 0"),
        (("--verify", "--os", "windows"), {}, "cannot run code for windows"),
        (("--timeout", "5"), {}, "goes with --verify"),
    ]:
        result = willrun("check", "--python", python, *flags, env=variables)
        assert (result.status, words in result.stderr) == (2, True), result
