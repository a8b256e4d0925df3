"""Hands each fault of the loader to the rule for its kind."""

from collections.abc import Sequence

from willrun._model.faults import (
    ExecutableStack,
    Fault,
    Foreign,
    MissingLibrary,
    MissingSymbols,
    MissingVersions,
    OldSystem,
    OtherPython,
    UnknownLibrary,
)
from willrun._model.findings import Finding
from willrun._model.usage import RuleContext, Use
from willrun._rules.libraries.missing import judge_missing, judge_visual_runtime
from willrun._rules.libraries.symbols import judge_symbols
from willrun._rules.libraries.versions import judge_versions
from willrun._rules.merge import basic_causes_first
from willrun._rules.platform.rule import judge_foreign, judge_old_system, judge_python, judge_stack


def judge_faults(faults: Sequence[tuple[Fault, Use]], context: RuleContext) -> list[Finding]:
    """The findings, most basic first. The libraries and versions that a package misses are judged together."""
    missing: dict[object, list[tuple[MissingLibrary, Use]]] = {}
    versions: dict[object, list[tuple[MissingVersions, Use]]] = {}
    findings: list[Finding] = []
    for fault, use in faults:
        group = (use.package or use.root, use.severity())
        match fault:
            case MissingLibrary():
                missing.setdefault(group, []).append((fault, use))
            case MissingVersions():
                versions.setdefault(group, []).append((fault, use))
            case MissingSymbols():
                findings += judge_symbols(fault, use, context)
            case UnknownLibrary():
                findings.append(judge_visual_runtime(fault, use))
            case Foreign():
                findings.append(judge_foreign(fault, use, context))
            case OtherPython():
                findings.append(judge_python(fault, use, context))
            case OldSystem():
                findings.append(judge_old_system(fault, use, context))
            case ExecutableStack():
                findings.append(judge_stack(fault, use, context))
    findings += [finding for group in versions.values() for finding in judge_versions(group, context)]
    findings += [finding for group in missing.values() for finding in judge_missing(group, context)]
    return basic_causes_first(findings)
