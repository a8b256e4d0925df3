"""Phrases about GPUs."""

from collections.abc import Iterable

from willrun._knowledge.cuda.ranges import range_of_cards
from willrun._knowledge.gpus.limits import limits
from willrun._model.gpu import Capability, Gpu, GpuTarget
from willrun._model.versions import dotted
from willrun._rules.wording import listing


def the_gpu(gpu: Gpu) -> str:
    """Such as "the RTX 3090", or "this GPU" for one that is known only by its target."""
    if has_name(gpu):
        return f"the {gpu.name}"
    return f"the {gpu.gfx} GPU" if gpu.gfx else "this GPU"


def has_name(gpu: Gpu) -> bool:
    """Whether a card is known by its model."""
    return bool(gpu.name and not gpu.name.startswith(("sm_", "gfx", "compute_")) and not gpu.name[0].isdigit())


def gpu_names(*gpus: Gpu) -> tuple[str, ...]:
    """The cards as the subjects of a finding: each by its name, or else by its target."""
    names = (gpu.name or gpu.gfx or "/".join(map(sm_name, gpu.capabilities)) for gpu in gpus)
    return tuple(dict.fromkeys(filter(None, names)))


def sm_name(capability: Capability) -> str:
    """Such as "sm_86"."""
    return f"sm_{capability[0]}{capability[1]}"


def capability_text(capabilities: Iterable[Capability]) -> str:
    """Such as "compute capability 2.1 or 3.5"."""
    return f"compute capability {listing(map(dotted, capabilities), joint='or')}"


def targets_text(targets: Iterable[GpuTarget]) -> str:
    """Such as "sm_75, sm_80, and no PTX"."""
    ordered = sorted(targets, key=lambda target: (target.kind == "ptx", target))
    text = ", ".join(f"{target}{' (PTX)' * (target.kind == 'ptx')}" for target in ordered)
    return text if any(target.kind == "ptx" for target in ordered) else f"{text}, and no PTX"


def card_limits(*gpus: Gpu) -> list[str]:
    """For each card, a sentence on the drivers and toolkits that support it, if they are known."""
    sentences = []
    for gpu in dict.fromkeys(gpus):
        if generation := listing((row.generation for row in map(limits, gpu.capabilities) if row), joint="or"):
            suits = range_of_cards([gpu])
            drivers = f"drivers {suits.drivers()} and " if suits.drivers() not in (None, "any") else ""
            cuda = suits.toolkits() or "versions that differ by chip"
            sentences.append(f"T{the_gpu(gpu)[1:]} ({generation} generation) works with {drivers}CUDA {cuda}.")
    return sentences
