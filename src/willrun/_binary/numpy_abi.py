"""Reads which NumPy a file was compiled for. No symbol shows it: the C API is a table fetched at run time."""

import re
from collections.abc import Iterator

from willrun._binary.elf import ElfImage
from willrun._binary.image import Image, lasting
from willrun._knowledge.numpy_abi import API_RELEASES, NumpyBuild, first_with_api_of
from willrun._model.versions import numbers

_CHUNK, _OVERLAP = 4 << 20, 512
_IMPORT_ARRAY = b"%x but this version of numpy is"
"""From the C macro's message. Rust's numpy crate has much the same words, but no `%x`."""
_NEW_MODULE, _NEW_CORE, _OLD_MODULE = b"numpy._core._multiarray_umath", b"numpy._core", b"numpy.core.multiarray"
_MACRO = b"core.multiarray failed to import"
_OLD_DECLARATIONS = b"numpy.core.multiarray failed to import\0"
_TABLE, _CYTHON_TYPE, _SIZE_TEST = b"_ARRAY_API", b"flatiter\0", b"size changed"
_PYBIND11 = b"__pybind11_internals"
_SIGNS = (_PYBIND11, _IMPORT_ARRAY, _NEW_MODULE, _NEW_CORE, _OLD_MODULE, _MACRO, _OLD_DECLARATIONS, _TABLE)
_LABEL = re.compile(rb"C-API version 0x%x \(NumPy (\d{1,3}\.\d{1,3})\)")

# `import_array` calls slot 211 of the table for the running API version, and compares it with a constant.
_SLOT = (211 * 8).to_bytes(4, "little")
_CALL = re.compile(
    rb".\xff[\x90-\x97]....|(?:\x48\x8b[\x80-\xbf]....|.\x48\x05....\x48\x8b[\x00-\x3f])\xff[\xd0-\xd7]", re.DOTALL
)
_MOVES = (
    rb"(?:[\x40-\x4f]?[\x89\x8b\x8d]"
    rb"(?:[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]....|[\x44\x4c\x54\x5c\x64\x6c\x74\x7c]..|[\x40-\x7f].|[\x00-\x3f\xc0-\xff])){0,4}"
)
_COMPARISON = re.compile(_MOVES + rb"\x83\xf8(.)" + _MOVES + rb"(?:([\x70-\x7f])|\x0f([\x80-\x8f]))", re.DOTALL)
_ABOVE_OR_NOT, _BELOW_OR_NOT = (0x6, 0x7, 0xE, 0xF), (0x2, 0x3, 0xC, 0xD)
_ABI_VERSIONS = re.compile(rb"[\x09\x0a]\x00\x00\x01|[\x00\x01]\x00\x00\x02")


@lasting
def numpy_build(image: Image) -> NumpyBuild | None:
    """The NumPy that a file was built for, or None if it does not use the C API or its strings do not tell."""
    found: set[bytes] = set()
    labels: list[bytes] = []
    for data in _chunks(image, code=False):
        if b"numpy" not in data:
            continue
        if _NEW_MODULE in data and (labels := _LABEL.findall(data)):
            found.update((_IMPORT_ARRAY, _NEW_MODULE))
            if _MACRO in data:
                found.add(_MACRO)
            break
        found.update(sign for sign in _SIGNS if sign in data)
        if _NEW_CORE not in found:
            found.update(sign for sign in (_CYTHON_TYPE, _SIZE_TEST) if sign in data)
    if _IMPORT_ARRAY in found:
        return NumpyBuild(
            major=2 if _NEW_MODULE in found else 1,
            check="import_array",
            oldest=max((first_with_api_of(numbers(label.decode())) for label in labels), default=None),
            passes_error_on=_MACRO in found,
            in_pybind11=_PYBIND11 in found,
        )
    if _NEW_CORE in found:
        return None
    # Newer Cython compresses its strings, so only the presence of the old name counts, never the lack of the new.
    if found >= {_OLD_DECLARATIONS, _CYTHON_TYPE, _SIZE_TEST}:
        return NumpyBuild(major=1, check="dtype size")
    return NumpyBuild(major=1, check="none") if found >= {_TABLE, _OLD_MODULE} else None


@lasting
def oldest_numpy(image: Image) -> tuple[int, ...] | None:
    """The oldest release that the file's `import_array` accepts, read from x86-64 code."""
    if image.header.archs != ("x86_64",):
        return None
    for code in _chunks(image, code=True):
        at = 2
        while (at := code.find(_SLOT, at + 1)) >= 0:
            call = _CALL.match(code, at - 3)
            test = call and _COMPARISON.match(code, call.end())
            # A C++ method can have the same slot, but has no test of NumPy's ABI version beside it.
            if test and _ABI_VERSIONS.search(code, max(at - _OVERLAP // 2, 0), at + _OVERLAP // 2):
                condition = (test[2] or test[3])[0] & 15
                api = test[1][0] + (condition in _ABOVE_OR_NOT)
                if condition in _ABOVE_OR_NOT + _BELOW_OR_NOT and api in API_RELEASES:
                    return API_RELEASES[api]
    return None


@lasting
def calls_python(image: Image) -> bool:
    """Whether a library could fetch NumPy's table. If not, its constants need not be read."""
    return isinstance(image, ElfImage) and b"PyCapsule_GetPointer" in image.imported_names()


def _chunks(image: Image, *, code: bool) -> Iterator[bytes]:
    """The file's code or its constants, in overlapping pieces. All of it, where no section says which is which."""
    sections = image.sections()
    spans = [(s.offset, s.size) for s in sections if (s.executable if code else s.name == ".rodata")]
    if not sections:
        spans = [(0, image.reader.size)]
    for offset, size in spans[:8]:
        end = min(offset + size, image.reader.size)
        for at in range(offset, end, _CHUNK):
            yield image.reader.at_most(at, min(_CHUNK + _OVERLAP, end - at))
