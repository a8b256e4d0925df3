"""Fixes for conda's packages, with a real solver and a channel in a folder."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.changing import LOADS, fingerprint, needy
from tests.support.cli import willrun
from tests.support.tools import compile_native
from willrun._fix.installers.conda import Conda, UnsolvableError
from willrun._fix.installers.layout import Layout
from willrun._model.steps import Plan

VERSION = "{}.{}".format(*sys.version_info)
LIBRARY = f"lib/python{VERSION}"
SITE = f"{LIBRARY}/site-packages"


class Channel:
    """Offers `python`, which borrows the tests' interpreter, and `libpix` 1 and 2. `calc` is built for libpix 1."""

    def __init__(self, folder):
        self.folder, self.env, self.records = folder, folder / "env", {}
        self.solver = shutil.which("micromamba") or pytest.skip("needs micromamba; recorded answers stand in for it")
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "MAMBA_ROOT_PREFIX": str(folder / "root")}
        self.variables["TMPDIR"] = str(folder)
        for subdir in ("noarch", "linux-64"):
            (folder / "channel" / subdir).mkdir(parents=True)
        standard = Path(os.__file__).parent
        links = {
            f"{LIBRARY}/{p.name}": p
            for p in standard.iterdir()
            if p.name not in ("site-packages", "EXTERNALLY-MANAGED", "__pycache__", "sitecustomize.py")
        }
        self.standard = links
        self.add("python", f"{VERSION}.0", {f"{SITE}/README.txt": b""})
        self.cores = {}
        for major in (1, 2):
            name = f"libpix.so.{major}"
            pix = compile_native("int pix(void) { return 1; }", folder / name, f"-Wl,-soname,{name}")
            self.add("libpix", f"{major}.0", {f"lib/{name}": pix.read_bytes()})
            source, rpath = "int pix(void); int f(void) { return pix(); }", "-Wl,-rpath,$ORIGIN/../../.."
            self.cores[major] = compile_native(source, folder / f"core{major}.so", pix, rpath).read_bytes()

    def add(self, name, version, files, depends=(), build="0"):
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": list(depends)}
        record["subdir"] = "linux-64"
        paths = [
            {
                "_path": path,
                "path_type": "hardlink",
                "size_in_bytes": len(data),
                "sha256": hashlib.sha256(data).hexdigest(),
            }
            for path, data in files.items()
        ]
        info = {
            "info/index.json": json.dumps(record).encode(),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}).encode(),
            "info/files": "\n".join(files).encode(),
        }
        path = self.folder / f"channel/linux-64/{name}-{version}-{build}.tar.bz2"
        with tarfile.open(path, "w:bz2") as archive:
            for member, data in {**info, **files}.items():
                entry = tarfile.TarInfo(member)
                entry.size, entry.mode = len(data), 0o755
                archive.addfile(entry, io.BytesIO(data))
        data = path.read_bytes()
        self.records[path.name] = {**record, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for subdir, records in (("noarch", {}), ("linux-64", self.records)):
            page = {"info": {"subdir": subdir}, "packages": records}
            (self.folder / "channel" / subdir / "repodata.json").write_text(json.dumps(page))

    def add_calc(self, version, core, depends=("libpix",), code="", extra=()):
        files = {f"{SITE}/calc/__init__.py": (LOADS + code).encode(), f"{SITE}/calc/libcore.so": core, **dict(extra)}
        self.add("calc", version, files, ["python", *depends])

    def create(self, *specs):
        where = ["--override-channels", "-c", (self.folder / "channel").as_uri()]
        words = [self.solver, "create", "-qy", "-p", self.env, *where, *specs]
        subprocess.run(words, env=self.variables, check=True, capture_output=True)
        (self.env / "bin").mkdir(exist_ok=True)
        shutil.copy(os.path.realpath(sys.executable), self.env / f"bin/python{VERSION}")
        (self.env / "bin/python").symlink_to(f"python{VERSION}")
        for name, target in self.standard.items():
            (self.env / name).symlink_to(target)
        for library in Path(sys.base_prefix, "lib").glob("libpython*"):
            (self.env / "lib" / library.name).symlink_to(library)
        assert not self.imports()

    def imports(self):
        return subprocess.run([self.env / "bin/python", "-B", "-c", "import calc"], capture_output=True).returncode == 0

    def fix(self, *flags, env=None):
        words = ("fix", "--python", self.env / "bin/python", "--import", "calc", "--format", "json", *flags)
        result = willrun(*words, env={**self.variables, **(env or {})})
        assert (self.folder / ".conda/environments.txt").read_text().split() == [str(self.env)]
        return result.status, result.json["findings"][0]["fixes"], result.json

    def paste(self, fix):
        subprocess.run(fix["command"], shell=True, env=self.variables, input=b"y\n", check=True, capture_output=True)


@pytest.fixture
def channel(tmp_path):
    return Channel(tmp_path)


def test_the_library_that_it_was_built_for(channel):
    channel.add_calc("1.0", channel.cores[1])
    channel.create("calc")
    before = fingerprint(channel.env)
    status, fixes, _ = channel.fix()
    assert (status, fixes[0]["checked"], fixes[0]["requirements"][0]) == (0, "inspected", "libpix=1")
    assert channel.fix("--verify")[1][0]["checked"] == "ran"
    assert fingerprint(channel.env) == before
    channel.paste(fixes[0])
    assert channel.imports()


def test_a_release_that_solves_but_is_broken_is_passed_over_and_no_script_runs(channel):
    mark = channel.folder / "ran"
    channel.add_calc("1.0", channel.cores[1], ["libpix >=2"])
    channel.add_calc("1.1", channel.cores[1], ["libpix >=2"])
    channel.add_calc("1.2", channel.cores[2], extra={"bin/.calc-post-link.sh": f"touch {mark}".encode()})
    channel.create("calc=1.0")
    assert channel.fix()[1][0]["requirements"] == ["calc=1.2=0"]
    assert not mark.exists()
    assert channel.fix("--apply", "--yes")[0] == 0
    assert mark.exists()
    assert channel.imports()


@pytest.mark.parametrize("how", ["paste", "apply"])
def test_libraries_are_borrowed_where_the_solver_would_remove_a_package(channel, how):
    channel.add_calc("1.0", channel.cores[1])
    channel.add("viewer", "1.0", {"share/viewer": b""}, ["libpix >=2"])
    channel.create("calc", "viewer")
    if how == "paste":
        fixes = channel.fix("--verify")[1]
        assert fixes[0]["checked"] == "ran"
        assert "for libpix=1, the solver" in fixes[1]["summary"]
        channel.paste(fixes[0])
    else:
        assert channel.fix("--apply", "--yes")[0] == 0
    assert channel.imports()
    assert (channel.env / "share/viewer").exists()
    assert (channel.env / "lib/libpix.so.2").exists()


def test_a_failed_change_is_undone(channel):
    channel.add_calc("1.0", channel.cores[1], ["libpix >=2"])
    channel.add_calc("1.1", channel.cores[2], code="raise RuntimeError('no')", extra={"sbin/new": b""})
    channel.create("calc=1.0")
    before = fingerprint(channel.env)
    status, _, report = channel.fix("--apply", "--yes")
    assert status == 1
    assert report["outcome"][-1].endswith("back as it was.")
    assert fingerprint(channel.env) == before


def test_no_way_out_is_said(channel):
    broken = needy(channel.folder)[0].read_bytes()
    channel.add_calc("1.0", broken)
    channel.add_calc("1.1", broken)
    channel.create("calc=1.0")
    status, fixes, _ = channel.fix()
    assert status == 1
    assert "for calc=1.1=0, calc would fail with library-missing" in fixes[0]["summary"]


def test_without_a_solver_it_is_advice(channel):
    channel.add_calc("1.0", channel.cores[1])
    channel.create("calc")
    status, fixes, _ = channel.fix(env={"PATH": str(channel.folder)})
    assert (status, {fix["checked"] for fix in fixes}) == (1, {"advice"})
    assert "none of conda, mamba and micromamba" in fixes[0]["summary"]


# What micromamba 2.9.0 and conda 26.7.3 printed for the channel above, with its folder renamed.
ANSWERS = json.loads((Path(__file__).parents[1] / "fixtures/conda_answers.json").read_text())


@pytest.mark.parametrize("solver", ANSWERS)
def test_recorded_answers_are_understood(tmp_path, solver):
    def replaying(question):
        answer = ANSWERS[solver][question]
        (tmp_path / "answer").write_text(json.dumps(answer["output"]))
        (tmp_path / solver).write_text(f"#!/bin/sh\n/bin/cat {tmp_path}/answer\nexit {answer['status']}")
        (tmp_path / solver).chmod(0o755)
        here = str(tmp_path)
        return Conda(Layout(python="", prefix=here, site=here, manager="conda", variables={"PATH": here}))

    plan = Plan(conda=True, install=("libpix=1",))
    solution = replaying("solved").solve(plan)
    assert [record["version"] for record in (*solution.unlink, *solution.link)] == ["2.0", "1.0"]
    assert solution.removed == set()
    assert sorted(record["version"] for record in replaying("search").builds("libpix")) == ["1.0", "2.0"]
    with pytest.raises(UnsolvableError):
        replaying("unsolvable").solve(plan)
