"""`fix` from end to end: a local index of compiled wheels, the real installer, and QEMU as the judge."""

import os
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import willrun as api
from tests.support.cli import willrun
from tests.support.cuda import build_cuda_library
from tests.support.emulation import PYTHON_HEADERS, crashes, x86_linux
from tests.support.environments import install, make_venv, python_of, site_packages
from tests.support.index import LocalIndex
from tests.support.samples import extension
from tests.support.tools import compile_native

pytestmark = x86_linux
PYTHON = f"cp{sys.version_info[0]}{sys.version_info[1]}"
TAG = f"{PYTHON}-{PYTHON}-manylinux2014_x86_64"
LOAD = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r}), os.RTLD_GLOBAL | os.RTLD_NOW)\n"


@pytest.fixture(scope="module")
def cores(tmp_path_factory):
    """An extension that runs AVX2 on import, and one that does not."""
    folder = tmp_path_factory.mktemp("cores")
    return {
        kind: compile_native(extension("core", on_import=statement), folder / kind / "core.so", "-O2", PYTHON_HEADERS)
        for kind, statement in {"avx2": "work(data)", "plain": ""}.items()
    }


class World:
    """An environment that uv manages, and its index."""

    def __init__(self, folder, index, cores):
        self.venv, self.index, self.cores = make_venv(folder / "an env"), index, cores
        with open(self.venv / "pyvenv.cfg", "a") as config:
            config.write("uv = 0.8.0\n")
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.variables = {**index.variables, "PATH": path, "WILLRUN_TORCH_INDEX": f"http://{index.host}"}

    def files(self, kind, module):
        return {f"{module}/__init__.py": "from . import core\n", f"{module}/core.so": self.cores[kind]}

    def install(self, name, version, kind="avx2", **more):
        install(self.venv, name, version, self.files(kind, name), tag=TAG, **more)

    def publish(self, name, version, kind, module=None, tag=TAG, **more):
        return self.index.add(name, version, self.files(kind, module or name), tag=tag, **more)

    def fix(self, *flags, machine=("--cpu", "westmere"), env=None):
        return willrun("fix", self.venv, *machine, *flags, "--json", env={**self.variables, **(env or {})})

    def paste(self, command):
        done = subprocess.run(["/bin/sh", "-c", command], env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def crashes(self, modules):
        return crashes("Westmere", python_of(self.venv), "-B", "-c", f"import {modules}")

    def imports(self, module, before=":", env=None):
        script = f'{before}\nexec "$0" -B -c "import {module}"'
        return not subprocess.run(["/bin/sh", "-c", script, python_of(self.venv)], env=env or {}).returncode


@pytest.fixture
def world(tmp_path, cores):
    with LocalIndex(tmp_path / "index") as index:
        yield World(tmp_path, index, cores)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def fixes(result):
    return result.json["findings"][0]["fixes"]


def pins(result):
    assert (result.status, fixes(result)[0]["checked"]) == (0, "inspected"), result.stdout
    return fixes(result)[0]["requirements"]


def notes(result):
    return " ".join(result.json["not_searched"])


def only_advice(result):
    return result.status == 1 and {fix["checked"] for fix in fixes(result)} == {"advice"}


def test_the_nearest_release_runs_once_pasted_and_fix_itself_changes_nothing(world):
    world.install("demo", "1.6")
    for version, kind in {"1.4": "plain", "1.5": "plain", "1.5.1": "avx2", "1.6": "avx2", "1.7": "avx2"}.items():
        world.publish("demo", version, kind, requires=["helper"])
    world.publish("demo", "1.5.2", "plain", yanked=True)
    world.publish("demo", "1.8rc1", "plain")
    world.index.add("helper", "2.0")
    before = sorted(world.venv.rglob("*"))
    result = world.fix()
    assert pins(result) == ["demo==1.5", "helper==2.0"]
    assert sorted(world.venv.rglob("*")) == before
    assert world.crashes("demo")
    world.paste(fixes(result)[0]["command"])
    assert not world.crashes("demo, helper")
    assert (world.fix().status, world.fix().json["fix"]) == (0, None)


def test_newer_comes_before_older_even_if_only_one_in_the_middle_passes(world):
    world.install("demo", "2.0")
    world.publish("demo", "1.9", "plain")
    for minor in range(1, 9):
        world.publish("demo", f"2.{minor}", "plain" if minor == 3 else "avx2")
    assert pins(world.fix()) == ["demo==2.3"]


def test_the_command_works_with_pip_in_an_environment_that_lacks_it(world):
    config = world.venv / "pyvenv.cfg"
    config.write_text(config.read_text().replace("uv = 0.8.0\n", ""))
    world.install("demo", "2.0")
    world.publish("demo", "1.0", "plain")
    world.paste(fixes(world.fix())[0]["command"])
    assert not world.crashes("demo")


def test_could_not_tell_is_no_success(world):
    result = world.fix()
    assert (result.status, result.json["verdict"]) == (1, "unknown")


def test_a_candidate_fails_with_its_dependency(world):
    world.install("demo", "1.0")
    world.publish("engine", "1.0", "avx2")
    world.publish("demo", "1.1", "plain", requires=["engine"])
    world.publish("demo", "1.2", "plain")
    assert pins(world.fix()) == ["demo==1.2"]


def test_a_placeholder_is_no_fix(world):
    world.install("demo", "1.0")
    world.index.add("demo", "0.0.1", {"reserved.txt": ""})
    result = world.fix()
    assert only_advice(result)
    assert "no longer supply demo" in notes(result)


def test_no_new_conflict_and_no_download_of_what_metadata_rules_out(world):
    world.install("demo", "1.5")
    install(world.venv, "app", requires=["demo<2", "helper<2"])
    install(world.venv, "helper", "1.0")
    world.index.add("helper", "2.0")
    world.publish("demo", "2.0", "plain")
    world.publish("demo", "1.6", "plain", requires=["helper>=2"])
    world.publish("demo", "1.0", "plain")
    result = world.fix()
    assert pins(result) == ["demo==1.0"]
    assert world.index.downloads == [f"demo-1.0-{TAG}.whl"]
    assert "app 1.0 requires demo<2" in notes(result)


def test_a_dependent_that_pins_the_release_moves_with_it(world):
    world.install("demo", "2.0")
    install(world.venv, "addon", "0.2", requires=["demo==2.0"])
    world.publish("demo", "1.0", "plain")
    world.index.add("addon", "0.1", requires=["demo==1.0"])
    world.index.add("addon", "0.3", requires=["demo==3.0"])
    assert pins(world.fix()) == ["demo==1.0", "addon==0.1"]


def test_all_errors_are_solved_by_one_command(world):
    for name in ("one", "two"):
        world.install(name, "2.0")
        world.publish(name, "1.0", "plain")
    result = world.fix()
    assert sorted(pins(result)) == ["one==1.0", "two==1.0"]
    assert [finding["fixes"][0] for finding in result.json["findings"]] == [result.json["fix"]] * 2
    world.paste(result.json["fix"]["command"])
    assert not world.crashes("one, two")


def test_one_error_without_a_fix_gives_status_1(world):
    world.install("one", "2.0")
    world.install("two", "2.0")
    world.publish("two", "1.0", "plain")
    result = world.fix()
    assert (result.status, result.json["fix"]["requirements"]) == (1, ["two==1.0"])
    text = willrun("fix", world.venv, "--cpu", "westmere", env=world.variables).stdout
    assert text.startswith("This fixes 1 of 2 errors (inspected")


def test_a_twin_comes_before_another_release_and_replaces_the_shared_files(world):
    world.install("polars", "1.9.0")
    world.publish("polars", "1.9.1", "plain")
    world.publish("polars-lts-cpu", "1.9.0", "plain", module="polars")
    result = world.fix()
    assert pins(result) == ["polars-lts-cpu==1.9.0"]
    world.paste(fixes(result)[0]["command"])
    assert not world.crashes("polars")
    assert not list(site_packages(world.venv).glob("polars-1*"))


def test_a_twin_is_read_and_not_trusted(world):
    world.install("polars", "1.9.0")
    world.publish("polars-lts-cpu", "1.9.0", "avx2", module="polars")
    assert only_advice(world.fix())


def test_no_release_is_invented_and_an_older_python_is_named(world):
    world.install("demo", "3.0")
    world.publish("demo", "2.0", "avx2")
    for version, kind, python in [("1.0", "plain", "cp36"), ("1.1", "plain", "cp37"), ("1.2", "avx2", "cp38")]:
        world.publish("demo", version, kind, tag=f"{python}-{python}{'m' * (python < 'cp38')}-manylinux2014_x86_64")
    result = world.fix()
    assert only_advice(result)
    assert fixes(result)[0]["summary"].startswith("Use Python 3.7: demo 1.1 has a wheel")
    assert not any(fix["requirements"] for fix in fixes(result))


@pytest.mark.parametrize("limit", [0, 3])
def test_downloads_are_bounded_and_the_rest_is_named(world, limit):
    world.install("demo", "1.0")
    for minor in range(1, 11):
        world.publish("demo", f"1.{minor}", "avx2")
    result = world.fix("--max-downloads", limit)
    assert only_advice(result)
    assert len(world.index.downloads) == limit
    assert f"--max-downloads is {limit}: {10 - limit} releases of demo" in notes(result)


@pytest.mark.parametrize("trouble", ["missing", "cut", "wrong_hash"])
def test_a_wheel_that_cannot_be_downloaded_is_passed_over(world, trouble):
    world.install("demo", "1.0")
    getattr(world.index, trouble).add(world.publish("demo", "1.1", "plain").name)
    world.publish("demo", "1.2", "plain")
    result = world.fix()
    assert pins(result) == ["demo==1.2"]
    assert "demo 1.1 was not read" in notes(result)


def test_an_unreachable_index_gives_advice(world, closed_port):
    world.install("demo", "1.0")
    result = world.fix(env=dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), closed_port))
    assert only_advice(result)
    assert "could not be reached" in notes(result)


