"""Messages that a new user could take the wrong way."""

import pytest

from tests.support.cli import willrun
from tests.support.crashing import AVX, program
from tests.support.emulation import emulated, x86_linux
from tests.support.environments import install, make_venv
from tests.support.tools import compile_native
from willrun._model import causes
from willrun._model.findings import Evidence, Finding, Report
from willrun._model.machine import Machine
from willrun._report.evidence import evidence_lines
from willrun._report.findings import idle_gpu_headline

pytestmark = x86_linux


def test_a_crash_inside_the_users_own_emulator_is_not_called_harmless(tmp_path):
    command = emulated("Westmere", program(tmp_path / "crash", AVX))
    report = tmp_path / "report.txt"
    assert willrun("run", "--output", report, "--", *command).status == 132
    assert "cpu-isa-missing" in report.read_text()
    assert "not a fault" not in report.read_text()
    assert "willrun run --cpu" in report.read_text()


@pytest.mark.parametrize(
    ("version", "said"),
    [
        ("8.1", "it is built for ring 7 (libring.so.7), but ring 8.1 is installed"),
        ("3.4", "it is built for libring.so.7, but ring 3.4 has libring.so.8"),
        ("80.0", "it is built for libring.so.7, but ring 80.0 has libring.so.8"),
    ],
)
def test_a_librarys_number_is_a_version_only_where_the_package_agrees(version, said, tmp_path):
    old, new = (
        compile_native("int f(void) { return 1; }", tmp_path / name, f"-Wl,-soname,{name}")
        for name in ("libring.so.7", "libring.so.8")
    )
    source = "int f(void); int PyInit_app(void) { return f(); }"
    module = compile_native(source, tmp_path / "app.so", old, "-Wl,-rpath,$ORIGIN/ring")
    venv = make_venv(tmp_path / "venv")
    install(venv, "app", files={"app.so": module})
    install(venv, "ring", version, {"ring/libring.so.8": new})
    assert said in willrun("check", venv, "--json").json["findings"][0]["summary"]


def warning(**fields):
    return Finding(cause=causes.GPU_BUILD_MISSING, severity="warning", confidence="certain", summary="", **fields)


@pytest.mark.parametrize(
    ("outcomes", "said"),
    [
        ([("a", "cpu")], "a will not use the GPU"),
        ([("a", "cpu"), ("a", "fails")], "a will fail if asked to use the GPU"),
        ([("a", "cpu"), ("b", "fails")], "b and a cannot use the GPU"),
    ],
)
def test_the_headline_on_an_unused_gpu_has_one_clause(outcomes, said):
    findings = tuple(warning(package=name, gpu_outcome=outcome) for name, outcome in outcomes)
    assert idle_gpu_headline(Report(machine=Machine(), findings=findings)) == f"It will run, but {said}."


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            [f"p/{name}.cpython-311-x86_64-linux-gnu.so" for name in "abcde"],
            "5 other compiled modules: a, b, c and 2 more",
        ),
        (["p/liba.so", "p/libb.so"], "2 other files: liba.so and libb.so"),
        (["p/x/core.so", "p/y/core.so"], "2 other files: p/x/core.so and p/y/core.so"),
        (["p/__init__.py"], "1 other file: p/__init__.py"),
    ],
)
def test_other_files_go_by_short_names_that_tell_them_apart(files, said):
    assert evidence_lines(warning(evidence=Evidence(other_files=tuple(files)))) == [f"Also in {said}."]
