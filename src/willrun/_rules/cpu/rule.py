"""`cpu-isa-missing`: code that needs instructions which the CPU lacks."""

from collections.abc import Sequence

from willrun._knowledge.cpus.names import feature_label
from willrun._model.findings import CONFIDENCES, SEVERITIES, Finding
from willrun._model.loads import Reach
from willrun._model.machine import Cpu
from willrun._model.needs import CpuNeed
from willrun._model.usage import RuleContext, Use
from willrun._rules.cpu.advice import cpu_fixes
from willrun._rules.wording import counted, finding, listing, shortened, subject, why_loaded

_HOW_KNOWN = {
    "load": "{file} runs {code} while it loads.",
    "compiled": "{file} was compiled for {feature} throughout: it has {code}.",
    "undispatched": "{file} has {code}, and never asks what the CPU can do.",
    "interface": "{file} runs {code} without asking what the CPU can do.",
    "declared": "{file} declares that it needs {feature}.",
}


def cpu_name(cpu: Cpu) -> str:
    name = cpu.name or cpu.generation
    return f"this CPU ({name})" if name else "this CPU"


def judge_cpu(needs: Sequence[tuple[Use, CpuNeed]], context: RuleContext) -> list[Finding]:
    """One finding for each package with a need that the CPU does not meet. `needs` is in the order of loading."""
    cpu = context.machine.cpu
    groups: dict[object, list[tuple[Use, CpuNeed]]] = {}
    for use, need in needs:
        if cpu.features is not None and need.feature not in cpu.features:
            groups.setdefault(use.package or use.root, []).append((use, need))
    return [_finding(group, context) for group in groups.values()]


def _severity(use: Use) -> int:
    return SEVERITIES.index(use.severity(catchable=False))


def _finding(group: Sequence[tuple[Use, CpuNeed]], context: RuleContext) -> Finding:
    cpu = context.machine.cpu
    worst = min(_severity(use) for use, _ in group)
    ranked = sorted(
        (pair for pair in group if _severity(pair[0]) == worst),
        key=lambda pair: (CONFIDENCES.index(pair[1].confidence), pair[1].basis != "load"),
    )
    use, need = ranked[0]
    examples = {pair[1].feature: pair for pair in reversed(ranked)}
    features = list(dict.fromkeys(pair[1].feature for pair in ranked))
    needed = listing((feature_label(feature, cpu.arch) for feature in features), most=6)
    lacks = "does not have it" if len(features) == 1 else "has neither" if len(features) == 2 else "has none of them"
    evidence = [_evidence(*examples[feature], cpu) for feature in features]
    if use.reach is Reach.GUARDED:
        evidence.append("The import is inside a `try` block, but no handler can catch this crash.")
    others = {pair[0].file for pair in ranked} - {examples[feature][0].file for feature in features[:3]}
    on_windows = context.machine.system.os == "windows"
    symptom = '"DLL load failed", exit code 0xC000001D' if on_windows else '"Illegal instruction", exit code 132'
    return finding(
        "cpu-isa-missing",
        use,
        f"{subject(use)} will crash here: it needs {needed}, and {cpu_name(cpu)} {lacks}.",
        [
            *dict.fromkeys(evidence[:3]),
            *evidence[len(features) :],
            *why_loaded(use),
            f"You would see {symptom} or a notebook kernel that restarts.",
        ],
        cpu_fixes(features, cpu, use.package),
        severity=SEVERITIES[worst],
        confidence=need.confidence,
        details=[
            *evidence[3 : len(features)],
            *(
                [f"{counted(len(others), 'more file')}: {listing(sorted(p.base for p in others), most=8)}."]
                if others
                else []
            ),
        ],
    )


def _evidence(use: Use, need: CpuNeed, cpu: Cpu) -> str:
    feature = feature_label(need.feature, cpu.arch)
    where = f"in {shortened(need.function, 90)}" if need.function else f"at {need.address or 0:#x}"
    code = f"`{need.instruction}` ({feature}) {where}"
    return _HOW_KNOWN[need.basis].format(file=use.file.base, code=code, feature=feature)
