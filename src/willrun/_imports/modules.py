"""The modules of an environment: each is found, read and run once."""

from collections.abc import Callable
from functools import cache, lru_cache

from willrun._imports.cython import imported_names, may_add_elsewhere
from willrun._imports.dependencies import Dependencies
from willrun._imports.finder import ABSENT, OPAQUE, Finder, Spec
from willrun._imports.scanner import decode, line_at, scan
from willrun._imports.steps import Errors, Group, Import, Module
from willrun._imports.syntax import Outline
from willrun._model.errors import UnreadableError
from willrun._model.loads import Site
from willrun._target.base import ImportPath

MAX_DEPTH = 400
"""Imports within imports. CPython's own stack gives out at about 200."""
_NATIVE = (".so", ".pyd")


class Modules:
    """The walk's `sys.modules`. `run` is what executes a module's outline."""

    def __init__(
        self, path: ImportPath, finder: Finder, dependencies: Dependencies, run: Callable[[Module, Outline], None]
    ) -> None:
        self._tree = path.tree
        self.finder, self.dependencies = finder, dependencies
        self.unreadable: dict[str, str] = {}
        self.added_folders: dict[Module, list[str]] = {}
        """What each top-level package has put on `sys.path`. Only its own imports search there."""
        self.provided: dict[str, object] = {}
        """What code has put into `sys.modules`."""
        self.text = lru_cache(maxsize=128)(self._read)
        self.site = cache(self._site)
        self.adds_submodules = cache(self._adds_submodules)
        self._path = path
        self._asks_find_module = (path.interpreter.version or ()) < (3, 12)
        self._run = run
        self._known: dict[str, Module] = {}
        self._depth = 0

    def _read(self, path: str) -> str:
        if (script := self._path.script) and script.path == path and script.text is not None:
            return decode(script.text.encode(errors="replace"))
        try:
            return decode(self._tree.read_bytes(path))
        except UnreadableError as error:
            self.unreadable[path] = error.reason
            return ""

    def _site(self, path: str, offset: int) -> Site:
        """Name the line of a statement. The imports that an extension makes have the offset 0, and no line."""
        return Site(path, line_at(self.text(path), offset) if offset else 0)

    def find(self, name: str, importer: Module | None = None) -> Module:
        """Find a module, which runs its parents but not itself."""
        self.dependencies.uses(name)
        module = self._known.get(name)
        if module is None:
            parent_name = name.rpartition(".")[0]
            parent = self.load(parent_name, importer) if parent_name else None
            spec = self._find_in(parent, name) if parent else self.finder.top_level(name)
            module = self._known.setdefault(name, Module(name, spec, parent))
        if module.spec.kind == "absent":
            return self._find_again(module, importer)
        return module

    def known(self, name: str) -> Module | None:
        """The module of this name, if it has been looked for."""
        return self._known.get(name)

    def _find_again(self, module: Module, importer: Module | None) -> Module:
        """Look again, since code may have extended a search path or `sys.modules` by now."""
        name, parent = module.name, module.parent
        if name in self.provided:
            spec = OPAQUE
        elif parent:
            parent = self.load(parent.name, importer)
            spec = self._find_in(parent, name)
        else:
            added = self.added_folders.get(importer.top, []) if importer else []
            spec = self.finder.search(name, added)
            if spec is not ABSENT:
                found = self._known.setdefault(f"{name}:{spec.path}", Module(name, spec))
                self.added_folders.setdefault(found, list(added))
            elif "" in added:
                spec = OPAQUE
        if spec is ABSENT:
            return module
        return self._known.setdefault(f"{name}:{spec.path}", Module(name, spec, parent))

    def _find_in(self, parent: Module, name: str) -> Spec:
        if parent.spec.kind in ("stdlib", "absent", "opaque"):
            return parent.spec
        spec = self.finder.below(name, parent.spec.folders)
        if spec is ABSENT:
            # Extensions and modules such as `six` register submodules that have no file.
            last = name.rpartition(".")[2]
            files = (file for folder in parent.spec.folders for file in self._tree.entries(folder))
            if any(file.startswith(f"{last}.") and file.endswith(_NATIVE) and file.count(".") > 2 for file in files):
                return OPAQUE  # A hook picks one of several builds, as for mpi4py's `MPI.mpich.cpython-312-*.so`.
            outer: Module | None = parent
            while outer:
                if self._is_unreadable(outer) or self.adds_submodules(outer):
                    return OPAQUE
                outer = outer.parent
        return OPAQUE if spec.folders and spec.path and self._is_inside_itself(spec, parent) else spec

    def _is_unreadable(self, module: Module) -> bool:
        """Say whether a module is compiled, with no source that shows what it does."""
        return module.spec.kind in ("extension", "foreign", "bytecode") and not self._source_of(module)

    def _source_of(self, module: Module) -> str | None:
        """Find a module's source. Cython's compiled `__init__` often has its own beside it, as in pydantic 1."""
        kind, path, folders = module.spec
        if kind == "extension" and folders and "__init__.py" in self._tree.entries(folders[0]):
            return f"{folders[0]}/__init__.py"
        return path if kind == "source" else None

    def _is_inside_itself(self, package: Spec, outer: Module | None) -> bool:
        """Say whether a link or a `__path__` leads back up, which gives a package endless copies of itself."""
        file = self._tree.resolve(package.path)
        while outer and not (outer.spec.path and self._tree.resolve(outer.spec.path) == file):
            outer = outer.parent
        return outer is not None

    def _adds_submodules(self, module: Module) -> bool:
        """Say whether a module's code may provide submodules that are no files."""
        text = self.text(source) if (source := self._source_of(module)) else ""
        if self.has_outdated_hook(module):
            return False
        return "meta_path" in text or (bool(module.spec.folders) and "__path__" in text) or writes_sys_modules(text)

    def may_add_name(self, extension: Module, name: str) -> bool:
        """Say whether an extension may add a name to a Python module, as NumPy's core fills `numpy.dtypes`."""
        return may_add_elsewhere(self._tree, extension.spec.path, name)

    def has_outdated_hook(self, module: Module) -> bool:
        """Say whether a module's import hook has only the method that Python 3.12 stopped calling, as six 1.15's."""
        text = self.text(module.spec.path) if module.spec.kind == "source" and not self._asks_find_module else ""
        return "meta_path" in text and "def find_module" in text and "def find_spec" not in text

    def load_file(self, name: str, spec: Spec) -> Module:
        """Load a file that code names by its path."""
        self.dependencies.uses(name)
        return self.start(self._known.setdefault(f"{name}:{spec.path}", Module(name, spec)))

    def load(self, name: str, importer: Module | None = None) -> Module:
        """Find a module and run it."""
        return self.start(self.find(name, importer))

    def start(self, module: Module) -> Module:
        """Run a module, unless it has been started."""
        if module.started or self._depth > MAX_DEPTH:
            return module
        module.started = True
        kind, path, folders = module.spec
        self._depth += 1
        # `Dependencies.running` is too slow to enter for each module.
        dependencies = self.dependencies
        outer, dependencies.asked = dependencies.asked, dependencies.questions[module.unit]
        try:
            if kind in ("absent", "foreign"):
                module.failure = Errors.NOT_FOUND
            elif kind == "source":
                text = self.text(path)
                if folders and ("extend_path" in text or "declare_namespace" in text):
                    self._add_portions(module)
                self._run(module, scan(text))
            elif kind == "extension":
                self._initialize(module)
        finally:
            self._depth -= 1
            dependencies.asked = outer
        return module

    def _add_portions(self, module: Module) -> None:
        """Give a `pkgutil` or `pkg_resources` namespace its other portions."""
        last = module.name.rpartition(".")[2]
        outer = module.parent.spec.folders if module.parent else self._path.folders
        portions = [f"{folder}/{last}" for folder in outer if last in self._tree.entries(folder)]
        module.spec = module.spec._replace(folders=tuple(dict.fromkeys([*module.spec.folders, *portions])))

    def _initialize(self, module: Module) -> None:
        """Record what an extension imports while it initializes."""
        module.names["__file__"] = module.spec.path
        for name, sure in imported_names(self._tree, module, self._spec_of):
            step = Import(self.load(name), module.spec.path, 0)
            module.steps.append(step if sure else Group([step], conditional=True))

    def _spec_of(self, name: str) -> Spec:
        """Find a module without running anything."""
        first, *rest = name.split(".")
        spec = self.finder.top_level(first)
        for part in rest:
            spec = self.finder.search(part, spec.folders)
        return spec


def writes_sys_modules(text: str) -> bool:
    """Say whether source code puts anything into `sys.modules`."""
    lines = text.split("\n") if "sys.modules" in text else ()
    return any("sys.modules" in line and ("] =" in line or ".setdefault" in line) for line in lines)
