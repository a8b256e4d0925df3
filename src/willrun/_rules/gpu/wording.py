"""Phrases about GPUs."""

from collections.abc import Iterable

from willrun._knowledge.cuda.ranges import range_of
from willrun._knowledge.gpus.limits import limits
from willrun._model.gpu import Capability, Gpu, GpuTarget
from willrun._model.versions import dotted
from willrun._rules.wording import listing


def the_gpu(gpu: Gpu) -> str:
    named = gpu.name and not gpu.name.startswith(("sm_", "gfx", "compute_")) and not gpu.name[0].isdigit()
    return f"the {gpu.name}" if named else f"the {gpu.gfx} GPU" if gpu.gfx else "this GPU"


def capability_text(capabilities: Iterable[Capability]) -> str:
    return f"compute capability {listing(map(dotted, capabilities), joint='or')}"


def targets_text(targets: Iterable[GpuTarget]) -> str:
    ordered = sorted(targets, key=lambda target: (target.kind == "ptx", target))
    text = ", ".join(f"{target}{' (PTX)' * (target.kind == 'ptx')}" for target in ordered)
    return text if any(target.kind == "ptx" for target in ordered) else f"{text}, and no PTX"


def card_limits(gpu: Gpu) -> list[str]:
    """A sentence on the drivers and toolkits that support a card, if they are known."""
    suits = range_of(gpu.capabilities)
    known = [row for row in map(limits, gpu.capabilities) if row]
    if not known:
        return []
    generation = listing((row.generation for row in known), joint="or")
    drivers = f"drivers {suits.drivers()} and " if suits.drivers() not in (None, "any") else ""
    name, cuda = the_gpu(gpu), suits.toolkits() or "versions that differ by chip"
    return [f"T{name[1:]} ({generation} generation) works with {drivers}CUDA {cuda}."]
