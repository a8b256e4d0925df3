"""What a crash says about compatibility. Only an instruction that the CPU lacks is blamed on it."""

import signal
from collections.abc import Sequence

from willrun._knowledge.cpus.names import feature_label
from willrun._model.crashes import Crash, Frame
from willrun._model.findings import Confidence, Finding, Fix, Severity
from willrun._model.machine import Cpu
from willrun._rules.cpu.advice import cpu_fixes
from willrun._rules.cpu.rule import cpu_name
from willrun._rules.wording import listing, owner, shortened

_FRAMES_SHOWN = 6
_MEANINGS = {
    "SIGSEGV": "a segmentation fault",
    "SIGBUS": "a bus error",
    "SIGFPE": "an arithmetic fault, such as an integer division by zero",
    "SIGABRT": "an abort",
    "SIGTRAP": "a breakpoint",
    "SIGILL": "an illegal instruction",
}


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def judge_crash(crash: Crash, cpu: Cpu, *, fatal: bool = True, emulated: bool = False) -> Finding:
    """`fatal` is false when the command went on to succeed without this process."""
    death, name = crash.death, signal_name(crash.death.signal)
    program = (death.program or "the command").rpartition("/")[2] + " (a child process)" * death.child
    who = owner(crash.ref) if crash.ref and crash.ref.package else crash.ref.base if crash.ref else program
    severity: Severity = "error" if fatal else "warning"
    if death.out_of_memory:
        fixes = [
            Fix(summary="Use less memory (smaller batches, fewer workers), or raise the job's or container's limit.")
        ]
        evidence = ["It got SIGKILL, and the kernel counted an out-of-memory kill while it ran."]
        return _finding(
            "out-of-memory", severity, crash, f"{program} ran out of memory, and was killed.", evidence, fixes
        )
    if name == "SIGILL" and death.origin not in ("self", "other") and not crash.trap:
        lacking = [feature for feature in crash.features if cpu.features is None or feature not in cpu.features]
        if lacking:
            needs = listing(feature_label(feature, death.arch) for feature in lacking)
            has = f", and {cpu_name(cpu)} does not have it" if cpu.features is not None else ""
            fixes = cpu_fixes(lacking, cpu, crash.ref.package if crash.ref else None)
            summary = f"{who} died of an illegal instruction: it needs {needs}{has}."
            return _finding("cpu-isa-missing", severity, crash, summary, _where(crash), fixes)
        if crash.features and not emulated:
            needs = listing(feature_label(feature, death.arch) for feature in crash.features)
            summary = f"{who} died of an illegal instruction: it needs {needs}, which could not be used where it ran."
            return _finding(
                "cpu-isa-missing",
                severity,
                crash,
                summary,
                _where(crash),
                cpu_fixes(crash.features, Cpu(), None),
                "likely",
            )
        if death.address is None:
            summary = f"{program} died of an illegal instruction, most often one that {cpu_name(cpu)} does not have."
            fixes = [Fix(summary="Read what the environment's binaries need.", command="willrun check")]
            return _finding("cpu-isa-missing", severity, crash, summary, _where(crash), fixes, "likely")
    if death.origin == "self" and name == "SIGILL" and program.startswith("qemu-"):
        # qemu-user ends by sending itself the signal that its guest died of.
        summary = f"The program inside {program} died of an illegal instruction, which cannot be seen from outside."
        own_emulator = Fix(summary="Let willrun start the emulator.", command="willrun run --cpu NAME -- COMMAND")
        return _finding("cpu-isa-missing", severity, crash, summary, _where(crash), [own_emulator], "likely")
    understood = crash.trap or (death.origin in ("self", "other") and name != "SIGABRT")
    cause = "not-compatibility" if understood else "unexplained-crash"
    return _finding(cause, "note", crash, f"{who} {_ordinary(crash, name, emulated)}", _where(crash), [])


def _ordinary(crash: Crash, name: str, emulated: bool) -> str:
    death = crash.death
    if name == "SIGKILL":
        return "was killed (SIGKILL). Nothing shows a lack of memory; a scheduler's limit or a user may have ended it."
    if death.origin == "other" or (death.origin == "self" and name != "SIGABRT"):
        return (
            f"died of {name}, sent by {'another process' if death.origin == 'other' else 'itself'}. It was not a fault."
        )
    if crash.trap:
        return f"stopped itself with a trap ({name}), as when a check fails. It is a bug, not a missing CPU feature."
    if name == "SIGILL" and crash.features and emulated:
        return (
            f"ran an instruction that this CPU has and qemu does not ({listing(map(feature_label, crash.features))})."
        )
    if name == "SIGILL":
        return "ran bytes that no known CPU feature accounts for (SIGILL). That suggests a damaged file or a wild jump."
    if name == "SIGBUS" and death.data_file:
        return f"died of a bus error in {death.data_file}: that file is cut short, or its disk is full."
    return (
        f"died of {_MEANINGS.get(name, 'a signal')} ({name}). Nothing in the crash points to a compatibility problem."
    )


def _where(crash: Crash) -> list[str]:
    death, lines = crash.death, []
    if death.address is not None:
        what = f"`{crash.instruction}`" if crash.instruction else "the instruction"
        function = f" in {shortened(crash.function, 110)}" if crash.function else ""
        file = f"{crash.ref.name} at offset {death.offset or 0:#x}" if crash.ref else "generated code"
        lines.append(f"It stopped at {what}{function}, in {file}.")
    if death.data_address is not None:
        lines.append(f"It tried to use the address {death.data_address:#x}.")
    if death.child and death.program and crash.ref:
        lines.append(f"The process was {death.program}, which the command started.")
    frames = _outline(crash.stack)
    return [*lines, *(["Python was at (innermost last):"] if frames else []), *frames]


def _outline(stack: Sequence[Frame]) -> list[str]:
    """The outermost frames are the user's, and the innermost show the place."""
    lines = [
        f"- {frame.file.rpartition('-packages/')[2]}, line {frame.line}, in {frame.function}"
        for frame in reversed(stack)
    ]
    half = _FRAMES_SHOWN // 2
    if len(lines) <= _FRAMES_SHOWN + 1:
        return lines
    return [*lines[:half], f"- ({len(lines) - 2 * half} more frames)", *lines[-half:]]


def _finding(
    cause: str,
    severity: Severity,
    crash: Crash,
    summary: str,
    evidence: Sequence[str],
    fixes: Sequence[Fix],
    confidence: Confidence = "certain",
) -> Finding:
    package = crash.ref.package if crash.ref else None
    return Finding(
        cause=cause,
        severity=severity,
        confidence=confidence,
        package=package.name if package else None,
        version=package.version if package else None,
        file=crash.ref.name if crash.ref else None,
        summary=summary,
        evidence=tuple(evidence),
        fixes=tuple(fixes),
    )
