"""Runs a command, natively or under an emulator, and records its output and how it ended."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from willrun._crash.ending import Ending, Listener
from willrun._crash.stacks import StackListener
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._logs.transcript import Transcript
from willrun._model.crashes import Frame
from willrun._model.errors import WillrunError
from willrun._model.machine import Cpu
from willrun._model.options import Options


class Observed(NamedTuple):
    """All that was seen of a command."""

    ending: Ending
    output: Transcript
    stack: tuple[Frame, ...]
    options: Options
    """With the variables that the command got."""


def observe(command: Sequence[str], options: Options, *, trace: bool = True, cpu: Cpu | None = None) -> Observed:
    """Run a command to its end. `cpu` is one to emulate that has no name, such as a profile's."""
    cpu = cpu if options.cpu is None else lookup_cpu(options.cpu)
    transcript, stacks = Transcript(), StackListener()

    def listener(descriptor: int, data: bytes) -> None:
        transcript.feed(descriptor, data)
        if descriptor == 2:
            stacks.feed(data)

    # Python prints its stack as it dies only if asked. Nothing else can read it on every version.
    variables = {"PYTHONFAULTHANDLER": "1", **_original(options.variables)}
    if cpu is None:
        ending = _supervise(command, variables, listener, trace=trace)
    else:
        ending = _emulate(command, cpu, variables, listener, trace=trace)
    return Observed(ending, transcript, stacks.stack(), replace(options, variables=variables))


def _original(variables: Mapping[str, str]) -> Mapping[str, str]:
    """Undo Python's own choice of a UTF-8 locale, which it makes by setting a variable."""
    try:
        with open("/proc/self/environ", "rb") as file:
            given = dict(os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0"))
    except OSError:
        return variables
    kept = {name: value for name, value in variables.items() if name != "LC_CTYPE"}
    return {**kept, "LC_CTYPE": given["LC_CTYPE"]} if "LC_CTYPE" in given else kept


def _supervise(command: Sequence[str], variables: Mapping[str, str], listener: Listener, *, trace: bool) -> Ending:
    if sys.platform == "linux":
        from willrun._crash import linux

        return linux.supervise(command, variables, listener, trace=trace)
    from willrun._crash import portable

    try:
        return portable.supervise(command, variables, listener)
    except OSError as error:
        raise WillrunError(f"{command[0]}: {error.strerror}") from error


def _emulate(
    command: Sequence[str], cpu: Cpu, variables: Mapping[str, str], listener: Listener, *, trace: bool
) -> Ending:
    from willrun._crash.emulator import FaultLog, emulator_command
    from willrun._crash.guest_root import list_processes
    from willrun._tree.writing import scratch_folder

    with scratch_folder() as folder:
        try:
            emulator, guest = emulator_command(cpu, command, variables, folder)
        except OSError as error:
            raise WillrunError(f"{error.filename}: {error.strerror}") from error
        from willrun._crash import linux

        with FaultLog() as log:
            refine = partial(log.refine, guest=guest[0], arch=cpu.arch or "x86_64")
            words, on_event = [*emulator, *log.flags, *guest], partial(list_processes, folder)
            return linux.supervise(words, variables, listener, trace=trace, refine=refine, on_event=on_event)
