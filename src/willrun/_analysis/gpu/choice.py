"""Which files hold GPU code, and which of several builds of one a package would pick for the machine's GPU."""

import re

from willrun._analysis.analysis import Analysis
from willrun._binary.gpu import gpu_needs
from willrun._binary.image import Image, lasting
from willrun._binary.store import NativeFile
from willrun._knowledge.cuda.libraries import toolkit_part
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.frameworks import framework_of
from willrun._knowledge.gpus.compatibility import fit, gfx_runs, promised
from willrun._loader.process import Process
from willrun._model.environment import Package, canonical
from willrun._model.errors import UnreadableError
from willrun._model.gpu import GpuNeeds, GpuPlatform
from willrun._model.versions import numbers

_CODE_SECTIONS = {".nv_fatbin": "CUDA", ".nv_fatb": "CUDA", "__nv_relfatbin": "CUDA", ".hip_fatbin": "ROCm"}
_NAMED_RELEASE = re.compile(r"cu(?:da)?(\d\d)(\d)(?!\d)[^/]*$")


def has_gpu_code(analysis: Analysis, path: str) -> GpuPlatform | None:
    """The GPU platform that a file holds code for or links to, from its headers alone."""
    file = analysis.store.find(path)
    if file is None:
        return None
    marks, needed = _code_sections(file), file.linkage.needed
    if "ROCm" in marks or any(name.startswith("libamdhip64") for name in needed):
        return "ROCm"
    if "CUDA" in marks or any(map(toolkit_part, needed)):
        return "CUDA"
    return "XPU" if any(name.startswith(("libsycl", "libze_loader")) for name in needed) else None


def has_kernels(analysis: Analysis, path: str) -> bool:
    """Whether a file holds CUDA code of its own."""
    file = analysis.store.find(path)
    return file is not None and "CUDA" in _code_sections(file)


def _code_sections(file: NativeFile) -> set[str | None]:
    try:
        return file.fact(_kinds_of_code)
    except UnreadableError:
        return set()


@lasting
def _kinds_of_code(image: Image) -> set[str | None]:
    return {_CODE_SECTIONS.get(section.name) for section in image.sections()}


def framework_files(analysis: Analysis, package: Package) -> list[str]:
    """The native files of a package, and of the packages that bring its GPU code."""
    plugins = framework_of(canonical(package.name)).plugins
    parts = (
        each for each in analysis.context.packages if each == package or re.fullmatch(plugins, canonical(each.name))
    )
    return [path for part in parts for path in analysis.records.native_files(part)]


def gpu_misfit(analysis: Analysis, process: Process, path: str) -> tuple[int, ...]:
    """A sort key that is lowest for the build that a package would pick.

    That is the one for the CUDA release which is already loaded, else the nearest below it, else the nearest above.
    With none loaded there is no telling, so a build that suits the card gets the benefit of the doubt.
    """
    nvidia, amd = cards(analysis.machine), cards(analysis.machine, "amd")
    platform = has_gpu_code(analysis, path)
    if platform != ("CUDA" if nvidia else "ROCm" if amd else None):
        return (1 if platform is None else 2), 0, 0, 0
    if platform is None:
        return 0, 0, 0, 0
    runtimes = (m.ref.path for m in process.loaded() if m.ref and toolkit_part(m.ref.base) == "cudart")
    loaded = next((numbers(_needs(analysis, runtime).runtime or "") for runtime in runtimes), ())
    if len(loaded) > 1 and (named := _NAMED_RELEASE.search(path)):
        major, minor = int(named[1]), int(named[2])
        return 0, major != loaded[0], minor > loaded[1], abs(minor - loaded[1])
    needs = _needs(analysis, path)
    fits = [fit(promised(needs.groups), capability) for gpu in nvidia for capability in gpu.capabilities]
    unserved = [gpu for gpu in amd if gpu.gfx and not any(gfx_runs(target, gpu.gfx) for target in needs.gfx)]
    unsupported = fits.count(None) if nvidia else len(unserved)
    uses_zstd = needs.groups[0].zstd if needs.groups else 0
    return 0, unsupported, fits.count("ptx"), uses_zstd


def _needs(analysis: Analysis, path: str) -> GpuNeeds:
    try:
        return analysis.store.get(path).fact(gpu_needs)
    except UnreadableError:
        return GpuNeeds()
