"""`willrun explain`."""

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import BinaryIO, TypeVar

from willrun._logs.facts import KEYWORDS, read_facts
from willrun._logs.intake import LogCollector, read_log
from willrun._logs.log import Log
from willrun._logs.symptoms import keywords
from willrun._machine.os.flags import named_system
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding, Report, ranked
from willrun._model.logs import LogFacts
from willrun._model.machine import Cpu, Machine, System
from willrun._model.options import Options
from willrun._rules.diagnosis import judge_log
from willrun._rules.wording import is_quote, is_symptom
from willrun._tree.inputs import open_stream

Facts = TypeVar("Facts", Machine, System)

# Causes that a log can hardly tell apart. What `check` finds in one of them bears on a symptom of any other.
_ALIKE = (
    {"gpu-arch-too-old", "gpu-arch-too-new", "gpu-arch-not-built", "gpu-ptx-too-new", "toolkit-arch-unsupported"},
    {"driver-too-old", "driver-library-mismatch", "driver-unavailable", "gpu-ptx-too-new"},
    {"library-missing", "library-version-mismatch", "cuda-library-mismatch", "cxx-abi-mismatch"},
    {"file-damaged", "cpu-arch-mismatch", "library-missing", "libc-musl-mismatch"},
    {"unexplained-crash", "cpu-isa-missing", "openmp-duplicate", "file-damaged"},
)


def read(stream: BinaryIO, name: str) -> Log:
    """The lines of a stream that a diagnosis can use."""
    return read_log(stream, keywords() | frozenset(KEYWORDS), name)


def collector() -> LogCollector:
    return LogCollector(keywords() | frozenset(KEYWORDS))


def read_file(path: str) -> Log:
    try:
        with open_stream(os.path.expanduser(path)) as stream:
            return read(stream, path)
    except OSError as error:
        raise WillrunError(f"{path}: {error.strerror or error}") from error


def diagnose(log: Log, machine: Machine | None = None) -> Report:
    """Whatever is known of `machine` replaces what the log says."""
    facts = read_facts(log)
    return _report(log, facts if machine is None else _told(facts, _overlaid(facts.machine, machine)))


def explain(log: Log, options: Options, *, here: bool = False) -> Report:
    """Nothing is probed without `here`: the log's machine is some other one."""
    if here or options.python is not None or options.root is not None:
        from willrun._commands.check import check

        checked = check((), options)
        report = diagnose(log, checked.machine)
        return replace(report, findings=_joined(report.findings, checked.findings, log))
    facts = read_facts(log)
    facts = _told(facts, _flagged(facts.machine, options))
    return _report(log, replace(facts, runtime=None) if options.cuda else facts)


def _report(log: Log, facts: LogFacts) -> Report:
    return Report(machine=facts.machine, findings=tuple(judge_log(log, facts)), conclusive=False)


def _overlaid(base: Facts, known: Facts) -> Facts:
    values = {field.name: getattr(known, field.name) for field in fields(known)}
    if isinstance(base, Machine) and isinstance(known, Machine):
        values |= {"cpu": None if known.cpu == Cpu() else known.cpu, "system": _overlaid(base.system, known.system)}
    return replace(base, **{name: value for name, value in values.items() if value is not None})


def _told(facts: LogFacts, machine: Machine) -> LogFacts:
    """A fact that was replaced no longer comes from its line."""
    parts = {"cpu": "cpu", "gpu": "gpus", "driver": "driver", "cuda": "toolkits", "gcc": "gcc", "glibc": "system"}
    stale = {name for name, part in parts.items() if getattr(machine, part) != getattr(facts.machine, part)}
    if "cpu" in stale:
        facts = replace(facts, cpu_lacks=frozenset(), cpu_has=frozenset())
    return replace(facts, machine=machine, sources=tuple(pair for pair in facts.sources if pair[0] not in stale))


def _flagged(machine: Machine, options: Options) -> Machine:
    """Unlike `resolve_machine`, this lays a profile over what the log says, and never fills a gap from this host."""
    if options.machine is not None:
        from willrun._machine.profile import load_profile

        machine = _overlaid(machine, load_profile(options.machine))
    if options.cpu is not None:
        from willrun._knowledge.cpus.names import lookup_cpu

        machine = replace(machine, cpu=lookup_cpu(options.cpu))
    machine = replace(machine, system=named_system(machine.system, options))
    if options.gpu or options.driver is not None or options.cuda is not None:
        from willrun._machine.gpu.flags import named_gpus, with_driver, with_toolkit

        # Unlike in `check`, a named GPU implies nothing of the driver, which may be the very fault.
        machine = replace(machine, gpus=named_gpus(options.gpu)) if options.gpu else machine
        machine = machine if options.driver is None else with_driver(machine, options.driver)
        machine = machine if options.cuda is None else with_toolkit(machine, options.cuda)
    return machine


def _joined(told: Iterable[Finding], checked: Iterable[Finding], log: Log) -> tuple[Finding, ...]:
    """What was read from the files takes the place of what was inferred from the text, and keeps its quotes."""
    faults, findings = [found for found in checked if found.severity != "note"], []
    for finding in told:
        alike = set[str]().union(*(causes for causes in _ALIKE if finding.cause in causes))
        unsure = finding.confidence != "certain" or finding.cause == "unexplained-crash"
        bearing = [f for f in faults if f.cause == finding.cause] or [f for f in faults if unsure and f.cause in alike]
        named = [f for f in bearing if f.package and any(f.package in line.text for line in log.lines)]
        quotes = tuple(line for line in finding.evidence if is_quote(line))
        for found in named or bearing:
            faults.remove(found)
            severity = "error" if finding.severity == "error" else found.severity
            evidence = (line for line in found.evidence if not is_symptom(line))
            findings.append(replace(found, severity=severity, evidence=(*quotes, *evidence)))
        findings += [] if bearing else [finding]
    return ranked(findings)
