"""`check` and `needs` on images that hold real programs and this host's C library."""

import json
import platform
import sys
from pathlib import Path

import pytest

import willrun
from tests.support import cli
from tests.support.environments import install
from tests.support.images import Layout, Symlink, libraries_of, named, oci, save
from tests.support.tools import compile_native, tool
from willrun._model.findings import Fix
from willrun._model.steps import Install, Installer, Run, SetVariable, SystemPackage
from willrun._report.commands import command_of

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")
SITE = "usr/local/lib/python3.12/site-packages"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    gl = compile_native("int draw(void) { return 0; }", folder / "libGL.so.1", "-Wl,-soname,libGL.so.1")
    cuda = compile_native("int draw(void) { return 0; }", folder / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
    caller = "int draw(void); int main(void) { return draw(); }"
    compile_native(caller, folder / "app", gl, shared=False)
    compile_native(caller, folder / "gpu-app", cuda, shared=False)
    compile_native("int main(void) { return 0; }", folder / "plain", shared=False)
    compile_native("int draw(void); int PyInit_view(void) { return draw(); }", folder / "view.so", gl)
    return folder


@pytest.fixture(scope="module")
def base(built):
    release = {"etc/os-release": "ID=debian\nVERSION_ID=99\n", "etc/passwd": "me:x:1000:1000::/home/me:/bin/sh\n"}
    programs = {"bin/sh": built / "plain", "usr/bin/env": built / "plain", "srv/app": built / "app"}
    return {**libraries_of(built / "plain"), **release, **programs, "srv/lib/libGL.so.1": built / "libGL.so.1"}


@pytest.fixture(scope="module")
def python(built):
    """Nothing is run, so any program serves as the interpreter."""
    return {
        "usr/local/bin/python3.12": built / "plain",
        "usr/local/bin/python": Symlink("python3.12"),
        "usr/local/lib/python3.12/os.py": "",
    }


@pytest.fixture(scope="module")
def package(built):
    install(built / "site", "view", files={"view.so": built / "view.so"})
    files = [path for path in (built / "site").rglob("*") if path.is_file()]
    return lambda site: {f"{site}/{path.relative_to(built / 'site')}": path for path in files}


@pytest.fixture
def image(tmp_path, base):
    return lambda *layers, **settings: str(save(tmp_path / "image.tar", oci([base, *layers], **settings)))


def causes(report):
    return [finding.cause for finding in report.findings if finding.severity == "error"]


def test_report_and_dockerfile_lines(image, python, package, built):
    path = image(python, package(SITE))
    # This shell's variables would supply the library.
    result = cli.willrun("check", path, "--format", "json", env={"LD_LIBRARY_PATH": f"{built}:/srv/lib"})
    (finding,) = result.json["findings"]
    assert (result.status, finding["cause"], finding["package"]) == (1, "library-missing", "view")
    assert finding["fixes"][0]["command"] == "RUN apt-get update && apt-get install -y --no-install-recommends libgl1"
    assert '"99"' in json.dumps(result.json["machine"])


@pytest.mark.parametrize(
    "settings", [{"Env": ["LD_LIBRARY_PATH=/srv/lib"]}, {"Env": ["LD_LIBRARY_PATH=lib"], "WorkingDir": "/srv"}]
)
def test_the_images_variables_find_libraries(image, python, package, settings):
    report = willrun.check(image(python, package(SITE), **settings))
    assert (report.verdict, report.packages) == ("runs", ("view",))


@pytest.mark.parametrize(
    ("site", "settings", "flags"),
    [
        ("code/deps", {"Env": ["PYTHONPATH=deps"], "WorkingDir": "/code"}, {}),
        ("home/me/.local/lib/python3.12/site-packages", {"User": "1000:1000"}, {}),
        ("venv/lib/python3.12/site-packages", {"Env": ["PATH=/venv/bin:/usr/local/bin"]}, {}),
        ("venv/lib/python3.12/site-packages", {"Env": ["PATH=/bin", "VIRTUAL_ENV=/venv"]}, {}),
        ("venv/lib/python3.12/site-packages", {"Env": ["PATH=/bin"], "Cmd": ["/venv/bin/python3"]}, {}),
        ("venv/lib/python3.12/site-packages", {}, {"python": "/venv"}),
    ],
)
def test_which_environment(image, python, package, site, settings, flags):
    venv = {"venv/pyvenv.cfg": "home = /usr/local/bin\n", "venv/bin/python3": Symlink("/usr/local/bin/python")}
    assert causes(willrun.check(image(python, venv, package(site), **settings), **flags)) == ["library-missing"]


def test_a_command_that_starts_another_python_is_not_passed(image, python):
    venv = {"venv/pyvenv.cfg": "home = /usr/local/bin\n", "venv/bin/python3": Symlink("/usr/local/bin/python")}
    path = image(python, venv, {"serve": "#!/venv/bin/python3\n"}, Cmd=["/serve"])
    assert willrun.check(path).verdict == "unknown"
    assert willrun.check(path, python="/venv").verdict == "runs"


def test_python_is_never_the_hosts(image):
    with pytest.raises(willrun.WillrunError, match="no such program in"):
        willrun.check(image(), python=sys.executable)


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"Entrypoint": ["/srv/app"]}, "fails"),
        ({"Cmd": ["app", "-v"], "Env": ["PATH=/srv"]}, "fails"),
        ({"Cmd": ["/bin/sh", "-c", "echo hi && A=1 exec ./app"], "WorkingDir": "/srv"}, "fails"),
        ({"Entrypoint": ["/usr/bin/env", "A=1", "/srv/app"]}, "fails"),
        ({"Entrypoint": ["/forward.sh"], "Cmd": ["/srv/app"]}, "fails"),
        ({"Entrypoint": ["/start.sh"]}, "fails"),
        ({"Entrypoint": ["/srv/app"], "Env": ["LD_LIBRARY_PATH=/srv/lib"]}, "runs"),
        ({"Cmd": ["/bin/sh", "-c", "LD_LIBRARY_PATH=/srv/lib /srv/app"]}, "runs"),
        ({"Entrypoint": ["/setting.sh"], "Cmd": ["/srv/app"]}, "runs"),
        ({"Cmd": ["/absent"]}, "unknown"),
        ({}, "unknown"),
    ],
)
def test_programs_of_an_image_without_python(image, settings, verdict):
    scripts = {
        "forward.sh": '#!/bin/sh\nexec "$@"\n',
        "start.sh": "#!/usr/bin/env sh\nexec /srv/app\n",
        "setting.sh": '#!/bin/sh\nexport LD_LIBRARY_PATH=/srv/lib\nexec "$@"\n',
    }
    report = willrun.check(image(scripts, **settings))
    assert (report.verdict, causes(report)) == (verdict, ["library-missing"] * (verdict == "fails"))


