"""The standard library's functions that import, raise, or change how later imports go.

A statement is evaluated only if it may call a function that one of the sets below names.
"""

import posixpath

from willrun._imports.expressions import Evaluator
from willrun._imports.finder import Spec
from willrun._imports.frames import Frame
from willrun._imports.importing import Importer
from willrun._imports.libraries import Libraries
from willrun._imports.modules import Modules
from willrun._imports.stdlib import RTLD_GLOBAL, RTLD_LAZY, RTLD_NOW
from willrun._imports.steps import DlopenFlags, Errors
from willrun._imports.values import UNKNOWN, Method, Names, Record, hints, is_plain, unknown_from
from willrun._target.base import ImportPath

LIBRARY_OPENERS = {"CDLL", "PyDLL", "WinDLL", "OleDLL", "LoadLibrary", "dlopen", "load_library", "load_op_library"}
_IMPORTERS = {"import_module", "__import__", "load_module", "load_dynamic", "module_from_spec"}
LOADING_FUNCTIONS = LIBRARY_OPENERS | _IMPORTERS | {"setdlopenflags", "addsitedir", "find_library"}
PATH_CHANGES = {"sys.path.insert", "sys.path.append", "sys.path.extend"}
EXITS = {"sys.exit", "exit", "quit", "os._exit", "os.abort"}


class Effects:
    """Models the calls that need the frame or the modules, and passes all others on to `Stdlib`."""

    def __init__(
        self, path: ImportPath, modules: Modules, evaluator: Evaluator, importer: Importer, libraries: Libraries
    ) -> None:
        self._libraries = libraries
        self._tree = path.tree
        self._modules = modules
        self._evaluator = evaluator
        self._stdlib = evaluator.stdlib
        self._importer = importer

    def call(self, name: str, arguments: list[object], keywords: Names, frame: Frame) -> object:
        """Call a function by its full name."""
        first, second, third = [*arguments, None, None, None][:3]
        match name:
            case "importlib.import_module":
                given = dict(zip(("name", "package"), arguments, strict=False)) | keywords
                return self._importer.import_by_name(given, frame, returns_top=False)
            case "__import__" | "importlib.__import__":
                given = (
                    dict(zip(("name", "globals", "locals", "fromlist", "level"), arguments, strict=False)) | keywords
                )
                return self._importer.import_by_name(given, frame, returns_top=not given.get("fromlist"))
            case "importlib.util.find_spec" | "pkgutil.find_loader" | "importlib.find_loader":
                module = self._importer.find_by_name(first, second, frame)
                return _spec_object(module.name, module.spec) if module else UNKNOWN
            case "imp.find_module" if isinstance(first, str) and isinstance(second, tuple):
                spec = self._modules.finder.search(first, [each for each in second if isinstance(each, str)])
                if spec.kind == "absent":
                    frame.fail(Errors.NOT_FOUND)
                return (Record({}), spec.path, UNKNOWN)
            case "importlib.machinery.FileFinder" if isinstance(first, str):
                return Record({"find_spec": Method(first, "find_spec")})
            case "open" if isinstance(first, str) and second in (None, "r", "rb") and self._stdlib.covers(first):
                if not self._tree.is_file(first):
                    frame.fail(Errors.OS_ERROR)
                return Record({"name": first})
            case "json.load" if isinstance(first, Record) and isinstance(file := first.names.get("name"), str):
                return self._stdlib.read_json(file)
            case "imp.load_module" | "imp.load_dynamic":
                return self._importer.import_file(first, third if name == "imp.load_module" else second, frame)
            case "importlib.util.spec_from_file_location" if isinstance(second, str):
                return Record({"name": first, "origin": second, "loader": Record({})})
            case "importlib.util.module_from_spec" if isinstance(first, Record):
                # This is the call that opens an extension. Source runs later, if at all: it may be a lazy module.
                origin = first.names.get("origin")
                if isinstance(origin, str) and not origin.endswith(".py"):
                    return self._importer.import_file(first.names.get("name"), origin, frame)
                return UNKNOWN
            case "ctypes.util.find_library":
                return self._libraries.find_library(first, frame)
            case "sys.setdlopenflags":
                flags = first if isinstance(first, int) else RTLD_NOW
                frame.steps.append(DlopenFlags(bool(flags & RTLD_GLOBAL), flags & (RTLD_LAZY | RTLD_NOW) == RTLD_LAZY))
                return None
            case _ if name in PATH_CHANGES or name == "site.addsitedir":
                added = second if name == "sys.path.insert" else first
                folders = self._modules.added_folders.setdefault(frame.module.top, [])
                folders += sorted(posixpath.normpath(each) for each in hints(added) if each.startswith("/"))
                if not is_plain(added):
                    folders.append("")
                return None
            case "hasattr" if isinstance(second, str):
                return self._stdlib.has_attribute(first, second)
            case "getattr" if isinstance(second, str):
                if len(arguments) > 2 and self._stdlib.has_attribute(first, second) is False:
                    return third
                return self._evaluator.attribute(first, second, frame)
            case _ if name in EXITS:
                frame.fail_for_library(Errors.OTHER)
        return self._stdlib.call(name, arguments, keywords)

    def call_method(self, owner: object, name: str, arguments: list[object], keywords: Names, frame: Frame) -> object:
        """Call a method of a string or a container. A `FileFinder` is represented by its folder."""
        match name, owner, arguments:
            case "find_spec", str(folder), [str(module), *_]:
                return _spec_object(module, self._modules.finder.search(module, [folder]))
            case "find_spec", _, _:
                return unknown_from(*arguments)
        if owner is self._stdlib.constants["sys.path"] and f"sys.path.{name}" in PATH_CHANGES:
            return self.call(f"sys.path.{name}", arguments, keywords, frame)
        return self._stdlib.call_method(owner, name, arguments, keywords)


def _spec_object(name: str, spec: Spec) -> object:
    """Return what `find_spec` would."""
    if spec.kind in ("absent", "foreign"):
        return None
    if spec.kind in ("opaque", "stdlib"):
        return UNKNOWN
    return Record({"name": name, "origin": spec.path or None, "submodule_search_locations": spec.folders or None})
