"""Finds the death that a Linux core file records. Only its notes and a few pages are read."""

import posixpath
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from willrun._binary.elf.file import ElfFile
from willrun._binary.reader import Reader, decode
from willrun._crash.core.memory import Memory
from willrun._model.crashes import Death
from willrun._model.errors import UnreadableError
from willrun._tree import Tree

_PRSTATUS, _PRPSINFO, _AUXV, _SIGINFO, _FILE = 1, 3, 6, 0x53494749, 0x46494C45
_ILL, _TRAP, _BUS, _FPE, _SEGV = 4, 5, 7, 8, 11
_TRAP_NUMBERS = {_ILL: (6,), _TRAP: (1, 3), _BUS: (12, 14, 17), _FPE: (0, 16, 19), _SEGV: (13, 14)}
"""The x86 exceptions behind each signal of a fault."""
_NO_TRAP_NUMBER = 0xFFFFFFFF
_NO_DEATH = (0, 2, 19)
"""What a debugger's snapshot shows: nothing, SIGINT or SIGSTOP."""
_REGISTERS_AT = 112
_MAX_VECTOR = 4096
_HANDLER_STACK, _MAX_HANDLERS = 1 << 17, 32


@dataclass(frozen=True, kw_only=True)
class Core:
    """What was read from a core file."""

    death: Death
    emulated: bool = False
    """Whether qemu-user wrote it, for its guest."""
    stale: str | None = None
    """Why the file at the death's path cannot stand for the one that ran."""
    limits: tuple[str, ...] = ()


class _Context(NamedTuple):
    """Where a thread was when a handler interrupted it."""

    address: int
    data_address: int


def _x86_64_frames(stack: bytes, start: int, signal: int) -> Iterator[_Context]:
    """Find signal frames: each has the user code selector, and points to the floating-point state above it."""
    for at in range(0, len(stack) - 192, 8):
        if stack[at + 144 : at + 146] == b"\x33\0":
            address, trap, data_address, state = struct.unpack_from("<Q24xI12xQQ", stack, at + 128)
            if 0 < state - (start + at) < 2048 and trap in (*_TRAP_NUMBERS[signal], _NO_TRAP_NUMBER):
                yield _Context(address, data_address)


def _aarch64_frames(stack: bytes, _start: int, _signal: int) -> Iterator[_Context]:
    """Find signal frames: each ends in a record of the vector registers, with a magic number and its size."""
    for at in range(288, len(stack), 8):
        if stack[at : at + 8] == b"\x01\x80\x50\x46\x10\x02\0\0":
            data_address, address = struct.unpack_from("<Q256xQ", stack, at - 288)
            yield _Context(address, data_address)


class _Layout(NamedTuple):
    """Facts of one architecture. `counter` and `stack` are indexes in its list of registers."""

    counter: int
    stack: int
    system_call: bytes
    frames: Callable[[bytes, int, int], Iterator[_Context]]


_LAYOUTS = {
    "x86_64": _Layout(16, 19, b"\x0f\x05", _x86_64_frames),
    "aarch64": _Layout(32, 31, b"\x01\0\0\xd4", _aarch64_frames),
}


