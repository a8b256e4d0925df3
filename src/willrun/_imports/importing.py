"""Import statements, and the functions that import or open something."""

import builtins
import os
import posixpath
import re
import sys

from willrun._imports.expressions import Evaluator
from willrun._imports.finder import Spec
from willrun._imports.libraries import Libraries, stem
from willrun._imports.modules import Modules
from willrun._imports.scanner import Statement, without_strings
from willrun._imports.stdlib import RTLD_GLOBAL, RTLD_LAZY, RTLD_NOW
from willrun._imports.steps import (
    ANY_ERROR,
    BROKEN_IMPORT,
    NOT_FOUND,
    OS_ERROR,
    Failure,
    Group,
    Import,
    Module,
    Open,
    Scope,
    Step,
)
from willrun._imports.values import (
    MAY_FAIL,
    UNKNOWN,
    Frame,
    Member,
    Method,
    Record,
    Symbol,
    hints,
    is_plain,
    unknown_from,
)
from willrun._knowledge.import_quirks import VITAL_LIBRARIES
from willrun._knowledge.variants import are_variants, variant_key
from willrun._target.base import ImportPath

MAX_PARTS = 64


class Importing(Evaluator):
    path: ImportPath
    modules: Modules
    libraries: Libraries
    vital: dict[str, Module]
    files_read = 0

    def fail(self, error: int, frame: Frame) -> None:
        frame.steps.append(Failure(error))
        if not frame.failure:
            frame.failure = error
            frame.names_at_failure = dict(frame.names) if frame.trying else None

    def doubt(self, frame: Frame, error: int = ANY_ERROR) -> None:
        """Note that this may be raised. That matters only to a handler, since the import is taken to succeed."""
        if frame.trying & error:
            frame.maybe |= MAY_FAIL

    def take(self, module: Module, frame: Frame) -> object:
        """Import a module that has been found, and return it as a value."""
        kind = module.spec.kind
        if kind == "stdlib":
            return Symbol(module.name)
        if not module.started:
            self.modules.start(module)
        frame.steps.append(Import(module, frame.module.spec.path, frame.offset))
        if kind == "opaque":
            self.doubt(frame)
            provided = self.modules.provided.get(module.name)
            return provided if isinstance(provided, Module) else Symbol(module.name) if not module.parent else UNKNOWN
        outer: Module | None = module
        while outer:
            # A module's own packages have been imported, or it would not be running.
            if outer.fails and not f"{frame.module.name}.".startswith(f"{outer.name}."):
                self.fail(outer.fails, frame)
                break
            outer = outer.parent
        if module.parent and not module.fails:
            module.parent.names.setdefault(module.name.rpartition(".")[2], module)
        return module

    def locate(self, name: str, level: int, frame: Frame) -> Module | None:
        """Find a module as an import statement in this frame names it."""
        here = frame.module
        if name.count(".") > MAX_PARTS:
            return None
        package = here if here.spec.folders else here.parent
        if level:
            for _ in range(level - 1):
                package = package and package.parent
            if not package:
                return None
            return self.modules.find(f"{package.name}.{name}", here) if name else package
        python2 = (self.path.interpreter.version or (3,)) < (3,)
        if python2 and package and "absolute_import" not in here.names:
            sibling = self.modules.finder.search(name.partition(".")[0], package.spec.folders)
            if sibling.kind != "absent":
                name = f"{package.name}.{name}"
        return self.modules.find(name, here) if name else None

    def run_import(self, statement: Statement, frame: Frame) -> None:
        for name, alias in statement[2]:
            if module := self.locate(name, 0, frame):
                value = self.take(module, frame)
                if not alias and "." in name:
                    for _ in range(name.count(".")):
                        module = module.parent or module
                    value = Symbol(module.name) if module.spec.kind == "stdlib" else module
                frame.names[alias or name.partition(".")[0]] = value
                if isinstance(value, Module) and "__getattr__" in value.names and not frame.depth:
                    frame.lazy[alias or name.partition(".")[0]] = value

    def touch_lazy_modules(self, text: str, frame: Frame) -> None:
        """Import what a package's `__getattr__` would for this module-level code, as in `np.random.Generator`."""
        for alias, package in frame.lazy.items():
            if f"{alias}." in text and "lambda" not in text:
                for name in re.findall(rf"(?<![\w.]){re.escape(alias)}\.(\w+)", without_strings(text)):
                    if self.modules.finder.search(name, package.spec.folders).kind == "source":
                        self._from(package, name, frame)

    def run_from(self, statement: Statement, frame: Frame) -> None:
        _, _, level, source, names = statement
        unconditional = frame.steps is frame.module.steps
        owner: object = frame.sources.get((level, source)) if unconditional else None
        if owner is None:
            module = self.locate(source, level, frame)
            owner = self.take(module, frame) if module else UNKNOWN
            if unconditional and module and owner is module:
                frame.sources[level, source] = module
        for name, alias in names:
            if name == "*":
                if isinstance(owner, Module):
                    self._star(owner, frame)
                elif isinstance(owner, Symbol) and owner.name == "ctypes":
                    for each in ("CDLL", "PyDLL", "cdll", "RTLD_GLOBAL", "RTLD_LOCAL"):
                        frame.names[each] = self.stdlib.symbol(f"ctypes.{each}")
            elif isinstance(owner, Module):
                frame.names[alias or name] = self._from(owner, name, frame)
            elif name == "TYPE_CHECKING":
                frame.names[alias or name] = False
            else:
                frame.names[alias or name] = self.attribute(owner, name, frame)
        if isinstance(owner, Symbol) and frame.trying and not all(self.stdlib.knows(owner.name, n) for n, _ in names):
            self.doubt(frame, BROKEN_IMPORT)  # The name may be newer than this Python.

    def _from(self, owner: Module, name: str, frame: Frame) -> object:
        if name in owner.names:
            value = owner.names[name]
            # A submodule may be bound only because an unrelated import has loaded it.
            return self.take(value, frame) if isinstance(value, Module) and value.parent is owner else value
        if owner.spec.folders:
            child = self.modules.find(f"{owner.name}.{name}", frame.module)
            if child.spec.kind not in ("absent", "opaque"):
                return self.take(child, frame)
            if owner.spec.kind == "namespace" or (owner.spec.kind == "source" and self._is_closed(owner, name, frame)):
                return self.take(child, frame)
        if owner.spec.kind == "source":
            self.doubt(frame)
        return Member(owner, name)

    def _is_closed(self, package: Module, name: str, frame: Frame) -> bool:
        """Say whether a package surely has no such attribute."""
        if package is frame.module and not frame.depth:
            return "*" not in package.names
        text = self.modules.text(package.spec.path)
        dynamic = any(word in text for word in (name, "__getattr__", "globals()", "setattr", "import *", "exec"))
        return not (dynamic or self.modules.is_pliable(package) or any(type(step) is Group for step in package.steps))

    def _star(self, owner: Module, frame: Frame) -> None:
        listed = self.force(owner.names.get("__all__")) if owner.spec.folders else None
        if isinstance(listed, tuple):
            for name in listed:
                if isinstance(name, str) and name.isidentifier():
                    spec = self.modules.finder.search(name, owner.spec.folders)
                    if spec.kind != "absent":
                        frame.names[name] = self._from(owner, name, frame)
        if "__all__" in owner.names:
            # Without evaluating the list, only names that it mentions may hide the importer's own submodules.
            exported = self.force(owner.names["__all__"])
            if isinstance(exported, tuple):
                frame.names.update({name: owner.names.get(name, UNKNOWN) for name in exported if isinstance(name, str)})
                return
        own = frame.module.spec.folders
        for name, value in list(owner.names.items()):
            if not name.startswith("_") and not (
                own and isinstance(value, Module) and value.parent is not frame.module
            ):
                frame.names[name] = value
        frame.names["*"] = True

    def open_library(self, target: object, mode: object, frame: Frame) -> object:
        here = frame.module
        is_global = isinstance(mode, int) and bool(mode & RTLD_GLOBAL)

        def step(file: str | None, name: str, builds: tuple[str, ...] = ()) -> Step:
            if file and stem(file) in VITAL_LIBRARIES.get(here.top.name, ()):
                self.vital[file] = here.top
            return Open("library", file, name, here.spec.path, frame.offset, is_global, builds)

        if isinstance(target, str) and target.startswith("/"):
            file = posixpath.normpath(target)
            present = self.path.tree.is_file(file)
            frame.steps.append(step(file if present else None, str(target)))
            if not present:
                self.fail(OS_ERROR, frame)
        elif isinstance(target, str) and target:
            frame.steps.append(step(None, str(target)))
            self.doubt(frame, OS_ERROR)
        elif target is not None:
            files = self.libraries.guess(here, hints(target))
            if are_variants(files):
                frame.steps.extend(step(file, file, tuple(files)) for file in files)
            else:
                steps = [step(file, file) for file in files]
                frame.steps.append(Group(steps, conditional=len(files) > 1))
            if len(files) != 1:
                self.doubt(frame, OS_ERROR)
                return UNKNOWN
        return Record()

    def import_function(self, name: str, arguments: list[object], keywords: dict[str, object], frame: Frame) -> object:
        """Model a standard function that has to do with imports, or return `NotImplemented`."""
        first, second, third = [*arguments, None, None, None][:3]
        match name:
            case "importlib.import_module" | "__import__" | "importlib.__import__":
                return self._import_named(name, arguments, keywords, frame)
            case "importlib.util.find_spec" | "pkgutil.find_loader" | "importlib.find_loader":
                module = self._named(first, second, frame)
                return _as_record(module.name, module.spec) if module else UNKNOWN
            case "imp.find_module" if isinstance(first, str) and isinstance(second, tuple):
                spec = self.modules.finder.search(first, [each for each in second if isinstance(each, str)])
                if spec.kind == "absent":
                    self.fail(NOT_FOUND, frame)
                return (Record(), spec.path, UNKNOWN)
            case "importlib.machinery.FileFinder" if isinstance(first, str):
                return Record({"find_spec": Method(first, "find_spec")})
            case "find_spec" if isinstance(first, str) and isinstance(second, str):
                return _as_record(second, self.modules.finder.search(second, [first]))
            case "open" if isinstance(first, str) and second in (None, "r", "rb") and self.stdlib.covers(first):
                if not self.path.tree.is_file(first):
                    self.fail(OS_ERROR, frame)
                return Record({"name": first})
            case "json.load" if isinstance(first, Record) and isinstance(file := first.names.get("name"), str):
                data = self.stdlib.read_json(file)
                self.files_read += data is not UNKNOWN
                return data
            case "imp.load_module" | "imp.load_dynamic":
                return self._import_file(first, third if name == "imp.load_module" else second, frame)
            case "importlib.util.spec_from_file_location" if isinstance(second, str):
                return Record({"name": first, "origin": second, "loader": Record()})
            case "importlib.util.module_from_spec" if isinstance(first, Record):
                # This is the call that opens an extension. Source runs later, if at all: it may be a lazy module.
                origin = first.names.get("origin")
                if isinstance(origin, str) and not origin.endswith(".py"):
                    return self._import_file(first.names.get("name"), origin, frame)
                return UNKNOWN
            case "sys.setdlopenflags":
                flags = first if isinstance(first, int) else RTLD_NOW
                frame.steps.append(Scope(bool(flags & RTLD_GLOBAL), flags & (RTLD_LAZY | RTLD_NOW) == RTLD_LAZY))
                return None
            case "sys.path.insert" | "sys.path.append" | "sys.path.extend" | "site.addsitedir":
                added = second if name == "sys.path.insert" else first
                folders = self.modules.added_folders.setdefault(frame.module.top, [])
                folders += sorted(posixpath.normpath(each) for each in hints(added) if each.startswith("/"))
                if not is_plain(added):
                    folders.append("")
                return None
            case "hasattr" | "getattr" if isinstance(second, str):
                present = self._has(first, second)
                if name == "hasattr":
                    return UNKNOWN if present is None else present
                return third if present is False and len(arguments) > 2 else self.attribute(first, second, frame)
        return NotImplemented

    def _has(self, owner: object, name: str) -> bool | None:
        if isinstance(owner, (Module, Record)) and name in owner.names:
            return True
        if isinstance(owner, Symbol) and owner.name in ("sys", "os", "builtins"):
            if name.endswith("dlopenflags") or name.startswith("RTLD_"):
                return self.path.interpreter.platform != "win32"
            if name in ("add_dll_directory", "getwindowsversion"):
                return self.path.interpreter.platform == "win32"
            # Markers such as `sys.frozen` are set by a host program, and a plain interpreter has none.
            marker = name in ("frozen", "pypy_version_info") or not name.islower()
            if marker and not any(hasattr(module, name) for module in (sys, os, builtins)):
                return False
        return None

    def _named(self, name: object, package: object, frame: Frame) -> Module | None:
        if not isinstance(name, str) or name.count(".") > MAX_PARTS:
            return None
        if level := len(name) - len(name.lstrip(".")):
            if not isinstance(package, str):
                return None
            name = f"{package.rsplit('.', level - 1)[0]}.{name[level:]}".rstrip(".")
        return self.modules.find(name, frame.module) if all(name.split(".")) else None

    def _import_named(
        self, function: str, arguments: list[object], keywords: dict[str, object], frame: Frame
    ) -> object:
        by_module = function == "importlib.import_module"
        order = ("name", "package") if by_module else ("name", "globals", "locals", "fromlist", "level")
        given = dict(zip(order, arguments, strict=False)) | keywords
        name, level, wanted = given.get("name"), given.get("level"), given.get("fromlist")
        here = frame.module
        if isinstance(name, str) and isinstance(level, int) and 0 < level < MAX_PARTS:
            module = self.locate(name, level, frame)
        else:
            module = self._named(name, given.get("package"), frame)
        if not module:
            self._import_guess(hints(name), frame)
            return UNKNOWN
        if module is here and here.spec.folders and "sys.modules" in self.modules.text(here.spec.path):
            module = self._native_twin(here) or module
        value = self.take(module, frame)
        if isinstance(wanted, tuple):
            for each in wanted:
                if isinstance(each, str) and self.modules.finder.search(each, module.spec.folders).kind != "absent":
                    self._from(module, each, frame)
        return value if by_module or wanted or not module.parent else unknown_from()

    def _import_guess(self, fragments: frozenset[str], frame: Frame) -> None:
        """A computed name that leads to per-CPU builds beside the importer picks one of them."""
        self.doubt(frame)
        here = frame.module
        package = here if here.spec.folders else here.parent
        if not package or not package.spec.folders:
            return
        wanted = {variant_key(text.rpartition(".")[2].rstrip("_")) for text in fragments}
        for name in self.modules.finder.extensions(package.spec.folders[0]):
            if variant_key(name) in wanted:
                step = Import(self.modules.load(f"{package.name}.{name}"), here.spec.path, frame.offset)
                frame.steps.append(Group([step], conditional=True))

    def _native_twin(self, package: Module) -> Module | None:
        """A package that takes itself out of `sys.modules` and imports its own name gets the extension inside it."""
        folder = package.spec.folders[0]
        inner = [f"{folder}/{name}" for name in sorted(self.path.tree.entries(folder)) if name.startswith("python")]
        spec = self.modules.finder.search(package.name.rpartition(".")[2], [folder, *inner])
        return self.modules.at(package.name, spec) if spec.kind in ("extension", "foreign") else None

    def _import_file(self, name: object, file: object, frame: Frame) -> object:
        if not isinstance(name, str) or not isinstance(file, str) or not self.path.tree.is_file(file):
            return UNKNOWN
        return self.take(self.modules.at(name, Spec("source" if file.endswith(".py") else "extension", file)), frame)


def _as_record(name: str, spec: Spec) -> object:
    if spec.kind in ("absent", "foreign"):
        return None
    if spec.kind in ("opaque", "stdlib"):
        return UNKNOWN
    return Record({"name": name, "origin": spec.path or None, "submodule_search_locations": spec.folders or None})