def test_an_image_without_the_programs_loader(tmp_path, built):
    path = save(tmp_path / "scratch.tar", oci([{"app": built / "plain"}], Cmd=["/app"]))
    assert willrun.check(str(path)).verdict == "fails"


def test_the_driver_is_the_machines(image, built):
    path = image({"gpu-app": built / "gpu-app"}, Cmd=["/gpu-app"])
    assert willrun.check(path, gpu=["T4"], driver="550.54").verdict == "runs"
    assert willrun.check(path, gpu=["none"], driver="none").verdict == "fails"


def test_toolkits_are_the_images(image):
    toolkit = {"usr/local/cuda/bin/nvcc": "", "usr/local/cuda/version.txt": "CUDA Version 10.2.89"}
    assert [kit["version"] for kit in willrun.check(image(toolkit, Cmd=["sh"])).machine["toolkits"]] == ["10.2"]
    assert willrun.check(image(Cmd=["sh"])).machine["toolkits"] == []


def test_another_processor(image, python, package):
    report = willrun.check(image(python, package(SITE)), cpu="neoverse-n1")
    assert causes(report) == ["cpu-arch-mismatch"]
    assert "--platform linux/arm64" in report.findings[0].fixes[0].command


def test_files_outrank_a_wrong_label(image):
    assert willrun.check(image(arch="arm64", Cmd=["sh"])).verdict == "runs"


def test_one_program_for_another_processor(image, built):
    program = bytearray((built / "plain").read_bytes())
    program[18] = 183  # EM_AARCH64
    report = willrun.check(image({"tool": bytes(program)}, Cmd=["/tool"]))
    assert [(finding.cause, Path(finding.file).name) for finding in report.findings] == [("cpu-arch-mismatch", "tool")]