def read_core(reader: Reader, tree: Tree, partial: str | None = None) -> Core:
    """Read the death that a core records, or raise UnreadableError if it records none.

    `tree` holds the files that the process had mapped. `partial` says why the reader has only the start of the core.
    """
    core, path = ElfFile(reader), reader.blob.path
    whole = max((segment.offset + segment.size for segment in core.segments if segment.size), default=0)
    limits: tuple[str, ...] = ()
    if whole > reader.size:
        limits = (partial or f"it is cut short: it has {reader.size:,} of {whole:,} bytes",)
    core.segments = [s._replace(size=max(0, min(s.size, reader.size - s.offset))) for s in core.segments]
    notes: dict[int, bytes] = {}
    for owner, kind, body in core.notes():
        if owner == b"CORE" and kind in (_PRSTATUS, _PRPSINFO, _AUXV, _SIGINFO, _FILE):
            notes.setdefault(kind, body)  # The thread that got the signal comes first.
    status, arch = notes.get(_PRSTATUS, b""), core.header.archs[0]
    if len(status) < _REGISTERS_AT:
        raise reader.damaged("; ".join(("a core file without the state of a Linux thread", *limits)))
    (signal,) = struct.unpack_from(f"{reader.order}H", status, 12)
    if signal in _NO_DEATH:
        raise UnreadableError(path, "a snapshot of a running process: it records no crash")
    layout = _LAYOUTS.get(arch) if reader.order == "<" else None
    if layout is None:
        limit = f"only the signal is read from a core for {arch}"
        return Core(death=Death(signal=signal, arch=arch), limits=(*limits, limit))
    if len(status) < _REGISTERS_AT + 8 * (max(layout.counter, layout.stack) + 1):
        raise reader.damaged("its list of registers is too short")
    vector = notes.get(_AUXV, b"")[:_MAX_VECTOR]
    memory = Memory(core, tree, notes.get(_FILE), dict(struct.iter_unpack("<QQ", vector[: len(vector) // 16 * 16])))
    program = memory.program or decode(notes.get(_PRPSINFO, b"")[40:56].partition(b"\0")[0]) or None
    name = posixpath.basename(program or "")
    if _FILE in notes and name.startswith("qemu-") and not name.startswith(("qemu-system", "qemu-kvm", "qemu-img")):
        raise UnreadableError(
            path, f"the core of {name} itself, which hides its guest's crash; explain the qemu_*.core file beside it"
        )
    death = _with_cause(Death(signal=signal, program=program, arch=arch), notes, layout, memory)
    found = Core(death=death, emulated=_FILE not in notes and _SIGINFO not in notes, limits=limits)
    if death.address is None:
        return found
    code = memory.code(death.address, 16)
    file, offset = memory.locate(death.address)
    data_file = memory.locate(death.data_address)[0]
    death = replace(death, code=code.data, file=file, offset=offset, data_file=data_file)
    return replace(found, death=death, stale=code.stale)


def _with_cause(death: Death, notes: dict[int, bytes], layout: _Layout, memory: Memory) -> Death:
    """Add who raised the signal and, for a fault, where."""
    status, info = notes[_PRSTATUS], notes.get(_SIGINFO, b"")
    counter, stack = (struct.unpack_from("<Q", status, _REGISTERS_AT + 8 * at)[0] for at in layout[:2])

    def fault(address: int, data_address: int | None) -> Death:
        accessed = data_address if death.signal in (_SEGV, _BUS) else None
        return replace(death, origin="fault", address=address, data_address=accessed)

    def before(address: int) -> bytes:
        return memory.code(address - len(layout.system_call), len(layout.system_call)).data

    if len(info) >= 24 and int.from_bytes(info[:4], "little") == death.signal:
        code, detail = struct.unpack_from("<i4xQ", info, 8)
        if code > 0:
            return fault(counter, detail) if death.signal in _TRAP_NUMBERS else death
        process = int.from_bytes(notes.get(_PRPSINFO, b"")[24:28], "little")
        death = replace(death, origin="self" if detail & 0xFFFFFFFF == process else "other")
    if death.signal not in _TRAP_NUMBERS or death.origin == "other":
        return death
    # A handler that prints a report sends the signal again. If that is blocked, it arrives back at the fault.
    previous = before(counter)
    if previous and previous != layout.system_call:
        return fault(counter, None)
    # Otherwise the handler is still running, and the frame that the kernel made for it holds the fault.
    for context in islice(layout.frames(memory.read(stack, _HANDLER_STACK), stack, death.signal), _MAX_HANDLERS):
        if before(context.address) != layout.system_call:
            return fault(*context)
    if previous:
        return replace(death, origin="self") if death.origin is None else death
    # Without the code, raising a signal cannot be told from a fault, unless the kernel recorded a sender.
    return fault(counter, None) if death.origin is None else replace(death, origin=None)
