"""Binds the symbols of freshly loaded files, as relocation does, and reports those that nothing defines."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from willrun._binary.elf.dynamic import Version
from willrun._binary.elf.hashes import gnu_hash
from willrun._binary.reader import decode
from willrun._binary.store import NativeFile
from willrun._binary.symbols import Bindings, Reference, has_version_table
from willrun._loader.link_map import LinkMap, Opening
from willrun._loader.near.scope import SymbolExplainer, defines, is_runtime
from willrun._loader.platform import GLIBC_PARTS
from willrun._loader.search import Loaded, Search
from willrun._model.errors import UnreadableError
from willrun._model.faults import Fault, MissingLibrary, MissingSymbols, is_python_symbol

_FIRST_TO_ACCEPT_UNVERSIONED = (2, 41)
_Resolved = tuple[set[NativeFile], list[Reference]]
"""Libraries that define a file's symbols, and the references that were left over."""


@dataclass
class _Cache:
    """Results of binding. An answer holds in any scope that has the same defining files, whichever comes first."""

    resolved: dict[NativeFile, _Resolved] = field(default_factory=dict)
    faults: dict[tuple[object, ...], list[Fault]] = field(default_factory=dict)


_CACHES: WeakKeyDictionary[Search, _Cache] = WeakKeyDictionary()


def unbound(process: LinkMap, opening: Opening) -> list[Fault]:
    """A fault for each newly loaded file that has symbols which nothing in scope defines."""
    search = process.search
    if not opening.fresh or (opening is process.startup and process.program is None):
        return []
    binder = _Binder(process, opening)
    faults: list[Fault] = []
    for member in opening.fresh:
        if member.file is None or member.ref is None or search.is_replaced(member.ref):
            continue
        try:
            faults += binder.faults(member, member.file)
        except UnreadableError as error:
            faults.append(search.unreadable(error.path, error))
    return faults


def bind_ahead(process: LinkMap, opening: Opening) -> None:
    """Find the definitions that `unbound` will ask for, in this process or in another with the same libraries."""
    binder = _Binder(process, opening)
    for member in opening.fresh:
        if member.file is not None:
            with suppress(UnreadableError):
                binder.unresolved(member.file)


