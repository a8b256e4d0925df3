"""From how a command ended to a report."""

import os
import posixpath
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from willrun._crash.ending import Ending
from willrun._logs.transcript import Transcript
from willrun._machine.resolve import resolve_machine
from willrun._model.causes import CPU_ISA_MISSING, UNEXPLAINED_CRASH
from willrun._model.crashes import Crash, Death, Frame, Outcome
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding, Report, Skipped, ranked
from willrun._model.machine import Machine
from willrun._model.options import Options

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?(?i:\.exe)?")
_SIGKILL, _SIGPIPE = 9, 13


def conclude(
    command: Sequence[str], ending: Ending, output: Transcript, stack: tuple[Frame, ...], options: Options
) -> Outcome:
    """Say why a command failed, from its crashes first and from its output after."""
    # Programs kill their own helpers every day.
    deaths = [d for d in ending.deaths if d.signal != _SIGKILL or not d.child or (d.out_of_memory and ending.status)]
    failed = bool(deaths or ending.status) and not ending.interrupted
    machine = resolve_machine(options, gpus=failed)
    report = Report(machine=machine, skipped=tuple(_limits(ending, deaths, emulated=options.cpu is not None)))
    outcome = Outcome(status=ending.status, report=report, traced=not ending.untraced, interrupted=ending.interrupted)
    if ending.lost_output:
        # The command was not told, or was told by a closed pipe. Most would have ended with 1 on the real error.
        status = 1 if ending.status in (0, 128 + _SIGPIPE) else ending.status
        unsure = replace(report, conclusive=False)
        outcome = replace(outcome, status=status, lost_output=ending.lost_output, report=unsure)
    if not failed:
        return outcome
    crashes, findings = _judge_deaths(deaths, stack, machine, ending, options)
    explained = any(found.severity == "error" and found.confidence == "certain" for found in findings)
    if ending.status and not explained:
        options = replace(options, python=_python(command, ending, options))
        findings = _joined(findings, _from_output(output, machine, options), crashes, options)
    return replace(
        outcome, crashes=crashes, report=replace(report, findings=ranked(findings), conclusive=not outcome.status)
    )


def _judge_deaths(
    deaths: Sequence[Death], stack: tuple[Frame, ...], machine: Machine, ending: Ending, options: Options
) -> tuple[tuple[Crash, ...], list[Finding]]:
    from willrun._crash.instruction import examine
    from willrun._rules.crashes import judge_crash

    # Workers die alike, and a shell dies of the signal that ended its last command.
    distinct = list({(d.signal, d.program, d.file, d.offset): d for d in reversed(deaths)}.values())[::-1]
    faults = {death.signal for death in distinct if death.origin == "fault"}
    distinct = [death for death in distinct if death.origin == "fault" or death.signal not in faults]
    python = next((death for death in distinct if _PYTHON.fullmatch(posixpath.basename(death.program or ""))), None)
    crashes = tuple(examine(death, stack if death is (python or distinct[0]) else ()) for death in distinct)
    emulated = options.cpu is not None
    return crashes, [judge_crash(crash, machine.cpu, fatal=bool(ending.status), emulated=emulated) for crash in crashes]


def _python(command: Sequence[str], ending: Ending, options: Options) -> str | None:
    """The interpreter as the user named it, since an environment is found from that path and not from its target."""
    path = shutil.which(command[0], path=options.variables.get("PATH"))
    if path is None or _PYTHON.fullmatch(os.path.basename(path)):
        return path
    try:
        with open(path, "rb") as file:
            named = re.match(rb"#! *(?:\S*/env +)?(\S+)", file.readline(256))
    except OSError:
        named = None
    interpreter = named[1].decode("utf-8", "replace") if named else ""
    if _PYTHON.fullmatch(posixpath.basename(interpreter)):
        return interpreter
    return "python" if any(_PYTHON.fullmatch(posixpath.basename(program)) for program in ending.programs) else None


def _from_output(output: Transcript, machine: Machine, options: Options) -> list[Finding]:
    """The environment is read only if the output shows a symptom: most failures are ordinary ones."""
    from willrun._commands.explain import explain
    from willrun._rules.diagnosis import diagnose

    log = output.log()
    report = diagnose(log, machine)
    if options.python and any(
        found.severity != "note" and found.cause != UNEXPLAINED_CRASH for found in report.findings
    ):
        with suppress(WillrunError):
            report = explain(log, options, here=True)
    return [found for found in report.findings if found.cause != UNEXPLAINED_CRASH]


def _joined(seen: list[Finding], said: list[Finding], crashes: Sequence[Crash], options: Options) -> list[Finding]:
    """What was seen outranks what a shell or faulthandler printed about it."""
    if any(crash.death.origin for crash in crashes):
        # The tracer saw every SIGILL. A library's own complaint about the CPU still stands.
        said = [found for found in said if not any(quote.kind == "sigill" for quote in found.evidence.quotes)]
    elif guess := next((found for found in seen if found.cause == CPU_ISA_MISSING), None):
        said = [found for found in said if found.cause != guess.cause]
        seen = [*(_read_binaries(guess, crashes[0].stack, options) or [guess]), *(f for f in seen if f is not guess)]
    if any(found.severity == "error" for found in said):
        seen = [found for found in seen if found.severity != "note"]
    return [*seen, *(found for found in said if found.severity != "note" or not seen)]


def _read_binaries(guess: Finding, stack: tuple[Frame, ...], options: Options) -> list[Finding]:
    """Without a tracer there is no address, but the packages on the Python stack can be read."""
    from willrun._commands.check import check

    try:
        report = check([], options) if options.python else None
    except WillrunError:
        return []
    found = [f for f in (report.findings if report else ()) if f.cause == guess.cause and f.severity != "note"]
    paths = " ".join(frame.file for frame in stack).replace("\\", "/")
    suspects = [f for f in found if f"/{(f.file or '').partition('/')[0]}/" in paths] or found
    if not suspects:
        return []
    return [
        replace(suspects[0].with_facts(*guess.evidence.facts), severity="error", confidence="likely", source="crash")
    ]


def _limits(ending: Ending, deaths: Sequence[Death], *, emulated: bool) -> list[Skipped]:
    limits = []
    if ending.untraced and (deaths or ending.status):
        reason = f"{ending.untraced}, so only its exit status, its output and its binaries were read"
        limits.append(Skipped(file="the command", reason=reason))
    native = [posixpath.basename(program) for program in ending.programs[1:]] if emulated else []
    if native:
        reason = "ran on the real CPU, because programs that are started with exec leave the emulator"
        limits.append(Skipped(file=", ".join(dict.fromkeys(native[:8])), reason=reason))
    return limits