def test_a_damaged_copy_is_laid_down_again(world):
    world.install("demo", "1.0", "plain")
    world.publish("demo", "1.0", "plain")
    os.truncate(site_packages(world.venv) / "demo/core.so", 600)
    result = world.fix()
    assert (pins(result), world.imports("demo")) == (["demo==1.0"], False)
    world.paste(fixes(result)[0]["command"])
    assert world.imports("demo")


def test_the_partner_is_found_by_metadata(world, tmp_path):
    def base(version):
        library = compile_native(
            f"int f{version}(void) {{ return 0; }}", tmp_path / "libbase.so", "-Wl,-soname,libbase.so"
        )
        return {"base/__init__.py": LOAD.format("libbase.so"), "base/libbase.so": library.read_bytes()}

    def addon(version):
        base(version)
        source = f"int f{version}(void); int g(void) {{ return f{version}(); }}"
        library = compile_native(source, tmp_path / "libaddon.so", f"-L{tmp_path}", "-lbase", "-Wl,-z,now")
        files = {"addon/__init__.py": "import base\n" + LOAD.format("libaddon.so"), "addon/libaddon.so": library}
        return {"files": files, "requires": [f"base=={version}.0"], "tag": TAG}

    install(world.venv, "base", "3.0", base(3), tag=TAG)
    install(world.venv, "addon", "0.1", **addon(1))
    world.index.add("base", "1.0", base(1), tag=TAG)
    for version in (2, 3, 4):
        world.index.add("addon", f"0.{version}", **addon(version))
    result = world.fix(machine=())
    assert (pins(result), world.imports("addon")) == (["addon==0.3"], False)
    assert (fixes(result)[1]["requirements"], fixes(result)[1]["checked"]) == (["base==1.0"], "inspected")
    assert [name for name in world.index.downloads if name.startswith("addon")] == [f"addon-0.3-{TAG}.whl"]
    world.paste(fixes(result)[0]["command"])
    assert world.imports("addon")


