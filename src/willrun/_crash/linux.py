"""Runs a command on Linux, in this process's group and with its signals, under a tracer where that is allowed."""

import errno
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache

from willrun._binary.store import Store
from willrun._crash import procfs
from willrun._crash.ending import Ending, Listener
from willrun._crash.relay import Relay
from willrun._crash.tracer import FATAL_SIGNALS, Tracer
from willrun._model.crashes import Death
from willrun._tree import HostTree

_PASSED_ON = {
    getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "WINCH")
}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FROM_KERNEL = 0x80
_DELIVERY_WAIT = 0.05


def supervise(
    command: Sequence[str],
    variables: Mapping[str, str],
    listener: Listener,
    *,
    trace: bool = True,
    refine: Callable[[int, Death], Death] | None = None,
    on_event: Callable[[], None] = lambda: None,
) -> Ending:
    """Run a command to its end. Call it from the main thread of a process that has no other children.

    `on_event` is called before the command starts, and whenever the tracer has stopped it.
    """
    relay, kills = Relay(listener), procfs.out_of_memory_kills()
    child_handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON | _STOPPING)
    gate, opener = os.pipe()
    root = os.fork()
    if not root:
        os.close(opener)
        signal.signal(signal.SIGCHLD, child_handler)
        _exec_child(command, variables, relay.ends, gate, mask)
    os.close(gate)
    signals, tracer = _SignalForwarder(root, relay), None
    untraced = None if trace else "tracing was turned off"
    try:
        tracer = signals.tracer = Tracer(root, signals.follow_stop, _traces_itself) if trace else None
    except OSError as error:
        untraced = f"this system does not allow tracing ({error.strerror})"
    if tracer:
        # A parent stops when its child ends, so the terminal is back in order before that parent sets its own modes.
        tracer.on_event += [relay.follow_modes, on_event]
        tracer.refine = refine or tracer.refine
    on_event()
    relay.start()
    signals.start()
    os.write(opener, b".")
    os.close(opener)
    status = tracer.wait() if tracer else _wait(root, signals)
    signals.stop()
    relay.finish()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    number = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
    deaths = list(tracer.deaths) if tracer else []
    if number is not None and number in FATAL_SIGNALS and all(death.child for death in deaths):
        deaths.append(Death(signal=number))
    out_of_memory = procfs.out_of_memory_kills() > kills
    return Ending(
        status=128 + number if number else os.WEXITSTATUS(status),
        deaths=tuple(
            replace(death, out_of_memory=out_of_memory and death.signal == signal.SIGKILL) for death in deaths
        ),
        programs=tuple(tracer.programs) if tracer else (),
        untraced=untraced,
        interrupted=number == signal.SIGINT and signals.keyboard,
        lost_output=relay.lost,
    )


def _exec_child(
    command: Sequence[str], variables: Mapping[str, str], ends: Mapping[int, int], gate: int, mask: set[int]
) -> None:
    """In the child: wait for the tracer, undo what Python and the supervisor did to signals, and run the command."""
    status = 126
    try:
        if os.read(gate, 1):
            for descriptor, end in ends.items():
                os.dup2(end, descriptor)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _execute(command, variables)
    except OSError as error:
        os.write(2, os.fsencode(f"willrun: {command[0]!r}: {error.strerror}\n"))
        status = 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        os._exit(status)


def _execute(command: Sequence[str], variables: Mapping[str, str]) -> None:
    """Execute as a shell does: text without a `#!` line is a shell script, and a missing interpreter is named."""
    try:
        os.execvpe(command[0], list(command), variables)
    except OSError as error:
        path = shutil.which(command[0], path=variables.get("PATH", os.defpath))
        if path is None or error.errno not in (errno.ENOEXEC, errno.ENOENT):
            raise
        with open(path, "rb") as file:
            first = file.readline(256)
        if error.errno == errno.ENOENT:
            named = first.startswith(b"#!") and os.fsdecode(first[2:].strip(b" \t\n")).partition(" ")[0]
            what = f"its interpreter {named!r}" if named else "the loader that it asks for"
            raise FileNotFoundError(errno.ENOENT, f"the file is there, but {what} is not") from error
        if b"\0" in first or first.startswith((b"\x7fELF", b"#!")):
            raise
        os.execve("/bin/sh", ["sh", path, *command[1:]], variables)


def _wait(root: int, signals: "_SignalForwarder") -> int:
    while os.WIFSTOPPED(status := os.waitpid(root, os.WUNTRACED)[1]):
        signals.follow_stop()
    return status


@cache
def _traces_itself(program: str) -> bool:
    with closing(Store(HostTree())) as store:
        file = store.find(program)
    return file is not None and any(name.startswith(("libasan", "liblsan")) for name in file.linkage.needed)


class _SignalForwarder:
    """Hands the command those signals that reached only this process."""

    def __init__(self, root: int, relay: Relay) -> None:
        self._root, self._relay = root, relay
        self.tracer: Tracer | None = None
        self.keyboard = False
        self._done = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._done = True
        signal.pthread_kill(self._thread.ident or 0, signal.SIGWINCH)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            info = signal.sigwaitinfo(_PASSED_ON | _STOPPING)
            number, arrived = info.si_signo, time.monotonic()
            if self._done:
                return
            if number == signal.SIGWINCH:
                self._relay.resize()
            elif number in _STOPPING:
                self._stopping.set()
            self.keyboard |= number == signal.SIGINT and info.si_code == _FROM_KERNEL
            # The terminal signals the whole group, but on hanging up only the session's leader.
            if info.si_code == _FROM_KERNEL and not (number == signal.SIGHUP and os.getsid(0) == os.getpid()):
                continue
            if self.tracer is not None:  # A signal for the group has reached the command already.
                time.sleep(_DELIVERY_WAIT)
                if self.tracer.delivered.pop(number, 0) > arrived - _DELIVERY_WAIT:
                    continue
            with suppress(ProcessLookupError):
                if not self._done:
                    os.kill(self._root, number)

    def follow_stop(self) -> None:
        """Stop with the command after Ctrl-Z, so that the shell sees the job stop."""
        if self._stopping.wait(_DELIVERY_WAIT):
            self._stopping.clear()
            self._relay.follow_modes()
            os.kill(os.getpid(), signal.SIGSTOP)
            with suppress(ProcessLookupError):
                os.kill(self._root, signal.SIGCONT)
