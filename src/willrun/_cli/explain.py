"""The `explain` command."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from willrun._cli.flags import machine_flags, output_flags, single_option, split_flags
from willrun._cli.output import complain
from willrun._model.errors import WillrunError

if TYPE_CHECKING:
    from willrun._model.findings import Report
    from willrun._report.page import Page


@click.command()
@click.argument("file", required=False, metavar="[FILE|-]")
@click.option("--here", is_flag=True, help="It failed on this machine: look at it and at the environment too.")
@single_option("--python", metavar="EXE", help="The environment of this interpreter. Implies --here.")
@click.option("--cause", metavar="ID", help="Print the page about a cause, such as driver-too-old.")
@machine_flags
@output_flags
def explain(file: str | None, here: bool, cause: str | None, **flags: Any) -> int:
    """Diagnose a log, post, notebook or core file. The default is standard input.

    The text is taken to be about another machine, which the machine flags can describe further.

    Exit status: 1 a cause was found, 3 could not tell.
    """
    options, output = split_flags(flags)
    if cause is not None:
        from willrun._commands.cause_pages import cause_id, cause_page

        if file is not None:
            raise click.UsageError("--cause takes no file.")
        text = cause_page(cause)
        output.emit(text, _write_page, lambda page: {"schema": 1, "cause": cause_id(cause), "page": page})
        return 0
    from willrun._crash.core.files import is_core_file

    if file not in (None, "-") and is_core_file(path := os.path.expanduser(str(file))):
        from willrun._commands.explain_core import explain_core
        from willrun._report.outcome import core_json, write_core

        outcome = explain_core(path, options, here=here)
        output.emit(outcome, write_core, core_json)
        return 1 if outcome.report.verdict == "fails" else 3
    from willrun._commands.explain import explain as explain_log
    from willrun._logs.opening import read_file, read_stream
    from willrun._report.explanation import write_explanation

    if file not in (None, "-"):
        log = read_file(str(file))
    elif sys.stdin is None:
        raise WillrunError("standard input is closed: name a file")
    else:
        if sys.stdin.isatty():
            complain(f"paste the text, then press {'Ctrl-Z and Enter' if sys.platform == 'win32' else 'Ctrl-D'}.")
        log = read_stream(sys.stdin.buffer, "standard input")
    report = explain_log(log, options, here=here)
    output.emit(report, write_explanation, _json)
    return 1 if report.verdict == "fails" else 3


def _json(report: "Report") -> dict[str, Any]:
    """Imports its writer only if JSON is asked for."""
    from willrun._report.as_json import report_json

    return report_json(report)


def _write_page(page: "Page", text: str, *, verbose: bool) -> None:
    for line in text.splitlines():
        page.line(line)
