"""An interpreter's environment as a target, or as the setting of another target."""

from willrun._model.environment import Interpreter, Manager
from willrun._target.base import ImportPath, Target
from willrun._target.environment.installation import Installation
from willrun._target.environment.packages import find_packages
from willrun._target.environment.search_path import SearchPath, extend_search_path
from willrun._target.system import System, join

ANY_PYTHON = Interpreter(executable=None, version=None, suffixes=())


def import_path(path: SearchPath, interpreter: Interpreter, system: System) -> ImportPath:
    return ImportPath(
        tree=path.tree,
        interpreter=interpreter,
        folders=tuple(path.folders),
        redirects=path.redirects,
        variables=system.variables,
    )


def _manager(installation: Installation) -> Manager:
    tree = installation.system.tree
    if installation.is_virtual:
        return "uv" if "uv" in installation.config else "pip"
    if tree.is_dir(join(installation.prefix, "conda-meta")):
        return "conda"
    return "system" if tree.is_file(f"{installation.library}/EXTERNALLY-MANAGED") else "pip"


def open_environment(installation: Installation, path: SearchPath | None = None) -> Target:
    """The environment's packages. If a `path` is given, its folders come first and their packages are left out."""
    path = path or SearchPath(installation.system.tree)
    ahead = list(path.folders)
    extend_search_path(path, installation)
    folders = [folder for folder in path.folders if folder not in ahead]
    path.folders[:] = [*ahead, *folders]
    conda_prefix = installation.base_prefix if installation.sees_base else None
    return Target(
        kind="environment",
        label=installation.prefix if installation.prefix != "/usr" else installation.entry,
        imports=import_path(path, installation.interpreter, installation.system),
        packages=find_packages(path, folders, conda_prefix),
        manager=_manager(installation),
        skipped=tuple(path.skipped),
    )


def setting(
    path: SearchPath, system: System, installation: Installation | None, interpreter: Interpreter = ANY_PYTHON
) -> Target:
    """A target with nothing to judge yet: `path`, and behind it the environment if there is one."""
    if installation is None:
        return Target(
            kind="folder", label="", imports=import_path(path, interpreter, system), skipped=tuple(path.skipped)
        )
    behind = open_environment(installation, path)
    return Target(
        kind="folder",
        label="",
        imports=behind.imports,
        neighbours=behind.packages,
        manager=behind.manager,
        skipped=behind.skipped,
    )
