"""Gathers what surrounds the faults of each package's first use of the GPU, and has the rules judge them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.gpu.values import GpuStart
from willrun._analysis.survey import Survey
from willrun._knowledge.cuda.libraries import is_driver_library, toolkit_part
from willrun._model.faults import Fault, MissingLibrary, MissingSymbols, UnknownLibrary, Unreadable
from willrun._model.findings import Finding, GpuUse
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, Use
from willrun._model.versions import numbers
from willrun._rules.gpu.start import judge_cudnn, judge_missing_libraries, kept_from_gpu
from willrun._rules.libraries.from_files import LibraryIndex
from willrun._rules.libraries.missing import is_left_to_dependencies
from willrun._rules.libraries.rule import judge_faults


def check_starts(analysis: Analysis, survey: Survey) -> Iterator[Finding | GpuUse]:
    """Whether each GPU package finds what it opens after its import."""
    context, at_hand = analysis.context, LibraryIndex(analysis)
    for start in survey.gpu_starts:
        use = start.use
        # The driver's own rules speak for its libraries.
        faults = [f for f in start.faults if not (isinstance(f, MissingLibrary) and is_driver_library(f.name))]
        unsettled = [fault for fault in faults if _is_unsettled(fault, use, analysis)]
        if unsettled or not start.is_complete:
            yield GpuUse.of(start.package, "unknown")
        faults = [fault for fault in faults if fault not in unsettled]
        needed = _missing(faults, start, at_hand)
        wanted = _missing([f for f in start.partial_faults if not _is_unsettled(f, use, analysis)], start, at_hand)
        if needed or wanted:
            yield judge_missing_libraries(start, needed, wanted, context)
        if not needed and (others := judge_faults([(f, replace(use, file=f.file)) for f in faults], context)):
            reason = f"{faults[0].file.base} will not load"
            yield kept_from_gpu(others[0].with_facts(others[0].summary), start, reason, context)
            yield from others[1:]
        if _lacks_symbols(start, survey):
            yield GpuUse.of(start.package, "fails")
        if start.cudnn and (found := judge_cudnn(start, _cudnn_version(analysis, start.cudnn), context)):
            yield found


def _lacks_symbols(start: GpuStart, survey: Survey) -> bool:
    """Whether Python fails to load a package's GPU code, as when it is built for another torch. That has a finding."""
    return any(
        isinstance(fault, MissingSymbols) and not fault.lazy and (use.module or not fault.plain_library)
        for fault, use in survey.faults.items()
        if use.root == start.code and use.reach is not Reach.UNUSED
    )


def _is_unsettled(fault: Fault, use: Use, analysis: Analysis) -> bool:
    """Whether a fault may only show that the machine's libraries, or the package's dependencies, are not known."""
    if isinstance(fault, MissingLibrary):
        return is_left_to_dependencies(fault, use, analysis.context)
    return isinstance(fault, UnknownLibrary | Unreadable)


def _missing(faults: Sequence[Fault], start: GpuStart, at_hand: LibraryIndex) -> list[MissingLibrary]:
    """NVIDIA's libraries among the faults, each with the copies of its file that lie elsewhere."""
    found = {}
    for fault in faults:
        if isinstance(fault, MissingLibrary) and toolkit_part(fault.name) and fault.name not in found:
            file = start.file_for(fault.name)
            found[fault.name] = replace(at_hand.with_near_misses(replace(fault, name=file)), name=fault.name)
    return list(found.values())


def _cudnn_version(analysis: Analysis, file: FileRef) -> tuple[int, ...]:
    """From the package that is cuDNN, or else from the full name of the file."""
    if file.package and "cudnn" in file.package.name:
        return numbers(file.package.version or "")
    return numbers(analysis.tree.resolve(file.path).rpartition(".so")[2])
