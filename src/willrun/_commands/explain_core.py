"""`willrun explain` on a core file."""

from dataclasses import replace

from willrun._crash.core.death import Core, read_core
from willrun._crash.core.files import open_core
from willrun._crash.instruction import examine
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._machine.resolve import resolve_machine
from willrun._model.crashes import Crash, Outcome
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding, Report, Skipped
from willrun._model.machine import Cpu, Machine
from willrun._model.options import Options
from willrun._model.usage import FileRef
from willrun._rules.crashes import judge_crash
from willrun._tree import HostTree


def explain_core(path: str, options: Options, *, here: bool = False) -> Outcome:
    """Why the process in a core file died. It ran on another machine, unless `here` says otherwise."""
    if options.root is not None:
        raise WillrunError("--root does not apply to a core file, whose libraries are read at the paths that it gives")
    with open_core(path) as file:
        core = read_core(file.reader, HostTree(), file.partial)
    return judge_core(core, path, options, here=here)


def judge_core(core: Core, path: str, options: Options, *, here: bool = False) -> Outcome:
    """Why the process in an open core file died."""
    death = core.death
    machine = _machine(options, death.arch, here=here or options.python is not None)
    skipped = [Skipped(file=path, reason=limit) for limit in core.limits]
    if core.stale and death.file:
        # Its bytes, its functions and its package's version would all be another build's.
        crash = replace(examine(replace(death, file=None)), death=death, ref=FileRef(death.file, death.file))
        lost = "function and package" if death.code else "instruction, function and package"
        skipped.append(Skipped(file=death.file, reason=f"it {core.stale}, so the {lost} cannot be named"))
    else:
        crash = examine(death)
    finding = _judge(crash, core, machine.cpu)
    report = Report(machine=machine, findings=(finding,), skipped=tuple(skipped), conclusive=False)
    return Outcome(status=128 + death.signal, report=report, crashes=(crash,))


def _machine(options: Options, arch: str, *, here: bool) -> Machine:
    if here or options.machine is not None:
        machine = resolve_machine(options, gpus=False)
    else:
        machine = Machine(cpu=Cpu(arch=arch) if options.cpu is None else lookup_cpu(options.cpu))
    if machine.cpu.arch not in (None, arch) and (arch, machine.cpu.arch) != ("x86", "x86_64"):
        raise WillrunError(f"the core is from a program for {arch}, but the machine named is {machine.cpu.arch}")
    return machine


def _judge(crash: Crash, core: Core, cpu: Cpu) -> Finding:
    death = crash.death
    if death.code or not (core.stale or (core.limits and death.file is None)):
        return judge_crash(crash, cpu, emulated=core.emulated)
    # Bytes that could not be read are not bytes that make no sense.
    finding = judge_crash(replace(crash, death=replace(death, address=None)), cpu, emulated=core.emulated)
    if death.file is None:
        return finding
    return finding.with_facts(f"It stopped in {death.file} at offset {death.offset or 0:#x}.", first=True)
