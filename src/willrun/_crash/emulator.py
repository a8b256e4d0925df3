"""Runs a command on another CPU under qemu-user, and learns from its log where a guest's fault was."""

import errno
import os
import re
import select
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Self

from willrun._binary.store import Store
from willrun._crash import procfs
from willrun._crash.guest_root import fill_guest_root
from willrun._knowledge.cpus.names import qemu_model
from willrun._model.crashes import Death
from willrun._model.errors import WillrunError
from willrun._model.machine import Cpu
from willrun._tree import HostTree
from willrun._tree.writing import scratch_folder

_FAULT = re.compile(rb"--- SIG(ILL|SEGV|BUS|FPE) \{si_signo=\w+, si_code=([1-9]\d*), si_addr=(0x\w+|NULL)")
_NUMBERS = {b"ILL": 4, b"BUS": 7, b"FPE": 8, b"SEGV": 11}
_MAX_INTERPRETERS = 4
_GUEST_ROOTS = ("/etc/qemu-binfmt/{}", "/usr/gnemul/qemu-{}", "/usr/qemu-{}")
"""Where builds of qemu look for a guest's loader. From general knowledge."""


def require_qemu(cpu: Cpu) -> str:
    """The path of qemu-user for a CPU's architecture. Raises WillrunError if it is not installed."""
    name = f"qemu-{cpu.arch}"
    qemu = shutil.which(name) or shutil.which(f"{name}-static")
    if qemu is None:
        raise WillrunError(
            f"running on another CPU needs {name}, which exists for Linux only: "
            "`sudo apt-get install qemu-user` or `sudo dnf install qemu-user`"
        )
    return qemu


def emulator_command(
    cpu: Cpu, command: Sequence[str], variables: Mapping[str, str], folder: str
) -> tuple[list[str], list[str]]:
    """qemu's command line and the guest's. Raises WillrunError if qemu cannot run it, and OSError if nothing can.

    `folder` is an empty one that lasts as long as the guest.
    """
    if sys.platform != "linux":
        require_qemu(cpu)
    guest = _resolve_interpreters(list(command), variables)
    fill_guest_root(folder, cpu, _foreign_root(guest[0], cpu, variables))
    # Without `check=off`, qemu warns of each feature of the model that it does not emulate, most of them a kernel's.
    model = qemu_model(cpu) + ("" if cpu.arch == "aarch64" else ",check=off")
    return [require_qemu(cpu), "-cpu", model, "-L", folder], guest


def _foreign_root(program: str, cpu: Cpu, variables: Mapping[str, str]) -> str:
    """The folder in which qemu would look for the guest's files first; empty if there is none.

    Raises WillrunError if qemu would refuse the program, since that would look like the command's own failure.
    """
    with closing(Store(HostTree())) as store:
        file = store.find(os.path.abspath(program))
        if file is None or file.header.format != "elf":
            raise WillrunError(f"{program}: only a Linux program, or a script with a #! line, can run on another CPU")
        archs, loader = file.header.archs, file.linkage.interpreter
    if cpu.arch not in archs:
        raise WillrunError(
            f"{program} is built for {', '.join(archs) or 'another processor'}, "
            f"so it cannot be run on {cpu.name or 'that CPU'}, which is {cpu.arch}"
        )
    roots = [variables.get("QEMU_LD_PREFIX", ""), *(root.format(cpu.arch) for root in _GUEST_ROOTS)]
    root = next((root for root in roots if os.path.isdir(root) and os.path.realpath(root) != "/"), "")
    if loader and not os.path.exists(root + loader) and not os.path.exists(loader):
        raise WillrunError(
            f"{program} needs the loader {loader}, which is not here; set QEMU_LD_PREFIX to a root that has it"
        )
    return root


def _resolve_interpreters(argv: list[str], variables: Mapping[str, str]) -> list[str]:
    """Put a script's interpreter in front. qemu starts only ELF files, and `env` would leave the emulator."""
    for _ in range(_MAX_INTERPRETERS):
        path = shutil.which(argv[0], path=variables.get("PATH"))
        if path is None or not os.path.isfile(path):
            if os.sep in argv[0]:
                os.stat(argv[0])  # Its error names the cause.
            code = errno.EACCES if path or os.sep in argv[0] else errno.ENOENT
            raise OSError(code, os.strerror(code), argv[0])
        with open(path, "rb") as file:
            start = file.readline(256)
        argv = [path, *argv[1:]]
        if not start.startswith(b"#!"):
            break
        interpreter = os.fsdecode(start[2:]).strip().split(None, 1)
        if len(interpreter) == 2 and interpreter[0].endswith("/env") and "=" not in interpreter[1]:
            interpreter = shlex.split(interpreter[1].removeprefix("-S"))
        argv = [*interpreter, *argv]
    return argv


class FaultLog:
    """Reads the addresses of a guest's faults from qemu's log of system calls. The host never sees those signals."""

    def __init__(self) -> None:
        self._folder = scratch_folder()
        self._path = os.path.join(self._folder.name, "log")
        os.mkfifo(self._path)
        self._source = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        self._lock = threading.Lock()
        self._rest = b""
        self._closed = False
        self._faults: dict[int, int] = {}
        self.flags = ("-strace", "-D", self._path)
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        os.write(self._source, b"\n")
        self._thread.join()
        os.close(self._source)
        self._folder.cleanup()

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the supervisor's to take.
        while not self._closed:
            select.select([self._source], [], [])
            self._drain()

    def _drain(self) -> None:
        with self._lock:
            for _ in range(16):
                try:
                    text = self._rest + os.read(self._source, 1 << 16)
                except BlockingIOError:
                    return
                whole, _, rest = text.rpartition(b"\n")
                self._rest = rest[-256:]
                for name, _, address in _FAULT.findall(whole):
                    self._faults[_NUMBERS[name]] = 0 if address == b"NULL" else int(address, 16)

    def refine(self, thread: int, death: Death, *, guest: str, arch: str) -> Death:
        """Turn qemu's death into its guest's. Guest addresses are the host's, for a guest of the host's width."""
        if not os.path.basename(death.program or "").startswith("qemu-"):
            return death
        self._drain()
        address = self._faults.get(death.signal)
        found = Death(signal=death.signal, origin=death.origin, program=guest, child=death.child, arch=arch)
        if address is None:
            return found
        if death.signal in (_NUMBERS[b"SEGV"], _NUMBERS[b"BUS"]):
            return replace(found, origin="fault", data_address=address)
        return replace(found, origin="fault", address=address, code=procfs.memory(thread, address, 16))
