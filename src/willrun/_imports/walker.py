"""The entry point of the import walk."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

from willrun._imports.dependencies import Dependencies
from willrun._imports.finder import Spec
from willrun._imports.modules import writes_sys_modules
from willrun._imports.replay import Replay
from willrun._imports.runner import Runner
from willrun._imports.steps import Import, Module, sure_steps
from willrun._imports.values import StdlibName
from willrun._model.loads import SCRIPT, ImportTrace, LibraryFinder, Reach
from willrun._target.base import ImportPath
from willrun._target.environment.modules import module_name

_RECURSION_LIMIT = 50_000
_RESERVED_STACK = 1 << 17
"""Words of frame stack to reserve."""
_LOCK = threading.RLock()
"""A walk changes settings of the whole process, which threads must not put back out of turn."""
_MAX_OFFERED = 8
"""Public names in a package that only has a version, a logger and the like."""
_MAX_ENTRIES = 48
_NOT_PUBLIC = frozenset({"test", "tests", "testing", "conftest", "setup", "examples", "benchmarks"})


def _on_deep_stack(work: Callable[[], ImportTrace]) -> ImportTrace:
    """Run `work` with room to recurse, since the walk takes a dozen frames for each nested import."""
    # The parser warns of escapes in the packages' strings.
    with _LOCK, warnings.catch_warnings(action="ignore"):
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            return work()
        finally:
            sys.setrecursionlimit(limit)


# CPython maps its frame stack in chunks of 16 KB, and unmaps each on the way back: thousands of times in one walk. For
# an oversized frame it maps the next power of two, and the frames above share the spare half.
_on_deep_stack.__code__ = _on_deep_stack.__code__.replace(co_stacksize=_RESERVED_STACK)


def _needs(trace: ImportTrace) -> set[str]:
    """Name the absent modules and the system's libraries without which an import fails."""
    libraries = {load.name for load in trace.loads if load.path is None and load.reach is Reach.REQUIRED}
    return libraries | {absence.module for absence in trace.absent}


def _imported_directly(local: Module, seen: set[Module]) -> Iterator[str]:
    """Name the installed modules that a script's own code surely imports."""
    seen.add(local)
    for step in sure_steps(local.steps, 0).values():
        if isinstance(step, Import) and (module := step.module) not in seen:
            if module.spec.kind == "source" and "-packages/" not in module.spec.path:
                yield from _imported_directly(module, seen)
            elif module.spec.kind in ("source", "extension", "bytecode") and "-packages/" in module.spec.path:
                yield module.name


class ImportWalker:
    """Traces imports on one import path. Each file is scanned and resolved once, however many imports reach it."""

    def __init__(self, path: ImportPath, finder: LibraryFinder | None = None) -> None:
        """Without a `finder`, any library may be there."""
        self.dependencies = Dependencies()
        self.tree, self._script = self.dependencies.watching(path).tree, path.script
        self._runner = Runner(path, finder, self.dependencies)
        self._traces: dict[str, ImportTrace] = {}

    def trace(self, module: str) -> ImportTrace:
        """Say what `import module` would load in a fresh interpreter, in order."""
        self.dependencies.uses(module)
        if module not in self._traces:
            if not all(module.split(".")):
                return ImportTrace(module=module, found=False)
            self._traces[module] = _on_deep_stack(lambda: self._walk(module))
        return self._traces[module]

    def _walk(self, module: str) -> ImportTrace:
        modules = self._runner.modules
        replay = Replay(modules, self._runner.libraries.vital)
        if module != SCRIPT or self._script is None:
            return replay.trace(module, modules.load(module))
        trace = replay.trace(module, script := modules.load_file(module, Spec("source", self._script.path)))
        return replace(trace, direct=tuple(dict.fromkeys(_imported_directly(script, set()))))

    def default_imports(self, module: str) -> tuple[str, ...]:
        """Return the module and, if it leaves all of its own native files unloaded, public submodules that load some.

        A submodule that needs something more than the package does is for an extra, and is left out.
        """
        trace = self.trace(module)
        if not trace.found:
            return (module,)
        package = self._runner.modules.find(module)
        inside = tuple(f"{folder}/" for folder in package.spec.folders)

        def own_reaches(name: str) -> set[Reach]:
            return {load.reach for load in self.trace(name).loads if load.path and load.path.startswith(inside)}

        sure = {Reach.REQUIRED, Reach.GUARDED}
        if not inside or own_reaches(module) & sure or not self._runner.libraries.native_files(package):
            return (module,)
        needs = _needs(trace)
        found = [module]
        level = [module]
        # Go down only until something native appears: `cryptography.hazmat` itself is empty.
        while level:
            children = (child for name in level if name.count(".") < 8 for child in self._public_children(name))
            level = [child for child in children if _needs(self.trace(child)) <= needs]
            found += filter(own_reaches, level)
            if any(own_reaches(name) & sure for name in level):
                return tuple(found)
        return (module,)

    def entry_imports(self, module: str) -> tuple[str, ...]:
        """Return the public submodules of a package that offers next to nothing itself, as users then import those."""
        package = self._runner.modules.find(module) if self.trace(module).found else None
        if package is None or package.failure or package.spec.kind != "source" or "__getattr__" in package.names:
            return ()
        if writes_sys_modules(self._runner.modules.text(package.spec.path)):
            return ()  # It may take its names from another module, as OpenCV does.
        offered = [name for name, value in package.names.items() if not isinstance(value, Module | StdlibName)]
        if sum(not name.startswith("_") for name in offered) > _MAX_OFFERED or "*" in offered:
            return ()
        find = self._runner.modules.find
        children = [name for name in self._public_children(module) if find(name).spec.kind == "source"]
        return tuple(children) if len(children) <= _MAX_ENTRIES else ()

    def _public_children(self, name: str) -> list[str]:
        modules = self._runner.modules
        folders = modules.find(name).spec.folders
        stems = {entry.partition(".")[0] for folder in folders for entry in self.tree.entries(folder)}
        return [
            f"{name}.{stem}"
            for stem in sorted(stems - _NOT_PUBLIC)
            if stem.isidentifier()
            and not stem.startswith(("_", "test_"))
            and not stem.endswith("doctest")
            and (spec := modules.finder.search(stem, folders)).kind != "absent"
            and not (spec.path.endswith(f"/{stem}.so") and self._is_plain_library(spec.path))
        ]

    def _is_plain_library(self, path: str) -> bool:
        folder, _, file = path.rpartition("/")
        return module_name(self.tree, folder, file, is_recorded=False) is None
