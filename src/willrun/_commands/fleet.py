"""`check` for many machines. Like machines are judged once, and they all share what is read."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from willrun._analysis.analysis import Analysis, new_analysis
from willrun._analysis.cache import cached_reports
from willrun._analysis.prefetch import Prefetcher
from willrun._analysis.survey import Survey, Surveyor
from willrun._commands.check import merged, of_groups, worst_first
from willrun._commands.placement import placement
from willrun._machine.resolve import resolve_machine
from willrun._model.findings import Group, Report, Skipped
from willrun._model.fleet import Fleet, Node
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._rules.judging import judge_analysis
from willrun._target.base import Target
from willrun._target.opening import Progress, opened


def check_fleet(specs: Sequence[str], options: Options, fleet: Fleet, progress: Progress = lambda _: None) -> Report:
    options = replace(options, machines=())
    kinds = _kinds(fleet)
    known = {kind: _resolve(kind, options) for kind in kinds if kind.machine is not None}
    reports = {kind: _unanswered(kind) for kind in kinds if kind.machine is None}
    # Requirements are resolved for each platform. Anything else is opened once.
    for members in _by_platform(known, planned=_is_planned(specs, options)):
        machine, first = known[members[0]]
        machines = [known[kind] for kind in members]
        judge = partial(_judge_all, machines=machines, progress=progress)
        with opened(specs, first, machine, progress) as targets:
            judged = [cached_reports(target, machines, judge) for target in targets]
            only_images = bool(targets) and all(target.container for target in targets)
        for kind, *parts in zip(members, *judged, strict=True):
            # An image brings its own system, and the verdict rests on that.
            reports[kind] = merged(parts[0].machine if only_images else known[kind][0], parts)
    groups = [Group(names=tuple(node.name for node in nodes), report=reports[kind]) for kind, nodes in kinds.items()]
    return replace(
        of_groups(worst_first(groups)),
        placement=placement(fleet, {node: reports[kind] for kind, nodes in kinds.items() for node in nodes}),
    )


def _kinds(fleet: Fleet) -> dict[Node, list[Node]]:
    """The nodes by a nameless one like them. Hashing a machine is slow, and like nodes mostly share one object."""
    by_object: dict[tuple[int, str | None, bool], list[Node]] = {}
    for node in fleet.nodes:
        by_object.setdefault((id(node.machine), node.problem, node.own_system), []).append(node)
    kinds: dict[Node, list[Node]] = {}
    for nodes in by_object.values():
        kinds.setdefault(replace(nodes[0], name="", labels=(), hostname=None), []).extend(nodes)
    return kinds


def _resolve(kind: Node, options: Options) -> tuple[Machine, Options]:
    """The machine with the flags applied, and the options under which to judge for it."""
    described = replace(options, machine="")
    machine = resolve_machine(described, saved=kind.machine)
    if kind.own_system:
        return machine, described
    here = replace(options, machine=None)
    system = machine.system if machine.system.os else resolve_machine(here, gpus=False).system
    return replace(machine, system=system), here


def _unanswered(kind: Node) -> Report:
    return Report(machine=Machine(), skipped=(Skipped(file="the machine", reason=kind.problem or "", blocking=True),))


def _is_planned(specs: Sequence[str], options: Options) -> bool:
    from willrun._target.specs import sort_specs

    return bool(sort_specs(specs, options.requirements, options.root, options.variables).planned)


def _by_platform(known: dict[Node, tuple[Machine, Options]], *, planned: bool) -> list[list[Node]]:
    platforms: dict[object, list[Node]] = {}
    for kind, (machine, _) in known.items():
        system = machine.system
        platforms.setdefault((machine.cpu.arch, planned and (system.os, system.libc, system.libc_version)), []).append(
            kind
        )
    return list(platforms.values())


def _share_reading(analyses: Sequence[Analysis], imports: Sequence[str]) -> None:
    """Each binary is searched once, for all that any machine lacks.

    Machines without AVX get a search of their own. It is slow in a package that is built for AVX, but ends at that
    package's first files, while the other machines need all of them read.
    """
    older = [analysis for analysis in analyses if "avx" not in analysis.present]
    main = [analysis for analysis in analyses if "avx" in analysis.present] or older
    first = main[0]
    first.present = frozenset.intersection(*(analysis.present for analysis in main))
    first.read_ahead(imports, shared=len(main) > 1)
    for analysis in analyses:
        analysis.share(first)
    if older and older is not main:
        apart = Prefetcher(first.target, first.store, frozenset.intersection(*(analysis.present for analysis in older)))
        for analysis in older:
            analysis.instructions = apart


def _judge_all(target: Target, machines: Sequence[tuple[Machine, Options]], progress: Progress) -> list[Report]:
    reports = []
    surveys: dict[object, tuple[Analysis, Survey, dict[str, Skipped]]] = {}
    with ExitStack() as stack:
        analyses = [stack.enter_context(closing(new_analysis(target, *pair))) for pair in machines]
        _share_reading(analyses, machines[0][1].imports)
        for analysis, (_, options) in zip(analyses, machines, strict=True):
            driver = analysis.machine.driver
            system = (analysis.machine.system, analysis.described)
            key = system if system in surveys else (system, driver and driver.state)
            if key in surveys and not surveys[key][0].hardware_mattered():
                _, survey, skipped = surveys[key]
                analysis.skipped = dict(skipped)
            else:
                survey = Surveyor(analysis, progress).run(options.imports)
                surveys[key if analysis.driver_mattered() else system] = analysis, survey, dict(analysis.skipped)
            # A check may take faults out of the survey.
            reports.append(
                judge_analysis(analysis, options.imports, progress, survey=replace(survey, faults={**survey.faults}))
            )
    return reports