class _Binder:
    """Looks symbols up in the scope of one opening."""

    def __init__(self, process: LinkMap, opening: Opening) -> None:
        self._process, self._opening, self._search = process, opening, process.search
        self._cache = _CACHES.setdefault(process.search, _Cache())
        self._scope = list(dict.fromkeys([*process.global_scope, *opening.scope]))
        self._files = dict.fromkeys(member.file for member in self._scope if member.file)
        self._stored_key = "bindings", self._search.musl

    def faults(self, member: Loaded, file: NativeFile) -> list[Fault]:
        left, aborting = self.unresolved(file), self._unversioned(member, file)
        if not left and not aborting:
            return []
        key = (member.ref, self._opening is self._process.startup, self._opening.lazy, *self._files)
        if key not in self._cache.faults:
            left = [each for each in left if not self._is_ignored(member, each) and not self._definer(file, each)]
            self._cache.faults[key] = self._describe(member, file, list(dict.fromkeys(left + aborting)))
        return self._cache.faults[key]

    def unresolved(self, file: NativeFile) -> list[Reference]:
        """References of a file that may find no definition in this scope. All the others do."""
        known = self._cache.resolved.get(file)
        if known is None or not known[0] <= self._files.keys():
            known = self._cache.resolved[file] = self._stored(file) or self._resolve(file)
        return known[1]

    def _stored(self, file: NativeFile) -> _Resolved | None:
        """The answer of an earlier run, if the files that defined the symbols then are in this scope."""
        versions, left = file.stored.get(self._stored_key, (None, []))
        if versions is None or not versions <= self._by_version.keys():
            return None
        return {self._by_version[version] for version in versions}, left

    @cached_property
    def _by_version(self) -> dict[object, NativeFile]:
        return {file.version: file for file in self._files if file.version is not None}

    def _resolve(self, file: NativeFile) -> _Resolved:
        bindings: Bindings = file.fact(Bindings)
        used: set[NativeFile] = set()
        wanted = bindings.wanted()
        for version, names in wanted.items():
            self._remove_defined(names, version, used)
        left = bindings.references(wanted) if any(wanted.values()) else []
        for copy in bindings.copies():
            if definer := self._definer(file, copy):
                used.add(definer)
            else:
                left.append(copy)
        file.stored[self._stored_key] = {each.version for each in used}, left
        return used, left

    def _remove_defined(self, names: set[bytes], version: Version | None, used: set[NativeFile]) -> None:
        """Remove the names that the scope defines, and add to `used` files that do. Likely ones are asked first."""
        musl = self._search.musl
        key = (version.name if version and not musl else None, musl)
        named = self._process.named(version.library) if version and version.library else None
        first = [named.file] if named and named.file and named.file in self._files else []
        for files in (first, self._files):
            for cached in (True, False):
                for file in files:
                    bindings: Bindings = file.fact(Bindings)
                    found = names & bindings.supplied[key] if cached else bindings.supply(names, *key)
                    if found:
                        used.add(file)
                        names.difference_update(found)
                        if not names:
                            return

    def _definer(self, user: NativeFile, reference: Reference) -> NativeFile | None:
        hashed, musl = gnu_hash(reference.name), self._search.musl
        others = (file for file in self._files if not (reference.copied and file is user))
        return next((file for file in others if defines(file, reference, hashed, musl=musl)), None)

    def _supplies(self, library: NativeFile, user: NativeFile) -> bool:
        """Whether a library defines any symbol that a file uses."""
        musl, own = self._search.musl, user.fact(Bindings)
        return any(
            library.fact(Bindings).supply(names, version.name if version and not musl else None, musl)
            for version, names in own.wanted().items()
        ) or any(defines(library, copy, gnu_hash(copy.name), musl=musl) for copy in own.copies())

    def _is_ignored(self, member: Loaded, reference: Reference) -> bool:
        """Whether a symbol is taken on trust, or another fault already accounts for it."""
        search, version = self._search, reference.version
        if self._process.program is None and is_python_symbol(decode(reference.name)):
            return True
        if version is None or version.library is None or search.musl:
            return False
        if search.replaced_glibc and (version.name.startswith("GLIBC_") or GLIBC_PARTS.fullmatch(version.library)):
            return True
        named = self._process.provider_of(version.library, member)
        return named is None or bool(named.versions and version.name not in named.versions and not version.weak)

    def _unversioned(self, member: Loaded, file: NativeFile) -> list[Reference]:
        """Versioned references that bind to the library named for them, though it has no versions. glibc aborts."""
        if self._search.musl or self._search.glibc >= _FIRST_TO_ACCEPT_UNVERSIONED:
            return []
        without_versions = {
            name: need.file
            for name, _ in file.linkage.version_needs
            if (need := member.needs.get(name)) and need.file and not need.file.fact(has_version_table)
        }
        if not without_versions:
            return []
        found, bindings = [], file.fact(Bindings)
        for reference in (*bindings.references(), *bindings.copies()):
            named = without_versions.get((reference.version and reference.version.library) or "")
            if named and self._definer(file, reference) is named:
                found.append(reference)
        return found

    def _absent(self) -> set[str]:
        names = {member.name for member in self._scope if member.file is None}
        for member in self._scope:
            if member.file:
                names.update(name for name in member.file.linkage.needed if name not in member.needs)
        if self._process.program is None and not self._search.platform.present:
            names.add("libc.so.6")
        return names

    def _describe(self, member: Loaded, file: NativeFile, left: list[Reference]) -> list[Fault]:
        process, root = self._process, self._opening.root
        if not left:
            return []
        needs = (need.file for need in member.needs.values() if need.file and not is_runtime(need.name))
        bound = {library for library in needs if self._supplies(library, file)}
        symbols = SymbolExplainer(process, member, self._scope, self._absent()).explain(left, bound)
        if not symbols or member.ref is None:
            return []
        starting = self._opening is process.startup
        bind_now = file.linkage.bind_now or self._search.variables.get("LD_BIND_NOW")
        eager = not self._opening.lazy or self._search.musl or bind_now
        at_once = {decode(reference.name) for reference in left if not reference.deferrable}
        return [
            MissingSymbols(
                file=member.ref,
                symbols=tuple(symbols),
                glibc_build=any(GLIBC_PARTS.fullmatch(name) for name in file.linkage.needed),
                lazy=not eager and not any(symbol.symbol in at_once for symbol in symbols),
                preceded=any(isinstance(fault, MissingLibrary) for fault in self._opening.faults),
                plain_library=not starting and not (root and root.file and root.file.is_extension),
            )
        ]
