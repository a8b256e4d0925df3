"""Which file a call of `ctypes.CDLL` or its kin opens."""

import posixpath
import re

from willrun._imports.steps import Module
from willrun._knowledge.variants import are_variants, variant_key
from willrun._target.base import ImportPath

_NATIVE = re.compile(r"\.(?:so(?:\.\d+)*|dylib|dll|pyd)$")
_SUFFIXES = {"linux": ".so", "darwin": ".dylib", "win32": ".dll"}


def stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


class Libraries:
    def __init__(self, path: ImportPath) -> None:
        self._tree = path.tree
        self._suffix = _SUFFIXES.get(path.interpreter.platform, ".so")
        self._files: dict[Module, list[str]] = {}

    def of(self, package: Module) -> list[str]:
        """List the native files in a package's folders."""
        if package not in self._files:
            self._files[package] = [
                file
                for folder in package.spec.folders
                for file in self._tree.walk(folder, lambda inner: not inner.endswith(("/__pycache__", "/include")))
                if _NATIVE.search(file)
            ]
        return self._files[package]

    def guess(self, module: Module, hints: frozenset[str]) -> list[str]:
        """Match the strings that went into a computed path against the native files of the package."""
        package = module
        while package.parent and package.parent.spec.kind != "namespace":
            package = package.parent
        files = self.of(package)
        names = {
            posixpath.basename(hint) for hint in hints if hint != module.spec.path and hint not in package.spec.folders
        }
        found = [file for file in files if posixpath.basename(file) in names]
        stems = {stem(name).removeprefix("lib") for name in names} - {""}
        found = found or [file for file in files if stem(file).removeprefix("lib") in stems]
        # The rest of the name may be computed, as in f"libname_cuda{version}.so".
        wanted = {variant_key(re.sub(r"_(?:cuda|rocm|cu)?$", "", name)) for name in stems}
        builds = [file for file in files if variant_key(stem(file)).removeprefix("lib") in wanted]
        if are_variants(builds):
            found = builds
        found = [file for file in found if self._suffix in posixpath.basename(file)] or found
        return list({self._tree.resolve(file): file for file in reversed(found)}.values())[::-1]
