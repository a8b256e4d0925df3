"""Gathers the OpenMP runtimes that each process would start."""

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._binary.openmp import defines, openmp_calls, registry
from willrun._loader.process import Process
from willrun._loader.search import Loaded
from willrun._model.errors import UnreadableError
from willrun._model.findings import Finding
from willrun._rules.openmp.rule import Runtime, judge_openmp


def check_openmp(analysis: Analysis, survey: Survey) -> list[Finding]:
    """Look for two runtimes that are both called, in one process or by packages that may share one."""
    copies = set()
    for ref in survey.uses:
        try:
            if (file := analysis.store.find(ref.path)) and file.fact(registry):
                copies.add(file)
        except UnreadableError:
            continue  # Resolving its symbols has reported that.
    if len(copies) < 2:
        return []
    processes = [process for _, process in survey.processes]
    for ref in survey.uses:
        file = analysis.store.find(ref.path)
        if file and file.header.kind == "program" and ref.path in analysis.target.loose:
            processes.append(Process(analysis.search(file)))
            processes[-1].start(ref.path)
    in_use = [
        _runtimes(process, survey)
        for process in dict.fromkeys(processes)
        if any(member.file in copies for member in process.loaded())
    ]
    return judge_openmp(in_use, analysis.context)


def _runtimes(process: Process, survey: Survey) -> list[Runtime]:
    """A copy that is loaded does nothing until it is called, and an earlier one in scope takes all its calls."""
    found: dict[Loaded, Runtime] = {}
    earlier: set[Loaded] = set(process.startup.scope)
    for member in process.loaded():
        earlier.add(member)
        use = survey.uses.get(member.ref) if member.ref else None
        if member.file is None or use is None:
            continue
        try:
            if member.file.fact(registry):
                # A module with the runtime linked in is its own caller.
                suppliers = [member] if member.file.is_extension or member is process.program else []
            else:
                suppliers = _suppliers(member, [other for other in process.global_scope if other in earlier])
            for supplier in suppliers:
                name = supplier.file and supplier.file.fact(registry)
                if name and supplier.ref and (supplier not in found or use.reach < found[supplier].caller.reach):
                    soname = (supplier.file and supplier.file.linkage.soname) or supplier.name
                    found[supplier] = Runtime(ref=supplier.ref, soname=soname, registry=name, caller=use)
        except UnreadableError:
            continue
    return list(found.values())


def _suppliers(member: Loaded, global_scope: list[Loaded]) -> list[Loaded]:
    """The objects to which the loader binds a file's OpenMP calls."""
    calls = member.file.fact(openmp_calls) if member.file else []
    if not calls:
        return []
    root = member
    while root.parent is not None:
        root = root.parent
    local = [root]
    for each in local:
        local += [need for need in dict.fromkeys(each.needs.values()) if need not in local]
    scope = [*global_scope, *local]
    firsts = (next((other for other in scope if other.file and other.file.fact(defines, c)), None) for c in calls)
    return list(dict.fromkeys(filter(None, firsts)))


CHECKS = (check_openmp,)
