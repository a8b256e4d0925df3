"""`cpu-isa-missing`: code that needs instructions which the CPU lacks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from willrun._knowledge.cpus.features import feature_label
from willrun._model import causes
from willrun._model.findings import Confidence, Finding, Subjects
from willrun._model.loads import Reach
from willrun._model.needs import CpuNeed, Language
from willrun._model.usage import RuleContext, Use
from willrun._rules.cpu.advice import cpu_fixes
from willrun._rules.wording import counted, cpu_name, finding, listing, shortened, subject, why_loaded

_MAX_EXAMPLES = 3
_CONSTRUCTORS_OF = re.compile(r"_GLOBAL__sub_I_(.+\.(?:c|cc|cpp|cxx|cu))")
_OUTCOMES = {"foreseen": "will crash here", "crashed": "died of an illegal instruction", "refused": "cannot run here"}
_HOW_KNOWN = {
    "load": "{file} runs {code} while it loads.",
    "compiled": "{file} was compiled for {feature} throughout: it has {code}.",
    "undispatched": "{file} has {code}, and never asks what the CPU can do.",
    "interface": "{file} runs {code} without asking what the CPU can do.",
    "declared": "{file} declares that it needs {feature}.",
}


@dataclass(frozen=True, kw_only=True)
class MissingInstructions:
    """Code that needs more of the CPU than it has."""

    use: Use
    outcome: Literal["foreseen", "crashed", "refused"]
    """Whether its files show that it will crash, it has crashed, or it said itself that it cannot run."""
    features: tuple[str, ...] = ()
    """Empty if it is not known which are missing."""
    guessed: bool = False
    """Whether the features are only those that such builds usually need."""
    lacking: bool | None = True
    """Whether the CPU lacks them. None if that is not known, and False if it has them and they failed all the same."""
    confidence: Confidence = "certain"
    name: str | None = None
    """What to call the code, if not by its package or file."""
    language: Language | None = None
    needs: Sequence[tuple[Use, CpuNeed]] = ()
    """The instructions that were read in its files, the surest first."""


def judge_instructions(fault: MissingInstructions, context: RuleContext) -> Finding:
    """The finding for missing instructions, whether files, a crash or a log showed them."""
    use, cpu = fault.use, context.machine.cpu
    examples = {need.feature: (each, need) for each, need in reversed(fault.needs)}
    shown = [examples[feature] for feature in fault.features if feature in examples]
    sentences = [_example(each, need, cpu.arch) for each, need in shown]
    facts, details = list(dict.fromkeys(sentences[:_MAX_EXAMPLES])), sentences[_MAX_EXAMPLES:]
    if use.reach is Reach.GUARDED:
        facts.append("The import is inside a `try` block, but no handler can catch this crash.")
    if others := {each.file for each, _ in fault.needs} - {each.file for each, _ in shown[:_MAX_EXAMPLES]}:
        details.append(f"{counted(len(others), 'more file')}: {listing(sorted(ref.base for ref in others), limit=8)}.")
    on_windows = context.machine.system.os == "windows"
    symptom = '"DLL load failed", exit code 0xC000001D' if on_windows else '"Illegal instruction", exit code 132'
    symptom += " or a notebook kernel that restarts"
    if fault.language == "go" and any(need.basis == "declared" for _, need in fault.needs):
        symptom = '"This program can only be run on AMD64 processors with ... microarchitecture support"'
    return finding(
        causes.CPU_ISA_MISSING,
        use,
        f"{fault.name or subject(use)} {_OUTCOMES[fault.outcome]}: it needs {_what_it_needs(fault, context)}.",
        [*facts, *why_loaded(use)],
        cpu_fixes(fault.features, use.package, context, fault.language, on_this_cpu=fault.lacking is not False),
        symptom=symptom,
        severity=use.severity(catchable=False),
        confidence=fault.confidence,
        details=details,
        subjects=Subjects(features=fault.features),
    )


def _what_it_needs(fault: MissingInstructions, context: RuleContext) -> str:
    cpu = context.machine.cpu
    needed = listing((feature_label(feature, cpu.arch) for feature in fault.features), limit=6)
    if fault.guessed or not needed:
        return f"instructions that {cpu_name(cpu)} lacks" + (f", probably {needed}" if needed else "")
    if fault.lacking is None:
        return needed
    if not fault.lacking:
        return f"{needed}, which could not be used where it ran"
    lacks = {1: "does not have it", 2: "has neither"}.get(len(fault.features), "has none of them")
    return f"{needed}, and {cpu_name(cpu)} {lacks}"


def _function(name: str) -> str:
    """A function's name, or what it is if the compiler made it."""
    if source := _CONSTRUCTORS_OF.fullmatch(name):
        return f"the start-up code of {shortened(source[1], 90)}"
    return "its start-up code" if name.startswith(("_GLOBAL__", "__static_initialization")) else shortened(name, 90)


def _example(use: Use, need: CpuNeed, arch: str | None) -> str:
    feature = feature_label(need.feature, arch)
    where = f"in {_function(need.function)}" if need.function else f"at {need.address or 0:#x}"
    code = f"`{need.instruction}` ({feature}) {where}"
    return _HOW_KNOWN[need.basis].format(file=use.file.base, code=code, feature=feature)
