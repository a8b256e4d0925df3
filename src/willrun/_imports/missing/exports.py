"""Whether a module surely lacks a name."""

import re
from collections.abc import Callable
from types import ModuleType

from willrun._imports.cython import may_define
from willrun._imports.missing.namespace import Namespace, read_namespace
from willrun._imports.modules import Modules, writes_sys_modules
from willrun._imports.steps import MissingName, Module
from willrun._imports.values import Definition, StdlibName
from willrun._knowledge.packages.modules import PYTHON, Removal, removal_of
from willrun._target.base import ImportPath

_IN_EVERY_MODULE = frozenset(dir(ModuleType)) | {
    *("__name__", "__file__", "__path__", "__package__", "__spec__", "__loader__", "__cached__", "__builtins__"),
    "__warningregistry__",
}
_MAX_STARS = 8
"""How many `import *` statements, one behind the other, are followed."""


class Exports:
    """Judges the names that one package takes from another. `refuses` says whether a `__getattr__` surely raises."""

    def __init__(self, path: ImportPath, modules: Modules, refuses: Callable[[Definition, str], bool]) -> None:
        self._path = path
        self._modules = modules
        self._refuses = refuses
        self._namespaces: dict[Module, Namespace] = {}
        self._lacking: dict[tuple[Module, str], bool] = {}

    def may_miss(self, owner: object, name: str) -> bool:
        """False if `missing` would find no fault. This runs none of the module's code."""
        if not isinstance(owner, Module | StdlibName):
            return False
        if removal_of(owner.name, name):
            return True
        if not isinstance(owner, Module) or name in owner.names or owner.failure or owner.spec.kind != "source":
            return False
        if owner not in self._namespaces:
            return True  # The name may stand only in a docstring, and is then not worth parsing the module.
        return self._lacking.get((owner, name), True) and not self._may_bind(owner, name, 0)

    def missing(self, owner: object, name: str, *, called: bool = False) -> MissingName | None:
        """The fault in taking a name from a module, if there surely is one."""
        if not isinstance(owner, Module | StdlibName):
            return None
        provider = owner.spec.path if isinstance(owner, Module) else ""
        row = removal_of(owner.name, name)
        if row and (called or name in row.names) and self._is_removed(row, owner):
            return MissingName(owner.name, name, provider)
        if not isinstance(owner, Module) or name in owner.names or owner.failure or owner.spec.kind != "source":
            return None
        if (owner, name) not in self._lacking:
            self._lacking[owner, name] = False  # Its `__getattr__` may ask the same.
            with self._modules.dependencies.running(owner.unit):
                self._lacking[owner, name] = self._lacks(owner, name)
        return MissingName(owner.name, name, provider) if self._lacking[owner, name] else None

    def _namespace(self, module: Module) -> Namespace:
        if module not in self._namespaces:
            self._namespaces[module] = read_namespace(self._modules.text(module.spec.path))
        return self._namespaces[module]

    def _is_removed(self, row: Removal, owner: Module | StdlibName) -> bool:
        if isinstance(owner, StdlibName):
            return row.package == PYTHON and row.holds_for(self._path.interpreter.version or ())
        site = owner.spec.path.rpartition(f"/{owner.top.name}/")[0]
        versions = self._modules.finder.releases(f"{site}/{row.package}")
        return bool(versions) and all(map(row.holds_for, versions)) and row.unless not in self._path.variables

    def _lacks(self, module: Module, name: str) -> bool:
        if name in _IN_EVERY_MODULE or self._may_bind(module, name, 0):
            return False
        # A package that registers modules by hand may put others in the place of its files, as OpenCV does.
        root = module.root
        if root is not module and root.spec.kind == "source" and writes_sys_modules(self._modules.text(root.spec.path)):
            return False
        namespace = self._namespace(module)
        if namespace.is_attached:
            stub = self._path.tree.read_text(f"{module.spec.path}i") or ""
            listed = f"{self._modules.text(module.spec.path)} {stub}"
            return "import *" not in listed and not re.search(rf"\b{re.escape(name)}\b", listed)
        hook = module.names.get("__getattr__")
        if hook is None:
            return "__getattr__" not in namespace.bound
        return isinstance(hook, Definition) and self._refuses(hook, name)

    def _may_bind(self, module: Module, name: str, depth: int) -> bool:
        """Say whether running a module may leave it with a name."""
        if module.spec.kind == "extension":
            return may_define(self._path.tree, module.spec.path, name)
        if module.spec.kind != "source" or module.spec.path in self._modules.unreadable or depth > _MAX_STARS:
            return True
        if name in module.names or self._modules.finder.search(name, module.spec.folders).kind != "absent":
            return True
        namespace = self._namespace(module)
        if depth and namespace.exported is not None:
            return name in namespace.exported
        # A `__getattr__` serves the names of a computed `__all__`.
        if namespace.is_open or name in namespace.bound or (depth and "__getattr__" in namespace.bound):
            return True
        if module.spec.folders and "__path__" in namespace.bound:
            return True
        sources = (self._source_of_star(module, level, source) for level, source in namespace.stars)
        return any(source is None or self._may_bind(source, name, depth + 1) for source in sources)

    def _source_of_star(self, module: Module, level: int, source: str) -> Module | None:
        """The module of a `from ... import *`, if the walk has met it."""
        package = module.name if module.spec.folders else module.name.rpartition(".")[0]
        base = package.rsplit(".", level - 1)[0] if level else ""
        return self._modules.known(f"{base}.{source}".strip("."))
