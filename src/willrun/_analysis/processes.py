"""The loader model for the machine's operating system."""

import posixpath
import re
from functools import cache, partial

from willrun._analysis.analysis import Analysis
from willrun._binary.store import NativeFile
from willrun._loader.process import Process
from willrun._model.environment import Package, required_names
from willrun._model.usage import FileRef

_ADDS_FOLDERS = re.compile(r"add_dll_directory|(?:Add|Set)DllDirectory|WinDLL|environ\W+PATH\b", re.IGNORECASE)


def new_process(analysis: Analysis, program: NativeFile | None) -> Process:
    search, system = analysis.search(program), analysis.machine.system.os
    if system not in ("macos", "windows"):
        return Process(search)
    from willrun._loader.other_systems import MacProcess, WindowsProcess

    interpreter, local = analysis.target.imports.interpreter, not analysis.described
    if system == "macos":
        return MacProcess(search, interpreter, local=local)
    return WindowsProcess(search, interpreter, cache(partial(_added_folders, analysis)), local=local)


def _added_folders(analysis: Analysis, file: FileRef) -> list[str]:
    """A package whose start-up code adds DLL folders is taken to add all that it and its dependencies have."""
    if file.package is None:
        return []
    packages = [file.package, *filter(None, map(analysis.context.package, required_names(file.package)))]
    if not any(_adds_folders(analysis, package) for package in packages):
        return []
    paths = (path for package in packages for path in analysis.records.native_files(package))
    return list(dict.fromkeys(posixpath.dirname(path) for path in paths if path.lower().endswith(".dll")))


def _adds_folders(analysis: Analysis, package: Package) -> bool:
    for module in package.modules:
        folder = posixpath.join(package.location, *module.split("."))
        sources = [f"{folder}/{name}" for name in analysis.tree.entries(folder) if name.endswith(".py")]
        if any(_ADDS_FOLDERS.search(analysis.tree.read_text(path) or "") for path in (f"{folder}.py", *sources)):
            return True
    return False
