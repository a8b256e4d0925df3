"""Real kernels, driven as a front end drives them. WILLRUN_TEST_KERNEL_PYTHON names another environment to try."""

import json
import os
import signal
import subprocess
import sys
import time
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import jupyter_data_dir

from tests.support.cli import willrun
from tests.support.crashing import AVX, XOP, program
from tests.support.tools import compile_native, tool
from willrun._notebook.specs import kernels_folder

PYTHON = os.environ.get("WILLRUN_TEST_KERNEL_PYTHON", sys.executable)
PATIENCE = 90
supervised = pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="runs x86-64 code")
LIBRARY = f"""
#include <stdio.h>
#include <stdlib.h>
void rotate(void) {{ {XOP} }}
void wide(void) {{ {AVX} }}
void greet(void) {{ fputs("greetings from C\\n", stderr); }}
void give_up(void) {{
    fputs("OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.\\n", stderr);
    abort();
}}
"""


def jupyter(prefix, verb, *flags):
    return willrun("jupyter", verb, "--prefix", prefix, *flags)


def installed(prefix):
    return KernelSpecManager(kernel_dirs=[str(prefix / "share/jupyter/kernels")], ensure_native_kernel=False)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Notebook:
    def __init__(self, home, name):
        self.manager = KernelManager(
            kernel_name="k", kernel_spec_manager=installed(home), connection_file=str(home / f"{name}.json")
        )
        # Under pytest's variables, ipykernel would leave descriptors 1 and 2 alone.
        variables = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        self.manager.start_kernel(env=variables, cwd=str(home))
        self.client = None

    def connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def run(self, code, **options):
        """What the cell shows."""
        seen = []
        self.reply = self.client.execute_interactive(code, output_hook=seen.append, timeout=PATIENCE, **options)
        assert self.reply["content"]["status"] == "ok", self.reply
        return "".join(message["content"]["text"] for message in seen if message["msg_type"] == "stream")

    def await_output(self, text):
        while text not in self.client.get_iopub_msg(timeout=PATIENCE)["content"].get("text", ""):
            pass

    def restart(self, **options):
        self.client.stop_channels()
        self.manager.restart_kernel(**options)
        self.connect()

    def die(self, code):
        """Restart as the server does: as soon as the process has gone."""
        self.client.execute(code)
        wait_until(lambda: not self.manager.is_alive())
        self.restart(now=True)


@contextmanager
def notebook(home, name="one"):
    opened = Notebook(home, name)
    try:
        opened.connect()
        yield opened
    finally:
        opened.client.stop_channels()
        if opened.manager.has_kernel:
            opened.manager.shutdown_kernel(now=True)


@pytest.fixture
def home(tmp_path):
    assert jupyter(tmp_path, "install", "--python", PYTHON, "--name", "k").status == 0
    compile_native(LIBRARY, tmp_path / "libfast.so")
    return tmp_path


def calling(function):
    """The GIL stays held, as it does while an extension is imported."""
    return f"import ctypes\nlibrary = ctypes.PyDLL('./libfast.so')\nlibrary.{function}()"


def flat(text):
    return " ".join(text.split())


@supervised
def test_the_notebook_that_died_is_told_why_once(home):
    with notebook(home) as first, notebook(home, "two") as second:
        names = first.run("print(sorted(globals()))")
        first.die(calling("rotate"))
        second.restart()
        assert second.run("pass") == ""
        assert first.run("pass", silent=True) == first.run("pass", store_history=False) == ""
        shown = first.run("pass")
        assert first.reply["content"]["execution_count"] == 1
        for part in ("died of SIGILL", "needs XOP", "vprotd", "in rotate", "libfast.so"):
            assert part in flat(shown)
        assert "cell [2], line 3, in <module>: library.rotate()" in shown
        assert "ipykernel" not in shown
        assert first.run("pass") == ""
        assert first.run("print(sorted(set(globals()) - {'_i2', '_i3'}))") == names
    assert not list(home.glob("*.willrun"))


@supervised
def test_interrupt_restart_and_shutdown_give_no_report(home):
    with notebook(home) as book:
        book.client.execute(
            "import time\ntry:\n print('asleep', flush=True); time.sleep(600)\n"
            "except KeyboardInterrupt:\n time.sleep(0.3); print('interrupted once', flush=True)"
        )
        book.await_output("asleep")
        book.manager.interrupt_kernel()
        book.await_output("interrupted once")
        book.run("import atexit, os; atexit.register(os.abort)")
        book.restart()
        assert book.run("pass") == ""
        book.restart(now=True)
        assert book.run("pass") == ""
        book.manager.signal_kernel(signal.SIGTERM)
        wait_until(lambda: not book.manager.is_alive())
        book.restart(now=True)
        assert book.run("pass") == ""
        process = book.manager.provisioner.process
        book.client.shutdown()
        assert process.wait(PATIENCE) == 0
    assert not list(home.glob("*.willrun"))


@supervised
def test_the_users_start_up_configuration_still_applies(home):
    profile = home / ".ipython/profile_default"
    (profile / "startup").mkdir(parents=True)
    (profile / "startup/first.py").write_text("from_file = 1")
    (profile / "ipython_kernel_config.py").write_text("c.InteractiveShellApp.exec_lines = ['from_lines = 2']")
    (home / "click.py").write_text("mine = 3")
    (home / "cells.py").write_text("mine = 4")
    with notebook(home) as book:
        book.die("import os; os._exit(7)")
        shown = book.run("import click, cells, sys; print(from_file, from_lines, click.mine, cells.mine)")
        assert "exited with status 7" in shown
        assert "cell [1], which begins: import os; os._exit(7)" in shown
        assert shown.endswith("1 2 3 4\n")
        assert book.run("print([m for m in sys.modules if 'willrun' in m], sys.argv[1])") == "[] -f\n"
        assert book.run("print(sys.argv[0])").endswith("ipykernel_launcher.py\n")


