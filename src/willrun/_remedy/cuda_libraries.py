"""Ways out of missing CUDA libraries."""

from collections.abc import Sequence

from willrun._knowledge.cuda.libraries import cuda_release_of, wheel_of
from willrun._knowledge.cuda.ranges import driver_cuda, machine_range
from willrun._model.environment import Package, canonical, required_names
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Fix
from willrun._model.machine import Machine
from willrun._model.usage import RuleContext
from willrun._model.versions import numbers
from willrun._remedy.commands import install_fix
from willrun._remedy.wording import name_or_it
from willrun._rules.libraries.advice import search_path_fix


def add_on_fixes(package: Package | None, framework: Package) -> list[Fix]:
    name = name_or_it(package)
    return [
        Fix(summary=f"Install the CPU build of {name}, from the index that {framework.name} came from."),
        Fix(summary=f"Or, to use a GPU, install the CUDA build of {framework.name} that {name} was built for."),
    ]


def driver_library_fixes(package: Package | None) -> list[Fix]:
    return [
        Fix(summary="Install the NVIDIA driver. In a container, start it with `--gpus all` or `--nv` instead."),
        Fix(summary=f"Without an NVIDIA GPU, use a CPU build of {name_or_it(package)}."),
    ]


def toolkit_library_fixes(
    faults: Sequence[MissingLibrary], release: str | None, package: Package | None, context: RuleContext
) -> list[Fix]:
    fixes = [search_path_fix(fault.name, fault.elsewhere[0]) for fault in faults if fault.elsewhere][:1]
    if package is not None and (absent := _absent_cuda_requirements(package, context)):
        summary = f"Install {package.name} with its dependencies. Missing: {', '.join(absent[:4])}."
        fixes.append(install_fix(summary, context, package.pin))
        return fixes
    if any(_suits(cuda_release_of(ref.base), context.machine) for fault in faults for ref in fault.relatives):
        fixes.append(Fix(summary=f"Replace {name_or_it(package)} with a build for the CUDA version that is here."))
    major = numbers(release or "")[:1]
    wheels = tuple(dict.fromkeys(filter(None, (wheel_of(fault.name, major[0]) for fault in faults)))) if major else ()
    what = f"the CUDA {release} libraries" if release else ", ".join(dict.fromkeys(fault.name for fault in faults))
    if wheels and context.manager in ("pip", "uv"):
        pins = tuple(wheel if "-cu" in wheel[-5:] else f"{wheel}=={major[0]}.*" for wheel in wheels)
        summary = f"Install {what}, and add the folders that they land in (site-packages/nvidia) to LD_LIBRARY_PATH."
        fixes.append(install_fix(summary, context, *pins))
    else:
        fixes.append(
            Fix(summary=f"Install {what}, from NVIDIA or conda-forge, and add their folder to LD_LIBRARY_PATH.")
        )
    if not context.machine.gpus:
        fixes.append(Fix(summary=f"Without an NVIDIA GPU, use a CPU build of {name_or_it(package)}, if it has one."))
    return fixes


def _suits(release: str | None, machine: Machine) -> bool:
    """False if the major of this CUDA release has dropped a card, came before it, or is beyond the driver."""
    major, suits, has = numbers(release or "")[:1], machine_range(machine), driver_cuda(machine.driver)
    ceilings = filter(None, (suits.last_cuda, has))
    return not major or (major >= (suits.first_cuda or ())[:1] and all(major <= each[:1] for each in ceilings))


def _absent_cuda_requirements(package: Package, context: RuleContext) -> list[str]:
    names = required_names(package)
    return [name for name in names if canonical(name).startswith(("nvidia-", "cuda-")) and not context.package(name)]
