"""What people point `check` at: scripts, notebooks, projects, and folders with more in them than meets the eye."""

import json
import subprocess

import pytest

from tests.support.changing import LOADS, needy
from tests.support.cli import willrun
from tests.support.environments import build_wheel, install, make_venv, python_of, write_files
from tests.support.index import LocalIndex
from tests.support.tools import compile_native, tool
from willrun._imports.frames import MAX_FUEL

PLAIN = "int f(void) { return 1; }"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    venv = make_venv(folder / ".venv")
    install(venv, "broken", files={"broken/__init__.py": LOADS, "broken/libcore.so": needy(tmp_path)[0]})
    install(venv, "fine", files={"fine.py": ""})
    return folder


def errors(*words, **more):
    report = willrun("check", *words, "--json", **more).json
    return report["verdict"], [(f["cause"], f["package"]) for f in report["findings"] if f["severity"] == "error"]


BROKEN = ("fails", [("library-missing", "broken")])


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("import fine", ("runs", [])),
        ("import helper", BROKEN),
        ("def main():\n import broken\nif __name__ == '__main__':\n main()", BROKEN),
        ("import fine, absent", ("fails", [("dependency-missing", None)])),
    ],
)
def test_a_script_is_judged_in_the_environment_above_it(project, source, answer):
    write_files(project, {"src/train.py": source, "src/helper.py": "import broken"})
    ran = subprocess.run([python_of(project / ".venv"), "-B", project / "src/train.py"], capture_output=True)
    assert (ran.returncode == 0, errors(project / "src/train.py")) == (answer[0] == "runs", answer)


def test_costly_calls_do_not_hide_the_rest_of_main(project):
    work = "import fine\ndef work():\n" + " import os\n" * MAX_FUEL
    main = "def main():\n work()\n print(fine.gone)\nif __name__ == '__main__':\n main()"
    assert errors(write_files(project, {"train.py": work + main}) / "train.py")[0] == "fails"


def test_verify_imports_what_a_script_does_without_running_it(project):
    write_files(project, {"train.py": f"import fine\nopen({str(project / 'ran')!r}, 'w')"})
    report = willrun("check", project / "train.py", "--verify", "--json").json
    assert (report["verdict"], report["imported"], (project / "ran").exists()) == ("runs", ["fine"], False)


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        (["%precision 3\nimport fine", "%%bash\nimport broken"], "runs"),
        (["x = !ls", "%%time\nimport broken"], "fails"),
        (["import absent"], "fails"),
        (["%pip install absent", "import absent"], "unknown"),
    ],
)
def test_a_notebook(project, cells, verdict):
    listed = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    text = json.dumps({"cells": [{"cell_type": "markdown", "source": ["import broken"]}, *listed]}, indent=1)
    assert errors(write_files(project, {"n.ipynb": text}) / "n.ipynb")[0] == verdict


@pytest.mark.parametrize(
    ("magic", "verdict"),
    [("%matplotlib inline", "fails"), ("%load_ext broken", "fails"), ("%load_ext autoreload", "runs")],
)
def test_a_magic_that_imports(project, magic, verdict):
    text = json.dumps({"cells": [{"cell_type": "code", "source": ["import fine\n", magic]}]}, indent=1)
    assert errors(write_files(project, {"n.ipynb": text}) / "n.ipynb")[0] == verdict


def test_a_file_that_is_no_notebook_is_refused(project):
    result = willrun("check", write_files(project, {"n.ipynb": "[1]"}) / "n.ipynb")
    assert (result.status, "not a notebook" in result.stderr) == (2, True)


def test_a_project_stands_for_its_environment(project):
    assert errors(".", cwd=write_files(project, {"app.py": "", "requirements.txt": "absent"})) == BROKEN


@pytest.mark.parametrize(
    ("name", "text"),
    [("requirements.txt", "fine\n{}\n"), ("pyproject.toml", "[project]\ndependencies = ['fine', '{}']\n")],
)
@pytest.mark.parametrize(
    ("listed", "wanted"), [("absent", ["dependency-missing"]), ("fine>=2", ["dependency-mismatch"]), ("fine<2", [])]
)
def test_an_environment_is_held_to_its_projects_requirements(project, name, text, listed, wanted):
    write_files(project, {name: text.format(listed)})
    findings = willrun("check", ".", "--json", cwd=project).json["findings"]
    assert [finding["cause"] for finding in findings if finding["severity"] == "warning"] == wanted


