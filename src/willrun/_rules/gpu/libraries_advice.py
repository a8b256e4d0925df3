"""Commands that put NVIDIA's libraries where a framework finds them."""

import posixpath
import re
from collections.abc import Sequence

from willrun._analysis.gpu.values import GpuStart
from willrun._knowledge.cuda.cudnn import DROPPED_OLD_CARDS_IN, FIRST_KEPT_CAPABILITY
from willrun._knowledge.cuda.libraries import conda_package_of, toolkit_part, wheel_folder, wheel_of
from willrun._knowledge.cuda.loading import UNLISTED, loading_of
from willrun._knowledge.cuda.ranges import cards
from willrun._model.environment import all_required, canonical
from willrun._model.faults import MissingLibrary
from willrun._model.findings import Fix
from willrun._model.steps import Install, Run, SetVariable, Step
from willrun._model.usage import RuleContext
from willrun._model.versions import dotted, numbers
from willrun._rules.installing import conda_fix, installer_for, prefix_of, site_folder
from willrun._rules.wording import listing

_FIRST_WITH_WHEELS = 11


def library_fixes(start: GpuStart, faults: Sequence[MissingLibrary], context: RuleContext) -> list[Fix]:
    """Install the libraries that are not at hand, and put on the path those that the package would not find."""
    cuda, row = start.built_with.cuda, loading_of(start.package)
    absent = [fault for fault in faults if not fault.elsewhere]
    files = {fault.name: fault.elsewhere[0].path for fault in faults if fault.elsewhere}
    if not all(_can_be_installed(start.file_for(fault.name), cuda) for fault in absent):
        return [Fix(f"Install {listing(fault.name for fault in absent)}, and add their folder to LD_LIBRARY_PATH.")]
    if absent and start.package.conda_record:
        specs = _conda_specs(start, absent, context)
        return [conda_fix("Install NVIDIA's libraries for it.", context, specs, channel="conda-forge")]
    steps: list[Step] = []
    if absent and cuda[0] < _FIRST_WITH_WHEELS:
        folder = f"{prefix_of(context)}/cuda-{dotted(cuda)}"
        words = ("conda", "create", "-y", "-p", folder, "-c", "conda-forge", *_conda_specs(start, absent, context))
        steps.append(Run(words, changes_files=True))
        files |= {fault.name: f"{folder}/lib/{fault.name}" for fault in absent}
    elif absent:
        steps, installed = _wheel_steps(start, absent, context)
        files |= installed
    steps += [_link(path, name, context) for name, path in files.items() if posixpath.basename(path) != name]
    searched = {posixpath.normpath(look.folder) for fault in faults for look in fault.looked}
    unseen = [folder for folder in dict.fromkeys(map(posixpath.dirname, files.values())) if folder not in searched]
    if row.finds_wheels and row is not UNLISTED:
        wheels = f"{site_folder(start.package, context)}/nvidia/"
        unseen = [folder for folder in unseen if not folder.startswith(wheels)]
    if unseen:
        steps.append(SetVariable("LD_LIBRARY_PATH", ":".join(unseen), "path"))
    parts = [f"install NVIDIA's libraries for CUDA {dotted(cuda[:1])}"] * bool(absent)
    parts += ["put the folders of the libraries on the loader's path"] * bool(unseen)
    summary = ", and ".join(parts) or "make the links by which it opens them"
    requirements = tuple(line for step in steps if isinstance(step, Install) for line in step.requirements)
    fixes = [Fix(f"{summary[0].upper()}{summary[1:]}.", tuple(steps), requirements)]
    if unseen and row.preloader and _extra(start, context):
        fixes.append(Fix(f"Instead of setting LD_LIBRARY_PATH, your program can call {row.preloader}() at its start."))
    if row.without_cudnn and any(toolkit_part(fault.name) == "cudnn" for fault in absent):
        upgrade = Install(installer_for(context), (row.without_cudnn,))
        fixes.append(Fix("Or move to a release that needs no cuDNN.", (upgrade,), upgrade.requirements))
    return fixes


def cudnn_fixes(start: GpuStart, context: RuleContext) -> list[Fix]:
    """Replace the cuDNN that a package gets by one that suits both the package and the cards."""
    cuda, holder = start.built_with.cuda, start.cudnn.package if start.cudnn else None
    if _has_old_card(context) and start.built_with.cudnn >= DROPPED_OLD_CARDS_IN:
        return [Fix(f"Use an earlier release of {start.package.name}: this one needs a cuDNN that lacks the card.")]
    versions = _cudnn_range(start, 9 if _has_old_card(context) else start.built_with.cudnn[0], context)
    if holder and holder.conda_record:
        return [conda_fix("Install a cuDNN that suits it.", context, [f"cudnn{versions}"], channel="conda-forge")]
    wheel = wheel_of("libcudnn.so", cuda[0]) if cuda else None
    if wheel is None or holder is None:
        return [Fix(f"Replace the system's cuDNN by one of version {versions}, or take it off the loader's path.")]
    install = Install(installer_for(context), (f"{wheel}{versions}",))
    pinning = [each.name for each in context.packages if each != start.package and wheel in all_required([each])]
    also = f" {listing(pinning)} may need another; if so, give each its own environment." if pinning else ""
    return [Fix(f"Install a cuDNN that suits it.{also}", (install,), install.requirements)]


