"""Which GPU code runs on which GPU. From the CUDA Programming Guide's rules of binary compatibility."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from willrun._knowledge.gpus.limits import limits
from willrun._model.gpu import Capability, CodeGroup, Gpu, GpuTarget

_BROAD = 3
"""Majors. Code that is compiled for so many is a general build, not one of many kernels for particular GPUs."""
_NEARLY_ALL = 0.8
_ORIN, _ORIN_TAKES_AMPERE_FROM = (8, 7), (13, 2)


def promised(groups: Sequence[CodeGroup]) -> frozenset[GpuTarget]:
    """The targets that a library as a whole supports.

    The union promises too much where a few kernels have extra targets. The intersection rejects libraries that pick
    kernels for each GPU, as cuBLAS does. So take the commonest set if it looks like the build's own list.
    """
    real = [group for group in groups if group.targets and not group.stub]
    loadable = [g for g in real if g.section == "loadable"] or [g for g in real if g.section == "other"]
    relocatable = [group for group in real if group.section == "relocatable"]
    # The driver links relocatable PTX when it loads the library. Of an object file, that is all there is.
    return _typical(loadable) | {t for t in _typical(relocatable) if t.kind == "ptx" or not loadable}


def _typical(groups: Sequence[CodeGroup]) -> frozenset[GpuTarget]:
    counts: Counter[frozenset[GpuTarget]] = Counter()
    for group in sorted(groups, key=lambda group: -group.size):
        counts[group.targets] += group.count
    for targets, count in counts.most_common(1):
        if len({target.capability[0] for target in targets}) >= _BROAD or count >= counts.total() * _NEARLY_ALL:
            return targets
    return frozenset().union(*counts)


def runs(target: GpuTarget, gpu: Capability, runtime: tuple[int, ...] = ()) -> bool:
    """Whether code built for a target runs on a GPU of some compute capability."""
    built = target.capability
    if target.suffix == "a":
        return built == gpu
    if target.kind == "ptx" and not target.suffix:
        return built <= gpu
    known = limits(gpu)
    if target.kind == "sass" and known and known.tegra and gpu[0] < 10:
        return built == gpu or (gpu == _ORIN and runtime >= _ORIN_TAKES_AMPERE_FROM and (8, 0) <= built <= gpu)
    return built[0] == gpu[0] and built <= gpu


def fit(targets: Iterable[GpuTarget], gpu: Capability, runtime: tuple[int, ...] = ()) -> Literal["sass", "ptx"] | None:
    """The best kind of code that runs. PTX needs the driver's compiler."""
    kinds = {target.kind for target in targets if runs(target, gpu, runtime)}
    return "sass" if "sass" in kinds else "ptx" if kinds else None


def gfx_runs(built: str, gpu: str) -> bool:
    """ROCm code needs the same processor or a generic target for it, and no feature set the other way."""
    (name, *features), (processor, *has) = built.split(":"), gpu.split(":")
    if any(feature[:-1] + ("-" if feature.endswith("+") else "+") in has for feature in features):
        return False
    return name in (processor, "amdgcnspirv") or bool(re.fullmatch(_GENERIC.get(name, "(?!)"), processor))


def may_be_integrated(gpu: Gpu) -> bool:
    """Whether an AMD GPU is, or may be, the graphics inside a processor."""
    return gpu.vendor == "amd" and (gpu.gfx is None or _INTEGRATED.match(gpu.gfx) is not None)


# From LLVM's "User Guide for AMDGPU Backend", table of generic processors.
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(4[012]|50)",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx11-7-generic": "gfx117.",
    "gfx12-generic": "gfx120.",
    "gfx12-5-generic": "gfx125.",
    "gfx13-generic": "gfx13..",
}
_INTEGRATED = re.compile(r"gfx(90[29c]|103[3567]|1103|115[023])")
"""The targets that the same guide lists as APUs, without gfx1151, which is sold for machine learning."""
