"""`willrun run`."""

import os
import signal
from dataclasses import replace
from typing import Any

import click

from willrun._cli.flags import output_flags, single_option, split_flags
from willrun._cli.output import complain


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@single_option("--cpu", metavar="NAME", help="Run it on this CPU, under qemu-user.")
@click.option("--no-trace", is_flag=True, help="Do not use ptrace: for set-user-id programs and debuggers.")
@output_flags
def run(command: tuple[str, ...], no_trace: bool, **flags: Any) -> int:
    """Run a command and explain its death.

    This executes the command. Its input, output, signals and exit status pass through. The report goes to standard
    error, and only when there is something to say.
    """
    from willrun._commands.run import run

    options, output = split_flags(flags)
    outcome = run(command, options, trace=not no_trace)
    if outcome.lost_output:
        complain(outcome.lost_output)
    if output.path or output.format != "text" or outcome.status or outcome.crashes or outcome.report.skipped:
        from willrun._report.outcome import has_news, outcome_json, write_outcome

        if output.path or output.format != "text" or has_news(outcome):
            replace(output, stderr=True).emit(outcome, write_outcome, outcome_json)
    if outcome.interrupted:  # A shell leaves its loop only if its child dies of the signal too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    return outcome.status
