"""Imports, by statement or by name: which module each means, and which names it binds."""

import re

from willrun._imports import syntax
from willrun._imports.expressions import Evaluator
from willrun._imports.finder import Spec
from willrun._imports.frames import Frame
from willrun._imports.missing.exports import Exports
from willrun._imports.missing.uses import AttributeUses
from willrun._imports.modules import Modules
from willrun._imports.scanner import without_strings
from willrun._imports.steps import Errors, Group, Import, Module
from willrun._imports.values import UNKNOWN, Names, PendingName, StdlibName, hints
from willrun._knowledge.variants import variant_key
from willrun._target.base import ImportPath

MAX_DOTS = 64
"""In the name of a module."""


class Importer:
    """Runs imports in a frame, and records a step for each."""

    def __init__(self, path: ImportPath, modules: Modules, evaluator: Evaluator, exports: Exports) -> None:
        self._exports = exports
        self._uses = AttributeUses(path, modules, exports)
        self._tree = path.tree
        self._is_python2 = (path.interpreter.version or (3,)) < (3,)
        self._modules = modules
        self._finder = modules.finder
        self._evaluator = evaluator
        self._stdlib = evaluator.stdlib

    def _import(self, module: Module, frame: Frame) -> object:
        """Import a module that has been found, and return it as a value."""
        kind = module.spec.kind
        if kind == "stdlib":
            return StdlibName(module.name)
        if not module.started:
            self._modules.start(module)
        frame.steps.append(Import(module, frame.module.spec.path, frame.offset))
        if kind == "opaque":
            frame.may_fail()
            if isinstance(provided := self._modules.provided.get(module.name), Module):
                return provided
            return UNKNOWN if module.parent else StdlibName(module.name)
        outer: Module | None = module
        while outer:
            # A module's own packages have been imported, or it would not be running.
            if outer.failure and not f"{frame.module.name}.".startswith(f"{outer.name}."):
                frame.fail(outer.failure)
                break
            outer = outer.parent
        if module.parent and not module.failure:
            module.parent.names.setdefault(module.name.rpartition(".")[2], module)
        return module

    def _find(self, name: str, level: int, here: Module) -> Module | None:
        """Find a module as an import statement in `here` names it."""
        if name.count(".") > MAX_DOTS:
            return None
        package = here if here.spec.folders else here.parent
        if level:
            for _ in range(level - 1):
                package = package and package.parent
            if not package:
                return None
            return self._modules.find(f"{package.name}.{name}", here) if name else package
        if self._is_python2 and package and "absolute_import" not in here.names:
            sibling = self._finder.search(name.partition(".")[0], package.spec.folders)
            if sibling.kind != "absent":
                name = f"{package.name}.{name}"
        return self._modules.find(name, here) if name else None

    def run_import(self, statement: syntax.Import, frame: Frame) -> None:
        """Run `import a.b as c`."""
        for name, alias in statement.names:
            if module := self._find(name, 0, frame.module):
                value = self._import(module, frame)
                if not alias and "." in name:
                    for _ in range(name.count(".")):
                        module = module.parent or module
                    value = StdlibName(module.name) if module.spec.kind == "stdlib" else module
                bound = alias or name.partition(".")[0]
                frame.names[bound] = value
                if not frame.depth:
                    self._uses.watch(bound, value, frame)
                if isinstance(value, Module) and "__getattr__" in value.names and not frame.depth:
                    frame.lazy_packages[bound] = value

    def import_lazy_submodules(self, text: str, frame: Frame) -> None:
        """Import what a package's `__getattr__` would for this module-level code, as in `np.random.Generator`."""
        for alias, package in frame.lazy_packages.items():
            if f"{alias}." in text and "lambda" not in text:
                for name in re.findall(rf"(?<![\w.]){re.escape(alias)}\.(\w+)", without_strings(text)):
                    if self._finder.search(name, package.spec.folders).kind == "source":
                        self._import_from(package, name, frame)

    def run_from(self, statement: syntax.ImportFrom, frame: Frame) -> None:
        """Run `from module import a as b`."""
        _, level, source, names = statement
        unconditional = frame.steps is frame.module.steps
        owner: object = frame.imported_from.get((level, source)) if unconditional else None
        if owner is None:
            module = self._find(source, level, frame.module)
            owner = self._import(module, frame) if module else UNKNOWN
            if unconditional and module and owner is module:
                frame.imported_from[level, source] = module
        is_foreign = not level and (not isinstance(owner, Module) or owner.root is not frame.module.root)
        for name, alias in names:
            if is_foreign and name != "*" and (missing := self._exports.missing(owner, name)):
                frame.fail(Errors.BROKEN_IMPORT, missing)
                frame.names[alias or name] = UNKNOWN
            elif name == "*":
                if isinstance(owner, Module):
                    self._import_star(owner, frame)
                elif isinstance(owner, StdlibName) and owner.name == "ctypes":
                    for each in ("CDLL", "PyDLL", "cdll", "RTLD_GLOBAL", "RTLD_LOCAL"):
                        frame.names[each] = self._stdlib.lookup(f"ctypes.{each}")
            elif isinstance(owner, Module):
                frame.names[alias or name] = value = self._import_from(owner, name, frame)
                if is_foreign and not frame.depth:
                    self._uses.watch(alias or name, value, frame)
            elif name == "TYPE_CHECKING":
                frame.names[alias or name] = False
            elif isinstance(owner, StdlibName):
                frame.names[alias or name] = self._stdlib.lookup(f"{owner.name}.{name}")
            else:
                frame.names[alias or name] = UNKNOWN
        if frame.catching and isinstance(owner, StdlibName):
            is_sure = all(self._stdlib.always_has(owner.name, name) for name, _ in names)
            if not is_sure:
                frame.may_fail(Errors.BROKEN_IMPORT)  # The name may be newer than this Python.

    def _import_from(self, owner: Module, name: str, frame: Frame) -> object:
        if name in owner.names:
            value = owner.names[name]
            # A submodule may be bound only because an unrelated import has loaded it.
            return self._import(value, frame) if isinstance(value, Module) and value.parent is owner else value
        if owner.spec.folders:
            child = self._modules.find(f"{owner.name}.{name}", frame.module)
            if child.spec.kind not in ("absent", "opaque") or self._surely_lacks(owner, name, frame):
                return self._import(child, frame)
        if owner.spec.kind == "source":
            frame.may_fail()
        return PendingName(owner, name)

    def _surely_lacks(self, package: Module, name: str, frame: Frame) -> bool:
        """Say whether a package surely has no such attribute."""
        if package.spec.kind != "source":
            return package.spec.kind == "namespace"
        if package is frame.module and not frame.depth:
            return "*" not in package.names and "__getattr__" not in package.names
        text = self._modules.text(package.spec.path)
        if any(word in text for word in (name, "__getattr__", "globals()", "setattr", "import *", "exec")):
            return False
        return not self._modules.adds_submodules(package) and not any(type(step) is Group for step in package.steps)

    def _import_star(self, owner: Module, frame: Frame) -> None:
        exported = self._evaluator.force(owner.names.get("__all__"), frame)
        if isinstance(exported, tuple):
            names = [name for name in exported if isinstance(name, str)]
            for name in names:
                if owner.spec.folders and name.isidentifier() and self._has_submodule(owner, name):
                    self._import_from(owner, name, frame)
            frame.names.update({name: owner.names.get(name, UNKNOWN) for name in names})
            return
        # Without a list of exports, other packages' modules must not hide the importer's own submodules.
        is_package = frame.module.spec.folders
        for name, value in list(owner.names.items()):
            may_hide = is_package and isinstance(value, Module) and value.parent is not frame.module
            if not may_hide and not name.startswith("_"):
                frame.names[name] = value
        frame.names["*"] = True

    def _has_submodule(self, package: Module, name: str) -> bool:
        return self._finder.search(name, package.spec.folders).kind != "absent"

    def find_by_name(self, name: object, package: object, frame: Frame) -> Module | None:
        """Find a module as `importlib` names it, or return None if the name is unknown or invalid."""
        if not isinstance(name, str) or name.count(".") > MAX_DOTS:
            return None
        if level := len(name) - len(name.lstrip(".")):
            if not isinstance(package, str):
                return None
            name = f"{package.rsplit('.', level - 1)[0]}.{name[level:]}".rstrip(".")
        return self._modules.find(name, frame.module) if all(name.split(".")) else None

    def import_by_name(self, arguments: Names, frame: Frame, *, returns_top: bool) -> object:
        """Run `import_module` or `__import__`, given its arguments by name."""
        name, level, fromlist = arguments.get("name"), arguments.get("level"), arguments.get("fromlist")
        here = frame.module
        if isinstance(name, str) and isinstance(level, int) and 0 < level < MAX_DOTS:
            module = self._find(name, level, here)
        else:
            module = self.find_by_name(name, arguments.get("package"), frame)
        if not module:
            self._import_variants(hints(name), frame)
            return UNKNOWN
        if module is here and here.spec.folders and "sys.modules" in self._modules.text(here.spec.path):
            module = self._extension_of_same_name(here) or module
        value = self._import(module, frame)
        if isinstance(fromlist, tuple):
            for each in fromlist:
                if isinstance(each, str) and self._has_submodule(module, each):
                    self._import_from(module, each, frame)
        return UNKNOWN if returns_top and module.parent else value

    def _import_variants(self, fragments: frozenset[str], frame: Frame) -> None:
        """Import, each conditionally, the per-CPU builds beside the importer that a computed name may mean."""
        frame.may_fail()
        here = frame.module
        package = here if here.spec.folders else here.parent
        if not package or not package.spec.folders:
            return
        wanted = {variant_key(text.rpartition(".")[2].rstrip("_")) for text in fragments}
        for name in self._finder.extensions(package.spec.folders[0]):
            if variant_key(name) in wanted:
                step = Import(self._modules.load(f"{package.name}.{name}"), here.spec.path, frame.offset)
                frame.steps.append(Group([step], conditional=True))

    def _extension_of_same_name(self, package: Module) -> Module | None:
        """Find what a package gets when it takes itself out of `sys.modules` and imports its own name."""
        folder = package.spec.folders[0]
        inner = [f"{folder}/{name}" for name in sorted(self._tree.entries(folder)) if name.startswith("python")]
        spec = self._finder.search(package.name.rpartition(".")[2], [folder, *inner])
        return self._modules.load_file(package.name, spec) if spec.kind in ("extension", "foreign") else None

    def import_file(self, name: object, file: object, frame: Frame) -> object:
        """Import a module that code names by its path."""
        if not isinstance(name, str) or not isinstance(file, str) or not self._tree.is_file(file):
            return UNKNOWN
        spec = Spec("source" if file.endswith(".py") else "extension", file)
        return self._import(self._modules.load_file(name, spec), frame)
