"""Reads missing instructions from the death of a process."""

import posixpath
from dataclasses import replace

from willrun._model.crashes import Crash, signal_name
from willrun._model.findings import Finding, Fix
from willrun._model.machine import Cpu, Machine
from willrun._model.steps import Run
from willrun._model.usage import RuleContext, Use
from willrun._rules.cpu.rule import MissingInstructions, judge_instructions


def missing_instructions(crash: Crash, use: Use, name: str, cpu: Cpu, *, emulated: bool) -> Finding | None:
    """The finding for a crash on an instruction that the CPU lacks; None for any other crash."""
    death = crash.death
    if signal_name(death.signal) != "SIGILL":
        return None
    context = RuleContext(machine=Machine(cpu=replace(cpu, arch=death.arch)))
    fault = MissingInstructions(use=use, outcome="crashed", name=name, confidence="likely")
    if death.origin == "self" and posixpath.basename(death.program or "").startswith("qemu-"):
        # qemu-user ends by sending itself the signal that its guest died of, so the instruction cannot be seen.
        found = judge_instructions(replace(fault, name=f"The program inside {name}"), RuleContext(machine=Machine()))
        run = Run(("willrun", "run", "--cpu", "NAME", "--", "COMMAND"))
        return replace(found, fixes=(Fix("To see which, let willrun start the emulator.", (run,)),))
    if death.origin in ("self", "other") or crash.trap:
        return None
    if lacking := tuple(feature for feature in crash.features if feature not in (cpu.features or ())):
        is_known = None if cpu.features is None else True
        return judge_instructions(replace(fault, features=lacking, lacking=is_known, confidence="certain"), context)
    if crash.features and not emulated:
        return judge_instructions(replace(fault, features=crash.features, lacking=False), context)
    if death.address is None:
        read = Fix("Read what the environment's binaries need.", (Run(("willrun", "check")),))
        return replace(judge_instructions(fault, context), fixes=(read,))
    return None
