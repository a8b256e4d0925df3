"""Libraries that a named distribution has only if someone installed them."""

from collections.abc import Iterator, Sequence

from willrun._knowledge.distributions import system_label
from willrun._model import causes
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Finding, Skipped, Subjects
from willrun._model.loads import Reach
from willrun._model.usage import RuleContext, Use
from willrun._rules.libraries import advice
from willrun._rules.libraries.cuda import is_cuda_library, toolkit_fixes
from willrun._rules.libraries.missing import asker_name, described_names, is_left_to_dependencies, judge_missing
from willrun._rules.wording import finding, owner, why_loaded


def judge_uninstalled(
    faults: Sequence[tuple[MissingLibrary, Use]], context: RuleContext
) -> Iterator[Finding | Skipped]:
    """A warning with the command for each package whose import needs some. Each of them leaves the verdict open."""
    system = system_label(context.machine.system)
    groups: dict[object, dict[str, tuple[MissingLibrary, Use]]] = {}
    left_to_dependencies = []
    for fault, use in sorted(faults, key=lambda pair: pair[1].reach):
        if is_left_to_dependencies(fault, use, context):
            left_to_dependencies.append((fault, use))
        elif use.reach is not Reach.UNUSED:
            is_required = use.reach is Reach.REQUIRED
            groups.setdefault((use.package or use.root, is_required), {}).setdefault(fault.name, (fault, use))
    yield from judge_missing(left_to_dependencies, context)
    for group in groups.values():
        needs = list(group.values())
        yield _finding([fault for fault, _ in needs], needs[0][1], system, context)
        for fault, use in needs:
            if use.reach is Reach.REQUIRED:
                reason = f"{owner(use.file)} needs it, and it may not be installed on {system}"
                yield Skipped(file=fault.name, reason=reason, blocking=True)


def _finding(faults: Sequence[MissingLibrary], use: Use, system: str, context: RuleContext) -> Finding:
    is_required = use.reach is Reach.REQUIRED
    who = owner(use.file) if is_required else f"An optional part of {owner(use.file)}"
    others = [fault for fault in faults if not is_cuda_library(fault.name)]
    return finding(
        causes.LIBRARY_MISSING,
        use,
        f"{who} needs {described_names(faults)}, which a minimal {system} may not have.",
        [f"{asker_name(faults[0])} needs {faults[0].name}.", *why_loaded(use)],
        advice.missing_library_fixes(others, use.package, context) if others else toolkit_fixes(faults, use, context),
        symptom=f'"{faults[0].name}: cannot open shared object file" if it is missing',
        severity="warning" if is_required else "note",
        confidence="possible",
        subjects=Subjects(libraries=tuple(fault.name for fault in faults)),
    )
