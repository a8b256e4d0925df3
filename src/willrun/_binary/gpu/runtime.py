"""Which CUDA or HIP runtime a file links, holds or is."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from willrun._binary.gpu.search import from_the_ends
from willrun._binary.image import Section, Span
from willrun._binary.reader import Reader
from willrun._knowledge.cuda.toolkits import release, releases
from willrun._model.gpu import CodeGroup
from willrun._model.needs import Linkage
from willrun._model.versions import dotted

# Wheels rename the copies that they bundle: libcudart-1b201d85.so.10.1, libcudart.45e7f3ed.so.12.
_CUDART = re.compile(r"libcudart(?:[-.][0-9a-f]{6,})*\.so((?:\.\d{1,4})*)|(?i:cudart(?:32|64)_(\d{2,3})(?:-\w+)?\.dll)")
_HIP = re.compile(r"libamdhip64(?:[-.][0-9a-f]{6,})*\.so\.(\d{1,4})(?:\.[.\d]*)?|(?i:amdhip64_(\d{1,4})(?:-\w+)?\.dll)")
_CONSTANTS = (".rodata", ".rdata")
_ERROR_NAME = b"cudaErrorInsufficientDriver\0"
_DRIVERS = (b"libcuda.so.1\0", b"nvcuda.dll\0")
_VERSION_STORE = re.compile(rb"\xc7[\0-\3\6\7](.[\x13-\x75]\0\0)(?=.{0,8}?[\x31\x33]\xc0)", re.DOTALL)
"""`mov dword [reg], 1000 * major + 10 * minor` in cudaRuntimeGetVersion, and the `xor eax, eax` of its success."""
_MAX_SEARCHED = 64 << 20
"""How much of a section is searched. A static runtime is linked before or after the rest, so it lies near an end."""
_CHUNKS_OF_CUDART = 8
"""Chunks searched after the first hit. The runtime is under a megabyte, and every second chunk is from the far end."""


def cuda_runtime(
    reader: Reader, sections: Sequence[Section], linkage: Linkage, groups: Sequence[CodeGroup], *, everywhere: bool
) -> tuple[str | None, bool]:
    """The runtime's version, and whether it is linked statically."""
    whole = [Span(0, reader.size)]
    code = [section.span for section in sections if section.executable] if sections else whole
    budget = reader.size if everywhere or not sections else _MAX_SEARCHED
    if own := _CUDART.fullmatch(linkage.soname or ""):
        named = _named_version(own)
        return _stored_version(reader, code, budget, named) or named, False
    for name in linkage.needed:
        if linked := _CUDART.fullmatch(name.rpartition("/")[2]):
            named = _named_version(linked)
            return _compiler_version(reader, sections, groups, named) or named, False
    constants = [section.span for section in sections if section.name in _CONSTANTS] if sections else whole
    if (groups or everywhere) and _holds_cudart(reader, constants, budget):
        return _stored_version(reader, code, budget, None), True
    return None, False


def hip_runtime(linkage: Linkage) -> str | None:
    """The major version of the HIP runtime that a file is, or links."""
    matches = (_HIP.fullmatch(name) for name in (linkage.soname or "", *linkage.needed))
    return next((match[1] or match[2] for match in matches if match), None)


def _named_version(name: re.Match[str]) -> str | None:
    if digits := name[2]:
        parts = [digits] if len(digits) == 2 and digits < "30" else [digits[:-1], digits[-1]]
    else:
        parts = name[1].split(".")[1:]
    # Every CUDA 11 has the name of 11.0.
    return "11" if parts == ["11", "0"] else ".".join(parts[:2]) or None


def _compiler_version(
    reader: Reader, sections: Sequence[Section], groups: Sequence[CodeGroup], major: str | None
) -> str | None:
    """The release of this major version that built the file. nvcc always writes its own PTX version; Clang may not."""
    versions = [group.ptx_version for group in groups if group.ptx_version and group.section != "other"]
    if not versions or not sections:
        return None
    if any(b"clang" in reader.at_most(s.offset, min(s.size, 4096)) for s in sections if s.name == ".comment"):
        return None
    writers = [known.version for known in releases() if known.toolkit and known.ptx == max(versions)]
    return dotted(writers[0]) if len(writers) == 1 and str(writers[0][0]) == major else None


def _holds_cudart(reader: Reader, constants: Sequence[Span], budget: int) -> bool:
    """Whether the constants name the runtime's errors and the driver. Other code seldom does both."""
    names_errors = opens_driver = False
    for chunk in from_the_ends(reader, constants, budget):
        names_errors = names_errors or _ERROR_NAME in chunk
        opens_driver = opens_driver or any(driver in chunk for driver in _DRIVERS)
        if names_errors and opens_driver:
            return True
    return False


def _stored_version(reader: Reader, code: Sequence[Span], budget: int, named: str | None) -> str | None:
    """The version that the runtime's x86 code reports, unless the code nearby offers as much for another."""
    chunks = from_the_ends(reader, code, budget)
    for chunk in chunks:
        if votes := Counter(_stores(chunk, named)):
            for near in islice(chunks, _CHUNKS_OF_CUDART):
                votes.update(_stores(near, named))
            (version, count), *others = votes.most_common(2)
            return None if others and others[0][1] == count else version
    return None


def _stores(code: bytes, named: str | None) -> Iterator[str]:
    """Stored constants that are a CUDA release, and that agree with the version in the file's name."""
    for match in _VERSION_STORE.finditer(code):
        major, rest = divmod(int.from_bytes(match[1], "little"), 1000)
        version = (major, rest // 10)
        if rest >= 100 or rest % 10 or named not in (None, dotted(version), str(major)):
            continue
        newest = releases()[-1].version
        if release(version) or (version > newest and (named or major <= newest[0] + 1)):
            yield dotted(version)
