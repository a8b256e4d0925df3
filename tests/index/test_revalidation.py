"""A download without a hash is used again only while its server says that it is the same."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cli import willrun
from tests.support.environments import build_wheel
from tests.support.tools import compile_native

SOURCE = "void add(float *a, float *b) { for (int i = 0; i < 4096; i++) a[i] += b[i] * b[i]; }"
LOADS = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libcore.so'))"


@pytest.fixture
def address(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def publish(folder, *flags, modified=None):
    files = {"nightly/__init__.py": LOADS, "nightly/libcore.so": compile_native(SOURCE, folder / "c.so", "-O3", *flags)}
    wheel = build_wheel(folder, "nightly", "1.0", files, tag="py3-none-linux_x86_64")
    if modified:
        os.utime(wheel, (modified, modified))
    return wheel.name


@pytest.mark.parametrize("times", [(None, None), (1e9, 2e8)])
@pytest.mark.parametrize("how", ["url", "find-links"])
def test_a_wheel_that_was_rebuilt_is_read_again(tmp_path, address, how, times):
    name = publish(tmp_path, modified=times[0])
    wanted = f"nightly @ {address}/{name}" if how == "url" else f"--no-index\n-f {address}\nnightly"
    (tmp_path / "requirements.txt").write_text(wanted)
    words = ["check", "-r", tmp_path / "requirements.txt", "--cpu", "westmere", "--python-version", "3.12"]
    check = partial(willrun, *words, env={"WILLRUN_CACHE_DIR": tmp_path / "cache", "PIP_NO_INDEX": "1"})
    assert check().status == 0
    publish(tmp_path, "-mavx2", modified=times[1])
    assert check().status == 1


def test_an_unchanged_wheel_is_downloaded_once_unless_the_cache_is_off(tmp_path, address):
    words = ["check", f"nightly @ {address}/{publish(tmp_path, modified=1e9)}", "--python-version", "3.12"]
    copies = []
    for flags in ([], [], ["--no-cache"]):
        assert willrun(*words, *flags, env={"WILLRUN_CACHE_DIR": tmp_path / "cache", "PIP_NO_INDEX": "1"}).status == 0
        copies.append(len(list((tmp_path / "cache").rglob("*.whl"))))
    assert copies == [1, 1, 2]
