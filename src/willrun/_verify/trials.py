"""Really imports a module, on this CPU or under qemu-user, and says how that went."""

import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from threading import Event

from willrun._crash.confinement import Keepers, confined
from willrun._crash.ending import Ending
from willrun._crash.observing import observe
from willrun._logs.log import Log
from willrun._logs.tracebacks import last_exception, packages_importing
from willrun._model.causes import CPU_ISA_MISSING
from willrun._model.crashes import Frame
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding
from willrun._model.machine import Cpu, Machine
from willrun._model.options import Options
from willrun._tree.writing import scratch_folder
from willrun._verify.raised import read_raised
from willrun._verify.values import Trial

TIMEOUT = 300.0
# For any Python from 2.7 on. Only the record proves an import, since a module may exit with status 0. Leaving at once
# keeps threads and exit handlers out of the result. A module that is lazy or a stand-in has another type.
_SCRIPT = """
import os, site, sys
record, modules, folders = sys.argv[1], sys.argv[2].split(), sys.argv[3:]
del sys.argv[1:]
sys.path[:0] = folders
for folder in folders:
    site.addsitedir(folder)
for number, module in enumerate(modules):
    __import__(module)
    with open(record + str(number), "wb") as file:
        names = [name for name, value in list(sys.modules.items()) if type(value) is type(sys)]
        file.write(" ".join(map(str, names)).encode("utf-8", "replace") + b"\\n")
        if os.path.exists("/proc/self/maps"):
            file.write(open("/proc/self/maps", "rb").read())
os._exit(0)
"""
_PATH_LISTS = ("PYTHONPATH", "LD_LIBRARY_PATH", "PATH")


def require_runnable(cpu: Cpu | None) -> None:
    """Raises WillrunError, with the remedy, if imports cannot be tried on that CPU here."""
    if sys.platform == "win32":
        raise WillrunError("--verify needs Linux or macOS; `willrun run -- python -c 'import NAME'` works on Windows")
    if cpu is not None:
        from willrun._crash.emulator import require_qemu
        from willrun._knowledge.cpus.names import qemu_model

        qemu_model(cpu)
        require_qemu(cpu)


def import_in_turn(
    python: str,
    cpu: Cpu | None,
    variables: Mapping[str, str],
    timeout: float,
    folders: Sequence[str],
    modules: Sequence[str],
    stop: Event | None = None,
    *,
    bytecode: str | None = None,
    keepers: Keepers | None = None,
) -> list[Trial]:
    """Import modules in one new process until one fails: under qemu-user on `cpu`, or natively if that is None.

    `folders` go to the front of the import path. Bytecode is written nowhere, or else only below `bytecode`, which
    needs Python 3.8.
    """
    require_runnable(cpu)
    caching = {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""} if bytecode else {}
    with scratch_folder() as scratch:
        record = os.path.join(scratch, "imported")
        words = [
            os.path.abspath(python),
            *([] if bytecode else ["-B"]),
            "-c",
            _SCRIPT,
            record,
            " ".join(modules),
            *folders,
        ]
        try:
            watched = confined(
                partial(_watch, words, cpu, _anchored(variables) | caching), scratch, timeout, stop, keepers
            )
        except WillrunError as error:
            return [Trial(module=modules[0], result="was not settled", detail=str(error))]
        records = takewhile(Path.exists, (Path(f"{record}{number}") for number in range(len(modules))))
        trials = list(map(_success, modules, records))
    if len(trials) == len(modules):
        return trials
    module = modules[len(trials)]
    if watched is None:
        return [*trials, Trial(module=module, result="timed out", detail=f"it was still running after {timeout:g} s")]
    failure = _failure(module, cpu, *watched)
    # qemu lacks some instructions and system calls, so a failure that nothing explains must also happen without it.
    if cpu and not failure.findings:
        native = import_in_turn(python, None, variables, timeout, folders, modules[: len(trials) + 1], stop)[-1]
        if (native.result, native.detail) != (failure.result, failure.detail):
            failure = replace(failure, result="was not settled")
    return [*trials, failure]


def _success(module: str, record: Path) -> Trial:
    names, _, maps = os.fsdecode(record.read_bytes()).partition("\n")
    loaded = frozenset(re.findall(r" (/.*)", maps))
    return Trial(module=module, result="imported", loaded=loaded, modules=frozenset(names.split()))


def _anchored(variables: Mapping[str, str]) -> dict[str, str]:
    """Relative folders keep their meaning, although the import runs in another working folder."""
    lists = {name: variables[name].split(os.pathsep) for name in _PATH_LISTS if variables.get(name)}
    whole = {
        name: os.pathsep.join(part if part.startswith("$") else os.path.abspath(part) for part in parts)
        for name, parts in lists.items()
    }
    return {**variables, **whole, "PYTHONFAULTHANDLER": "1"}


def _watch(words: list[str], cpu: Cpu | None, variables: Mapping[str, str]) -> tuple[Ending, Log, tuple[Frame, ...]]:
    observed = observe(words, Options(variables=variables), cpu=cpu)
    return observed.ending, observed.output.log(), observed.stack


def _failure(module: str, cpu: Cpu | None, ending: Ending, output: Log, stack: tuple[Frame, ...]) -> Trial:
    from willrun._crash.instruction import examine
    from willrun._machine.cpu.probe import probe_cpu
    from willrun._machine.os.probe import probe_system
    from willrun._rules.crashes import judge_crash

    machine = Machine(cpu=cpu or probe_cpu(), system=probe_system())
    importing = tuple(packages_importing(output))
    death = next((death for death in ending.deaths if not death.child), None)
    if death is None:
        message = last_exception(output)
        detail = message or f"it exited with status {ending.status}"
        said = _said(output, machine)
        return Trial(
            module=module,
            result="failed",
            detail=detail,
            exception=message,
            findings=said,
            importing=importing,
            raised=read_raised(output),
        )
    crash = examine(death, tuple(frame for frame in stack if frame.file != "<string>"))
    seen = judge_crash(crash, machine.cpu, emulated=cpu is not None)
    findings: tuple[Finding, ...] = (seen,) if seen.cause == CPU_ISA_MISSING else ()
    if death.origin != "fault" and not findings:  # A library that aborts says why first.
        findings = tuple(found for found in _said(output, machine) if found.cause != CPU_ISA_MISSING)
    cut = frozenset([death.data_file] if death.data_file and death.signal == signal.SIGBUS else [])
    return Trial(
        module=module, result="crashed", detail=seen.summary, findings=findings, loaded=cut, importing=importing
    )


def _said(output: Log, machine: Machine) -> tuple[Finding, ...]:
    """The compatibility errors in the output, without quotes, since nobody sees the text that they refer to."""
    from willrun._rules.diagnosis import diagnose

    return tuple(
        replace(found, evidence=replace(found.evidence, quotes=(), log_facts=()))
        for found in diagnose(output, machine).errors
        # A guess at versions says less than the failure itself, which is certain.
        if found.cause.family != "runtime" and not (found.vague and found.cause.family == "dependencies")
    )
