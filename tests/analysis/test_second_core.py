"""The helper process only saves time."""

import gc
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.emulation import PYTHON_HEADERS, crashes, x86_linux
from tests.support.environments import install, make_venv, python_of
from tests.support.samples import extension
from tests.support.tools import compile_native
from willrun._analysis import helper_process as helper
from willrun._commands.check import check
from willrun._model.options import Options

pytestmark = x86_linux


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cores")
    venv = make_venv(folder / "env")
    module = compile_native(extension("fast", on_import="work(data)"), folder / "fast.so", "-O2", PYTHON_HEADERS)
    install(venv, "a", files={"a/__init__.py": "import c"})
    install(venv, "b", files={"b/__init__.py": "import ctypes; ctypes.CDLL('libnowhere.so.1')"})
    install(venv, "c", files={"c/__init__.py": "from . import fast", "c/fast.so": module})
    install(
        venv,
        "d",
        files={"d/__init__.py": "from . import cut", "d/cut.so": module.read_bytes()[:3000], "d/fast.so": module},
    )
    return Options(python=str(python_of(venv)), cpu="westmere", cache=False)


@pytest.mark.parametrize("messages", [0, 1, 3, 4, 5, 100])
def test_the_answer_is_the_same_whenever_the_helper_dies(options, monkeypatch, messages):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    alone = check([], options)
    assert {"b", "c"} == {found.package for found in alone.findings if found.severity == "error"}
    assert [item.file for item in alone.skipped] == ["d/cut.so"]
    assert alone.affected == ("a",)

    serve, fork, children = helper._serve, os.fork, []

    def dying(work, pipe, observations):
        serve(
            lambda: (message for _, message in zip(range(messages), work(), strict=False)), os.dup(pipe), observations
        )
        os.write(pipe, (500).to_bytes(8) + b"half a message")

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(helper, "_has_threads", lambda: False)
    monkeypatch.setattr(helper, "_serve", dying)
    monkeypatch.setattr(os, "fork", lambda: children.append(fork()) or children[-1])
    assert check([], options) == alone
    with pytest.raises(ChildProcessError):
        os.waitpid(children[0], os.WNOHANG)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_extension_that_is_a_link_to_another_name(tmp_path, monkeypatch, link):
    """Only its own name tells which function Python calls. The test of the CPU hides what that function needs."""
    source = extension("fast", on_import="work(data)") + 'int other(void) { return __builtin_cpu_supports("avx"); }'
    module = compile_native(source, tmp_path / "built.so", "-O2", PYTHON_HEADERS)
    venv = make_venv(tmp_path / "env")
    for name in "abc":
        install(venv, name)
    files = {"z/__init__.py": "from . import fast", "z/libfast.so.1": module, "z/fast.so": module}
    folder = install(venv, "z", files=files).parent / "z"
    (folder / "fast.so").unlink()
    link(folder / "libfast.so.1", folder / "fast.so")
    assert crashes("Westmere", python_of(venv), "-c", "import z")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(helper, "_has_threads", lambda: False)
    (finding,) = check([], Options(python=str(python_of(venv)), cpu="westmere", cache=False)).findings
    assert (finding.cause.id, finding.severity) == ("cpu-isa-missing", "error")
    assert "while it loads" in finding.evidence.facts[0]


def test_threads_leave_the_process_as_it_was(options):
    before = sys.getrecursionlimit(), list(warnings.filters), gc.get_threshold()
    with ThreadPoolExecutor(4) as pool:
        assert len({report.findings for report in pool.map(lambda _: check([], options), range(8))}) == 1
    assert (sys.getrecursionlimit(), warnings.filters, gc.get_threshold()) == before
