"""Conflicts within a machine, whatever is to run on it."""

from willrun._knowledge.cuda.ranges import cards
from willrun._model import causes
from willrun._model.findings import Finding
from willrun._model.machine import Machine
from willrun._model.versions import numbers
from willrun._rules.driver.amd import judge_amd_access
from willrun._rules.driver.rule import judge_driver
from willrun._rules.gpu.rule import judge_ambiguous_name
from willrun._rules.merge import merge
from willrun._rules.toolkit.rule import Compilation, judge_toolkit


def judge_machine(machine: Machine) -> list[Finding]:
    """Whether the GPUs, their driver and the CUDA toolkit suit each other."""
    cuda = numbers(machine.toolkits[0].version)[:2] if machine.toolkits else ()
    toolkit = judge_toolkit(Compilation(cuda=cuda), machine) if cuda else []
    unsupported = any(found.cause == causes.TOOLKIT_ARCH_UNSUPPORTED for found in toolkit)
    ambiguous = [judge_ambiguous_name(gpu) for gpu in dict.fromkeys(cards(machine)) if len(gpu.capabilities) > 1]
    return merge(
        [*judge_driver(machine, () if unsupported else cuda), *judge_amd_access(machine), *toolkit, *ambiguous]
    )