def test_a_projects_own_folder_is_not_the_working_one(project, tmp_path):
    write_files(project, {"requirements.txt": "-e .", "pyproject.toml": "[project]\ndependencies = ['ours']"})
    write_files(tmp_path, {"pyproject.toml": "[project]\ndependencies = ['theirs']"})
    findings = willrun("check", project, "--json", cwd=tmp_path).json["findings"]
    assert [f["fixes"][0]["requirements"] for f in findings if f["severity"] == "warning"] == [["ours"]]


def test_a_project_without_an_environment_stands_for_its_requirements(tmp_path):
    with LocalIndex(tmp_path / "index") as index:
        index.add("broken", "1.0", {"broken/__init__.py": LOADS, "broken/libcore.so": needy(tmp_path)[0]})
        folder = write_files(tmp_path / "p", {"app.py": "", "requirements.txt": "broken"})
        assert errors(folder, "--python-version", "3.12", env=index.variables) == BROKEN
    assert errors(write_files(tmp_path / "q", {"app.py": "", "Pipfile": ""}))[0] == "unknown"


def test_a_pass_says_what_was_judged_and_that_nothing_was_run(project):
    said = " ".join(willrun("check", "--import", "fine", cwd=project).stdout.split())
    assert f"Judged: the environment {project}/.venv. Nothing was run." in said


def test_wheels_in_a_subfolder_are_judged(tmp_path):
    (tmp_path / "out/linux").mkdir(parents=True)
    files = {"broken/__init__.py": LOADS, "broken/libcore.so": needy(tmp_path)[0]}
    build_wheel(tmp_path / "out/linux", "broken", "1.0", files)
    assert errors(tmp_path / "out") == BROKEN


@pytest.mark.parametrize(("dependency", "verdict"), [("requests", "fails"), ("gone-libs", "runs"), ("pygone", "runs")])
def test_a_lone_wheel_is_excused_only_what_its_dependencies_could_ship(tmp_path, dependency, verdict):
    files = {"broken/__init__.py": LOADS, "broken/libcore.so": needy(tmp_path)[0]}
    assert errors(build_wheel(tmp_path, "broken", "1.0", files, requires=[dependency]))[0] == verdict


def arm_library(folder):
    words = [tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"), "-shared", "-xc", "-", "-o", folder / "arm.so"]
    subprocess.run(words, input=PLAIN, text=True, check=True)
    return folder / "arm.so"


def test_builds_for_other_systems_may_lie_beside_the_right_one(tmp_path):
    modules = write_files(tmp_path / "node_modules", {"a/prebuilds/linux-arm64/a.node": arm_library(tmp_path)})
    assert errors(modules) == ("fails", [("cpu-arch-mismatch", None)])
    write_files(modules, {"a/prebuilds/linux-x64/a.node": compile_native(PLAIN, tmp_path / "x64.so")})
    assert errors(modules) == ("runs", [])


def test_a_wheel_for_another_system_fails_although_no_import_is_seen_to_load_it(tmp_path):
    venv = make_venv(tmp_path / "env")
    files = {"app/__init__.py": "", "app/libcore.so": arm_library(tmp_path)}
    install(venv, "app", files=files, tag="py3-none-manylinux2014_aarch64")
    assert errors(venv) == ("fails", [("cpu-arch-mismatch", "app")])


def test_a_bundle_in_one_file_is_not_passed(tmp_path):
    program = compile_native("int main(void) { return 0; }", tmp_path / "app", shared=False)
    assert errors(program)[0] == "runs"
    with program.open("ab") as file:  # The record with which PyInstaller ends its archive.
        file.write(b"MEI\x0c\x0b\x0a\x0b\x0e" + bytes(16) + b"libpython3.12.so.1.0".ljust(64, b"\0"))
    assert errors(program)[0] == "unknown"


@pytest.mark.parametrize("flags", [[], ["--import", "qt"]])
@pytest.mark.parametrize(
    ("env", "severity"),
    [({}, "warning"), ({"DISPLAY": ":0"}, "error"), ({"DISPLAY": ":0", "QT_QPA_PLATFORM": "offscreen"}, "warning")],
)
def test_qts_platform_plugin_is_needed_where_there_is_a_display(tmp_path, flags, env, severity):
    venv = make_venv(tmp_path / "env")
    files = {
        "qt/__init__.py": LOADS.replace("libcore.so", "libQt5Gui.so.5"),
        "qt/libQt5Gui.so.5": compile_native(PLAIN, tmp_path / "gui.so"),
        "qt/plugins/platforms/libqxcb.so": needy(tmp_path)[0],
    }
    install(venv, "qt", files=files)
    (finding,) = willrun("check", venv, "--json", *flags, env=env).json["findings"]
    assert (finding["severity"], "libgone.so.1" in finding["summary"]) == (severity, True)
