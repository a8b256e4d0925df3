"""Core files as the kernel and qemu write them, plain and compressed, up to the finding."""

import gzip
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from fuzz import binaries
from fuzz.driving import lasting_folder
from fuzz.gpu_samples import zstd_compress
from willrun._commands.explain_core import judge_core
from willrun._crash.core.death import read_core
from willrun._crash.core.files import is_core_file, open_core
from willrun._model.options import Options
from willrun._tree import RootTree

_LIBRARY, _PROGRAM, _STACK = 0x7F0000000000, 0x400000, 0x7FFF00000000
_MACHINES = {"x86_64": (62, 16, 19, b"\x0f\x05"), "aarch64": (183, 32, 31, b"\x01\0\0\xd4")}
"""The ELF number, the places of the counter and the stack among the registers, and a system call."""


def seeds(scratch: Path) -> Iterator[bytes]:
    library = binaries.base_library(scratch).read_bytes()
    cores = [_core(library, arch, qemu, handled) for arch in _MACHINES for qemu in (0, 1) for handled in (0, 1)]
    yield from (*cores, gzip.compress(cores[0], mtime=0), zstd_compress(cores[3]))


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def _elf(kind: int, machine: int, segments: list[tuple[int, int, bytes]]) -> bytes:
    at, table = 64 + 56 * len(segments), b""
    for role, address, content in segments:
        table += struct.pack("<II6Q", role, 5, at, address, 0, len(content), len(content), 4)
        at += len(content)
    header = struct.pack(
        "<16sHHI3QI6H", b"\x7fELF\2\1\1", kind, machine, 1, 0, 64, 0, 0, 64, 56, len(segments), 0, 0, 0
    )
    return header + table + b"".join(content for _, _, content in segments)


def _core(library: bytes, arch: str, qemu: int, handled: int) -> bytes:
    """Real cores take megabytes. This has only the notes and pages that are read, of a SIGILL in `libbase.so`."""
    machine, counter, stack, system_call = _MACHINES[arch]
    fault = _LIBRARY + library.index(b"\xb8\x01\0\0\0\xc3")
    if arch == "x86_64":
        frame = bytes(128) + _words(fault, 0, 0x33, 0, 6, 0, 0, _STACK + 256) + bytes(112)
    else:
        frame = _words(0, *[0] * 32, fault, 0, 0) + b"\x01\x80\x50\x46\x10\x02\0\0" + bytes(8)
    # After the frame: the loader's record for debuggers, its one entry, a name, and the handler's system call.
    debug, link, name, handler = (_STACK + 304 + offset for offset in (0, 16, 48, 64))
    memory = frame + _words(1, link, _LIBRARY, name, _LIBRARY + 2048, 0) + b"/libbase.so".ljust(16, b"\0") + system_call
    program = _elf(2, machine, [(2, _PROGRAM + 176, _words(21, debug, 0, 0)), (1, _PROGRAM + 208, b"/app\0")])
    registers = [0] * 34
    registers[counter], registers[stack] = handler + len(system_call) if handled else fault, _STACK
    notes = {
        1: struct.pack("<12xH98x", 4) + _words(*registers),
        3: struct.pack("<24xI12x16s", 7, b"app"),
        6: _words(3, _PROGRAM + 64, 9, _PROGRAM + 208, 31, _PROGRAM + 208),
    }
    if not qemu:
        notes[0x53494749] = struct.pack("<i4xi4xQ", 4, -6 if handled else 2, 7 if handled else fault)
        ranges = _words(2, 4096, _PROGRAM, _PROGRAM + 4096, 0, _LIBRARY, _LIBRARY + 4096, 0)
        notes[0x46494C45] = ranges + b"/app\0/libbase.so\0\0\0\0"
    listed = b"".join(struct.pack("<III8s", 5, len(body), kind, b"CORE") + body for kind, body in notes.items())
    return _elf(4, machine, [(4, 0, listed), (1, _PROGRAM, program), (1, _LIBRARY, library[:640]), (1, _STACK, memory)])


@cache
def _root() -> Path:
    root = lasting_folder()
    binaries.base_library(root).rename(root / "libbase.so")
    return root


def run(data: bytes) -> None:
    """The paths in the core are taken from a root of its own, so that no other file of this host is read."""
    path, tree = str(_root() / "core"), RootTree(str(_root()))
    Path(path).write_bytes(data)
    if is_core_file(path):
        with open_core(path) as file:
            core = read_core(file.reader, tree, file.partial)
        if core.death.file:
            core = replace(core, death=replace(core.death, file=tree.root + tree.resolve(core.death.file)))
        judge_core(core, path, Options(cpu="westmere" if core.death.arch == "x86_64" else None))
