"""`willrun check`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from willrun._analysis.cache.reports import cached_reports
from willrun._commands.fix_hint import pointing_to_fix
from willrun._commands.unfinished import with_unfinished_changes
from willrun._machine.resolve import resolve_machine
from willrun._machine.stand_ins import assumptions
from willrun._model.errors import WillrunError
from willrun._model.findings import Report, combined
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._target.base import Target
from willrun._target.opening import Progress, needs_resolving, opened

if TYPE_CHECKING:
    from willrun._rules.judging import Revise


def check(
    specs: Sequence[str], options: Options, progress: Progress = lambda _: None, revise: "Revise | None" = None
) -> Report:
    """Judge the targets on the machines that the options name. `revise` may change the report on each target."""
    if revise and needs_resolving(specs, options):
        raise WillrunError("--verify imports what is installed; install the requirements, or check them without it")
    if options.machines and not revise:
        from willrun._machine.cluster.fleets import read_fleet

        if fleet := read_fleet(options.machines):
            from willrun._commands.fleet import check_fleet

            return check_fleet(specs, options, fleet, progress)
    machine = resolve_machine(options)
    judge = partial(_judge, machine=machine, options=options, progress=progress, revise=revise)
    table = None
    if needs_resolving(specs, options):
        from willrun._rules.judging import table_use

        table = table_use([(machine, options)], "check")
    with opened(specs, options, machine, progress, table) as targets:
        reports = [
            (judge(each) if revise else cached_reports(each, [(machine, options)], judge))[0] for each in targets
        ]
    only_images = all(target.has_own_system for target in targets)
    report = combined(reports[0].machine if reports and only_images else machine, reports)
    report = with_unfinished_changes(report, targets)
    if options.require_gpu:
        from willrun._rules.gpu.required import requiring_gpu

        report = requiring_gpu(report)
    imported = tuple(name for part in reports for name in part.imported or ()) if revise else None
    findings = report.findings if only_images else pointing_to_fix(report.findings, specs, options)
    remarks = (*report.remarks, *assumptions([machine], options, own_systems=only_images))
    return replace(report, findings=findings, imported=imported, remarks=remarks)


def _judge(
    target: Target, *, machine: Machine, options: Options, progress: Progress, revise: "Revise | None"
) -> list[Report]:
    from willrun._analysis.analysis import new_analysis

    with closing(new_analysis(target, machine, options)) as analysis:
        analysis.read_ahead(options.imports)  # The helper is at work while the rules are imported.
        from willrun._rules.judging import judge_analysis

        return [judge_analysis(analysis, options.imports, progress, revise)]
