"""Watches a command and all that it starts. Every signal is passed on, and only fatal ones are recorded."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from willrun._crash import procfs, ptrace
from willrun._model.crashes import Death

_FAULTS = frozenset({signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGTRAP})
FATAL_SIGNALS = _FAULTS | {signal.SIGABRT, signal.SIGKILL}
_JOB_CONTROL = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MAX_DEATHS = 64
_MAX_PROGRAMS = 256
# A process can have one tracer, and these need to be it. LeakSanitizer traces its own process at exit.
_TRACERS = frozenset({"gdb", "lldb", "lldb-server", "strace", "ltrace", "rr", "py-spy"})


class Tracer:
    """Traces a process and its descendants with ptrace, and records how each one died."""

    def __init__(self, root: int, on_stop: Callable[[], None], traces_itself: Callable[[str], bool]) -> None:
        """Raises OSError where tracing is forbidden. `on_stop` is called when job control has stopped the command."""
        ptrace.seize(root)
        self.root = root
        self.deaths: list[Death] = []
        self.programs: dict[str, None] = {}
        """The executables that were started, in order."""
        self.delivered: dict[int, float] = {}
        """When the command last got each signal."""
        self.refine: Callable[[int, Death], Death] = lambda _, death: death
        """Given a thread that is about to end, adds what only an emulator knows."""
        self.on_event: list[Callable[[], None]] = []
        """Called whenever a thread has stopped, before it goes on."""
        self._on_stop, self._traces_itself = on_stop, traces_itself
        self._threads = {root: root}
        self._last: dict[int, Death] = {}
        self._recorded: set[int] = set()

    def wait(self) -> int:
        """Serve until the command ends, and return its wait status. What it leaves running is let go."""
        while True:
            thread, status = os.waitpid(-1, ptrace.WAIT_ALL)
            if os.WIFSTOPPED(status):
                for listener in self.on_event:
                    listener()
                with suppress(ProcessLookupError):  # SIGKILL ends a thread even while it is stopped.
                    self._handle_stop(thread, os.WSTOPSIG(status), status >> 16)
                continue
            if self._threads.pop(thread, None) == thread:
                if os.WIFSIGNALED(status):
                    self._record(thread, Death(signal=os.WTERMSIG(status), child=thread != self.root))
                self._last.pop(thread, None)
                self._recorded.discard(thread)
            if thread == self.root:
                self._detach_all()
                return status

    def _handle_stop(self, thread: int, number: int, event: int) -> None:
        if thread not in self._threads:
            self._threads[thread] = procfs.process_of(thread)
        process = self._threads[thread]
        if event == ptrace.EVENT_STOP and number in _JOB_CONTROL:
            ptrace.listen(thread)
            if thread == self.root:
                self._on_stop()
            return
        if event == ptrace.EVENT_EXEC and not self._on_exec(thread):
            ptrace.detach(thread)
            if thread != self.root:
                del self._threads[thread]
            return
        if event == ptrace.EVENT_EXIT:
            self._on_exit(thread, process, ptrace.event_message(thread))
        elif not event:
            self._on_signal(thread, process, number)
        ptrace.resume(thread, 0 if event else number)

    def _on_exec(self, thread: int) -> bool:
        """Note a new program, and say whether it can be traced."""
        self._last.pop(thread, None)
        program = procfs.executable(thread) or ""
        if len(self.programs) < _MAX_PROGRAMS:
            self.programs[program] = None
        return os.path.basename(program) not in _TRACERS and not self._traces_itself(program)

    def _on_signal(self, thread: int, process: int, number: int) -> None:
        if process == self.root:
            self.delivered[number] = time.monotonic()
        if number not in FATAL_SIGNALS:
            return
        info, last = ptrace.signal_info(thread), self._last.get(process)
        if info.code > 0:
            address = ptrace.program_counter(thread)
            self._last[process] = Death(
                signal=number,
                origin="fault",
                address=address,
                code=procfs.memory(thread, address, 16) if address and number == signal.SIGILL else b"",
                data_address=info.address if number in (signal.SIGSEGV, signal.SIGBUS) else None,
            )
        # A handler that has printed its report sends the same signal again. The fault is what matters.
        elif not (info.sender == process and last and last.signal == number):
            self._last[process] = Death(signal=number, origin="self" if info.sender == process else "other")

    def _on_exit(self, thread: int, process: int, status: int) -> None:
        """Record a death while the process's memory can still be read."""
        if not os.WIFSIGNALED(status) or os.WTERMSIG(status) not in FATAL_SIGNALS or process in self._recorded:
            return
        last = self._last.get(process)
        death = last if last and last.signal == os.WTERMSIG(status) else Death(signal=os.WTERMSIG(status))
        death = replace(death, program=procfs.executable(thread), child=process != self.root, arch=os.uname().machine)
        death = self.refine(thread, death)
        maps = procfs.mappings(thread) if death.origin == "fault" else []
        file, offset = procfs.locate(maps, death.address)
        data_file, _ = procfs.locate(maps, death.data_address)
        self._record(process, replace(death, file=file, offset=offset, data_file=data_file))

    def _record(self, process: int, death: Death) -> None:
        if death.signal in FATAL_SIGNALS and process not in self._recorded:
            self._recorded.add(process)
            if len(self.deaths) >= _MAX_DEATHS:  # Keep the first ones, which are the causes, and the latest.
                self.deaths.pop()
            self.deaths.append(death)

    def _detach_all(self) -> None:
        """Stop and detach every thread. New ones may appear until their parents have stopped."""
        for thread in self._threads:
            with suppress(OSError):
                ptrace.interrupt(thread)
        while True:
            try:
                thread, status = os.waitpid(-1, ptrace.WAIT_ALL)
            except ChildProcessError:
                return
            if os.WIFSTOPPED(status):
                with suppress(OSError):
                    ptrace.detach(thread, 0 if status >> 16 else os.WSTOPSIG(status))