def test_a_setting_is_checked_again_and_needs_no_index(world, tmp_path):
    good = compile_native("int f(void) { return 0; }", tmp_path / "good/libz9.so", "-Wl,-soname,libz9.so")
    compile_native("int other;", tmp_path / "bad/libz9.so", "-Wl,-soname,libz9.so")
    flags = (f"-L{good.parent}", "-lz9", "-Wl,-z,now,--enable-new-dtags,-rpath,$ORIGIN")
    user = compile_native("int f(void); int g(void) { return f(); }", tmp_path / "libuser.so", *flags)
    files = {"demo/__init__.py": LOAD.format("libuser.so"), "demo/libuser.so": user, "demo/libz9.so": good}
    install(world.venv, "demo", "1.0", files)
    hiding = {"LD_LIBRARY_PATH": f"{tmp_path}/bad:{tmp_path}/kept"}
    result = world.fix(machine=(), env=hiding)
    assert (pins(result), world.index.requests) == ([], [])
    assert not world.imports("demo", env=hiding)
    assert world.imports("demo", fixes(result)[0]["command"], env=hiding)
    fish = world.fix(machine=(), env={**hiding, "SHELL": "/usr/bin/fish"})
    assert fixes(fish)[0]["command"] == f"set -gx LD_LIBRARY_PATH {tmp_path}/kept"


