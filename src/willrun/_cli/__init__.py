"""Arguments and exit codes.

Nothing slow is imported before `main` runs, so that Ctrl-C during start-up ends as quietly as it does later.
"""

import io
import os
import sys
import time

_INTERRUPTED = 130
_CLEANING_UP = 2.0
"""Seconds for which further requests to stop are ignored, so that temporary files can be removed."""


class _Stop:
    """Turns Ctrl-C, SIGTERM and SIGHUP into KeyboardInterrupt, which unwinds whatever is under way."""

    def __init__(self) -> None:
        self.status: int | None = None
        """What a shell gives for the first such signal."""
        self.finished = False
        self._owner = os.getpid()
        self._deaf_until = 0.0

    def listen(self) -> None:
        import signal

        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._owner:  # A forked helper must not unwind its copy of the parent's work.
            os._exit(128 + number)
        if time.monotonic() < self._deaf_until:
            return
        repeated, self.status = self.status is not None, self.status or 128 + number
        self._deaf_until = time.monotonic() + _CLEANING_UP
        if not self.finished:
            raise KeyboardInterrupt
        if repeated:
            os._exit(self.status)

    def on_unraisable(self, event: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an exception in a finalizer. An interrupt is sent again once that is over."""
        if not isinstance(event.exc_value, KeyboardInterrupt):
            sys.__unraisablehook__(event)
            return
        import _thread
        import signal

        def repeat() -> None:
            time.sleep(0.005)
            self._deaf_until = 0.0
            if hasattr(signal, "pthread_kill"):  # Only a real signal ends a wait.
                signal.pthread_kill(thread, status - 128)
            else:
                _thread.interrupt_main()

        status = self.status = self.status or _INTERRUPTED
        thread = _thread.get_ident()
        _thread.start_new_thread(repeat, ())


def _invoke(arguments: list[str]) -> int:
    """Run a command. Click's own `main` would turn a broken pipe into status 1, and EOFError into an interrupt."""
    import click

    from willrun._cli.commands import cli
    from willrun._model.errors import WillrunError

    if os.environ.get("_WILLRUN_COMPLETE"):
        cli.main(arguments, prog_name="willrun")
    try:
        with cli.make_context("willrun", arguments) as context:
            return int(cli.invoke(context) or 0)
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "willrun"
        raise WillrunError(f"{error.format_message()} See `{command} --help`.") from None
    except click.Abort:
        return _INTERRUPTED


def _run(arguments: list[str]) -> int:
    if {"-h", "--help", "--version"}.isdisjoint(arguments):
        return _invoke(arguments)
    from contextlib import redirect_stdout

    from willrun._cli.output import show

    # Click prints these itself, and is not prepared for a reader that has left.
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")) as text:
        status = _invoke(arguments)
    text.seek(0)
    show(text.read())
    return status


def _let_go_of_streams() -> None:
    """If a reader has gone, Python would complain of it again on the way out, and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> None:
    """Run the command line, and exit with its status."""
    stop = _Stop()
    try:
        try:
            sys.unraisablehook = stop.on_unraisable
            stop.listen()
            for name in ("stdout", "stderr"):
                if getattr(sys, name) is None:  # It was closed before the start.
                    setattr(sys, name, io.StringIO())
            status = _run(sys.argv[1:])
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # A panic in a Rust extension is no Exception.
            # An import or a class body can turn the interrupt into another exception.
            if stop.status or isinstance(error.__cause__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            from willrun._cli.failures import report_failure

            status = report_failure(error)
        finally:
            stop.finished = True
    except KeyboardInterrupt:
        status = _INTERRUPTED
    status = stop.status or status
    if stop.status:
        # The reader may be a pager that takes nothing more, so what is still buffered is dropped.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _let_go_of_streams()
    # A Windows status such as 0xC000001D has to be given as a signed number.
    sys.exit(status - (1 << 32) if status >= 1 << 31 else status)
