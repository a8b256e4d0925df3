"""Really imports a module, on this CPU or under qemu-user, and says how that went."""

import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from willrun._crash.confinement import confined
from willrun._crash.ending import Ending
from willrun._crash.observing import observe
from willrun._logs.log import Log
from willrun._logs.tracebacks import last_exception
from willrun._model.causes import CPU_ISA_MISSING
from willrun._model.crashes import Frame
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding
from willrun._model.machine import Cpu, Machine
from willrun._model.options import Options
from willrun._tree.writing import scratch_folder
from willrun._verify.values import Trial

TIMEOUT = 300.0
# For any Python from 2.7 on. Only the record proves an import, since a module may exit with status 0. Leaving at once
# keeps threads and exit handlers out of the result.
_SCRIPT = """
import os, site, sys
record, modules, folders = sys.argv[1], sys.argv[2].split(), sys.argv[3:]
del sys.argv[1:]
sys.path[:0] = folders
for folder in folders:
    site.addsitedir(folder)
for module in modules:
    __import__(module)
with open(record, "wb") as file:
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


def import_outcome(
    python: str,
    module: str,
    cpu: Cpu | None,
    variables: Mapping[str, str],
    timeout: float = TIMEOUT,
    *,
    after: Sequence[str] = (),
    folders: Sequence[str] = (),
) -> Trial:
    """Import a module in a new process: under qemu-user on `cpu`, or natively if that is None.

    The modules in `after` are imported first, and `folders` go to the front of the import path.
    """
    require_runnable(cpu)
    with scratch_folder() as scratch:
        record = Path(scratch, "loaded")
        words = [os.path.abspath(python), "-B", "-c", _SCRIPT, str(record), " ".join([*after, module]), *folders]
        try:
            watched = confined(partial(_watch, words, cpu, _anchored(variables)), scratch, timeout)
        except WillrunError as error:
            return Trial(module=module, result="failed", detail=str(error))
        if watched is None:
            return Trial(module=module, result="timed out", detail=f"it was still running after {timeout:g} s")
        if record.exists():
            paths = re.findall(r" (/.*)", os.fsdecode(record.read_bytes()))
            return Trial(module=module, result="imported", loaded=frozenset(paths))
    return _failure(module, cpu, *watched)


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
    death = next((death for death in ending.deaths if not death.child), None)
    if death is None:
        message = last_exception(output)
        detail = message or f"it exited with status {ending.status}"
        return Trial(module=module, result="failed", detail=detail, exception=message, findings=_said(output, machine))
    crash = examine(death, tuple(frame for frame in stack if frame.file != "<string>"))
    seen = judge_crash(crash, machine.cpu, emulated=cpu is not None)
    findings: tuple[Finding, ...] = (seen,) if seen.cause == CPU_ISA_MISSING else ()
    if death.origin != "fault" and not findings:  # A library that aborts says why first.
        findings = tuple(found for found in _said(output, machine) if found.cause != CPU_ISA_MISSING)
    cut = frozenset([death.data_file] if death.data_file and death.signal == signal.SIGBUS else [])
    return Trial(module=module, result="crashed", detail=seen.summary, findings=findings, loaded=cut)


def _said(output: Log, machine: Machine) -> tuple[Finding, ...]:
    """The compatibility errors in the output, without quotes, since nobody sees the text that they refer to."""
    from willrun._rules.diagnosis import diagnose

    return tuple(
        replace(found, evidence=replace(found.evidence, quotes=(), log_facts=()))
        for found in diagnose(output, machine).errors
        if found.cause.family != "runtime"
    )
