"""Whatever stands where a file should: never a hang or a traceback, and never a pass for what could not be read."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND, willrun
from tests.support.environments import install, make_venv, python_of, site_packages, write_files
from tests.support.surroundings import OBSTACLES, UNPRIVILEGED, obstruct
from tests.support.tools import compile_native, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's special files")

READ_WHOLE = ("machine --machine @", "check -r @", "check --config @")
EXAMINED = ("check @", "needs --python @", "machine --root @")
REASONS = {"loop": "too many levels of symbolic links", "unreadable": "permission denied"}


def as_user(*args, cwd, **more):
    return willrun(*args, cwd=cwd, command=UNPRIVILEGED, timeout=100, **more)


def in_shell(script, *args, cwd, **more):
    """`"$@"` in the script is willrun with these arguments."""
    return willrun(*args, cwd=cwd, command=(tool("bash"), "-c", script, "bash", *COMMAND), timeout=100, **more)


def assert_refused(result, *words):
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    assert all(word in result.stderr.lower() for word in words), result.stderr


@pytest.fixture(autouse=True)
def _removable(tmp_path):
    yield
    subprocess.run(["chmod", "-R", "u+rwX", tmp_path], check=True)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_native("void *PyInit_fast(void) { return 0; }", tmp_path_factory.mktemp("native") / "fast.so")


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, library):
    venv = make_venv(tmp_path_factory.mktemp("healthy") / "venv")
    sources = {"pkg/__init__.py": "from . import sub\n", "pkg/sub/__init__.py": "from . import fast\n"}
    install(venv, "pkg", files={**sources, "pkg/sub/fast.so": library})
    install(venv, "pure", files={"pure/__init__.py": "from . import inner\n", "pure/inner/__init__.py": ""})
    assert as_user("check", venv, cwd=venv).status == 0
    return venv


@pytest.fixture
def venv(healthy, tmp_path):
    return shutil.copytree(healthy, tmp_path / "venv", symlinks=True)


@pytest.mark.parametrize("kind", OBSTACLES)
def test_an_obstacle_is_refused_by_name(kind, tmp_path):
    obstruct(tmp_path / "thing", kind)
    result = as_user("needs", "thing", cwd=tmp_path)
    if kind == "closed folder":
        assert (result.status, "permission denied" in " ".join(result.stdout.split())) == (3, True)
    else:
        assert_refused(result, "thing", REASONS.get(kind, ""))


@pytest.mark.parametrize("line", [*READ_WHOLE, *EXAMINED[1:]])
def test_no_flag_waits_on_a_fifo(line, tmp_path):
    obstruct(tmp_path / "thing", "fifo")
    assert_refused(as_user(*line.replace("@", "thing").split(), cwd=tmp_path), "thing")


@pytest.mark.parametrize(
    "line", [*READ_WHOLE, *EXAMINED, "explain @", "machine --output @", "jupyter remove --name a --prefix @"]
)
def test_a_path_under_a_closed_folder_is_denied_and_not_absent(line, tmp_path):
    write_files(tmp_path, {"closed/thing": ""})
    (tmp_path / "closed").chmod(0)
    result = as_user(*line.replace("@", "closed/thing").split(), cwd=tmp_path)
    assert_refused(result, "closed/thing", "permission denied")


@pytest.mark.parametrize("line", ["machine --root @", "check --python @", "check --machine @", "check"])
def test_a_closed_folder_is_not_an_empty_one(line, tmp_path):
    obstruct(tmp_path / ".venv", "closed folder")
    assert_refused(as_user(*line.replace("@", ".venv").split(), cwd=tmp_path), ".venv", "permission denied")


@pytest.mark.parametrize(
    ("place", "kind"),
    [
        ("pkg-1.0.dist-info", "unreadable"),
        ("pkg-1.0.dist-info/RECORD", "unreadable"),
        ("pkg-1.0.dist-info/METADATA", "loop"),
        ("pkg", "unreadable"),
        ("pkg/sub", "unreadable"),
        ("pure/inner", "unreadable"),
        ("pkg/__init__.py", "socket"),
        ("pkg/sub/fast.so", "unreadable"),
        ("pkg/sub/fast.so", "fifo"),
        ("unowned", "closed folder"),
        ("paths.pth", "fifo"),
        ("..", "unreadable"),
    ],
)
def test_an_unreadable_part_of_an_environment_is_not_a_pass(place, kind, venv):
    path = obstruct(os.path.normpath(site_packages(venv) / place), kind)
    result = as_user("check", venv, "--json", cwd=venv)
    assert (result.status, result.json["findings"]) == (3, [])
    assert any(item["blocking"] and path.name in item["file"] for item in result.json["skipped"])


@pytest.mark.parametrize("kind", ["unreadable", "fifo"])
def test_a_venv_is_not_taken_for_its_base(kind, venv):
    obstruct(venv / "pyvenv.cfg", kind)
    assert_refused(as_user("check", "--python", python_of(venv), cwd=venv), "pyvenv.cfg")


def test_leftover_links_raise_no_alarm(venv, library):
    obstruct(site_packages(venv) / "gone.pth", "dangling")
    folder = write_files(venv.parent / "build", {"libfast.so": library})
    obstruct(folder / "libgone.so", "dangling")
    obstruct(folder / "control", "socket")
    (folder / "self").symlink_to(".")
    result = as_user("check", venv, folder, "--json", cwd=venv)
    assert result.status == 0
    assert [os.path.basename(item["file"]) for item in result.json["skipped"]] == ["gone.pth", "libgone.so"]


def test_each_unreadable_binary_of_a_folder_is_listed(library, tmp_path):
    write_files(tmp_path, {"libfast.so": library})
    kinds = {"a.so": "loop", "b.so": "fifo", "c.so": "device", "d.whl": "socket", "program": "unreadable"}
    for name, kind in kinds.items():
        obstruct(tmp_path / name, kind)
    result = as_user("check", tmp_path, "--json", cwd=tmp_path)
    assert result.status == 3
    assert {os.path.basename(item["file"]) for item in result.json["skipped"] if item["blocking"]} == set(kinds)


def test_process_substitution(library, tmp_path):
    machine = f"<({shlex.join(COMMAND)} machine --cpu westmere --json)"
    table = r"<(printf '[tool.willrun]\nstrict = true\n')"
    report = in_shell(f'"$@" --machine {machine} --config {table}', "check", library, "--json", cwd=tmp_path).json
    assert (report["strict"], "avx" in report["machine"]["cpu"]["features"]) == (True, False)
    log = in_shell(
        '"$@" <(sleep 0.3; echo "CUDA driver version is insufficient for CUDA runtime version")',
        "explain",
        cwd=tmp_path,
    )
    assert (log.status, "driver-too-old" in log.stdout) == (1, True)
    assert_refused(in_shell("\"$@\" -r <(echo 'not a requirement')", "check", cwd=tmp_path), "not a requirement")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("check", 0),
        ("explain /proc/version", 3),
        ("run -- true", 0),
        ("needs .", 2),
        ("explain --output r", 2),
    ],
)
def test_without_a_working_folder_or_a_home(line, status, healthy, tmp_path):
    env = {"HOME": None, "PATH": f"{healthy}/bin:{os.defpath}"}
    result = in_shell('mkdir gone && cd gone && rmdir ../gone && exec "$@"', *line.split(), cwd=tmp_path, env=env)
    assert result.status == status, result


@pytest.mark.parametrize("kind", ["loop", "fifo", "socket", "unreadable", "closed folder"])
def test_output_is_refused(kind, tmp_path):
    obstruct(tmp_path / "report", kind)
    assert_refused(
        as_user("explain", "--cause", "static-tls", "--output", "report", cwd=tmp_path), "cannot write report"
    )
    assert os.listdir(tmp_path) == ["report"]


def test_output_to_a_long_name_a_pipe_and_a_read_only_folder(tmp_path):
    page = ("explain", "--cause", "static-tls")
    text = willrun(*page).stdout
    assert in_shell('"$@" --output >(cat)', *page, cwd=tmp_path) == (0, text, "")
    for mode in (0o700, 0o500):
        report = write_files(tmp_path, {"r" * 255: "old"}) / ("r" * 255)
        tmp_path.chmod(mode)
        assert as_user(*page, "--output", report, cwd=tmp_path).status == 0
        assert report.read_text() == text


def test_a_full_disk(tmp_path):
    page = ("explain", "--cause", "static-tls")
    assert_refused(willrun(*page, "--output", "/dev/full"), "no space left")
    for args in (page, ("--help",)):
        assert_refused(in_shell('"$@" >/dev/full', *args, cwd=tmp_path), "no space left")
    assert in_shell('"$@" 2>/dev/full', "check", "./absent", cwd=tmp_path).status == 2
    write_files(tmp_path, {"report": "old"})
    assert_refused(in_shell('ulimit -f 0; "$@"', *page, "--output", "report", cwd=tmp_path), "cannot write report")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("kind", ["fifo", "device", "socket", "loop"])
def test_explain_waits_on_no_special_file(kind, tmp_path):
    obstruct(tmp_path / "thing", kind)
    assert_refused(as_user("explain", "thing", cwd=tmp_path), "thing")


@pytest.mark.parametrize("kind", ["unreadable", "fifo"])
def test_promises_that_cannot_be_read_are_not_passed_over(kind, library, tmp_path):
    write_files(tmp_path, {"pyproject.toml": "[tool.willrun]\nstrict = true\n", "below/.keep": "", ".git": ""})
    obstruct(tmp_path / "pyproject.toml", kind)
    assert_refused(as_user("check", library, cwd=tmp_path / "below"), "pyproject.toml", "--no-config")


def test_jupyter_without_an_account_or_with_a_fifo_for_a_kernel(tmp_path):
    script = "import os; os.getuid = lambda: 2_000_000_001; from willrun._cli import main; main()"
    remove = ("jupyter", "remove", "--name", "a")
    assert_refused(willrun(*remove, env={"HOME": None}, command=(sys.executable, "-c", script)), "no home folder")
    (tmp_path / "share/jupyter/kernels/a").mkdir(parents=True)
    obstruct(tmp_path / "share/jupyter/kernels/a/kernel.json", "fifo")
    assert_refused(as_user(*remove, "--prefix", ".", cwd=tmp_path), "did not install")
