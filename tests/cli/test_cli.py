"""The command line: exit codes, messages, output, and installation."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.emulation import x86_linux
from tests.support.environments import install, make_venv, python_of, site_packages, write_files
from tests.support.samples import ORDINARY, PRELUDE
from tests.support.tools import compile_native, tool

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def venv(tmp_path):
    path = make_venv(tmp_path / ".venv")
    install(path, "pure")
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_native(PRELUDE + ORDINARY, tmp_path_factory.mktemp("avx") / "libavx.so", "-O2", "-mavx")


@pytest.mark.parametrize("command", [(), ("check",), ("needs",), ("machine",)])
def test_help(command):
    result = willrun(*command, "--help")
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.startswith("Usage: willrun")


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["check", "absent/path"], "absent/path"),
        (["needs", "absent.whl"], "absent.whl"),
        (["check", "broken-1.0-py3-none-any.whl"], "broken-1.0"),
        (["check", "--python", "absent/python"], "absent/python"),
        (["check", "--python", "notes.txt"], "notes.txt"),
        (["check", "--python", "/bin/true"], "true"),
        (["check", "--cpu", "westmeer"], "westmere"),
        (["check", "--glibc", "new"], "new"),
        (["check", "--machine", "notes.txt"], "notes.txt"),
        (["check", "--import", "absent_module"], "absent_module"),
        (["check", "--import", "not a name"], "not a name"),
        (["check", "--output", "absent/report.txt"], "absent/report.txt"),
        (["check", "--format", "xml"], "xml"),
        (["check", "--no-such-flag"], "--no-such-flag"),
        (["chekc"], "chekc"),
    ],
)
def test_bad_input_is_one_line_that_names_it(args, named, venv, tmp_path):
    write_files(tmp_path, {"notes.txt": "hello\n", "broken-1.0-py3-none-any.whl": "PK"})
    result = willrun(*args, cwd=tmp_path)
    assert (result.status, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert named in result.stderr.lower()


@pytest.mark.parametrize("command", ["check", "needs"])
@pytest.mark.parametrize("make", [make_venv, os.mkdir], ids=["venv", "folder"])
def test_an_empty_target_is_not_a_pass(command, make, tmp_path):
    make(tmp_path / "empty")
    result = willrun(command, tmp_path / "empty")
    assert result.status == 3
    assert "no packages and no binaries" in " ".join(result.stdout.split())


def test_the_default_is_the_active_environment_then_dot_venv(venv, tmp_path):
    other = make_venv(tmp_path / "other")
    install(other, "active")
    assert willrun("--json", cwd=tmp_path).json["packages"] == ["pure"]
    assert willrun("--json", cwd=tmp_path, env={"VIRTUAL_ENV": other}).json["packages"] == ["active"]


def test_pure_python_runs_anywhere(venv):
    result = willrun("check", venv, "--cpu", "kvm64")
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.startswith("It will run")


@pytest.mark.parametrize("command", ["check", "needs"])
def test_no_code_of_the_target_is_executed(command, venv, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()

    def leaves(mark):
        return f"import os; open({str(marks / mark)!r}, 'w').close()\n"

    install(venv, "nosy", files={"nosy/__init__.py": leaves("package"), "nosy.pth": leaves("pth")})
    write_files(site_packages(venv), {"usercustomize.py": leaves("user"), "sitecustomize.py": leaves("site")})
    for target in ([venv], ["--python", python_of(venv)], [venv, "--import", "nosy"]):
        assert willrun(command, *target).status == 0
    assert os.listdir(marks) == []
    subprocess.run([python_of(venv), "-c", "import nosy"], check=True)
    assert {"package", "pth"} <= set(os.listdir(marks))


@x86_linux
@pytest.mark.parametrize("form", ["text", "json"])
def test_output_goes_to_the_file_and_keeps_the_status(form, library, tmp_path):
    args = ("check", library, "--cpu", "westmere", "--format", form)
    report = write_files(tmp_path, {"report": "old"}) / "report"
    assert willrun(*args, "--output", report) == (1, "", "")
    assert report.read_text() == willrun(*args).stdout
    assert os.listdir(tmp_path) == ["report"]


@x86_linux
@pytest.mark.parametrize("command", [("check", "--cpu", "westmere", "-v"), ("needs",)])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_names_cannot_control_the_terminal(command, encoding, library, tmp_path):
    name = "lib\x1b[2J\x1b]0;title\x07\r\x9b\u202e\udcff\u00e9"
    write_files(tmp_path, {f"{name}.so": library, f"{name}cut.so": library.read_bytes()[:100]})
    env = {"PYTHONIOENCODING": encoding}
    for result in (willrun(*command, tmp_path, env=env), willrun(*command, tmp_path / name, env=env)):
        text = result.stdout + result.stderr
        assert "[2J" in text
        assert text.replace("\n", "").isprintable()
    document = json.dumps(willrun(*command, tmp_path, "--json", env=env).json)
    assert json.dumps(name.replace("\udcff", "\\xff")).strip('"') in document


def test_a_reader_that_leaves_early_causes_no_complaint():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "willrun", "machine"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


@x86_linux
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(origin, library, tmp_path):
    uv = shutil.which("uv", path=sysconfig.get_path("scripts")) or tool("uv")
    source = tmp_path / "source"
    shutil.copytree(PROJECT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(PROJECT / "docs/causes", source / "docs/causes")
    write_files(source, {name: PROJECT / name for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore")})

    def run(*command):
        done = subprocess.run(command, cwd=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    if origin == "wheel":
        run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        run(tool("git"), "init")
        run("git", "add", ".")
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--no-gpg-sign", "-mtest")
        requirement = f"git+{source.as_uri()}"
    home = make_venv(tmp_path / "tool")
    run(uv, "pip", "install", "--python", python_of(home), requirement)
    shutil.rmtree(source)
    args = ("check", library, "--cpu", "Xeon X5650", "--json")
    installed = willrun(*args, command=[home / "bin/willrun"])
    assert (installed.status, installed.json["findings"]) == (1, willrun(*args).json["findings"])
    assert (site_packages(home) / "willrun/_binary/x86/opcodes.json").is_file()