def test_findings_name_their_image(tmp_path, base):
    layout = Layout()
    entries = [named(layout.image([base], Cmd=[program]), name) for name, program in (("a", "sh"), ("b", "/srv/app"))]
    path = save(tmp_path / "two.tar", layout.files(*entries))
    (finding,) = willrun.check(str(path)).findings
    assert f"This is in the image {path}:b." in finding.evidence
    assert willrun.check(f"{path}:a").verdict == "runs"


def test_many_machines_give_no_libraries(image, tmp_path):
    nodes = tmp_path / "nodes"
    nodes.mkdir()
    profile = cli.willrun("machine", "--json").json
    (nodes / "x86.json").write_text(json.dumps(profile))
    (nodes / "arm.json").write_text(cli.willrun("machine", "--json", "--cpu", "neoverse-n1").stdout)
    result = cli.willrun("check", image(Cmd=["sh"]), "--machine", nodes, "--format", "json")
    assert {node["name"]: node["verdict"] for node in result.json["machines"]} == {"x86": "runs", "arm": "fails"}
    assert {group["machine"]["system"]["version"] for group in result.json["groups"]} == {"99"}
    without_libc = {f"{name.rpartition('/')[0]}/.wh.libc.so.6": "" for name in libraries_of(tool("true"))}
    report = willrun.check(image(without_libc, Cmd=["sh"]), machine=str(nodes / "x86.json"))
    assert causes(report) == ["library-missing"]


def test_needs(image, python, package):
    found = willrun.needs(image(python, package(SITE), Cmd=["/srv/app"]))
    assert {Path(binary["file"]).name for binary in found["binaries"]} == {"app", "view.so"}


@pytest.mark.parametrize("words", [("check", "--verify"), ("fix",), ("fix", "--apply"), ("check", "--root", "/")])
def test_what_would_run_or_change_it_is_refused(image, python, package, words):
    result = cli.willrun(*words, image(python, package(SITE)))
    assert (result.status, result.stderr.count("\n")) == (2, 1)
    assert " an image" in result.stderr


@pytest.mark.parametrize(
    ("step", "line"),
    [
        (SetVariable("LD_LIBRARY_PATH", "/a", adds="path"), "ENV LD_LIBRARY_PATH=/a:/old"),
        (SetVariable("A", "x $y"), r'ENV A="x \$y"'),
        (SetVariable("LD_PRELOAD", None), 'ENV LD_PRELOAD=""'),
        (SystemPackage("dnf", ("mesa-libGL",)), "RUN dnf install -y mesa-libGL"),
        (Install(Installer("pip", "/usr/bin/python3"), ("a",)), "RUN /usr/bin/python3 -m pip install a"),
        (Run(("sudo", "modprobe", "nvidia")), "sudo modprobe nvidia"),
    ],
)
def test_dockerfile_lines(step, line):
    assert command_of(Fix("", (step,)).written_for("dockerfile", {"LD_LIBRARY_PATH": "/old"})) == line


@pytest.mark.parametrize(("program", "wanted"), [("node", ["library-missing"]), ("other", [])])
def test_the_add_ons_of_an_image_that_runs_node(image, built, program, wanted):
    layer = {f"usr/bin/{program}": built / "plain", "app/main.js": "", "app/node_modules/v/v.node": built / "view.so"}
    assert causes(willrun.check(image(layer, Cmd=[program, "/app/main.js"]))) == wanted


def test_triton_in_a_slim_image_gets_the_compiler_and_the_headers(image, python, built):
    site = install(built / "triton", "triton", "3.5.0").parent
    files = {f"{SITE}/{path.relative_to(site)}": path for path in site.rglob("*") if path.is_file()}
    (found,) = willrun.check(image(python, files), gpu="T4", driver="580").findings
    assert (found.cause, found.summary.rpartition("lacks ")[2]) == ("build-tools-missing", "a C compiler and Python.h.")
    tools = {"usr/bin/gcc": built / "plain", "usr/local/include/python3.12/Python.h": ""}
    assert willrun.check(image(python, files, tools), gpu="T4", driver="580").findings == ()


def test_an_install_and_a_variable_are_two_dockerfile_lines():
    steps = (Install(Installer("pip", "python"), ("nvidia-cublas-cu12",)), SetVariable("LD_LIBRARY_PATH", "/x", "path"))
    command = command_of(Fix("", steps).written_for("dockerfile", {"LD_LIBRARY_PATH": "/y"}))
    assert command == "RUN python -m pip install nvidia-cublas-cu12\nENV LD_LIBRARY_PATH=/x:/y"
