"""Judges the wheels that were not downloaded, by their rows in the table of measured releases.

The rules are those that judge files. The GPU's are reached through `gpu/builds.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.loading import LoadSimulator
from willrun._analysis.survey import Survey
from willrun._knowledge.packages.releases import MeasuredWheel, host_of
from willrun._loader.unread import faults_of_needs
from willrun._model.environment import Package, canonical, required_names
from willrun._model.faults import MissingLibrary, MissingSymbols
from willrun._model.findings import Finding, Skipped
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, RuleContext, Use
from willrun._model.versions import numbers
from willrun._rules.cpu.rule import MissingInstructions, judge_instructions
from willrun._rules.libraries.rule import judge_faults
from willrun._rules.numpy.rule import build_mismatch, judge_build
from willrun._rules.wording import listing
from willrun._target.base import UnreadWheel

_BY_TABLE = "not downloaded, and judged only by the table of measured releases"
_SOURCES = {
    "read": "That is from willrun's table of measured releases, for this very wheel.",
    "sibling": "That is from willrun's table of measured releases, for this release's wheel for another Python.",
    "documented": "That is from PyTorch's build scripts. The wheel was not read.",
}


def check_measured(analysis: Analysis, survey: Survey) -> Iterator[Finding | Skipped]:
    """Judge each row, and name what no row settles."""
    unread, context = analysis.target.unread, analysis.context
    for wheel in unread:
        package, row = wheel.package, wheel.row
        if row is None:
            yield Skipped(file=package.pin, reason=wheel.reason, blocking=wheel.blocking, is_release=True)
        elif _has_alternative(package, context):
            yield _unsettled(package, f"only reading {host_of(package.name)} shows whether it is loaded")
        else:
            yield from _check_cpu(package, row, context)
            yield from _check_loader(package, row, analysis)
            yield from _check_numpy(package, row, context)
            yield from _check_partners(package, row, analysis)
            yield Skipped(file=package.pin, reason=_BY_TABLE, is_release=True)
    yield from _unchecked_links(survey, context)


def citing_table(findings: Sequence[Finding], unread: Sequence[UnreadWheel]) -> list[Finding]:
    """The findings, of which those that rest on a row say so. Only a wheel's own row makes one certain."""
    rows = {wheel.package.name: wheel.row for wheel in unread}
    cited = []
    for found in findings:
        if row := rows.get(found.package or ""):
            is_weaker = row.basis != "read" and found.confidence == "certain"
            found = replace(found, confidence="likely") if is_weaker else found
            found = found.with_facts(_SOURCES[row.basis])
        cited.append(found)
    return cited


def without_unread_libraries(survey: Survey, context: RuleContext) -> Survey:
    """Without the missing libraries that are named after a wheel that was not downloaded, and are probably in it."""
    stems = tuple(f"lib{package.name.partition('-')[0]}" for package in context.unread if "nvidia" not in package.name)
    kept = {
        fault: use
        for fault, use in survey.faults.items()
        if not (isinstance(fault, MissingLibrary) and fault.name.startswith(stems) and use.reach > Reach.REQUIRED)
    }
    return replace(survey, faults=kept) if stems else survey


def _unchecked_links(survey: Survey, context: RuleContext) -> Iterator[Skipped]:
    """The files that were read, and take libraries or symbols from a wheel that was not."""
    unread = {package.name for package in context.unread}
    for fault, use in survey.faults.items():
        is_link = isinstance(fault, MissingLibrary | MissingSymbols) and use.reach is not Reach.UNUSED
        if is_link and use.package and (names := unread.intersection(map(canonical, required_names(use.package)))):
            reason = f"it may link to {listing(sorted(names), limit=2)}, whose files were not downloaded"
            yield Skipped(file=use.package.pin, reason=reason, blocking=True)


def _use(package: Package, file: str) -> Use:
    ref = FileRef(file, file, package)
    return Use(file=ref, root=ref, reach=Reach.REQUIRED)


def _unsettled(package: Package, reason: str) -> Skipped:
    return Skipped(file=package.pin, reason=f"not downloaded, and {reason}", blocking=True)


def _has_alternative(package: Package, context: RuleContext) -> bool:
    host = host_of(package.name)
    others = (canonical(each.name) for each in (*context.packages, *context.unread) if each != package)
    return host is not None and host in map(host_of, others)


def _check_cpu(package: Package, row: MeasuredWheel, context: RuleContext) -> Iterator[Finding | Skipped]:
    cpu = context.machine.cpu
    if row.features and (cpu.features is None or cpu.unsure.intersection(row.features)):
        yield _unsettled(package, "it needs CPU features that the machine may or may not have")
    lacking = tuple(
        each for each in row.features if each not in (cpu.features or row.features) and each not in cpu.unsure
    )
    if lacking:
        is_certain = not set(lacking) <= set(row.likely_features)
        fault = MissingInstructions(
            use=_use(package, row.cpu_file),
            outcome="foreseen",
            features=lacking,
            confidence="certain" if is_certain else "likely",
        )
        yield judge_instructions(fault, context)


def _check_loader(package: Package, row: MeasuredWheel, analysis: Analysis) -> Iterator[Finding | Skipped]:
    python = LoadSimulator(analysis, lambda *_: None).python
    stack = _use(package, row.stack_file).file if row.stack_file else None
    faults = faults_of_needs(python.fork(), _use(package, package.name).file, row.symbol_versions, stack)
    yield from judge_faults([(fault, _use(package, fault.file.name)) for fault in faults], analysis.context)
    if absent := [name for name in row.libraries if python.fork().open(name).faults]:
        yield _unsettled(package, f"it needs {listing(absent, limit=2)}, which the system is not known to have")


def _check_numpy(package: Package, row: MeasuredWheel, context: RuleContext) -> Iterator[Finding]:
    numpy = context.planned("numpy")
    if row.numpy and numpy and numpy.version and len(numbers(numpy.version)) > 1:
        use = _use(package, package.name)
        if fault := build_mismatch(use, row.numpy, numpy.version, None):
            yield judge_build(fault, context)


def _check_partners(package: Package, row: MeasuredWheel, analysis: Analysis) -> Iterator[Skipped]:
    """An add-on fits the torch that it was built for, if that is a build for the same CUDA and C++ ABI."""
    if not row.torch:
        return
    torch = next((each.row for each in analysis.target.unread if each.package.name == "torch"), None)
    fits = torch and torch.version == row.torch and row.cuda[:1] in ((), torch.cuda[:1])
    if not (torch and fits and row.cxx_abi in ("", torch.cxx_abi)):
        yield _unsettled(package, f"it is built for the torch {row.torch} of the default index")
