"""`willrun fix --verify`: makes each fix in a scratch copy of the environment, and imports."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from willrun._fix.apply.environment import LiveEnvironment
from willrun._fix.apply.stopping import stopping_once
from willrun._fix.installers import wheels
from willrun._fix.installers.conda import Conda
from willrun._fix.installers.programs import InstallError
from willrun._fix.installers.scratch import scratch_copy
from willrun._fix.installers.secrets import hide_secrets
from willrun._index import IndexProblem, IndexUnreachable
from willrun._model.findings import Finding, Fix
from willrun._model.fixing import FixReport
from willrun._model.steps import Plan, with_changes
from willrun._rules.wording import listing


def try_fixes(result: FixReport, site: LiveEnvironment) -> FixReport:
    """Each error's first checked fix becomes `ran`, stays as it is, or becomes advice and gives way to the next."""
    tried: set[Plan] = set()
    with stopping_once():
        while untried := [(f, f.plan) for f in _first_checked_fixes(result) if f.plan and f.plan not in tried]:
            fix, plan = untried[0]
            tried.add(plan)
            revised, sentence = _try(fix, plan, result, site)
            result = _replaced(result, fix, revised, hide_secrets(sentence, site.options.variables))
    return result


def _first_checked_fixes(result: FixReport) -> Iterator[Fix]:
    for error in result.errors:
        yield from [fix for fix in error.fixes if fix.checked != "advice"][:1]


def _replaced(result: FixReport, old: Fix, new: Fix, sentence: str) -> FixReport:
    def revise(finding: Finding) -> Finding:
        fixes = [new if fix == old else fix for fix in finding.fixes]
        if new.checked == "advice" and old in finding.fixes:  # It goes behind those that may still work.
            fixes.sort(key=lambda fix: fix.checked == "advice")
        return replace(finding, fixes=tuple(fixes))

    report = replace(result.report, findings=tuple(map(revise, result.report.findings)))
    result = replace(result, report=report, outcome=(*result.outcome, sentence))
    if result.joint != old:
        return result
    return replace(result, joint=next(_first_checked_fixes(result), None) if new.checked == "advice" else new)


def _try(fix: Fix, plan: Plan, result: FixReport, site: LiveEnvironment) -> tuple[Fix, str]:
    name = listing(fix.requirements) if fix.requirements else "the setting"

    def demoted(why: str) -> tuple[Fix, str]:
        why = hide_secrets(why, site.options.variables)
        summary = f"{fix.summary} It did not work when tried: {why}."
        return replace(fix, checked="advice", summary=summary), f"Tried {name}, which did not work: {why}."

    errors = result.errors
    mended = [error for error in errors if fix in error.fixes]
    imports = {error: site.modules(error, result.report) for error in mended}
    modules = list(dict.fromkeys(module for names in imports.values() for module in names))
    if not modules:
        return fix, f"Did not try {name}, because no import leads to the error; name one with --import."
    try:
        with _changed(plan, site) as (python, variables):
            failure = site.failure(modules, python, variables)
    except IndexUnreachable as problem:
        return fix, f"Could not try {name}: {problem}."
    except (IndexProblem, InstallError) as problem:
        return demoted(str(problem).rstrip("."))
    if failure and site.is_excused(failure, (error for error in errors if error not in mended)):
        return fix, f"Could not confirm {name}, because of another fault: {site.describe_trial(failure)}."
    if failure:
        return demoted(site.describe_trial(failure))
    worked = f"With {name}, `import {', '.join(modules)}` works {site.host.where}"
    if doubt := _unproved(imports, site):
        return fix, f"{worked}, but {doubt}."
    return replace(fix, checked="ran"), f"{worked}."


def _unproved(imports: Mapping[Finding, Sequence[str]], site: LiveEnvironment) -> str | None:
    """Why a good import says nothing of an error. It is proof only if the same import fails without the fix."""
    for error in imports:
        if not error.stops_import:
            return "an import does not show whether GPU code runs"
        if not site.host.shows(error):
            return "this is not the system that was named"
    for modules in dict.fromkeys(map(tuple, imports.values())):
        if site.failure(modules, site.layout.python, site.options.variables) is None:
            return "it works without the fix too; name the module that fails with --import"
    return None


@contextmanager
def _changed(plan: Plan, site: LiveEnvironment) -> Iterator[tuple[str, Mapping[str, str]]]:
    """An interpreter and its variables, as they would be after the plan."""
    variables = with_changes(site.options.variables, plan.variables)
    if not plan.changes_packages:
        yield site.layout.python, variables
        return
    site.progress("the environment, to make a scratch copy")
    with scratch_copy(site.layout, site.sites) as scratch:
        layout = scratch.layout
        if plan.conda:
            Conda(layout).carry_out(plan)
        else:
            files = site.wheels(plan, os.path.dirname(layout.prefix))
            # The installer is left nothing to remove or overwrite, since the files are shared with the original.
            scratch.clear(map(scratch.moved, site.files(site.replaced(plan))))
            scratch.clear(path for file in files for path in layout.destinations(file))
            wheels.install(layout, files, quick=True)
        yield layout.python, scratch.moved_variables(variables)
