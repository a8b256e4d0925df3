"""What a package's source says of an extension that its import does not load: is it optional, and who loads it?"""

import ast
import posixpath
import re

from willrun._analysis.analysis import Analysis
from willrun._imports.missing.namespace import parse_module
from willrun._model.faults import MissingLibrary
from willrun._model.usage import FileRef


def is_always_guarded(analysis: Analysis, extension: FileRef) -> bool:
    """Whether the sources beside an extension import it, and only ever in a `try` that goes on without it."""
    folder, stem = posixpath.dirname(extension.path), extension.base.partition(".")[0]
    guards: list[bool] = []
    for name in analysis.tree.entries(folder):
        text = analysis.tree.read_text(f"{folder}/{name}") if name.endswith(".py") else None
        if text and re.search(rf"\b{re.escape(stem)}\b", text) and (tree := parse_module(text)):
            tries = (node for node in ast.walk(tree) if isinstance(node, ast.Try) and _goes_on(node))
            guarded = {node for block in tries for statement in block.body for node in ast.walk(statement)}
            guards += [node in guarded for node in ast.walk(tree) if stem in _imported_names(node)]
    return bool(guards) and all(guards)


def is_opened_by_package(analysis: Analysis, fault: MissingLibrary) -> bool:
    """Whether a library is in the package that needs it, and that package's source names it, as to open it by its path.

    The source may add a version to the name, as torchaudio's `f"libtorio_ffmpeg{version}"` does.
    """
    package = fault.file.package
    if package is None or not any(copy.package == package for copy in fault.elsewhere):
        return False
    stem = fault.name.partition(".so")[0].rstrip("0123456789")
    quoted = re.compile(rf"""["'/]{re.escape(stem)}[\d"'.{{%]""")
    sources = (file.path for file in analysis.records.files(package) if file.path.endswith(".py"))
    return any(quoted.search(analysis.tree.read_text(path) or "") for path in sources)


def _goes_on(block: ast.Try) -> bool:
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in block.handlers)


def _imported_names(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    names = (getattr(node, "module", None) or "", *(alias.name for alias in node.names))
    return [part for name in names for part in name.split(".")]
