"""Small stand-ins for GPU frameworks and NVIDIA's wheels. They are libraries that the real loader can judge."""

import shlex
import struct
import subprocess

from tests.support.cuda import holding
from tests.support.environments import python_of
from tests.support.tools import compile_native

OPENER = """
#include <dlfcn.h>
#include <stdio.h>
const char *names[] = {%s 0};
int start(void) {
    int failures = 0;
    for (const char **name = names; *name; name++)
        if (!dlopen(*name, RTLD_LAZY)) { puts(dlerror()); failures++; }
    fflush(stdout);
    return failures;
}
"""
LOAD = "import ctypes, os\ncore = ctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r}))\n"


def fat_binary(*entries):
    """One container of (kind, target) entries, for GPUs that today's nvcc has dropped."""
    header = struct.Struct("<HHIQ8xHHI8xQ16x")
    body = b"".join(
        header.pack(kind, 0x101, 64, 1 << 14, 1, 4, target, 0x11) + bytes(1 << 14) for kind, target in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def opener(*names):
    """The source of a library whose `start` opens these names, and returns how many it did not find."""
    return OPENER % "".join(f'"{name}", ' for name in names)


def kernels(path, *flags, opens=()):
    """A library with code for Pascal to Hopper."""
    path.parent.mkdir(parents=True, exist_ok=True)
    code = fat_binary((2, 60), (2, 75), (2, 80), (2, 90))
    return holding(path, {".nv_fatbin": code}, "-Wl,--no-as-needed", *flags, source=opener(*opens))


def nvidia_library(folder, name):
    """A library that, like NVIDIA's, finds its neighbours."""
    return compile_native(opener(), folder / name, f"-Wl,-soname,{name}", "-Wl,-rpath,$ORIGIN")


def wheel_files(folder, part, *names):
    """The files of one of NVIDIA's wheels."""
    return {f"nvidia/{part}/lib/{name}": nvidia_library(folder, name) for name in names}


def really_starts(venv, code, before=":", env=None):
    """Whether Python code exits with 0, in a shell that has run a command."""
    script = f"{before} && {shlex.join((str(python_of(venv)), '-B', '-c', code))}"
    return subprocess.run(["/bin/sh", "-c", script], env=env or {}, capture_output=True).returncode == 0
