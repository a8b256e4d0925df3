"""Hands each loader fault to the rule for its family, and folds the findings that share a cause."""

from collections.abc import Sequence
from dataclasses import replace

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
from willrun._model.findings import CONFIDENCES, SEVERITIES, Finding
from willrun._model.usage import RuleContext, Use
from willrun._rules.libraries.missing import judge_missing
from willrun._rules.libraries.symbols import judge_symbols
from willrun._rules.libraries.versions import judge_versions
from willrun._rules.platform.rule import judge_foreign, judge_python, judge_stack
from willrun._rules.systems import judge_old_system, runtime_note
from willrun._rules.wording import counted, listing

# Within a package, causes come in the order in which the loader meets them. A file for another system lacks
# everything, so its other faults are not told.
_ROOT_CAUSES = ("cpu-arch-mismatch", "libc-musl-mismatch", "python-abi-mismatch")
_ORDER = (*_ROOT_CAUSES, "glibc-too-old", "cuda-library-mismatch", "cxx-abi-mismatch", "library-version-mismatch")


def judge_faults(faults: Sequence[tuple[Fault, Use]], context: RuleContext) -> list[Finding]:
    missing: dict[object, list[tuple[MissingLibrary, Use]]] = {}
    versions: dict[object, list[tuple[MissingVersions, Use]]] = {}
    findings: list[Finding] = []
    for fault, use in faults:
        group = (use.package or use.root, use.severity())
        if isinstance(fault, MissingLibrary):
            missing.setdefault(group, []).append((fault, use))
        elif isinstance(fault, MissingVersions):
            versions.setdefault(group, []).append((fault, use))
        elif isinstance(fault, MissingSymbols):
            findings += judge_symbols(fault, use, context)
        elif isinstance(fault, Foreign):
            findings.append(judge_foreign(fault, use, context))
        elif isinstance(fault, OtherPython):
            findings.append(judge_python(fault, use, context))
        elif isinstance(fault, OldSystem):
            findings.append(judge_old_system(fault, use, context))
        elif isinstance(fault, UnknownLibrary):
            findings.append(runtime_note(fault, use))
        elif isinstance(fault, ExecutableStack):
            findings.append(judge_stack(fault, use, context))
    findings += [finding for group in versions.values() for finding in judge_versions(group, context)]
    findings += [finding for group in missing.values() for finding in judge_missing(group, context)]
    return fold(findings)


def fold(findings: Sequence[Finding]) -> list[Finding]:
    """One finding for each cause in each package: the most serious, with the other files named."""
    groups: dict[tuple[str, str | None], list[Finding]] = {}
    for finding in sorted(findings, key=_rank):
        # Files that no package owns share a finding only if they have the same thing wrong.
        # A mere doubt, such as a plugin's want of its host's symbols, is the same in all of them.
        doubt = finding.severity != "error" and finding.confidence == "possible"
        wrong = finding.summary.partition(": ")[2] or ("" if doubt else finding.summary)
        same = finding.package or wrong
        groups.setdefault((finding.cause, same), []).append(finding)
    explained = {f.package or f.file for f in findings if f.cause in _ROOT_CAUSES[:2] and f.severity == "error"}
    folded = []
    for first, *rest in groups.values():
        if (first.package or first.file) in explained and first.cause not in _ROOT_CAUSES[:2]:
            continue
        others = list(dict.fromkeys(f.file for f in rest if f.file and f.file != first.file))
        if others:
            names = listing((name.rpartition("/")[2] for name in others), most=3)
            first = replace(
                first,
                evidence=(*first.evidence, f"Also in {counted(len(others), 'other file')}: {names}."),
                details=(*first.details, *dict.fromkeys(f.evidence[0] for f in rest[:20] if f.evidence)),
            )
        folded.append(first)
    return folded


def _rank(finding: Finding) -> tuple[int, int, int]:
    ref = _ORDER.index(finding.cause) if finding.cause in _ORDER else len(_ORDER)
    return SEVERITIES.index(finding.severity), ref, CONFIDENCES.index(finding.confidence)
