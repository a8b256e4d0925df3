"""Gathers the CPU needs of what a target loads."""

from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.prefetch import READ_ONCE_FAILING
from willrun._analysis.survey import Survey
from willrun._binary.cpu import guards_calls
from willrun._binary.demangle import function_name
from willrun._knowledge.variants import is_variant
from willrun._model.errors import UnreadableError
from willrun._model.findings import Finding
from willrun._model.loads import Reach
from willrun._model.needs import CpuNeed
from willrun._model.usage import FileRef, Use
from willrun._rules.cpu.rule import judge_cpu


def cpu_findings(analysis: Analysis, survey: Survey) -> list[Finding]:
    features = analysis.machine.cpu.features
    needs: list[tuple[Use, CpuNeed]] = []
    failing: dict[object, list[FileRef]] = {}
    for use in sorted(survey.uses.values(), key=lambda use: max(use.reach, Reach.GUARDED)):
        fatal, blamed = use.reach <= Reach.GUARDED, use.package or use.root
        if blamed in failing and use.file not in failing[blamed]:
            continue
        # No verdict depends on a file that nothing loads, so it is not worth disassembling.
        found = analysis.cpu_needs(use.file, blocking=fatal, declared_only=use.reach is Reach.UNUSED)
        if found is None:
            if fatal and use.file.package and (file := analysis.store.find(use.file.path)):
                reason = f"the instructions of {file.header.archs[0]} code are not analysed"
                analysis.skip(use.file, reason, blocking=False)
            continue
        for need in found.requires:
            if features is None or need.feature in analysis.machine.cpu.unsure:
                analysis.skip(use.file, "it needs CPU features, and the machine's are not known", blocking=fatal)
            elif need.feature not in features and applies(analysis, survey, use, need):
                needs.append((use, replace(need, function=need.function and function_name(need.function))))
                if fatal and blamed not in failing:
                    failing[blamed] = _largest(analysis, survey, blamed)
    return judge_cpu(needs, analysis.context)


def _largest(analysis: Analysis, survey: Survey, blamed: object) -> list[FileRef]:
    files = [
        use.file for use in survey.uses.values() if use.reach <= Reach.GUARDED and blamed == (use.package or use.root)
    ]
    return sorted(files, key=lambda file: analysis.size(file.path), reverse=True)[:READ_ONCE_FAILING]


def applies(analysis: Analysis, survey: Survey, use: Use, need: CpuNeed) -> bool:
    """A library of kernels for one kind of CPU is harmless to load: the library that links it makes the choice."""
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
