"""`build-tools-missing`: a package that compiles code as it runs, on a machine without the compiler or the headers."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._knowledge.cuda.loading import is_only_for_gpus
from willrun._knowledge.cuda.ranges import cards, machine_range, usable_toolkits
from willrun._knowledge.frameworks import Compiler, framework_of
from willrun._model import causes
from willrun._model.environment import Package, all_required, canonical
from willrun._model.findings import Finding, Fix
from willrun._model.steps import SystemPackage
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._rules.installing import conda_fix
from willrun._rules.libraries.advice import system_installers
from willrun._rules.toolkit.from_files import imported_packages, toolkit_for
from willrun._rules.wording import finding, listing

_C_COMPILER, _HEADERS, _NVCC = "a C compiler", "Python.h", "nvcc"
_PACKAGES: dict[str, dict[str, tuple[str, ...]]] = {
    "debian": {_C_COMPILER: ("gcc", "libc6-dev"), _HEADERS: ("python{python}-dev",)},
    "fedora": {_C_COMPILER: ("gcc",), _HEADERS: ("python{python}-devel",)},
    "alpine": {_C_COMPILER: ("gcc", "musl-dev"), _HEADERS: ("python3-dev",)},
}


def check_build_tools(analysis: Analysis, survey: Survey) -> Iterator[Finding]:
    """Whether the packages that compile for the GPU have the tools. Those of a described machine are not known."""
    context = analysis.context
    if not any(gpu.visible for gpu in context.machine.gpus or ()) or context.machine.system.os != "linux":
        return
    for package in imported_packages(analysis, survey):
        compiler = framework_of(canonical(package.name)).compiler
        if compiler and (missing := list(_missing_tools(analysis, package, compiler))):
            # Triton comes with torch, which needs it only for torch.compile.
            is_asked_for = canonical(package.name) not in all_required(context.packages) or (
                survey.is_of_named_imports and any(trace.module in package.modules for trace in survey.traces)
            )
            yield judge_build_tools(package, missing, context, is_asked_for=is_asked_for)


def _missing_tools(analysis: Analysis, package: Package, compiler: Compiler) -> Iterator[str]:
    uses_nvcc = compiler.tool == "nvcc" and not compiler.uses_nvrtc(numbers(package.version or ""))
    has_no_toolkit = analysis.machine.toolkits == () and toolkit_for(analysis) is None
    if uses_nvcc and compiler.essential and cards(analysis.machine) and has_no_toolkit:
        yield _NVCC
    if not compiler.builds_extensions or analysis.described:
        return
    tree, variables = analysis.tree, analysis.context.variables
    folders = [folder for folder in variables.get("PATH", "/usr/bin:/bin").split(":") if folder.startswith("/")]
    names = [named.split()[0]] if (named := variables.get("CC", "").strip()) else ["gcc", "clang"]
    if not any(tree.is_file(posixpath.join(folder, name)) for name in names for folder in (*folders, "/")):
        yield _C_COMPILER
    stdlib = analysis.target.imports.interpreter.stdlib
    if stdlib:
        include = posixpath.join(posixpath.dirname(posixpath.dirname(stdlib[0])), "include")
        versions = (name for name in tree.entries(include) if name.startswith(posixpath.basename(stdlib[0])))
        if not any(tree.is_file(f"{include}/{name}/Python.h") for name in versions):
            yield _HEADERS


def judge_build_tools(package: Package, missing: list[str], context: RuleContext, *, is_asked_for: bool) -> Finding:
    """A package that lacks tools. One that is only a dependency does not keep its framework from the GPU."""
    what = "fails on the GPU" if is_asked_for else "cannot compile GPU kernels, as for torch.compile"
    summary = f"{package.label} {what}: it compiles code as it runs, and the machine lacks {listing(missing)}."
    symptoms = {
        _NVCC: '"nvcc compiler not found"',
        _C_COMPILER: '"Failed to find C compiler"',
        _HEADERS: '"fatal error: Python.h: No such file or directory"',
    }
    found = finding(
        causes.BUILD_TOOLS_MISSING,
        Use.unknown(package),
        summary,
        fixes=_fixes(missing, context),
        symptom=symptoms[missing[0]],
        severity="error" if is_asked_for and is_only_for_gpus(package) else "warning",
    )
    return replace(found, gpu_outcome="fails") if is_asked_for else found


def _fixes(missing: list[str], context: RuleContext) -> list[Fix]:
    fixes = []
    if _NVCC in missing:
        cuda = usable_toolkits(machine_range(context.machine), context.machine.driver) or "CUDA"
        fixes.append(Fix(f"Install the toolkit of {cuda}, and put its `bin` folder on PATH."))
    for family, (systems, manager) in system_installers(context).items():
        names = [
            name.format(python=dotted(context.python)) for tool in missing for name in _PACKAGES[family].get(tool, ())
        ]
        if names:
            fixes.append(Fix(f"Install them on {systems}.", (SystemPackage(manager, tuple(names)),)))
    if context.manager == "conda" and _C_COMPILER in missing:
        fixes.append(conda_fix("Or, without root, use conda-forge's.", context, ["gcc"], channel="conda-forge"))
    return fixes