def _can_be_installed(name: str, cuda: tuple[int, ...]) -> bool:
    """Whether the package with a library is known. TensorRT's is not, and a name without a version may be any."""
    return bool(cuda and numbers(name.partition(".so")[2]) and wheel_of(name, max(cuda[0], _FIRST_WITH_WHEELS)))


def _wheel_steps(
    start: GpuStart, absent: Sequence[MissingLibrary], context: RuleContext
) -> tuple[list[Step], dict[str, str]]:
    """The steps that install the libraries from NVIDIA's wheels, and the path at which each then lies."""
    major, installer, site = start.built_with.cuda[0], installer_for(context), site_folder(start.package, context)
    required = all_required(each for each in context.packages if not each.name.startswith("nvidia"))
    aside = f"{prefix_of(context)}/nvidia-for-{canonical(start.package.name)}"
    wheels: dict[str, list[str]] = {site: [], aside: []}
    files = {}
    for fault in absent:
        name = start.file_for(fault.name)
        wheel = wheel_of(name, major) or ""
        # Another package's cuDNN 9 must not make way for this one's cuDNN 8.
        home = aside if wheel in required and context.package(wheel) else site
        wheels[home].append(wheel + _versions_for(start, name, context))
        files[fault.name] = f"{home}/{wheel_folder(name, major)}/{name}"
    extra = None if any(name.startswith(("nvidia-", "cuda-toolkit")) for name in required) else _extra(start, context)
    if extra:
        wheels[site] = [*extra, *(line for line in wheels[site] if "cudnn" in line and _has_old_card(context))]
    steps: list[Step] = [
        Install(installer, tuple(dict.fromkeys(lines)), folder=None if home == site else home)
        for home, lines in wheels.items()
        if lines
    ]
    return steps, files


def _extra(start: GpuStart, context: RuleContext) -> list[str]:
    """What to install for the package's own choice of NVIDIA's wheels; empty if this release makes none."""
    package, extras = start.package, loading_of(start.package).extras or ""
    marker = re.compile(rf"""\bextra\s*==\s*['"](?:{extras.replace(",", "|")})['"]""")
    lines = [re.sub("[ ()]", "", line.partition(";")[0]) for line in package.requires if marker.search(line)]
    nvidia = [line for line in lines if line.startswith(("nvidia", "cuda-toolkit"))]
    # The extras of TensorFlow 2.14 and 2.15.0 also name a TensorRT that the index does not have.
    return [f"{package.name}[{extras}]=={package.version}"] if lines and lines == nvidia else nvidia


def _versions_for(start: GpuStart, name: str, context: RuleContext) -> str:
    """The specifier for the releases of a wheel that hold a library of this name."""
    number = numbers(name.partition(".so")[2])[0]
    if toolkit_part(name) == "cudnn":
        return _cudnn_range(start, number, context)
    return f"=={number}.*" if start.built_with.cuda[0] >= 13 else ""


def _cudnn_range(start: GpuStart, major: int, context: RuleContext) -> str:
    built = start.built_with.cudnn[:2]
    first = built if built[:1] == (major,) else (major,)
    end = min(DROPPED_OLD_CARDS_IN, (major + 1,)) if _has_old_card(context) else (major + 1,)
    return f">={dotted(first)},<{dotted(end)}"


def _has_old_card(context: RuleContext) -> bool:
    return any(each < FIRST_KEPT_CAPABILITY for gpu in cards(context.machine) for each in gpu.capabilities)


def _conda_specs(start: GpuStart, absent: Sequence[MissingLibrary], context: RuleContext) -> list[str]:
    cuda = start.built_with.cuda
    specs = [f"cuda-version={cuda[0]}"] if cuda >= (12,) else [f"cudatoolkit={dotted(cuda)}"]
    for name in (start.file_for(fault.name) for fault in absent):
        package = conda_package_of(name, cuda)
        if package == "cudnn":
            specs.append(package + _versions_for(start, name, context))
        elif package != "cudatoolkit":
            specs.append(package)
    return list(dict.fromkeys(specs))


def _link(path: str, name: str, context: RuleContext) -> Run:
    as_root = () if path.startswith(prefix_of(context)) else ("sudo",)
    words = ("ln", "-sf", posixpath.basename(path), f"{posixpath.dirname(path)}/{name}")
    return Run((*as_root, *words), changes_files=True)
