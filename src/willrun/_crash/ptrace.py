"""The ptrace requests that are needed to watch for signals on Linux."""

import ctypes
import os
import struct
from functools import cache
from typing import NamedTuple

_CONT, _DETACH, _GETEVENTMSG, _GETSIGINFO, _GETREGSET = 7, 17, 0x4201, 0x4202, 0x4204
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
# Follow fork, vfork and clone; stop at exec and at exit; kill what is traced if the tracer is killed.
_OPTIONS = 0x02 | 0x04 | 0x08 | 0x10 | 0x40 | 0x100000
EVENT_EXEC, EVENT_EXIT, EVENT_STOP = 4, 6, 128
WAIT_ALL = 0x40000000
PROGRAM_COUNTER = {"x86_64": 16, "aarch64": 32}
"""Its index among the general registers, by architecture."""


class SignalInfo(NamedTuple):
    """The fields of `siginfo_t` that are used."""

    code: int
    """Above zero when the kernel raised the signal."""
    address: int
    sender: int


@cache
def _function() -> "ctypes._NamedFuncPointer":
    function = ctypes.CDLL(None, use_errno=True).ptrace
    function.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
    function.restype = ctypes.c_long
    return function


def _request(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _function()(request, thread, address, data) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def seize(process: int) -> None:
    """Start tracing a process and its future children, without stopping it."""
    _request(_SEIZE, process, 0, _OPTIONS)


def resume(thread: int, signal: int = 0) -> None:
    """Let a stopped thread go on, and deliver a signal if one is given."""
    _request(_CONT, thread, 0, signal)


def listen(thread: int) -> None:
    """Leave a thread stopped for job control, until SIGCONT."""
    _request(_LISTEN, thread)


def interrupt(thread: int) -> None:
    """Stop a traced thread."""
    _request(_INTERRUPT, thread)


def detach(thread: int, signal: int = 0) -> None:
    """Stop tracing a stopped thread, and deliver a signal if one is given."""
    _request(_DETACH, thread, 0, signal)


def event_message(thread: int) -> int:
    """The number that comes with a ptrace event. For an exit, it is the wait status."""
    message = ctypes.c_ulong()
    _request(_GETEVENTMSG, thread, 0, ctypes.addressof(message))
    return message.value


def signal_info(thread: int) -> SignalInfo:
    """The signal at which a thread is stopped."""
    buffer = ctypes.create_string_buffer(128)
    _request(_GETSIGINFO, thread, 0, ctypes.addressof(buffer))
    code, address = struct.unpack_from("8xi4xQ", buffer)
    return SignalInfo(code, address, address & 0xFFFFFFFF)


def program_counter(thread: int) -> int | None:
    """The address at which a thread is stopped, or None on an unknown architecture."""
    registers = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
    _request(_GETREGSET, thread, 1, ctypes.addressof(vector))
    index = PROGRAM_COUNTER.get(os.uname().machine)
    # A 32-bit program has a shorter set, in another order.
    return None if index is None or vector[1] <= index * 8 else int(registers[index])
