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
        if b"_cffi_backend\0" in data and module.name != "_cffi_backend" and find("_cffi_backend").kind != "absent":
            yield "_cffi_backend", b"_init_cffi_1_0_external_module" in data
        return
    # `cimport numpy` checks the size of NumPy's types at start-up.
    checks_types = b"flatiter\0" in data
    if (checks_types or b"\0numpy\0" in data) and find("numpy").kind == "source":
        yield "numpy", checks_types
    # Only a module that fetches C functions or types has these; otherwise the name may serve a function's import.
    cimports = b"does not export expected C" in data or b"size changed, may indicate" in data
    for top in dict.fromkeys((module.top.name, *CIMPORTED_PACKAGES)):
        pattern = re.escape(top.encode("utf-8", "replace")) + rb"(?:\.\w++)++(?=\0)"
        for found in dict.fromkeys(re.findall(pattern, data)):
            name = found.decode("utf-8", "replace")
            if not f"{name}.".startswith(f"{module.name}.") and (spec := find(name)).kind == "extension":
                yield name, cimports and _can_be_cimported(tree, spec.path)


def _constants(tree: Tree, path: str) -> bytes:
    """Read the part of an extension that holds its C strings, or all of it where no section says which that is."""
    with tree.open(path) as blob:
        if blob.size > MAX_SIZE:
            return b""
        if blob.size >= 16 and blob.read(0, 4) == b"\x7fELF":
            for section in ElfFile(Reader(blob)).sections:
                if section.name == ".rodata":
                    return b"\0" + blob.read(section.offset, section.size)
        return blob.read(0, blob.size)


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
