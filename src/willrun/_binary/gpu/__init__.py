"""The GPU code and GPU runtime of a native file, read through its sections alone, whatever its format."""

from collections.abc import Sequence
from typing import Literal

from willrun._binary.image import Image, Span, lasting, merged
from willrun._model.gpu import GpuNeeds

# PE cuts section names to eight characters.
_ROLES = {
    ".nv_fatbin": "loadable",
    ".nv_fatb": "loadable",
    "__nv_relfatbin": "relocatable",
    "__nv_rel": "relocatable",
    ".nvFatBinSegment": "wrappers",
    ".nvFatBi": "wrappers",
    ".hip_fatbin": "hip",
    ".hip_fat": "hip",
    ".hipFatBinSegment": "hip wrappers",
    ".hipFatB": "hip wrappers",
}
_TABLES = (".debug", ".zdebug", ".sym", ".strtab", ".dyn", ".rela", ".eh_frame", ".gnu.", ".pdata", ".reloc")


@lasting
def gpu_needs(image: Image, everywhere: bool = False) -> GpuNeeds:
    """The GPU code that a file holds, and the runtime that it uses. May raise DamagedError.

    With `everywhere`, all the file's data is searched too: for code outside the usual sections, and for a static
    CUDA runtime in a file that has no GPU code.
    """
    sections, linkage = image.sections(), image.linkage()
    named = [section for section in sections if section.name in _ROLES]
    no_sections = not sections and image.header.format == "elf"
    libraries = " ".join((*linkage.needed, linkage.soname or ""))
    if not (named or no_sections or everywhere or "cudart" in libraries or "amdhip" in libraries):
        return GpuNeeds()

    from willrun._binary.gpu.bundles import bundle_targets
    from willrun._binary.gpu.fatbin import code_groups
    from willrun._binary.gpu.runtime import cuda_runtime, hip_runtime

    def spans(role: str) -> list[Span]:
        chosen = [section for section in named if _ROLES[section.name] == role]
        for section in chosen:
            image.reader.require(section.offset, section.size, f"section {section.name}")
        return merged(section.span for section in chosen)

    def is_moved(code: Sequence[str], wrappers: str) -> bool:
        """Whether the code that the file registers must be elsewhere than in its usual section."""
        return no_sections or (bool(spans(wrappers)) and not any(map(spans, code)))

    reader = image.reader
    cuda_moved, hip_moved = is_moved(("loadable", "relocatable"), "wrappers"), is_moved(("hip",), "hip wrappers")
    data: list[Span] = []
    if everywhere or cuda_moved or hip_moved:
        plain = (s.span for s in sections if not (s.executable or s.name in _ROLES or s.name.startswith(_TABLES)))
        data = merged(plain) if sections else [Span(0, reader.size)]
        data = [Span(start, min(end, reader.size)) for start, end in data]

    groups = code_groups(reader, spans("loadable"), "loadable", certain=True)
    groups += code_groups(reader, spans("relocatable"), "relocatable", certain=True)
    if everywhere or cuda_moved:
        role: Literal["loadable", "other"] = "loadable" if cuda_moved else "other"
        groups += code_groups(reader, data, role, certain=False)
    gfx = bundle_targets(reader, spans("hip"), certain=True)
    if everywhere or hip_moved:
        gfx |= bundle_targets(reader, data, certain=False)
    runtime, static = cuda_runtime(reader, sections, linkage, groups, everywhere=everywhere)
    return GpuNeeds(
        groups=tuple(groups),
        runtime=runtime,
        static_runtime=static,
        gfx=tuple(sorted(gfx, key=lambda target: (len(target.partition(":")[0]), target))),
        rocm=hip_runtime(linkage),
    )
