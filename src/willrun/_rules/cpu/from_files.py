"""Gathers the CPU needs of what a target loads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.prefetch import READ_ONCE_FAILING
from willrun._analysis.survey import Survey
from willrun._binary.cpu import guards_calls, language_of
from willrun._binary.demangle import function_name
from willrun._knowledge.variants import is_variant
from willrun._model.errors import UnreadableError
from willrun._model.findings import CONFIDENCES, SEVERITIES, Finding, Skipped
from willrun._model.loads import Reach
from willrun._model.needs import CpuNeed, CpuNeeds
from willrun._model.usage import FileRef, Use
from willrun._rules.cpu.rule import MissingInstructions, judge_instructions


def check_cpu(analysis: Analysis, survey: Survey) -> Iterator[Finding | Skipped]:
    """One finding for each package that needs what the CPU lacks."""
    cpu = analysis.machine.cpu
    unmet: dict[object, list[tuple[Use, CpuNeed]]] = {}
    still_to_read: dict[object, list[FileRef]] = {}
    for use in sorted(survey.uses.values(), key=lambda use: max(use.reach, Reach.GUARDED)):
        fatal, blamed = use.reach <= Reach.GUARDED, use.package or use.root
        if blamed in still_to_read and use.file not in still_to_read[blamed]:
            continue
        try:
            # No verdict depends on a file that nothing loads, so it is not worth disassembling.
            found = analysis.instruction_needs(use.file, declared_only=use.reach is Reach.UNUSED)
        except UnreadableError as error:
            yield Skipped(file=use.file.name, reason=error.reason, blocking=fatal)
            continue
        if found is None:
            if fatal and use.file.package and (file := analysis.store.find(use.file.path)):
                reason = f"the instructions of {file.header.archs[0]} code are not analysed"
                yield Skipped(file=use.file.name, reason=reason)
            continue
        for need in found.requires:
            if cpu.features is None or need.feature in cpu.unsure:
                reason = "it needs CPU features that the machine may or may not have"
                yield Skipped(file=use.file.name, reason=reason, blocking=fatal)
            elif need.feature not in cpu.features and applies(analysis, survey, use, need):
                readable = replace(need, function=need.function and function_name(need.function))
                unmet.setdefault(blamed, []).append((use, readable))
                if fatal and blamed not in still_to_read:
                    still_to_read[blamed] = _largest(analysis, survey, blamed)
    for needs in unmet.values():
        fault = _fault(needs)
        language = analysis.store.get(fault.use.file.path).fact(language_of)
        yield judge_instructions(replace(fault, language=language), analysis.context)


def _fault(needs: Sequence[tuple[Use, CpuNeed]]) -> MissingInstructions:
    """A package's fault is made of the needs of its most important files."""
    worst = min((use.severity(catchable=False) for use, _ in needs), key=SEVERITIES.index)
    needs = [(use, need) for use, need in needs if use.severity(catchable=False) == worst]
    needs.sort(key=lambda pair: (CONFIDENCES.index(pair[1].confidence), pair[1].basis != "load"))
    use, surest = needs[0]
    features = tuple(dict.fromkeys(need.feature for _, need in needs))
    return MissingInstructions(
        use=use, outcome="foreseen", features=features, confidence=surest.confidence, needs=needs
    )


def known_needs(analysis: Analysis, ref: FileRef) -> CpuNeeds | None:
    """What a file needs of the CPU; None also if it cannot be read, which `check_cpu` reports."""
    try:
        return analysis.instruction_needs(ref)
    except UnreadableError:
        return None


def _largest(analysis: Analysis, survey: Survey, blamed: object) -> list[FileRef]:
    files = [
        use.file for use in survey.uses.values() if use.reach <= Reach.GUARDED and blamed == (use.package or use.root)
    ]
    return sorted(files, key=lambda file: analysis.size(file.path), reverse=True)[:READ_ONCE_FAILING]


def applies(analysis: Analysis, survey: Survey, use: Use, need: CpuNeed) -> bool:
    """Whether a need counts. That of a library of kernels does not, if the library that links it chooses by the CPU."""
    if need.basis in ("load", "declared") or use.file == use.root:
        return True
    library = analysis.store.get(use.file.path)
    names = {use.file.base, library.linkage.soname}
    guards: list[bool | None] = []
    for ref in survey.uses:
        caller = analysis.store.find(ref.path)
        if caller and names.intersection(caller.linkage.needed):
            try:
                guards.append(None if is_variant(ref.base) else caller.fact(guards_calls, library.image))
            except UnreadableError:
                guards.append(None)
    return False in guards if is_variant(use.file.base) else not (guards and all(guards))


CHECKS = (check_cpu,)
