"""Which file a call of `ctypes.CDLL` or its kin opens."""

import posixpath
import re

from willrun._imports.frames import Frame
from willrun._imports.stdlib import is_library_in_working_folder
from willrun._imports.steps import Errors, Group, Module, Open
from willrun._imports.values import NO_LIBRARY, UNKNOWN, Record, hints, unknown_from
from willrun._knowledge.import_quirks import VITAL_LIBRARIES
from willrun._knowledge.variants import are_variants, variant_key
from willrun._model.loads import LibraryFinder
from willrun._target.base import ImportPath

_NATIVE = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$")
_SUFFIXES = {"linux": ".so", "darwin": ".dylib", "win32": ".dll"}


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


class Libraries:
    """Records the libraries that code opens."""

    def __init__(self, path: ImportPath, finder: LibraryFinder | None) -> None:
        self._finder = finder
        self.vital: dict[str, Module] = {}
        """The files of `VITAL_LIBRARIES` that have been opened, and the package that needs each."""
        self._tree = path.tree
        self._extension_suffixes = path.interpreter.suffixes
        self._suffix = _SUFFIXES.get(path.interpreter.platform, ".so")
        self._files: dict[Module, list[str]] = {}

    def find_library(self, stem: object, frame: Frame) -> object:
        """Return what `ctypes.util.find_library` would."""
        found = self._finder.find_library(stem) if self._finder and isinstance(stem, str) else False
        if found is None:
            frame.run.missed_libraries.append(f"lib{stem}.so*")
        else:
            frame.run.missed_libraries.clear()
        return unknown_from(stem) if found is False else found

    def open(self, target: object, frame: Frame, *, is_global: bool, searches: bool = False) -> object:
        """Open a library by path, by name, or by a guess if `target` is unknown, and return its handle.

        cffi `searches`: it gives a name that the loader does not find to `find_library`.
        """
        here = frame.module
        if self._finder and isinstance(target, str) and "/" not in target and self._finder.lacks(target):
            frame.run.missed_libraries.append(target)
            target = self.find_library(target, frame) if searches else None
            if target is None:
                frame.fail_for_library(Errors.OS_ERROR)
                return UNKNOWN
        if isinstance(target, str) and frame.catching and is_library_in_working_folder(target):
            frame.fail_for_library(Errors.OS_ERROR)
            return UNKNOWN
        if target is None and frame.run.missed_libraries:
            # This opens the program itself, so the failure comes when a function is taken from the handle.
            frame.run.eager = True
            return NO_LIBRARY
        frame.run.missed_libraries.clear()

        def step(file: str | None, name: str, variants: tuple[str, ...] = ()) -> Open:
            if file and _stem(file) in VITAL_LIBRARIES.get(here.top.name, ()):
                self.vital[file] = here.top
            return Open(file, name, here.spec.path, frame.offset, is_global, variants)

        if isinstance(target, str) and target.startswith("/"):
            file = posixpath.normpath(target)
            present = self._tree.is_file(file)
            frame.steps.append(step(file if present else None, str(target)))
            if not present:
                frame.fail(Errors.OS_ERROR)
        elif isinstance(target, str) and target:
            frame.steps.append(step(None, str(target)))
            frame.may_fail(Errors.OS_ERROR)
        elif target is not None:
            files = self._guess(here, hints(target))
            if are_variants(files):
                frame.steps.extend(step(file, file, tuple(files)) for file in files)
            else:
                frame.steps.append(Group([step(file, file) for file in files], conditional=len(files) > 1))
            if len(files) != 1:
                frame.may_fail(Errors.OS_ERROR)
                return UNKNOWN
        return Record({})

    def find_like_numpy(self, name: str, place: str) -> str | None:
        """Find a library as NumPy's `load_library` does: by a name without suffix, and a folder or a file in it."""
        folder = place if self._tree.is_dir(place) else posixpath.dirname(place)
        files = [f"{folder}/{name}{suffix}" for suffix in ("", *self._extension_suffixes, ".so")]
        return next(filter(self._tree.is_file, files), None)

    def native_files(self, package: Module) -> list[str]:
        """List the native files in a package's folders."""
        if package not in self._files:
            self._files[package] = [
                file
                for folder in package.spec.folders
                for file in self._tree.walk(folder, lambda inner: not inner.endswith(("/__pycache__", "/include")))
                if _NATIVE.search(file)
            ]
        return self._files[package]

    def _guess(self, module: Module, fragments: frozenset[str]) -> list[str]:
        """Match the strings that went into a computed path against the native files of the package."""
        package = module
        while package.parent and package.parent.spec.kind != "namespace":
            package = package.parent
        files = self.native_files(package)
        names = set(map(posixpath.basename, fragments - {module.spec.path, *package.spec.folders}))
        found = [file for file in files if posixpath.basename(file) in names]
        stems = {_stem(name).removeprefix("lib") for name in names} - {""}
        found = found or [file for file in files if _stem(file).removeprefix("lib") in stems]
        # The rest of the name may be computed, as in f"libname_cuda{version}.so".
        wanted = {variant_key(re.sub(r"_(?:cuda|rocm|cu)?$", "", name)) for name in stems}
        builds = [file for file in files if variant_key(_stem(file)).removeprefix("lib") in wanted]
        if are_variants(builds):
            found = builds
        found = [file for file in found if self._suffix in posixpath.basename(file)] or found
        first_of_each = {self._tree.resolve(file): file for file in reversed(found)}
        return list(reversed(first_of_each.values()))
