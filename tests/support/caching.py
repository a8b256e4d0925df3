"""An environment whose checks use a cache of their own."""

import shutil
import time

import pytest

from tests.support import cli
from tests.support.emulation import PYTHON_HEADERS
from tests.support.environments import install, make_venv, python_of, site_packages
from tests.support.samples import extension
from tests.support.tools import compile_native
from willrun import _version
from willrun._commands import check as engine
from willrun._model.options import Options

SETTLED = 0.03
"""Seconds after which the cache trusts the time stamp of a file that was just written."""
INIT = """import os, ctypes
from . import fast
if os.environ.get("DEMO_PLUGIN") or "DEMO_ALL" in os.environ:
    ctypes.CDLL("libnowhere.so.1")
if os.path.exists(os.path.dirname(__file__) + "/marker"):
    ctypes.CDLL("libnowhere.so.2")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    compile_native("int answer(void) { return 42; }", folder / "libdep.so.1", "-Wl,-soname,libdep.so.1")
    compile_native("int answeR(void) { return 42; }", folder / "other.so", "-Wl,-soname,libdep.so.1")
    source = extension("fast", on_import="work(data) + answer()").replace("\n", "\nint answer(void);\n", 1)
    flags = ("-O2", PYTHON_HEADERS, folder / "libdep.so.1", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/libs")
    compile_native(source, folder / "fast.so", *flags)
    return folder


class Site:
    """An environment that runs, with enough packages for the second core to take part."""

    def __init__(self, folder, built):
        self.folder, self.built, self.judged = folder, built, 0
        self.venv = make_venv(folder / "env")
        install(self.venv, "demo", files={"demo/__init__.py": INIT, "demo/fast.so": built / "fast.so"})
        for name in "abc":
            install(self.venv, name)
        self.package = site_packages(self.venv) / "demo"
        self.library = self.package / "libs" / "libdep.so.1"
        self.library.parent.mkdir()
        shutil.copy(built / "libdep.so.1", self.library)
        (folder / "empty").mkdir()
        self.cache = folder / "cache"
        self.variables = {
            "WILLRUN_CACHE_DIR": str(self.cache),
            "LD_LIBRARY_PATH": f"{folder}/absent:{folder}/empty:relative",
            "PYTHONPATH": f"{folder}/empty",
        }
        self.flags = {"cpu": "haswell", "gpu": ["none"], "cuda": "none"}

    def check(self, **more):
        return engine.check(
            [], Options(python=str(python_of(self.venv)), variables=self.variables, **self.flags, **more)
        )

    def warm(self):
        """Check until the answer comes from the cache. Files that were just written are not trusted."""
        for _ in range(100):
            before, report = self.judged, self.check()
            if self.judged == before:
                return report
            time.sleep(SETTLED)
        pytest.fail("the report never came from the cache")

    def entries(self):
        return sorted((self.cache / "reports").iterdir())

    def command(self, *flags, **settings):
        env = {**self.variables, **settings.pop("env", {})}
        return cli.willrun(
            "check", self.venv, "--cpu", "westmere", "--json", *flags, env=env, cwd=self.folder, **settings
        )


@pytest.fixture
def site(tmp_path, built, monkeypatch):
    made, judge = Site(tmp_path, built), engine._judge

    def counted(*arguments, **keywords):
        made.judged += 1
        return judge(*arguments, **keywords)

    monkeypatch.setattr(engine, "_judge", counted)
    monkeypatch.setattr(_version, "LOADED_AT", 1 << 63)  # The source may be edited while the tests run.
    monkeypatch.chdir(tmp_path)
    return made
