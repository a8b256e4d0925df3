"""`cuda-library-mismatch`: a CUDA build whose CUDA libraries are absent, or are those of another release."""

import re
from collections.abc import Sequence

from willrun._knowledge.cuda.libraries import cuda_release_of, is_driver_library, toolkit_part
from willrun._model.environment import Package
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Fix
from willrun._model.usage import RuleContext, Use
from willrun._remedy.cuda_libraries import add_on_fixes, driver_library_fixes, toolkit_library_fixes
from willrun._rules.wording import listing, owner

_FRAMEWORK_PART = re.compile(r"(lib\w+?)_(?:cuda|nvrtc)\w*\.so.*")


def is_cuda_library(name: str) -> bool:
    return is_driver_library(name) or toolkit_part(name) is not None or _FRAMEWORK_PART.fullmatch(name) is not None


def cpu_counterpart(name: str) -> str | None:
    """`libc10` for `libc10_cuda.so`."""
    part = _FRAMEWORK_PART.fullmatch(name)
    return part[1] if part else None


def explain_cuda(faults: Sequence[MissingLibrary], use: Use, context: RuleContext) -> tuple[str, list[Fix]]:
    """What is wrong, as the end of a summary, and the ways out."""
    names = list(dict.fromkeys(fault.name for fault in faults))
    parts = [name for name in names if not is_driver_library(name) and toolkit_part(name) is None]
    if parts and (framework := _framework(faults, use)):
        summary = f"it is built for a CUDA build of {framework.name}, and {framework.label} has no CUDA"
        return summary, add_on_fixes(use.package, framework)
    toolkit = [fault for fault in faults if toolkit_part(fault.name)]
    if not toolkit and not parts:
        summary = f"it needs the NVIDIA driver's {listing(names)}, and no driver is installed"
        return summary, driver_library_fixes(use.package)
    release = max(filter(None, map(cuda_release_of, names)), key=len, default=None)
    built = f"it is built for CUDA {release}" if release else "it is a CUDA build"
    fixes = toolkit_library_fixes(toolkit, release, use.package, context)
    for fault in toolkit:
        for ref in fault.relatives:
            if (has := cuda_release_of(ref.base)) and release and has != release:
                where = f" ({owner(ref)})" if ref.package else ""
                return f"{built}, and the CUDA here is {has}{where}", fixes
    return f"{built}, and {listing(names, most=2)} cannot be found", fixes


def _framework(faults: Sequence[MissingLibrary], use: Use) -> Package | None:
    """The installed package whose CUDA half is wanted: the owner of `libc10.so`, for `libc10_cuda.so`."""
    owners = (fault.counterpart.package for fault in faults if fault.counterpart)
    return next((package for package in owners if package and package != use.package), None)
