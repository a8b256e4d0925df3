"""Which importable names a list of files, or a folder, provides."""

import re
from collections import defaultdict
from collections.abc import Collection

from willrun._model.errors import UnreadableError
from willrun._target.native import identify, peek
from willrun._target.system import is_prefix, join
from willrun._tree import Kind, Tree

_MODULE = re.compile(r"([^\W\d]\w*)(\.pyc?|(?:\.[\w-]+)?\.(?:so|pyd))$")
_STRAY_NAMES = (  # noqa: SIM905 - a list would take a line a word
    "benchmark benchmarks bin build conftest dist doc docs example examples include node_modules noxfile samples "
    "scripts setup share sitecustomize test testing tests usercustomize versioneer _virtualenv external third_party"
).split()
"""Names that land in site-packages by accident, or that only tools import. From general knowledge."""
_MAX_DEPTH = 4
_WINDOW = 4 << 20


def is_user_module(name: str) -> bool:
    """Whether a top-level name is one that users import, and not a stray folder or a tool's helper."""
    is_helper = name.startswith(("__", "_editable_impl_")) or name.endswith(("__mypyc", "_editable"))
    return name.isidentifier() and name not in _STRAY_NAMES and not is_helper


def _lacks_entry_point(tree: Tree, path: str, name: str) -> bool:
    """Whether a library surely cannot be imported. Symbol names lie near its start, or after patchelf near its end."""
    try:
        with tree.open(path) as blob:
            data = blob.read(0, _WINDOW) + blob.read(max(_WINDOW, blob.size - _WINDOW), _WINDOW)
    except UnreadableError:
        data = b""
    if identify(data) is None:
        return name.startswith("lib")
    return not any(f"{start}{name}\0".encode() in data for start in ("PyInit_", "PyModExport_", "\0init", "\0_init"))


def module_name(tree: Tree, folder: str, file: str, *, is_recorded: bool = True) -> str | None:
    """The module that a file is, for any interpreter. A plain `.so` may be an ordinary library instead."""
    match = _MODULE.match(file)
    if match is None:
        return None
    is_doubtful = match[2] == ".so" and (match[1].startswith("lib") or not is_recorded)
    return None if is_doubtful and _lacks_entry_point(tree, join(folder, file), match[1]) else match[1]


def has_init(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a regular package."""
    return "__init__.py" in names or any(name.startswith("__init__.") and _MODULE.match(name) for name in names)


def _is_shared_namespace(tree: Tree, folder: str, top: str, own: str) -> bool:
    """Whether an `__init__.py` makes a namespace in the old way, or is the blank one of a family such as `nvidia-*`."""
    text = peek(tree, join(folder, top, "__init__.py"), 4096)
    is_blank = not re.sub(rb"#.*", b"", text).strip()
    return b"extend_path" in text or b"declare_namespace" in text or (is_blank and own.startswith(f"{top}_"))


def recorded_modules(tree: Tree, folder: str, names: Collection[str], own: str = "", depth: int = 0) -> list[str]:
    """The modules among files named relative to `folder`. The name `own` counts even if it looks like a stray."""
    files, below = [], defaultdict[str, list[str]](list)
    for name in names:
        top, slash, rest = name.partition("/")
        if not slash:
            files.append(name)
        else:
            below[top].append(rest)
    files = [name for name in files if not (depth and re.match(r"lib[^.]*\.so$", name))]
    # A folder without `__init__.py` may well be one of plain libraries and plugins.
    stems = (module_name(tree, folder, name, is_recorded=not depth) for name in files)
    found = {name for name in stems if name and (is_user_module(name) or name == own)}
    for top, inside in below.items():
        if not (is_user_module(top) or top == own):
            continue
        direct = [name for name in inside if "/" not in name and name != "__init__.pyc"]
        is_regular = has_init(direct) or "__init__.pyc" in inside
        may_be_shared = not depth and top != own and direct == ["__init__.py"]
        inner = []
        if depth < _MAX_DEPTH and (not is_regular or (may_be_shared and _is_shared_namespace(tree, folder, top, own))):
            inner = [f"{top}.{name}" for name in recorded_modules(tree, join(folder, top), inside, depth=depth + 1)]
        found.update(inner or ([top] if is_regular else []))
    return sorted(found)


def present_modules(tree: Tree, folder: str, entry: str, depth: int = 0) -> list[str]:
    """The modules that one entry of a folder provides, where no record lists its files."""
    path = join(folder, entry)
    kind = tree.entries(folder).get(entry)
    if kind is not Kind.DIRECTORY and not (kind is Kind.LINK and tree.is_dir(path)):
        # Any folder is a namespace package in theory. Only a tagged extension shows that one is meant to be.
        if kind is None or (depth and entry.count(".") < 2):
            return []
        name = module_name(tree, folder, entry, is_recorded=False)
        return [name] if name and is_user_module(name) else []
    if not is_user_module(entry):
        return []
    names = tree.entries(path)
    if has_init(names):
        return [entry]
    if depth >= 2 or is_prefix(names):
        return []
    return sorted({f"{entry}.{name}" for inner in names for name in present_modules(tree, path, inner, depth + 1)})
