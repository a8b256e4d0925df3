"""A crash to its finding. Only an instruction that the CPU lacks is blamed on compatibility."""

from collections.abc import Sequence
from dataclasses import replace

from willrun._model.crashes import Crash, Frame
from willrun._model.findings import Finding
from willrun._model.machine import Cpu
from willrun._model.usage import FileRef, Use
from willrun._rules.cpu.from_crash import missing_instructions
from willrun._rules.runtime.rule import judge_out_of_memory, judge_signal
from willrun._rules.wording import shortened

_FRAMES_SHOWN = 6


def judge_crash(crash: Crash, cpu: Cpu, *, fatal: bool = True, emulated: bool = False) -> Finding:
    """Why a process died. `fatal` is false when the command went on to succeed without it."""
    death, ref = crash.death, crash.ref or FileRef("", "")
    use = Use.of(ref)
    program = (death.program or "the command").rpartition("/")[2] + (" (a child process)" if death.child else "")
    name = ref.package.label if ref.package else ref.base or program
    if death.out_of_memory:
        found = judge_out_of_memory("killed by the kernel", use, program)
    else:
        unsupported = missing_instructions(crash, use, name, cpu, emulated=emulated)
        found = (unsupported or judge_signal(crash, use, name, emulated=emulated)).with_facts(*_where(crash))
    if found.severity == "error" and not fatal:
        found = replace(found, severity="warning")
    return replace(found, source="crash")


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
    if crash.stack:
        lines += ["Python was at (innermost last):", *_outline(crash.stack)]
    return lines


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
