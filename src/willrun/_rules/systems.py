"""`os-too-old`, Rosetta, and runtimes that a machine which is only named may lack."""

from willrun._knowledge.windows import visual_runtime
from willrun._model.faults import OldSystem, UnknownLibrary
from willrun._model.findings import Finding, Fix
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.libraries.advice import visual_runtime_fix
from willrun._rules.wording import finding, outcome, owner, why_loaded


def judge_old_system(fault: OldSystem, use: Use, context: RuleContext) -> Finding:
    needed, has = dotted(fault.minimum), context.machine.system.version
    name = use.package.name if use.package else "it"
    return finding(
        "os-too-old",
        use,
        f"{outcome(use)}: it is built for macOS {needed} or later, and this is {has}.",
        [
            f"{fault.file.base} says that it needs macOS {needed}, whatever its wheel's name says.",
            *why_loaded(use),
            f'You would see "Symbol not found", or "which was built for Mac OS X {needed}".',
        ],
        [
            Fix(summary=f"Install an older release of {name}, or build it with MACOSX_DEPLOYMENT_TARGET={has}."),
            Fix(summary=f"Or upgrade macOS to {needed} or later."),
        ],
        confidence="likely",  # It loads if it happens to use nothing new.
    )


def runtime_note(fault: UnknownLibrary, use: Use) -> Finding:
    return finding(
        "library-missing",
        use,
        f"{owner(use.file)} needs the Visual C++ {visual_runtime(fault.name)} runtime ({fault.name}), which most "
        "machines have and a fresh Windows lacks.",
        ['Without it you would see "DLL load failed".'],
        [visual_runtime_fix(fault.name)],
        severity="note",
        confidence="possible",
    )


def rosetta_finding(label: str, *, failing: bool) -> Finding:
    return Finding(
        cause="cpu-arch-mismatch",
        severity="warning",
        confidence="certain",
        summary=f"{label} is built for x86-64, so on Apple silicon it needs an x86-64 Python under Rosetta.",
        evidence=("Rosetta is slower, and has no AVX before macOS 15." + " That is why it fails." * failing,),
        fixes=(Fix(summary="Install an arm64 Python, make the environment again with it, and use arm64 wheels."),),
    )