@supervised
def test_a_librarys_last_message_is_explained(home):
    with notebook(home) as book:
        if book.run("import ipykernel; print(ipykernel.version_info[0] >= 6)") == "True\n":
            book.client.execute(calling("greet"))
            book.await_output("greetings from C")
        book.die("import faulthandler; faulthandler.enable()\n" + calling("give_up"))
        shown = flat(book.run("pass"))
        assert "died of SIGABRT" in shown
        assert "[openmp-duplicate" in shown
        assert "which begins: import faulthandler" in shown


@supervised
def test_an_earlier_crash_of_a_child_is_not_blamed(home):
    program(home / "child", XOP)
    with notebook(home) as book:
        book.run("import os, sys; os.system('./child'); os.system(sys.executable + ' -c \"import os; os.abort()\"')")
        book.run("import ctypes\ndef read():\n    return ctypes.string_at(8)")
        book.die("size = 1\nread()")
        shown = book.run("pass")
        assert "segmentation fault" in flat(shown)
        assert "cpu-isa-missing" not in shown
        assert "cell [3], line 2, in <module>: read()" in shown
        assert "cell [2], line 3, in read: return ctypes.string_at(8)" in shown


@supervised
def test_a_kernel_on_another_cpu(home):
    tool("qemu-x86_64", "qemu-user")
    assert jupyter(home, "install", "--python", PYTHON, "--name", "k", "--cpu", "westmere").status == 0
    with notebook(home) as book:
        book.die(calling("wide"))
        shown = flat(book.run("pass"))
        assert "needs AVX" in shown
        assert "line 3, in <module>: library.wide()" in shown


@supervised
def test_the_kernel_ends_when_its_server_has_gone(home):
    server = (
        "import os, pathlib, tests.notebook.test_jupyter as t\n"
        f"book = t.Notebook(pathlib.Path({str(home)!r}), 'one'); book.connect()\n"
        "print(book.run('import os; print(os.getpid(), os.getppid())'), flush=True); os._exit(0)"
    )
    with subprocess.Popen([sys.executable, "-c", server], cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as run:
        kernel, supervisor = map(int, run.stdout.readline().split())

    def gone(process):
        try:
            return ") Z " in Path(f"/proc/{process}/stat").read_text()
        except OSError:
            return True

    wait_until(lambda: gone(kernel) and gone(supervisor))
    assert not list(home.glob("*.willrun"))


def bare_environment(path, *, ipykernel):
    venv.create(path, symlinks=True)
    if ipykernel:
        (site,) = path.glob("lib/*/site-packages")
        (site / "ipykernel").mkdir()
        (site / "ipykernel/__init__.py").touch()
    return path / "bin/python"


def test_an_environment_without_ipykernel_is_told_how_to_get_it(tmp_path):
    python = bare_environment(tmp_path / "env", ipykernel=False)
    result = jupyter(tmp_path, "install", "--python", python)
    assert result.status == 2
    assert "has no ipykernel" in result.stderr
    assert f"{python} -m pip install" in result.stderr
    assert not installed(tmp_path).find_kernel_specs()


def test_environments_of_one_name_keep_their_own_kernels(tmp_path):
    first, second = (bare_environment(tmp_path / side / "My App/.venv", ipykernel=True) for side in "ab")
    for python in (first, second, first):
        assert jupyter(tmp_path, "install", "--python", python).status == 0
    assert sorted(installed(tmp_path).find_kernel_specs()) == ["willrun-my-app", "willrun-my-app-2"]
    assert willrun("jupyter", "remove", "--prefix", tmp_path, env={"VIRTUAL_ENV": first.parents[1]}).status == 0
    assert list(installed(tmp_path).find_kernel_specs()) == ["willrun-my-app-2"]
    again = jupyter(tmp_path, "remove", "--python", first)
    assert again.status == 2
    assert "--name takes willrun-my-app-2" in again.stderr
    assert jupyter(tmp_path, "remove", "--name", "willrun-my-app-2").status == 0
    assert not list((tmp_path / "share/jupyter/kernels").iterdir())


@pytest.mark.parametrize("text", [json.dumps({"argv": [sys.executable], "metadata": {}}), "[]", "{"])
def test_other_kernels_are_neither_replaced_nor_removed(tmp_path, text):
    spec = tmp_path / "share/jupyter/kernels/python3/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(text)
    for verb in ("install", "remove"):
        result = jupyter(tmp_path, verb, "--python", sys.executable, "--name", "Python3")
        assert result.status == 2
        assert "willrun did not install" in result.stderr
    assert jupyter(tmp_path, "remove", "--python", sys.executable).status == 2
    assert spec.read_text() == text


@pytest.mark.parametrize("flags", [("--name", ".."), ("--name", "a/b"), ("--name", ""), ("--cpu", "no such cpu")])
def test_bad_names_are_refused(tmp_path, flags):
    result = jupyter(tmp_path, "install", "--python", sys.executable, *flags)
    assert (result.status, result.stderr.count("\n")) == (2, 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("variable", [None, "JUPYTER_DATA_DIR", "XDG_DATA_HOME", "JUPYTER_PLATFORM_DIRS"])
def test_kernels_go_where_jupyter_looks(tmp_path, monkeypatch, variable):
    for name in ("JUPYTER_DATA_DIR", "XDG_DATA_HOME", "JUPYTER_PLATFORM_DIRS"):
        monkeypatch.delenv(name, raising=False)
    if variable:
        monkeypatch.setenv(variable, str(tmp_path))
    assert kernels_folder(None).resolve() == Path(jupyter_data_dir(), "kernels").resolve()
