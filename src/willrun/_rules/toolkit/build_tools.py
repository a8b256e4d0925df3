"""`build-tools-missing`: a package that compiles code as it runs, on a machine without the compiler or the headers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from willrun._knowledge.build_tools import C_COMPILER, CXX_COMPILER, HEADERS, NVCC, RUST, BuildTool
from willrun._knowledge.cuda.loading import is_only_for_gpus
from willrun._knowledge.cuda.ranges import machine_range, usable_toolkits
from willrun._knowledge.libraries import development_files
from willrun._model import causes
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix
from willrun._model.steps import Run, SystemPackage
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.installing import conda_fix
from willrun._rules.libraries.advice import system_installers
from willrun._rules.wording import finding, listing


def judge_build_tools(
    package: Package | None, missing: Sequence[BuildTool], context: RuleContext, *, is_asked_for: bool
) -> Finding:
    """A package that lacks tools. One that is only a dependency does not keep its framework from the GPU."""
    what = "fails on the GPU" if is_asked_for else "cannot compile GPU kernels, as for torch.compile"
    lead = f"{package.label} {what}: it compiles code as it runs" if package else "The program compiles code as it runs"
    summary = f"{lead}, and the machine lacks {listing(tool.name for tool in missing)}."
    symptoms = {
        NVCC: '"nvcc compiler not found"',
        C_COMPILER: '"Failed to find C compiler"',
        HEADERS: '"fatal error: Python.h: No such file or directory"',
    }
    found = finding(
        causes.BUILD_TOOLS_MISSING,
        Use.unknown(package),
        summary,
        fixes=tool_fixes(missing, context),
        symptom=symptoms.get(missing[0]),
        severity="error" if package is None or (is_asked_for and is_only_for_gpus(package)) else "warning",
    )
    return replace(found, gpu_outcome="fails") if is_asked_for else found


def tool_fixes(missing: Sequence[BuildTool], context: RuleContext) -> list[Fix]:
    """Install the tools for compiling."""
    fixes = []
    if NVCC in missing:
        cuda = usable_toolkits(machine_range(context.machine), context.machine.driver)
        toolkit = f"toolkit of {cuda}" if cuda else "CUDA toolkit"
        fixes.append(Fix(f"Install the {toolkit}, and put its `bin` folder on PATH."))
    if RUST in missing:
        fixes.append(Fix("Install Rust with rustup. A system's own is often too old."))
    others, system = [tool for tool in missing if tool not in (NVCC, RUST)], context.machine.system.os
    if others and system == "windows":
        tools = SystemPackage("winget", ("Microsoft.VisualStudio.2022.BuildTools",))
        fixes.append(Fix('Install Microsoft\'s C++ Build Tools, with "Desktop development with C++".', (tools,)))
    elif others and system == "macos":
        formulae = tuple(tool.programs[0] for tool in others if tool not in (C_COMPILER, CXX_COMPILER, HEADERS))
        step = SystemPackage("brew", formulae) if formulae else Run(("xcode-select", "--install"))
        fixes.append(
            Fix("Install the tools with Homebrew." if formulae else "Install Apple's command line tools.", (step,))
        )
    else:
        fixes += _system_fixes([tool.packages for tool in others], context)
    if context.manager == "conda" and (names := [name for tool in missing for name in tool.packages.get("conda", ())]):
        fixes.append(conda_fix("Or, without root, use conda-forge's.", context, names, channel="conda-forge"))
    return fixes


def development_fixes(files: Sequence[str], context: RuleContext) -> list[Fix]:
    """Install the headers and helper programs of libraries."""
    known = [development_files(file) for file in files]
    formulae = tuple(name for packages in known for name in packages.get("homebrew", ()))
    if context.machine.system.os == "macos" and formulae:
        return [Fix("Install the library with Homebrew.", (SystemPackage("brew", formulae),))]
    search = [
        Fix(f"Install the package that has {file}. This command finds its name.", (Run(("apt-file", "search", file)),))
        for file in files[:1]
    ]
    return _system_fixes(known, context) or search


def _system_fixes(wanted: Sequence[Mapping[str, Sequence[str]]], context: RuleContext) -> list[Fix]:
    """Install packages, each of which has its names by family of systems."""
    fixes, python = [], dotted(context.python or (3,))
    for family, (systems, manager) in system_installers(context).items():
        if names := [name.format(python=python) for packages in wanted for name in packages.get(family, ())]:
            step = SystemPackage(manager, tuple(dict.fromkeys(names)))
            fixes.append(Fix(f"Install what the build needs on {systems}.", (step,)))
    return fixes
