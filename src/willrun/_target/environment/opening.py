"""An interpreter's environment as a target, or as the background of another target."""

from willrun._model.environment import Interpreter, Manager
from willrun._target.barriers import with_unreadable
from willrun._target.base import ImportPath, Target
from willrun._target.environment.installation import Installation
from willrun._target.environment.modules import is_user_module
from willrun._target.environment.packages import find_packages
from willrun._target.environment.search_path import SearchPath, extend_search_path
from willrun._target.system import System, is_site, join
from willrun._tree import Kind

_ANY_PYTHON = Interpreter(executable=None, version=None, suffixes=())


class EnvironmentTarget(Target):
    """An interpreter with all its packages, or a conda prefix."""

    kind = "environment"
    includes_interpreter = includes_dependencies = uses_compile_caches = True

    def why_not_changeable(self) -> str | None:
        return None


def _import_path(path: SearchPath, interpreter: Interpreter, system: System) -> ImportPath:
    return ImportPath(
        tree=path.tree,
        interpreter=interpreter,
        folders=tuple(path.folders),
        redirects=path.redirects,
        has_hooks=path.has_hooks,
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
    return EnvironmentTarget(
        label=installation.prefix if installation.prefix != "/usr" else installation.entry,
        imports=_import_path(path, installation.interpreter, installation.system),
        packages=find_packages(path, folders, conda_prefix),
        manager=_manager(installation),
        skipped=tuple(path.skipped),
    )


def empty_target(
    path: SearchPath, system: System, installation: Installation | None, interpreter: Interpreter = _ANY_PYTHON
) -> Target:
    """A target with nothing to judge yet. It imports from `path`, and then from the environment if there is one."""
    if installation is None:
        return Target(label="", imports=_import_path(path, interpreter, system), skipped=tuple(path.skipped))
    environment = open_environment(installation, path)
    return Target.from_target(environment, label="", packages=(), neighbours=environment.packages)


def with_unreadable_layout(environment: Target) -> Target:
    """The environment, with the metadata, `.pth` files and package folders that cannot be read added to `skipped`."""
    tree, files, folders = environment.tree, [], []
    prefix = environment.imports.interpreter.prefix or environment.label
    if "conda-meta" in tree.entries(prefix):
        folders.append(join(prefix, "conda-meta"))
    for site in filter(is_site, environment.imports.folders):
        entries = tree.entries(site)
        files += [join(site, name) for name in entries if name.endswith(".pth")]
        folders += [
            join(site, name) for name, kind in entries.items() if kind is Kind.DIRECTORY and is_user_module(name)
        ]
    if "pyvenv.cfg" in tree.entries(prefix):
        lib = join(prefix, "lib")
        versions = [join(lib, name) for name in tree.entries(lib) if name.startswith(("python", "pypy"))]
        folders += [lib, *(join(version, "site-packages") for version in versions)]
    return with_unreadable(environment, files, folders)
