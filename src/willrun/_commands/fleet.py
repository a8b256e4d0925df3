"""`check` for many machines. Identical machines are judged once, and all share what is read."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from willrun._analysis.analysis import new_analyses
from willrun._analysis.cache.reports import cached_reports
from willrun._analysis.survey import Survey, Surveyor, note_skipped
from willrun._commands.groups import of_groups, worst_first
from willrun._commands.placement import placement
from willrun._commands.unfinished import with_unfinished_changes
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._machine.resolve import resolve_machine
from willrun._machine.stand_ins import assumptions
from willrun._model import causes
from willrun._model.findings import Fix, Group, Report, Skipped, combined
from willrun._model.fleet import Fleet, Node
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._model.usage import Use
from willrun._rules.gpu.required import requiring_gpu
from willrun._rules.judging import judge_analysis, table_use
from willrun._rules.wording import finding
from willrun._target.base import Target
from willrun._target.conda.platform import CondaPlatform
from willrun._target.opening import Progress, needs_conda, needs_resolving, opened


def check_fleet(specs: Sequence[str], options: Options, fleet: Fleet, progress: Progress = lambda _: None) -> Report:
    """Check the targets for every node of a fleet, and report by groups of identical nodes."""
    kinds = _kinds(fleet)
    # An affinity states all that the code needs, also what every node has now.
    options = replace(
        options, machines=(), coverage=options.coverage or (fleet.scheduler == "kubernetes" and len(kinds) > 1)
    )
    all_images = True
    known = {kind: _resolve(kind, options) for kind in kinds if kind.machine is not None}
    reports = {kind: _unanswered(kind) for kind in kinds if kind.machine is None}
    # Requirements are resolved for each platform. Anything else is opened once.
    for members in _by_platform(
        known, by_system=needs_resolving(specs, options), for_conda=needs_conda(specs, options)
    ):
        machine, first = known[members[0]]
        machines = [known[kind] for kind in members]
        judge = partial(_judge_all, machines=machines, progress=progress)
        with opened(specs, first, machine, progress, table_use(machines, "check")) as targets:
            judged = [cached_reports(target, machines, judge) for target in targets]
            own_systems = bool(targets) and all(target.has_own_system for target in targets)
        all_images &= own_systems
        for kind, *parts in zip(members, *judged, strict=True):
            if _is_windows_node(kind):
                parts = [_on_windows_node(*pair, known[kind][0]) for pair in zip(targets, parts, strict=True)]
            # An image brings its own system, and the verdict rests on that.
            report = combined(parts[0].machine if own_systems else known[kind][0], parts)
            report = requiring_gpu(report) if options.require_gpu else report
            reports[kind] = with_unfinished_changes(report, targets)
    groups = [Group(names=tuple(node.name for node in nodes), report=reports[kind]) for kind, nodes in kinds.items()]
    return replace(
        of_groups(worst_first(groups)),
        placement=placement(fleet, {node: reports[kind] for kind, nodes in kinds.items() for node in nodes}),
        remarks=assumptions([machine for machine, _ in known.values()], options, own_systems=all_images),
    )


def _is_windows_node(kind: Node) -> bool:
    return bool(kind.machine and kind.machine.system.os == "windows" and kind.hostname is not None)


def _on_windows_node(target: Target, report: Report, machine: Machine) -> Report:
    """A Linux image does not start there, since the node has no virtual machine for it as Docker Desktop has."""
    if not target.has_own_system:
        return report
    summary = f"{target.label} will not start: it is a Linux image, and this node runs Windows."
    fix = Fix("Keep the pod to Linux nodes, with the node selector kubernetes.io/os: linux.")
    found = finding(causes.CPU_ARCH_MISMATCH, Use.unknown(file=target.label), summary, fixes=[fix])
    return Report(machine=machine, findings=(found,), judged=report.judged)


def _kinds(fleet: Fleet) -> dict[Node, list[Node]]:
    """Group identical nodes under a nameless copy. They go by object first, as hashing a machine is slow."""
    by_object: dict[tuple[int, str | None, bool], list[Node]] = {}
    for node in fleet.nodes:
        by_object.setdefault((id(node.machine), node.problem, node.own_system), []).append(node)
    kinds: dict[Node, list[Node]] = {}
    for nodes in by_object.values():
        kinds.setdefault(replace(nodes[0], name="", labels=(), hostname=nodes[0].hostname and ""), []).extend(nodes)
    return kinds


def _resolve(kind: Node, options: Options) -> tuple[Machine, Options]:
    """The machine with the flags applied, and the options under which to judge for it."""
    if _is_windows_node(kind):  # The flags name the system of Linux pods.
        options = replace(options, os=None, glibc=None)
    arch = kind.machine.cpu.arch if kind.machine and kind.hostname is not None else None
    if options.cpu and arch not in (None, lookup_cpu(options.cpu).arch):  # It is meant for the other nodes.
        options = replace(options, cpu=None)
    described = replace(options, machine="")
    machine = resolve_machine(described, saved=kind.machine)
    if kind.own_system:
        return machine, described
    here = replace(options, machine=None)
    system = machine.system if machine.system.os else resolve_machine(here, gpus=False).system
    return replace(machine, system=system), here


def _unanswered(kind: Node) -> Report:
    return Report(machine=Machine(), skipped=(Skipped(file="the machine", reason=kind.problem or "", blocking=True),))


def _by_platform(known: dict[Node, tuple[Machine, Options]], *, by_system: bool, for_conda: bool) -> list[list[Node]]:
    """Group the machines by architecture and, if asked, by operating system and C library, or by what conda sees."""
    platforms: dict[object, list[Node]] = {}
    for kind, (machine, options) in known.items():
        system = (machine.system.os, machine.system.libc, machine.system.libc_version) if by_system else None
        virtual = tuple(CondaPlatform.of(machine, options.variables).virtual.items()) if for_conda else None
        platforms.setdefault((machine.cpu.arch, system, virtual), []).append(kind)
    return list(platforms.values())


def _judge_all(target: Target, machines: Sequence[tuple[Machine, Options]], progress: Progress) -> list[Report]:
    """A report for each machine. One survey serves all machines that differ in nothing that it depends on."""
    imports = machines[0][1].imports
    reports = []
    surveys: dict[object, Survey] = {}
    # The name tells the rules that the user chose these machines, so they do not suggest flags for another.
    analyses = new_analyses(target, [(replace(machine, name="node"), options) for machine, options in machines])
    with closing(analyses[0]):
        analyses[0].read_ahead(imports)
        for analysis in analyses:
            driver = analysis.machine.driver
            system = (analysis.machine.system, analysis.described)
            with_driver = (system, driver and driver.state)
            survey = surveys.get(system) or surveys.get(with_driver)
            if survey is None or survey.depends_on_hardware:
                survey = Surveyor(analysis, progress).run(imports)
                surveys[with_driver if survey.depends_on_driver else system] = survey
            note_skipped(analysis, survey)
            survey = replace(survey, faults=dict(survey.faults))  # A check may take faults out of it.
            report = judge_analysis(analysis, imports, progress, survey=survey)
            reports.append(replace(report, machine=replace(report.machine, name=None)))
    return reports
