"""What a linker would leave undefined, given objects, archives and libraries in any order.

A build tree does not say which objects make which program, so a symbol counts as defined if anything defines it.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from willrun._binary.archive import Unit, indexed_names
from willrun._binary.elf.hashes import gnu_hash
from willrun._binary.reader import decode
from willrun._binary.store import NativeFile
from willrun._binary.symbols import Bindings
from willrun._loader.near.exports import Exports, explain, exports_if_related, search_words
from willrun._loader.near.names import c_prefix, is_mangled, parse
from willrun._loader.near.scope import is_runtime
from willrun._loader.process import Process
from willrun._loader.search import Search
from willrun._model.errors import UnreadableError
from willrun._model.faults import MissingSymbol, Provider, UndefinedSymbol, is_python_symbol

_RUNTIME = ("libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1")
# What the linker, start-up files and static parts of the runtime define: reserved names, and a few others.
_TOOLCHAIN = re.compile(rb"_(?!Z).*|main|etext|edata|end|atexit|at_quick_exit|pthread_atfork|[lf]?stat(?:at)?(?:64)?")
_LINKABLE = re.compile(r"lib.+\.(?:a|so(?:\.[\d.]+)?)")
_LOCAL_FOLDERS = ("/usr/local/lib", "/usr/local/lib64", "/usr/local/cuda/lib64")
_MAX_EXPLAINED = 2000
_MAX_SEARCH_WORDS = 12


class Link:
    """One modelled link of the objects, archives and libraries in a build tree."""

    def __init__(self, search: Search, arch: str, units: Sequence[Unit], given: Sequence[NativeFile]) -> None:
        """`given` holds the archives, libraries and programs that were named or found in the tree."""
        self._search, self._arch, self._given = search, arch, given
        self._objects = [unit for unit in units if unit.member is None]
        self._members = [unit for unit in units if unit.member is not None]
        self._archives = [file for file in given if file.header.kind == "archive"]

    def undefined(self) -> list[UndefinedSymbol]:
        """The symbols that the link leaves undefined, each with its users and its likeliest source."""
        users = self._unresolved()
        installed = self._find_installed(users)
        libraries = self._exports(
            [file for file in self._libraries if not is_runtime(_name(file))], search_words(users)
        )
        libraries += self._exports(self._archives, set())
        found = {}
        for number, name in enumerate(users):
            symbol = explain(name, libraries if number < _MAX_EXPLAINED else ())
            if copy := installed.get(name):
                # Another release of a library that was given is no remedy: the two would meet in one program.
                other_release = next((file for file in self._libraries if _stem(file) == _stem(copy)), None)
                if other_release is None:
                    symbol = MissingSymbol(symbol=symbol.symbol, readable=symbol.readable)
                supplier = self._provider(other_release) if other_release else None
                symbol = replace(symbol, nearness="elsewhere", copy=self._provider(copy), supplier=supplier)
            found[name] = symbol
        sure = {name for name, symbol in found.items() if self._is_sure(name, symbol, users[name])}
        unexplained = [name for name, symbol in found.items() if not symbol.supplier and not symbol.copy]
        if unexplained:
            common = Counter(word for name in unexplained for word in search_words([name])).most_common(
                _MAX_SEARCH_WORDS
            )
            shared = [file for file in self._installed if file.header.kind == "library"]
            others = self._exports(shared, {word for word, _ in common}) if common else []
            for name in unexplained[:_MAX_EXPLAINED]:
                if (symbol := explain(name, others)).nearness != "namespace":
                    found[name] = symbol
        return [
            UndefinedSymbol(
                symbol=symbol,
                users=tuple((self._search.ref(unit.path), unit.member) for unit in users[name]),
                sure=name in sure,
            )
            for name, symbol in found.items()
        ]

    def _unresolved(self) -> dict[bytes, list[Unit]]:
        """Each symbol that nothing defines, with the objects that use it. Archives alone are their own roots."""
        queue = list(self._objects or self._members)
        seen = {name for unit in queue for name in unit.defined}
        member_defining = {name: unit for unit in reversed(self._members) for name in unit.defined}
        users: dict[bytes, list[Unit]] = {}
        for unit in queue:
            for name in unit.needed:
                if name in users:
                    users[name].append(unit)
                elif name not in seen:
                    seen.add(name)
                    if _TOOLCHAIN.fullmatch(name) or is_python_symbol(decode(name)) or _definer(self._libraries, name):
                        continue
                    if name in member_defining:
                        queue.append(member_defining[name])
                        seen |= member_defining[name].defined
                    elif not _definer(self._archives, name):
                        users[name] = [unit]
        return users

    @cached_property
    def _libraries(self) -> list[NativeFile]:
        """The shared libraries that were given, all that they and the tree's programs need, and the runtime."""
        linked = [file for file in self._given if file.header.kind != "archive" and self._arch in file.header.archs]
        files = [file for file in linked if file.header.kind == "library"]
        for name in (*(file.path for file in linked), *_RUNTIME):
            scope = Process(self._search).open(name).scope
            files += [member.file for member in scope if member.file and member.file.header.kind == "library"]
        return [file for file in dict.fromkeys(files) if self._arch in file.header.archs]

    @cached_property
    def _installed(self) -> list[NativeFile]:
        """What a `-l` could add: the neighbours of what was given, and the system's libraries."""
        search, used = self._search, {*self._given, *self._libraries}
        folders = [posixpath.dirname(file.path) for file in self._given]
        for variable in ("LIBRARY_PATH", "LD_LIBRARY_PATH"):
            folders += [search.expand(entry, None) for entry in search.variables.get(variable, "").split(":") if entry]
        if not search.described and self._arch == search.platform.arch:
            folders += [*_LOCAL_FOLDERS, *search.platform.default_folders]
            folders += [posixpath.dirname(path) for paths in search.platform.cache.values() for path in paths]
        paths = [
            f"{folder}/{name}"
            for folder in dict.fromkeys(map(search.tree.resolve, folders))
            for name in sorted(search.tree.entries(folder), key=lambda name: (name.endswith(".a"), name))
            if _LINKABLE.fullmatch(name)
        ]
        files = (file for file in dict.fromkeys(map(search.store.find, paths)) if file and file not in used)
        return [file for file in files if file.header.kind == "archive" or self._arch in file.header.archs]

    def _find_installed(self, names: Iterable[bytes]) -> dict[bytes, NativeFile]:
        left = {name: gnu_hash(name) for name in names}
        found: dict[bytes, NativeFile] = {}
        if not left:
            return found
        for file in self._installed:
            for name in list(_defined(file, left)):
                found[name] = file
                del left[name]
            if not left:
                break
        return found

    def _provider(self, file: NativeFile) -> Provider:
        """A provider that is named after the real file, since that name has the full version."""
        path = self._search.tree.resolve(file.path)
        return Provider(name=posixpath.basename(path), ref=self._search.ref(path))

    def _exports(self, files: Sequence[NativeFile], words: set[bytes]) -> list[tuple[Provider, Exports]]:
        found = []
        for file in files:
            if file.header.kind == "archive":
                exports: Exports | None = Exports(n for u in self._members if u.path == file.path for n in u.defined)
            else:
                exports = exports_if_related(file, words)
            if exports:
                found.append((self._provider(file), exports))
        return found

    def _is_sure(self, name: bytes, symbol: MissingSymbol, users: Sequence[Unit]) -> bool:
        """Whether no library that was left out, and no source that is yet to be compiled, is likely to define it."""
        supplier, parts = symbol.supplier, parse(name)
        if supplier is None or supplier.ref is None:
            return False
        if symbol.nearness in ("string-abi", "elsewhere"):
            return True
        user_paths = (self._search.tree.resolve(user.path) for user in users)
        if parts.templated or parts.operator or supplier.ref.path in user_paths:
            return False
        if symbol.nearness != "namespace":
            return True
        word = parts.root.lstrip(b"0123456789") if is_mangled(name) else c_prefix(name).strip(b"_")
        named_after_it = decode(word).lower() in supplier.name.lower().removeprefix("lib").partition(".")[0]
        return named_after_it and ".so" in supplier.name and self._own.near(name) is None

    @cached_property
    def _own(self) -> Exports:
        return Exports(name for unit in self._objects for name in unit.defined)


def _name(file: NativeFile) -> str:
    return file.linkage.soname or posixpath.basename(file.path)


def _stem(file: NativeFile) -> str:
    return _name(file).partition(".so")[0].removesuffix(".a")


def _defined(file: NativeFile, hashes: dict[bytes, int]) -> Iterator[bytes]:
    try:
        if file.header.kind == "archive":
            yield from hashes.keys() & file.fact(indexed_names)
        else:
            bindings = file.fact(Bindings)
            yield from (name for name, hashed in hashes.items() if bindings.defines(name, hashed, default_only=True))
    except UnreadableError:
        return


def _definer(files: Sequence[NativeFile], name: bytes) -> NativeFile | None:
    hashes = {name: gnu_hash(name)}
    return next((file for file in files if any(_defined(file, hashes))), None)