@pytest.fixture
def torch(tmp_path):
    """The files of a `torch` with code for one GPU."""

    def files(sm):
        library = build_cuda_library(tmp_path / f"{sm}/libkernels.so", f"-gencode=arch=compute_{sm},code=sm_{sm}")
        return {"torch/__init__.py": LOAD.format("libkernels.so"), "torch/libkernels.so": Path(library)}

    return files


def test_cuda_in_metadata_rules_releases_out_and_nvidias_wheels_stay_unread(world, torch, closed_port):
    new, old = torch(90), torch(75)
    install(world.venv, "torch", "2.9.0", new, tag=TAG)
    world.index.add("torch", "2.10.0", old, tag=TAG, requires=["nvidia-cuda-runtime-cu9==9.0.1"])
    world.index.add("torch", "2.8.0", old, tag=TAG, requires=["nvidia-cuda-runtime-cu12==12.6.1"])
    world.index.add("nvidia-cuda-runtime-cu12", "12.6.1")
    result = world.fix(machine=("--gpu", "T4"), env={"WILLRUN_TORCH_INDEX": closed_port})
    assert pins(result) == ["torch==2.8.0"]
    assert world.index.downloads == [f"torch-2.8.0-{TAG}.whl"]
    assert "1 wheel of NVIDIA's" in notes(result)
    assert (fixes(result)[1]["requirements"], fixes(result)[1]["checked"]) == (["torch==2.9.0+cu126"], "advice")


def test_torchs_own_build_keeps_the_release_and_replaces_the_install(world, torch, tmp_path):
    install(world.venv, "torch", "2.9.0", torch(90), tag=TAG)
    wheel = world.index.add("torch", "2.9.0+cu128", torch(75), tag=TAG)
    page = tmp_path / "pytorch/cu128/torch"
    page.mkdir(parents=True)
    wheel.rename(page / wheel.name)
    (page / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    result = world.fix(machine=("--gpu", "T4"), env={"WILLRUN_TORCH_INDEX": (tmp_path / "pytorch").as_uri()})
    assert pins(result) == ["torch==2.9.0+cu128"]
    world.paste(fixes(result)[0]["command"])
    assert willrun("check", world.venv, "--gpu", "T4").status == 0


def test_check_points_to_the_same_search(world):
    world.install("demo", "2.0")
    world.publish("demo", "1.0", "plain")
    pointer = fixes(willrun("check", "--python", python_of(world.venv), "--cpu", "Celeron N5105", "--json"))[0]
    done = subprocess.run(["/bin/sh", "-c", pointer["command"]], env=world.variables, capture_output=True, text=True)
    assert (done.returncode, "demo==1.0" in done.stdout) == (0, True), done.stderr


def test_a_requirement_is_fixed_before_it_is_installed(world):
    world.publish("demo", "2.0", "avx2")
    world.publish("demo", "1.0", "plain")
    version = "{}.{}".format(*sys.version_info)
    result = willrun(
        "fix", "demo==2.0", "--python-version", version, "--cpu", "westmere", "--json", env=world.variables
    )
    assert pins(result) == ["demo==1.0"]


def test_the_api(world, monkeypatch):
    world.install("demo", "2.0")
    world.publish("demo", "1.0", "plain")
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    first = api.fix(world.venv, cpu="westmere").findings[0].fixes[0]
    assert (first.checked, first.requirements) == ("inspected", ("demo==1.0",))
