"""What a Windows host has."""

from collections.abc import Mapping

from willrun._tree import Kind, Tree
from willrun._tree.drives import tree_path


def system_folder(variables: Mapping[str, str]) -> str:
    return tree_path(variables.get("SYSTEMROOT") or "C:/Windows").rstrip("/") + "/System32"


def system_libraries(tree: Tree, variables: Mapping[str, str]) -> tuple[tuple[str, tuple[str, ...]], ...] | None:
    """The DLLs that any program finds, among them the Visual C++ runtimes and the driver's, in lower case."""
    entries = tree.entries(system_folder(variables))
    names = {name.lower() for name, kind in entries.items() if kind is not Kind.DIRECTORY}
    return tuple((name, ()) for name in sorted(names) if name.endswith((".dll", ".drv"))) or None
