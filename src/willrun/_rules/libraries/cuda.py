"""`cuda-library-mismatch`: a CUDA build whose CUDA libraries are absent, or are those of another release."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from willrun._knowledge.cuda.containers import CAPABILITIES, capabilities, is_video_library
from willrun._knowledge.cuda.libraries import cuda_release_of, is_driver_library, toolkit_part, wheel_folder, wheel_of
from willrun._knowledge.cuda.ranges import suits_machine
from willrun._model import causes
from willrun._model.environment import Package, canonical, required_names
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Fix
from willrun._model.steps import SetVariable
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._rules.driver.rule import explain_missing_driver_library
from willrun._rules.installing import conda_fix, install_fix, site_folder, variable_fix
from willrun._rules.libraries.advice import search_path_fixes, system_of
from willrun._rules.wording import Explanation, listing, name_or_it, owner

_FRAMEWORK_PART = re.compile(r"(lib\w+?)_(?:cuda|nvrtc)\w*\.so.*")


def is_cuda_library(name: str) -> bool:
    """Whether a library is the driver's, the toolkit's, or the CUDA half of a framework."""
    return is_driver_library(name) or toolkit_part(name) is not None or _FRAMEWORK_PART.fullmatch(name) is not None


def cpu_counterpart(name: str) -> str | None:
    """`libc10` for `libc10_cuda.so`."""
    part = _FRAMEWORK_PART.fullmatch(name)
    return part[1] if part else None


def needed_release(names: Iterable[str]) -> str | None:
    """The CUDA release that libraries of these names belong to."""
    return max(filter(None, (cuda_release_of(_linux_name(name)) for name in names)), key=len, default=None)


def _linux_name(name: str) -> str:
    """Windows spells libcudart.so.10.1 as cudart64_101.dll, and macOS as libcudart.10.1.dylib."""
    if found := re.fullmatch(r"(\w+?)(?:64|32)_(\d+)(?:_\d)?\.dll", name):
        digits = found[2]
        version = digits if len(digits) == 2 and digits[0] == "1" else f"{digits[:-1]}.{digits[-1]}"
        return f"lib{found[1]}.so.{version}"
    return re.sub(r"\.([\d.]+)\.dylib", r".so.\1", name)


def explain_cuda(faults: Sequence[MissingLibrary], use: Use, context: RuleContext) -> Explanation:
    """Why CUDA libraries are missing, and the ways out."""
    cause, name = causes.CUDA_LIBRARY_MISMATCH, name_or_it(use.package)
    names = list(dict.fromkeys(fault.name for fault in faults))
    toolkit = [fault for fault in faults if toolkit_part(fault.name)]
    if framework := framework_without_cuda(faults, use):
        reason = f"it needs a CUDA build of {framework.name}, and {framework.label} has no CUDA"
        cpu_build = Fix(f"Install the CPU build of {name}, from the index that {framework.name} came from.")
        cuda_build = Fix(f"Or, to use a GPU, install the CUDA build of {framework.name} that {name} was built for.")
        return Explanation(cause, reason, [cpu_build, cuda_build])
    driver = context.machine.driver
    if all(map(is_video_library, names)) and driver and driver.state == "working":
        reason = f"it needs {listing(names)}, which a container gets only with the `video` capability"
        value = ",".join((*(word for word in capabilities(context.variables) if word != "none"), "video"))
        return Explanation(
            cause, reason, [variable_fix("Ask for the driver's video libraries.", **{CAPABILITIES: value})]
        )
    if all(map(is_driver_library, names)):
        return explain_missing_driver_library(names, use)._replace(cause=cause)
    if not toolkit and context.from_log:
        reason = f"it needs {listing(names, limit=2)}, which only another CUDA build of its framework has"
        together = Fix("Install the framework and its extensions together, all for one CUDA version or all for CPU.")
        return Explanation(cause, reason, [together])
    release = needed_release(names)
    built = f"it is built for CUDA {release}" if release else "it is a CUDA build"
    fixes = toolkit_fixes(toolkit or faults, use, context, other_release=context.from_log)
    for ref in (ref for fault in toolkit for ref in fault.relatives):
        if (has := cuda_release_of(ref.base)) and release and has != release:
            where = f" ({owner(ref)})" if ref.package else ""
            return Explanation(cause, f"{built}, and CUDA {has} is installed{where}", fixes)
    if context.cuda:
        built += f", the machine has CUDA {dotted(context.cuda)}"
    return Explanation(cause, f"{built}, and {listing(names, limit=2)} cannot be found", fixes)


def framework_without_cuda(faults: Sequence[MissingLibrary], use: Use) -> Package | None:
    """The installed package whose CUDA half is wanted: the owner of `libc10.so`, for `libc10_cuda.so`."""
    owners = (fault.counterpart.package for fault in faults if fault.counterpart)
    return next((package for package in owners if package and package != use.package), None)


def toolkit_fixes(
    faults: Sequence[MissingLibrary], use: Use, context: RuleContext, *, other_release: bool = False
) -> list[Fix]:
    """Fixes for missing parts of the toolkit. `other_release` says that one is there, although no file shows it."""
    package, names = use.package or context.suspect, list(dict.fromkeys(fault.name for fault in faults))
    fixes, release = search_path_fixes(faults), needed_release(names)
    if package is not None and (absent := _absent_cuda_requirements(package, context)):
        summary = f"Install {package.name} with its dependencies. Missing: {', '.join(absent[:4])}."
        return [*fixes, install_fix(summary, context, package.pin)]
    present = (cuda_release_of(ref.base) for fault in faults for ref in fault.relatives)
    if other_release or any(suits_machine(numbers(each or "")[:1], context.machine) for each in present):
        fixes.append(Fix(f"Replace {name_or_it(package)} with a build for the installed CUDA version.", is_vague=True))
    major = numbers(release or "")[:1]
    wheels = dict.fromkeys(filter(None, (wheel_of(name, major[0]) for name in names))) if major else {}
    what = f"the CUDA {release} libraries" if release else ", ".join(names)
    if system_of(names[0], context) == "windows":
        fixes.append(_windows_fix(what, list(wheels), major, context))
    elif wheels and context.manager in ("pip", "uv"):
        summary = f"Install {what}, and add their folders (in site-packages/nvidia) to LD_LIBRARY_PATH."
        fix = install_fix(summary, context, *_pins(wheels, major[0]))
        if package and not context.from_log:
            site = site_folder(package, context)
            folders = dict.fromkeys(f"{site}/{wheel_folder(name, major[0])}" for name in names if toolkit_part(name))
            fix = replace(fix, steps=(*fix.steps, SetVariable("LD_LIBRARY_PATH", ":".join(folders), "path")))
        fixes.append(fix)
    elif context.from_log and release and (9, 2) <= numbers(release) < (12,):
        summary = f"Install {what}: conda-forge's cudatoolkit, or NVIDIA's toolkit with its folder on LD_LIBRARY_PATH."
        fixes.append(conda_fix(summary, context, [f"cudatoolkit={release}"], channel="conda-forge"))
    else:
        fixes.append(Fix(f"Install {what}, from NVIDIA or conda-forge, and add the library folder to LD_LIBRARY_PATH."))
    if not context.machine.gpus:
        fixes.append(Fix(f"Without an NVIDIA GPU, use a CPU build in place of {name_or_it(package)}, if there is one."))
    return fixes


def _pins(wheels: Iterable[str], major: int) -> list[str]:
    return [wheel if "-cu" in wheel[-5:] else f"{wheel}=={major}.*" for wheel in wheels]


def _windows_fix(what: str, wheels: Sequence[str], major: tuple[int, ...], context: RuleContext) -> Fix:
    if not wheels:
        return Fix(f"Install {what}, and add the `bin` folder to PATH.")
    summary = f"Install {what}, from NVIDIA's CUDA {major[0]} toolkit or as wheels, and add their `bin` folder to PATH."
    return install_fix(summary, context, *_pins(wheels, major[0]))


def _absent_cuda_requirements(package: Package, context: RuleContext) -> list[str]:
    names = required_names(package)
    return [name for name in names if canonical(name).startswith(("nvidia-", "cuda-")) and not context.package(name)]
