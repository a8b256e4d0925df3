"""The modules that a Cython extension imports while it initializes, read from its strings.

Each `cimport` leaves the module's full name as a plain C string, even where Cython compresses its Python strings.
"""

import re
from collections.abc import Callable, Iterator

from willrun._binary.elf.file import ElfFile
from willrun._binary.reader import Reader
from willrun._imports.finder import Spec
from willrun._imports.steps import Module
from willrun._knowledge.import_quirks import CIMPORTED_PACKAGES
from willrun._model.errors import UnreadableError
from willrun._tree import Tree

MAX_SIZE = 16 << 20
"""Larger extensions are seldom Cython's, and reading them would cost more than the rest of the walk."""


def imported_names(tree: Tree, module: Module, find: Callable[[str], Spec]) -> Iterator[tuple[str, bool]]:
    """Yield the extension modules that a Cython extension names, and whether it surely imports each."""
    try:
        data = _constants(tree, module.spec.path)
    except UnreadableError:
        return  # Whoever judges the binary reports that.
    if b"cython_runtime" not in data:
        # This is the message of NumPy's `import_array()`, which a C extension calls in its initializer.
        if b"core.multiarray failed to import" in data and find("numpy").kind == "source":
            yield "numpy", True
        if b"_cffi_backend\0" in data and module.name != "_cffi_backend":
            yield "_cffi_backend", b"_init_cffi_1_0_external_module" in data
        return
    # `cimport numpy` checks the size of NumPy's types at start-up.
    checks_types = b"flatiter\0" in data
    if checks_types or (b"\0numpy\0" in data and find("numpy").kind == "source"):
        yield "numpy", checks_types
    # Only a module that fetches C functions or types has these; otherwise the name may serve a function's import.
    cimports = b"does not export expected C" in data or b"size changed, may indicate" in data
    for top in dict.fromkeys((module.top.name, *CIMPORTED_PACKAGES)):
        pattern = re.escape(top.encode("utf-8", "replace")) + rb"(?:\.\w++)++(?=\0)"
        for found in dict.fromkeys(re.findall(pattern, data)):
            name = found.decode("utf-8", "replace")
            if not f"{name}.".startswith(f"{module.name}.") and (spec := find(name)).kind == "extension":
                yield name, cimports and not _is_python_string(data, found) and _can_be_cimported(tree, spec.path)


def _is_python_string(data: bytes, name: bytes) -> bool:
    """Say whether a name serves only an `import` statement, which may be in a function.

    Cython keeps Python's strings in arrays, which compilers align. A `cimport` leaves a literal, packed among others.
    """
    alignment = 32 if len(name) >= 31 else 16
    for found in re.finditer(rb"\0(" + re.escape(name) + rb")\0+([^\0]+)\0+([^\0]+)", data):
        starts = [found.start(number) - 1 for number in (1, 2, 3)]  # `data` has one byte before the section.
        if starts[0] % alignment or starts[1] % 16 or starts[2] % 16:
            return False
    return len(name) >= 15 and b"\0" + name + b"\0" in data


def may_define(tree: Tree, path: str, name: str) -> bool:
    """Say whether an extension may have a name. Only Cython's are known to spell out all of their own."""
    try:
        data = _constants(tree, path)
    except UnreadableError:
        return True
    # Where Cython compresses its strings, the names of functions and classes still stand as C strings.
    is_hidden = b"decompress" in data and not name.islower()
    spelled = re.search(rb"(?<![\w])" + re.escape(name.encode("utf-8", "replace")) + rb"\0", data)
    return b"cython_runtime" not in data or is_hidden or spelled is not None


def may_add_elsewhere(tree: Tree, path: str, name: str) -> bool:
    """Say whether an extension that is not Cython's spells out a name. Cython's hold every name that they use."""
    try:
        data = _constants(tree, path, MAX_SIZE << 4)
    except UnreadableError:
        return True
    return b"cython_runtime" not in data and name.encode("utf-8", "replace") + b"\0" in data


def _constants(tree: Tree, path: str, max_size: int = MAX_SIZE) -> bytes:
    """Read the part of an extension that holds its C strings, or all of it where no section says which that is."""
    with tree.open(path) as blob:
        if blob.size > max_size:
            return b""
        if blob.size >= 16 and blob.read(0, 4) == b"\x7fELF":
            for section in ElfFile(Reader(blob)).sections:
                if section.name == ".rodata":
                    return b"\0" + blob.read(section.offset, section.size)
        return b"\0" + blob.read(0, blob.size)


def _can_be_cimported(tree: Tree, path: str) -> bool:
    # `_cyutility` is the usual name of the module of helpers that extensions share.
    if "/_cyutility." in path:
        return True
    folder, _, file = path.rpartition("/")
    if declared := [name for name in tree.entries(folder) if name.endswith(".pxd")]:
        return f"{file.partition('.')[0]}.pxd" in declared
    try:
        data = _constants(tree, path)
    except UnreadableError:
        return False
    return b"__pyx_capi__" in data or b"__pyx_vtable__" in data
