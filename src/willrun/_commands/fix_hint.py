"""Points from `check` to `willrun fix`, with the same target and machine."""

from collections.abc import Sequence
from dataclasses import fields, replace

from willrun._model.causes import CPU_ISA_MISSING, DEPENDENCY_MISSING, Remedy
from willrun._model.findings import Finding, Fix
from willrun._model.options import Options
from willrun._model.steps import Run, SetVariable, user_shell

_FLAGS = {"imports": "--import", "requirements": "-r"}


def _shown(word: str) -> str:
    """An address may hold a password."""
    return "ADDRESS" if "://" in word else word


def pointing_to_fix(findings: Sequence[Finding], specs: Sequence[str], options: Options) -> tuple[Finding, ...]:
    """The findings, with the `willrun fix` command among the fixes of each that its search can help."""
    words = ["willrun", "fix"]
    for name in (field.name for field in fields(options) if field.name != "machines"):
        value = getattr(options, name)
        for each in [value] if isinstance(value, str) else value if isinstance(value, list | tuple) else ():
            words += [_FLAGS.get(name, "--" + name.replace("_", "-")), _shown(each)]
    words += ["--require-gpu"] * options.require_gpu + ["--pre"] * options.pre + ["--quick"] * options.downloads.quick
    shown = list(map(_shown, specs))
    words += ["--", *shown] if any(spec.startswith("-") for spec in shown) else shown
    summary = "Find a release or build that runs. This downloads wheels, and changes nothing."
    search = Fix(summary, (Run(tuple(words)),), dialect=user_shell(options.variables))
    return tuple(_with_search(found, search) if _search_can_help(found) else found for found in findings)


def _with_search(finding: Finding, search: Fix) -> Finding:
    """The search goes first, unless installing a missing package is all that it takes."""
    fixes = finding.fixes
    if finding.cause == CPU_ISA_MISSING:  # Its vague advice says the same as the search.
        fixes = tuple(fix for fix in fixes if not fix.is_vague)
    place = 1 if finding.cause == DEPENDENCY_MISSING and any(fix.requirements for fix in fixes[:1]) else 0
    return replace(finding, fixes=(*fixes[:place], search, *fixes[place:]))


def _search_can_help(finding: Finding) -> bool:
    """Whether another release can mend it. Setting a variable or installing GPU libraries is less trouble."""
    if finding.severity != "error" or finding.package is None or finding.version is None:
        return False
    if finding.gpu_outcome and any(fix.steps for fix in finding.fixes[:1]):
        return False
    sets_variable = any(isinstance(step, SetVariable) for fix in finding.fixes[:1] for step in fix.steps[:1])
    return bool(finding.cause.remedies & (Remedy.OTHER_RELEASE | Remedy.MATCHING_PAIR)) and not sets_variable
