"""Interpreters and their import paths, with the real interpreter as the judge."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.environments import install, make_venv, python_of, site_packages, write_files
from tests.support.tools import compile_native, missing, tool
from willrun._model.errors import WillrunError
from willrun._target.environment import probe
from willrun._target.local import open_targets
from willrun._target.records import Records

REPORT = "import sys,json,_imp; print(json.dumps([sys.path[1:], _imp.extension_suffixes(), sys.version_info[:3]]))"
ARM_ELF = b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + b"\x03\0\xb7\0".ljust(48, b"\0")


def open_one(*specs, python=None, root=None, **variables):
    (target,) = open_targets(
        [str(spec) for spec in specs],
        python=python and str(python),
        root=root and str(root),
        variables={name: str(value) for name, value in variables.items()},
    )
    return target


def assert_matches(python, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    path, suffixes, version = json.loads(subprocess.check_output([python, "-c", REPORT], env=variables))
    target = open_one(python=python, **variables)
    found = target.imports.interpreter
    stdlib = set(map(os.path.realpath, found.stdlib))
    expected = dict.fromkeys(os.path.realpath(entry) for entry in path if os.path.exists(entry))
    assert list(map(os.path.realpath, target.imports.folders)) == [entry for entry in expected if entry not in stdlib]
    assert stdlib <= expected.keys()
    assert found.suffixes == tuple(suffixes)
    assert found.version in (tuple(version), tuple(version[:2]))
    return target


def script(path, text):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)
    return path


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "venv")


@pytest.fixture
def never_asked(monkeypatch):
    monkeypatch.setattr(probe, "ask", lambda *_: pytest.fail("the interpreter was started"))


@pytest.mark.parametrize("flags", [(), ("--copies",), ("--system-site-packages",)])
@pytest.mark.parametrize("no_user", ["", "1"])
def test_the_path_is_the_interpreters_own(tmp_path, flags, no_user, never_asked):
    venv = make_venv(tmp_path / "my venv", *flags)
    site = site_packages(venv)
    user = tmp_path / "user/lib" / site.parent.name / "site-packages"
    write_files(tmp_path, {"first/x.py": "", "second/y.py": "", user / "z.py": "", site / "relative/w.py": ""})
    write_files(site, {"b.pth": f"# comment\n{tmp_path}/second\n\nabsent\n", "a.pth": "relative \r\nimport os\n"})
    variables = {"PYTHONPATH": f"{tmp_path}/first:/absent", "PYTHONUSERBASE": tmp_path / "user"}
    target = assert_matches(python_of(venv), PYTHONNOUSERSITE=no_user, **variables)
    assert target.imports.interpreter.executable == os.path.realpath(python_of(venv))
    assert (target.kind, target.manager, target.imports.interpreter.prefix) == ("environment", "pip", str(venv))


@pytest.mark.parametrize("in_venv", [False, True])
def test_the_systems_python(tmp_path, in_venv):
    python = shutil.which("python3", path=os.defpath) or missing("a system Python", "apt-get install python3")
    if in_venv:
        python = python_of(make_venv(tmp_path / "venv", "--system-site-packages", python=python))
    assert_matches(python, HOME=tmp_path)


def test_a_uv_environment(tmp_path):
    uv = shutil.which("uv", path=f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}") or tool("uv")
    subprocess.run([uv, "venv", "-q", "--offline", "--no-cache", "-p", sys.executable, tmp_path / "v"], check=True)
    target = assert_matches(python_of(tmp_path / "v"))
    assert (target.manager, target.packages) == ("uv", ())


def test_pythonhome(tmp_path):
    real = os.path.realpath(sys.executable)
    stdlib = Path(sysconfig.get_path("stdlib"))
    home = tmp_path / "home" / stdlib.parent.name / stdlib.name
    (home / "site-packages").mkdir(parents=True)
    for entry in stdlib.iterdir():
        if entry.name != "site-packages":
            (home / entry.name).symlink_to(entry)
    assert assert_matches(real, PYTHONHOME=tmp_path / "home", HOME=tmp_path).imports.interpreter.stdlib[0] == str(home)
    with pytest.raises(WillrunError, match="PYTHONHOME"):
        open_one(python=real, PYTHONHOME=tmp_path)


def test_a_wrapper_is_followed_and_nothing_of_the_environment_runs(tmp_path, venv, monkeypatch):
    code = f"import os; open({str(tmp_path / 'ran')!r}, 'w')\n"
    write_files(site_packages(venv), {"a.pth": code, "sitecustomize.py": code})
    write_files(tmp_path / "here", dict.fromkeys(("linecache.py", "os.py", "site.py", "encodings/__init__.py"), code))
    monkeypatch.chdir(tmp_path / "here")
    wrapper = script(tmp_path / "run", f'export PYTHONPATH={tmp_path}/here\nexec {python_of(venv)} "$@"')
    target = open_one(python=wrapper)
    assert target.imports.interpreter.executable == os.path.realpath(python_of(venv))
    assert target.imports.folders == (f"{tmp_path}/here", str(site_packages(venv)))
    assert not (tmp_path / "ran").exists()


def test_a_wrapper_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "TIMEOUT", 0.1)
    with pytest.raises(WillrunError, match="did not answer"):
        open_one(python=script(tmp_path / "python", "sleep 100"), PATH=os.defpath)


def test_what_is_no_interpreter_gives_one_line_and_is_not_run(tmp_path, venv):
    mark = tmp_path / "ran"
    source = f'#include <stdio.h>\nint main() {{ fopen("{mark}", "w"); }}'
    write_files(venv, {"bin/pip": f"#!{python_of(venv)}\nopen('{mark}', 'w')"})
    (venv / "bin/pip").chmod(0o755)
    (venv / "bin/python9").symlink_to("/absent/python9")
    for python, message in {
        compile_native(source, venv / "bin/other", shared=False): "not a Python interpreter",
        script(tmp_path / "deploy", f"touch {mark}"): "not a Python interpreter",
        venv / "bin/pip": "not a Python interpreter",
        script(tmp_path / "python", "echo no such version >&2; exit 1"): "it said: no such version",
        venv / "bin/python9": "a link to /absent/python9, which does not exist",
        tmp_path / "absent": "no such file",
        "absent": "no such program on PATH",
        venv / "lib": "no Python interpreter in it",
    }.items():
        with pytest.raises(WillrunError, match=message) as raised:
            open_one(python=python)
        assert "\n" not in str(raised.value)
    assert not mark.exists()


def test_the_order_of_defaults(tmp_path, monkeypatch):
    active, local, on_path = (make_venv(tmp_path / name) for name in ("active", "project/.venv", "on-path"))
    monkeypatch.chdir(tmp_path / "project")
    assert open_one(VIRTUAL_ENV=active, CONDA_PREFIX=on_path).label == str(active)
    assert open_one(PATH=on_path / "bin").label == str(local)
    monkeypatch.chdir(tmp_path)
    assert open_one(PATH=on_path / "bin").label == str(on_path)
    assert open_one(python="python3", PATH=active / "bin").label == str(active)
    with pytest.raises(WillrunError, match="found no Python environment"):
        open_one(PATH=tmp_path)


@pytest.mark.parametrize("marker", ["pipx_metadata.json", "uv-receipt.toml", "uvx", "project"])
def test_willruns_own_environment_is_not_the_default(tmp_path, venv, monkeypatch, marker):
    own = write_files(make_venv(tmp_path / ("uv/archive-v0/abc" if marker == "uvx" else "own")), {marker: ""})
    monkeypatch.setattr(sys, "prefix", str(own))
    monkeypatch.chdir(tmp_path)
    expected = str(own if marker == "project" else venv)
    assert open_one(PATH=f"{own}/bin:{venv}/bin").label == expected
    assert open_one(VIRTUAL_ENV=own, PATH=f"{venv}/bin").label == expected


def test_a_venv_whose_interpreter_changed_version_cannot_pass(venv):
    install(venv, "demo")
    site_packages(venv).parent.rename(venv / "lib/python3.4")
    target = open_one(venv)
    assert [(skipped.blocking, "made for python3.4" in skipped.reason) for skipped in target.skipped] == [(True, True)]


def test_editable_installs(tmp_path, venv):
    names = ("plain", "mapped", "hatched", "built")
    write_files(tmp_path, {f"{name}/{name}/{file}": "" for name in names for file in ("__init__.py", "_c.so")})
    write_files(tmp_path, {"plain/setup.py": "", "plain/tests/__init__.py": ""})
    install(venv, "plain-dist", files={"__editable__.plain-1.0.pth": f"{tmp_path}/plain\n"})
    hooks = {
        "mapped": ("__editable___mapped_1_0_finder", "MAPPING: dict[str, str] = {{'mapped': '{}'}}\nNAMESPACES = {{}}"),
        "hatched": ("_editable_impl_hatched", "F.install()\nF.map_module('hatched', '{}/__init__.py')\n"),
        "built": (
            "_built_editable",
            "install({{'built': '{}/__init__.py'}}, {{'built._b': 'built/_b.abi3.so'}}, None)",
        ),
    }
    for name, (hook, text) in hooks.items():
        files = {f"{hook}.pth": f"import {hook}\n", f"{hook}.py": text.format(tmp_path / name / name)}
        install(venv, f"{name}-dist", files=files)
    target = open_one(venv)
    assert {package.name: package.modules for package in target.packages} == {f"{n}-dist": (n,) for n in names}
    built = {"built._b": f"{site_packages(venv)}/built/_b"}
    assert target.imports.redirects == {name: f"{tmp_path}/{name}/{name}" for name in hooks} | built
    records = Records(target)
    for name in names:
        path = f"{tmp_path}/{name}/{name}/_c.so"
        assert records.owner(path).name == f"{name}-dist"
        assert records.native_files(records.owner(path)) == [path]


def test_eggs(tmp_path, venv):
    site = site_packages(venv)
    write_files(site, {"a-1.egg/a/__init__.py": "", "a-1.egg/EGG-INFO/PKG-INFO": "Name: a\nVersion: 1\n"})
    write_files(tmp_path, {"src/c.py": "", "src/c.egg-info/PKG-INFO": "Name: c\nVersion: 3\n"})
    write_files(
        site, {"easy-install.pth": f"./a-1.egg\n./b-2.egg\n{tmp_path}/src\n", "c.egg-link": f"{tmp_path}/src\n."}
    )
    with zipfile.ZipFile(site / "b-2.egg", "w") as egg:
        egg.writestr("b.py", "")
        egg.writestr("EGG-INFO/PKG-INFO", "Name: b\nVersion: 2\n")
    target = assert_matches(python_of(venv))
    assert [(p.name, p.version, *p.modules) for p in target.packages] == [(n, v, n) for n, v in ("a1", "b2", "c3")]
    target.tree.close()


@pytest.fixture
def root(tmp_path):
    """A Debian-like system for another processor."""
    files = {
        "usr/bin/python3.9": ARM_ELF,
        "usr/lib/python3.9/os.py": "",
        "usr/lib/python3.9/site.py": "'dist-packages'",
        "usr/lib/python3.9/EXTERNALLY-MANAGED": "",
        "usr/lib/python3.9/lib-dynload/_ssl.cpython-39-aarch64-linux-gnu.so": "",
        "usr/lib/python3.9/lib-dynload/_ssl.cpython-39d-aarch64-linux-gnu.so": "",
        "usr/lib/python3.9/lib-dynload/_ssl.cpython-39-arm-linux-gnueabihf.so": "",
        "site/extra.py": "",
    }
    root = write_files(tmp_path / "root", files)
    (root / "usr/bin/python3").symlink_to("/usr/bin/python3.9")
    install(root / "usr/lib/python3/dist-packages", "demo")
    return root


@pytest.mark.parametrize("python", [None, "python3", "/usr/bin/python3", "{}/usr/bin/python3", "/opt/python"])
def test_another_root(root, python, never_asked):
    script(root / "opt/python", 'exec /usr/bin/python3 "$@"')
    variables = {
        "PYTHONPATH": root / "site",
        "LD_LIBRARY_PATH": f"{root}/lib:/opt/lib",
        "LD_PRELOAD": f"{root}/a.so b.so",
    }
    target = open_one(python=python and python.format(root), root=root, **variables)
    found = target.imports.interpreter
    assert (found.executable, found.version, found.arch) == ("/usr/bin/python3.9", (3, 9), "aarch64")
    assert found.suffixes == (".cpython-39-aarch64-linux-gnu.so", ".abi3.so", ".so")
    assert target.imports.folders == ("/site", "/usr/lib/python3/dist-packages")
    expected = {"PYTHONPATH": "/site", "LD_LIBRARY_PATH": "/lib:/opt/lib", "LD_PRELOAD": "/a.so:b.so"}
    assert target.imports.variables == expected
    assert ([package.name for package in target.packages], target.manager) == (["extra", "demo"], "system")


def test_a_pyenv_shim_in_another_root(root):
    write_files(root / "p", {"version": "2.7.18\n", "versions/2.7.18/bin/python": ARM_ELF})
    write_files(root / "p/versions/2.7.18/lib/python2.7", {"os.py": "", "site-packages/old.py": ""})
    script(root / "p/shims/python", 'export PYENV_ROOT="/p"\nexec "/p/libexec/pyenv" exec "$program" "$@"')
    target = open_one("/p/shims/python", root=root)
    assert (target.imports.interpreter.suffixes, target.packages[0].name) == ((".so", "module.so"), "old")


@pytest.mark.parametrize("isolated", [True, False])
def test_an_old_virtualenv(root, isolated):
    library = {"os.py": "", "orig-prefix.txt": "/usr", "site-packages/own.py": ""}
    write_files(root / "v/lib/python3.9", library | ({"no-global-site-packages.txt": ""} if isolated else {}))
    write_files(root, {"v/bin/python": ARM_ELF})
    assert [package.name for package in open_one("/v", root=root).packages] == (
        ["own"] if isolated else ["own", "demo"]
    )


def test_lib64_and_a_free_threaded_build_beside_the_usual_one(tmp_path):
    for name in ("313", "313t"):
        library = f"python3.{name[1:]}"
        write_files(tmp_path / "usr", {f"bin/{library}": ARM_ELF, f"lib/{library}/site-packages/a.py": ""})
        files = {"os.py": "", f"lib-dynload/m.cpython-{name}-aarch64-linux-gnu.so": "", "site-packages/b.py": ""}
        write_files(tmp_path / "usr/lib64" / library, files)
    target = open_one(python="python3.13t", root=tmp_path)
    assert target.imports.folders == ("/usr/lib64/python3.13t/site-packages", "/usr/lib/python3.13t/site-packages")
    assert target.imports.interpreter.suffixes[0] == ".cpython-313t-aarch64-linux-gnu.so"


def test_a_hosts_environment_over_another_root(tmp_path, root):
    write_files(
        tmp_path, {"base/bin/python3.8": ARM_ELF, "base/lib/python3.8/os.py": "", "more/m.py": "", "hidden": ""}
    )
    (tmp_path / "alias").symlink_to("base")
    env = write_files(tmp_path / "env", {"pyvenv.cfg": f"home = {tmp_path}/alias/bin\n", "bin/activate": ""})
    (env / "bin/python").symlink_to(tmp_path / "alias/bin/python3.8")
    install(env / "lib/python3.8/site-packages", "mine")
    target = open_one(env, root=root, PYTHONPATH=f"{tmp_path}/more:/site")
    assert [package.name for package in target.packages] == ["m", "extra", "mine"]
    assert target.tree.head(target.imports.interpreter.executable, 64) == ARM_ELF
    assert target.tree.is_file("/usr/bin/python3.9")
    assert not target.tree.is_file(f"{tmp_path}/hidden")


def test_a_root_that_is_wrong(tmp_path):
    with pytest.raises(WillrunError, match="not a folder"):
        open_one(root=tmp_path / "absent")
    with pytest.raises(WillrunError, match="found no Python"):
        open_one(root=tmp_path)
