"""Conflicts within a machine, whatever is to run on it."""

from willrun._knowledge.cuda.ranges import cards
from willrun._model.findings import Finding, Fix, Skipped
from willrun._model.machine import Machine
from willrun._model.versions import numbers
from willrun._rules.driver.rule import judge_driver, one_old_driver
from willrun._rules.gpu.wording import capability_text
from willrun._rules.toolkit.rule import Compilation, judge_toolkit


def judge_machine(machine: Machine) -> list[Finding]:
    cuda = numbers(machine.toolkits[0].version)[:2] if machine.toolkits else ()
    findings = judge_toolkit(Compilation(cuda=cuda), machine) if cuda else []
    unsupported = any(found.cause == "toolkit-arch-unsupported" for found in findings)
    findings = one_old_driver([*judge_driver(machine, () if unsupported else cuda), *findings])
    for gpu in dict.fromkeys(cards(machine)):
        if len(gpu.capabilities) > 1:
            query = Fix(
                summary="Ask the driver, and give that as --gpu sm_XY.",
                command="nvidia-smi --query-gpu=compute_cap --format=csv",
            )
            summary = f"The name {gpu.name} is ambiguous: such cards have {capability_text(gpu.capabilities)}."
            findings.append(
                Finding(
                    cause="gpu-arch-not-built", severity="note", confidence="possible", summary=summary, fixes=(query,)
                )
            )
    return findings


def unanswered(machine: Machine) -> list[Skipped]:
    if machine.driver is None or machine.driver.state != "hung":
        return []
    reason = "it did not answer in time; `nvidia-smi` and `sudo dmesg | grep -i nvrm` show whether it has hung"
    return [Skipped(file="the NVIDIA driver", reason=reason, blocking=True)]
