"""Executes CPUID and XGETBV in this process.

Only this sees what a program really gets: under qemu-user, /proc/cpuinfo describes the host.
"""

import os
import struct
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from willrun._knowledge.cpus.features import X86_FEATURES, without
from willrun._knowledge.cpus.names import identify
from willrun._model.machine import Cpu

Registers = tuple[int, int, int, int]


class Instructions(NamedTuple):
    """Functions that execute CPUID and XGETBV."""

    cpuid: Callable[[int, int], Registers]
    """EAX, EBX, ECX and EDX for a leaf and a subleaf."""
    xcr0: Callable[[], int]
    """Which register state the operating system saves. It faults unless CPUID reports OSXSAVE."""


# void cpuid(uint32_t registers[4]), in and out. Each calling convention first moves its argument to r8.
_ARGUMENT = "4989c8" if sys.platform == "win32" else "4989f8"  # mov r8, rcx / mov r8, rdi
_CPUID = bytes.fromhex(
    "f30f1efa"  # endbr64
    f"{_ARGUMENT}"
    "4989d9"  # mov r9, rbx
    "418b00 418b4808"  # mov eax, [r8]; mov ecx, [r8+8]
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx, edx
    "4c89cb c3"  # mov rbx, r9; ret
)
_XGETBV = bytes.fromhex("f30f1efa 31c9 0f01d0 c3")  # endbr64; xor ecx, ecx; xgetbv; ret

_OSXSAVE = 1 << 27
_HYPERVISOR_PRESENT = 1 << 31
_STATE_BITS = {"avx": 0x6, "avx512f": 0xE0, "amx_tile": 0x60000}
_HYPERVISOR_LEAF = 0x4000_0000
_EXTENDED_LEAF = 0x8000_0000
_HYPER_V = "Hyper-V"
_HYPERVISORS = {
    "KVMKVMKVM": "KVM",
    "Linux KVM Hv": "KVM",
    "TCGTCGTCGTCG": "QEMU",
    "VMwareVMware": "VMware",
    "VBoxVBoxVBox": "VirtualBox",
    "Microsoft Hv": _HYPER_V,
    "XenVMMXenVMM": "Xen",
    "prl hyperv": "Parallels",
    "lrpepyh  vr": "Parallels",
    "bhyve bhyve": "bhyve",
    "ACRNACRNACRN": "ACRN",
    "Apple VZ": "Apple Virtualization",
}
UNNAMED_HYPERVISOR = "a hypervisor"


@cache
def native_instructions() -> Instructions | None:
    """The two instructions of this x86-64 process; `None` if the system gives it no executable memory."""
    try:
        import ctypes

        address = _executable(_CPUID + _XGETBV)
    except (ImportError, OSError, MemoryError):
        return None
    call_cpuid = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    def cpuid(leaf: int, subleaf: int) -> Registers:
        registers = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
        call_cpuid(registers)
        return registers[0], registers[1], registers[2], registers[3]

    return Instructions(cpuid, ctypes.CFUNCTYPE(ctypes.c_uint32)(address + len(_CPUID)))


def _executable(code: bytes) -> int:
    """Copy `code` to memory that is executable but not writable, for the life of the process. Returns its address."""
    import ctypes
    from ctypes import c_int, c_size_t, c_uint32, c_void_p

    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.VirtualAlloc.restype = c_void_p
        commit_and_reserve, read_write, read_execute = 0x3000, 0x04, 0x20
        if address := kernel.VirtualAlloc(None, c_size_t(len(code)), commit_and_reserve, read_write):
            ctypes.memmove(address, code, len(code))
            if kernel.VirtualProtect(c_void_p(address), c_size_t(len(code)), read_execute, ctypes.byref(c_uint32())):
                return int(address)
        raise OSError("no executable memory")

    import mmap

    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, ctypes.c_int64)
    libc.mprotect.argtypes = (c_void_p, c_size_t, c_int)
    runnable = mmap.PROT_READ | mmap.PROT_EXEC
    page: int = libc.mmap(None, len(code), mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    if page != -1:
        ctypes.memmove(page, code, len(code))
        if libc.mprotect(page, len(code), runnable) == 0:
            return page
    # A W^X policy refuses to make written memory executable, but allows a read-only mapping of a file.
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("cpuid"), "wb", buffering=0) as file:
            file.write(code)
            page = libc.mmap(None, len(code), runnable, mmap.MAP_PRIVATE, file.fileno(), 0)
        if page != -1:
            return int(page)
    raise OSError("no executable memory")


def read_cpu(instructions: Instructions, *, lazy_avx512: bool = False) -> Cpu:
    """Describe the CPU that answers. `lazy_avx512` is for macOS, which enables that state on first use."""
    ask = cache(instructions.cpuid)

    def leaf(number: int, subleaf: int = 0) -> Registers:
        # Beyond its last leaf, an Intel CPU answers with the data of another.
        exists = number <= ask(number & _EXTENDED_LEAF, 0)[0] and (not subleaf or subleaf <= ask(number, 0)[0])
        return ask(number, subleaf) if exists else (0, 0, 0, 0)

    signature, _, flags, _ = leaf(1)
    state = instructions.xcr0() if flags & _OSXSAVE else 0
    if lazy_avx512:
        state |= _STATE_BITS["avx512f"]
    listed = {name for name, at in X86_FEATURES.items() if leaf(at.leaf, at.subleaf)[at.register] >> at.bit & 1}
    unusable = [name for name, bits in _STATE_BITS.items() if state & bits != bits or name not in listed]

    family, model = signature >> 8 & 0xF, signature >> 4 & 0xF
    if family >= 6:
        model |= signature >> 12 & 0xF0
    if family == 0xF:
        family += signature >> 20 & 0xFF
    _, ebx, ecx, edx = leaf(0)
    brand = " ".join(_text(*(word for part in (2, 3, 4) for word in leaf(_EXTENDED_LEAF + part))).split())
    cpu = identify(without(listed, unusable), brand or None, _text(ebx, edx, ecx), family, model)
    return replace(cpu, hypervisor=_hypervisor(ask) if flags & _HYPERVISOR_PRESENT else None)


def _hypervisor(cpuid: Callable[[int, int], Registers]) -> str | None:
    first, second = (_HYPERVISORS.get(_text(*cpuid(_HYPERVISOR_LEAF + step, 0)[1:])) for step in (0, 0x100))
    if first != _HYPER_V:
        return first or UNNAMED_HYPERVISOR
    # KVM and Xen pose as Hyper-V for Windows guests, and put their own name one block further.
    if second:
        return second
    # Windows itself runs above Hyper-V, in the partition that may create others. Nothing is hidden from it.
    return None if cpuid(_HYPERVISOR_LEAF + 3, 0)[1] & 1 else first


def _text(*words: int) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode("ascii", "replace").strip()
