"""What keeps a package from the GPU after its import has worked: libraries that it cannot open, or the wrong cuDNN."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from willrun._analysis.gpu.values import GpuStart
from willrun._knowledge.cuda.cudnn import DROPPED_OLD_CARDS_IN, FIRST_KEPT_CAPABILITY
from willrun._knowledge.cuda.loading import UNLISTED, is_only_for_gpus, loading_of
from willrun._knowledge.cuda.ranges import cards
from willrun._model import causes
from willrun._model.environment import all_required, canonical
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Finding, GpuOutcome, Severity, Subjects
from willrun._model.gpu import Gpu
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.gpu.libraries_advice import cudnn_fixes, library_fixes
from willrun._rules.gpu.wording import capability_text, gpu_names, the_gpu
from willrun._rules.libraries.missing import asker_name, looked_in, missing_facts
from willrun._rules.wording import finding, listing

_MAX_NAMED = 8


def judge_missing_libraries(
    start: GpuStart, needed: Sequence[MissingLibrary], wanted: Sequence[MissingLibrary], context: RuleContext
) -> Finding:
    """NVIDIA's libraries that a package cannot find. Without the `wanted` ones, only some operations fail."""
    row, gpus, faults = loading_of(start.package), cards(context.machine), [*needed, *wanted]
    names = listing((fault.name for fault in needed or wanted), limit=_MAX_NAMED)
    is_at_hand = all(fault.elsewhere for fault in needed or wanted)
    reason = f"{names} {'is' if len(needed or wanted) == 1 else 'are'} installed where it does not look"
    reason = reason if is_at_hand else f"it cannot find {names}"
    facts = _library_facts(start, needed, wanted)
    ways = _ways_to_preload(start, needed, context) if is_at_hand else []
    if ways:
        facts.append(f"It finds them if the program first {' or '.join(ways)}.")
    found = finding(
        causes.CUDA_LIBRARY_MISMATCH,
        Use.of(replace(start.code, package=start.package)),
        f"{start.package.label} may fail in some operations on the GPU: {reason}.",
        facts,
        library_fixes(start, faults, context),
        severity="warning",
        confidence="possible" if row is UNLISTED and not needed else "likely" if ways else "certain",
        details=looked_in(faults[0]),
        subjects=Subjects(libraries=tuple(fault.name for fault in faults), gpus=gpu_names(*gpus)),
    )
    if not needed:
        return found
    found = kept_from_gpu(found, start, reason, context)
    symptom = row.symptom or f'"{needed[0].name}: cannot open shared object file"'
    found = replace(found, evidence=replace(found.evidence, symptom=symptom))
    return replace(found, severity="warning") if ways else found


def _library_facts(start: GpuStart, needed: Sequence[MissingLibrary], wanted: Sequence[MissingLibrary]) -> list[str]:
    faults, cuda = [*needed, *wanted], start.built_with.cuda
    facts = [f"It is built for CUDA {dotted(cuda)}."] if cuda else []
    is_plain = not any(fault.has_near_miss for fault in needed)
    if 1 < len(needed) <= _MAX_NAMED and is_plain:  # The summary has said it all, apart from who asks.
        facts.append(f"Those libraries are needed by {listing(map(asker_name, needed))}.")
    else:
        facts += missing_facts([fault for fault in needed or wanted if not fault.elsewhere])
    if folders := [posixpath.dirname(fault.elsewhere[0].path) for fault in faults if fault.elsewhere]:
        names = listing((fault.name for fault in faults if fault.elsewhere), limit=_MAX_NAMED)
        facts.append(f"Installed under {posixpath.commonpath(folders)}, but not on the loader's path: {names}.")
    if needed and wanted:
        facts.append(f"Some operations also need {listing((fault.name for fault in wanted), limit=_MAX_NAMED)}.")
    return facts


def _ways_to_preload(start: GpuStart, faults: Sequence[MissingLibrary], context: RuleContext) -> list[str]:
    """What a program may do before it uses the package, and so give it the libraries that are off its path."""
    preloader, torch = loading_of(start.package).preloader, context.package("torch")
    ways = [f"calls {preloader}()"] if preloader else []
    # torch loads the libraries that it links. It leaves cuDNN's parts until they are used.
    if torch and torch != start.package and faults and not any(f.name.startswith("libcudnn_") for f in faults):
        holders = (fault.elsewhere[0].package for fault in faults)
        if all(holder and canonical(holder.name) in {"torch", *all_required([torch])} for holder in holders):
            ways.append("imports torch")
    return ways


def kept_from_gpu(found: Finding, start: GpuStart, reason: str, context: RuleContext) -> Finding:
    """A finding as that of a package which imports, and then cannot use the GPU for a reason."""
    outcome: GpuOutcome = "cpu" if loading_of(start.package).falls_back else "fails"
    gpus = listing(map(the_gpu, cards(context.machine)))
    what = f"will not use {gpus}, and falls back to the CPU" if outcome == "cpu" else f"fails on {gpus}"
    # A wheel on its own may be meant for an environment that has the libraries.
    severity: Severity = "error" if is_only_for_gpus(start.package) and not context.alone else "warning"
    package = start.package
    summary = f"{package.label} {what}: {reason}."
    return replace(
        found, summary=summary, severity=severity, gpu_outcome=outcome, package=package.name, version=package.version
    )


def judge_cudnn(start: GpuStart, version: tuple[int, ...], context: RuleContext) -> Finding | None:
    """A finding if the cuDNN that a package gets has dropped a card, or is older than the package accepts."""
    assert start.cudnn is not None
    use, built = Use.of(replace(start.cudnn, package=start.package)), start.built_with.cudnn[:2]
    facts = [f"The cuDNN that it loads is {start.cudnn.path}."]
    if version >= DROPPED_OLD_CARDS_IN and (gpu := next(filter(_is_dropped, cards(context.machine)), None)):
        summary = (
            f"{start.package.label} cannot use {the_gpu(gpu)}: the card has {capability_text(gpu.capabilities)}, "
            f"and cuDNN {dotted(version[:2])} starts at {dotted(FIRST_KEPT_CAPABILITY)}."
        )
        facts.append(f"cuDNN {dotted(DROPPED_OLD_CARDS_IN)} dropped Maxwell, Pascal and Volta cards.")
        cause, symptom = causes.GPU_ARCH_TOO_OLD, '"CUDNN_STATUS_EXECUTION_FAILED" in a convolution'
    elif loading_of(start.package).checks_cudnn and len(version) > 1 and version[:2] < built:
        gpu = cards(context.machine)[0]
        summary = (
            f"{start.package.label} fails on {the_gpu(gpu)}: it needs cuDNN {dotted(built)} or later, "
            f"and gets {dotted(version[:2])}."
        )
        cause, symptom = causes.CUDA_LIBRARY_MISMATCH, '"Loaded runtime CuDNN library ... but source was compiled with"'
    else:
        return None
    subjects = Subjects(libraries=(start.cudnn.base,), gpus=gpu_names(gpu))
    found = finding(cause, use, summary, facts, cudnn_fixes(start, context), symptom=symptom, subjects=subjects)
    return replace(found, gpu_outcome="fails")


def _is_dropped(gpu: Gpu) -> bool:
    return bool(gpu.capabilities) and max(gpu.capabilities) < FIRST_KEPT_CAPABILITY
