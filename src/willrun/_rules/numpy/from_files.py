"""Gathers what the loaded files and their packages ask of the installed NumPy."""

import re
from collections.abc import Iterator
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._binary.numpy_abi import calls_python, numpy_build, oldest_numpy
from willrun._model.environment import Package
from willrun._model.errors import UnreadableError
from willrun._model.findings import Finding
from willrun._model.loads import Reach
from willrun._model.numpy_abi import BrokenPin, NumpyBuild
from willrun._model.usage import Use
from willrun._model.versions import dotted, numbers
from willrun._rules.numpy.rule import judge_numpy

_REQUIREMENT = re.compile(r"numpy(?![\w.-])([^;]*)", re.IGNORECASE)
_NEWEST_UNLABELLED = {1: (1, 25), 2: (2, 0)}
"""The most that a build can ask for, by major version, if its message does not name a release."""


def numpy_findings(analysis: Analysis, survey: Survey) -> list[Finding]:
    numpy = analysis.context.package("numpy")
    if numpy is None or len(installed := numbers(numpy.version or "")) < 2:
        return []
    builds = [
        (use, build)
        for use in survey.uses.values()
        if use.file.package != numpy and (build := _build(analysis, use, installed))
    ]
    return judge_numpy(builds, list(_broken_pins(analysis, survey, numpy)), numpy, analysis.context)


def _build(analysis: Analysis, use: Use, installed: tuple[int, ...]) -> NumpyBuild | None:
    file = analysis.store.find(use.file.path)
    if file is None or file.header.kind != "library":
        return None
    try:
        if not file.is_extension and not (use.file.package and file.fact(calls_python)):
            return None
        build = file.fact(numpy_build)
        if build is None or build.check != "import_array":
            return build
        if build.oldest is None and installed < _NEWEST_UNLABELLED[build.major]:
            build = replace(build, oldest=file.fact(oldest_numpy))
    except UnreadableError as error:
        analysis.skip(use.file, error.reason, blocking=use.reach is Reach.REQUIRED)
        return None
    # A library has no initializer for Python to call, so its test runs whenever its caller likes.
    return build if file.is_extension or build.passes_error_on else replace(build, check="none")


def _imported(analysis: Analysis, survey: Survey) -> dict[Package, Use]:
    """The packages that the imports lead to, each with its surest use."""
    found: dict[Package, Use] = {}
    for use in sorted(survey.uses.values(), key=lambda use: use.reach):
        if use.module and use.root.package:
            found.setdefault(use.root.package, use)
    owners = {module: package for package in reversed(analysis.context.packages) for module in package.modules}
    for trace in reversed(survey.traces):
        if package := owners.get(trace.module) or owners.get(trace.module.partition(".")[0]):
            ref = replace(analysis.ref(package.metadata or package.location), package=package)
            found[package] = Use(file=ref, root=ref, reach=Reach.REQUIRED, module=trace.module)
    return found


def _broken_pins(analysis: Analysis, survey: Survey, numpy: Package) -> Iterator[BrokenPin]:
    installed = numbers(numpy.version or "")
    for package, use in _imported(analysis, survey).items():
        if not (unmet := _unmet(analysis, package, installed)):
            continue
        from willrun._rules.numpy.version_guards import find_refusal

        pin = BrokenPin(use=use, specifier=unmet[0], too_old=unmet[1])
        tops = [m for m in package.modules if f"{use.module}.".startswith(f"{m}.") or f"/{m}/" in use.root.path]
        for top in tops:
            module = use.module if use.module and use.module.startswith(f"{top}.") else top
            if site := find_refusal(analysis.tree, package.location, module, installed):
                ref = analysis.ref(site.path)
                pin = replace(pin, use=replace(use, file=ref, root=ref), refusal=f"{ref.name}:{site.line}")
        for trace in survey.traces if pin.refusal is None else ():
            for absence in trace.absent:
                if not (absence.module.startswith("numpy.") and absence.site):
                    continue
                if (ref := analysis.ref(absence.site.path)).package == package:
                    asker = Use(file=ref, root=ref, reach=absence.reach, module=trace.module)
                    pin = replace(pin, use=asker, absent=absence.module)
        yield pin


def _unmet(analysis: Analysis, package: Package, installed: tuple[int, ...]) -> tuple[str, bool] | None:
    """The versions that the package asks for if the installed one is not among them, and whether that is too old."""
    for line in package.requires:
        found = _REQUIREMENT.match(line)
        if not found or re.search(r";.*\bextra\b", line):
            continue
        if all(_plainly_met(clause, installed) for clause in found[1].strip(" ()").split(",")):
            continue
        from packaging.requirements import Requirement

        interpreter = analysis.target.imports.interpreter
        markers = {"sys_platform": interpreter.platform}
        markers["platform_system"] = {"win32": "Windows"}.get(interpreter.platform, interpreter.platform.title())
        if interpreter.arch:
            markers["platform_machine"] = interpreter.arch
        if version := interpreter.version:
            markers |= {"python_version": dotted(version[:2]), "python_full_version": dotted(version)}
        try:
            requirement = Requirement(line)
            if requirement.marker and not requirement.marker.evaluate(markers):
                continue
            if broken := [clause for clause in requirement.specifier if not clause.contains(dotted(installed))]:
                return str(requirement.specifier), any(numbers(clause.version) > installed for clause in broken)
        except (ValueError, KeyError):
            continue  # An installer would ignore or refuse the line, so it promises nothing.
    return None


def _plainly_met(clause: str, installed: tuple[int, ...]) -> bool:
    """Settles the usual bounds without importing a parser of requirements."""
    clause, bound = clause.strip(), numbers(clause)
    start = (*installed, 0, 0)[: len(bound)]
    above = start >= bound if clause.startswith(">=") else clause.startswith(">") and start > bound
    return not clause or above or (clause.startswith("<") and start < bound)
