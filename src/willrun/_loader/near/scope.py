"""Searches a process, and the folders around it, for what should have defined a file's missing symbols."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from willrun._binary.elf.hashes import gnu_hash
from willrun._binary.reader import decode
from willrun._binary.store import NativeFile
from willrun._binary.symbols import Bindings, Reference
from willrun._loader.link_map import LinkMap
from willrun._loader.near.exports import Exports, explain, exports_if_related, search_words
from willrun._loader.near.names import is_mangled, parse, readable
from willrun._loader.platform import GLIBC_PARTS, is_system_path
from willrun._loader.search import Loaded
from willrun._model.errors import UnreadableError
from willrun._model.faults import MissingSymbol, Provider, is_python_symbol

_RUNTIME = re.compile(rf"{GLIBC_PARTS.pattern}|lib(?:stdc\+\+|gcc_s|c)\.so.*|libc\.musl-.*|ld-musl-.*")
_MAX_EXPLAINED = 400
_MAX_SIBLINGS = 64


def is_runtime(name: str) -> bool:
    """Whether a library is one that the compiler links by default."""
    return _RUNTIME.fullmatch(name) is not None


def defines(file: NativeFile, reference: Reference, hashed: int, *, musl: bool) -> bool:
    """Whether a file satisfies a reference, whose name has this GNU hash."""
    version = reference.version.name if reference.version and not musl else None
    bindings: Bindings = file.fact(Bindings)
    return bindings.defines(reference.name, hashed, version, default_only=musl)


class SymbolExplainer:
    """Finds the likely supplier of each symbol that one loaded file misses."""

    def __init__(self, process: LinkMap, member: Loaded, scope: Sequence[Loaded], absent: set[str]) -> None:
        """`absent` names the libraries that belong in the scope and whose symbols are not known."""
        self._process, self._search = process, process.search
        self._member, self._scope, self._absent = member, scope, absent

    def explain(self, references: Sequence[Reference], bound: set[NativeFile]) -> list[MissingSymbol]:
        """The references that are surely missing. `bound` holds the libraries that supply the file's other symbols."""
        references = [reference for reference in references if self._can_tell(reference)]
        words = search_words(r.name for r in references[:_MAX_EXPLAINED] if not is_python_symbol(decode(r.name)))
        libraries = [
            (other.provider, exports)
            for other in self._scope
            if other.file and other is not self._member and not is_runtime(other.name)
            if (exports := exports_if_related(other.file, words))
        ]
        # The linker records a library only if a symbol uses it. One that supplies nothing now had the missing ones.
        needs = self._member.needs.values()
        unused = [need for need in needs if need.file and need.file not in bound and not is_runtime(need.name)]
        suspect = unused[0].provider if len(unused) == 1 and not self._absent else None
        found = []
        for number, reference in enumerate(references):
            symbol = self._explain(reference, libraries if number < _MAX_EXPLAINED else ())
            if symbol.supplier is None and symbol.copy is None and not is_python_symbol(symbol.symbol):
                symbol = replace(symbol, supplier=suspect)
            if self._is_sure(reference, symbol):
                found.append(symbol)
        return found

    @cached_property
    def _only_runtime_absent(self) -> bool:
        return all(map(is_runtime, self._absent))

    def _named(self, reference: Reference) -> Loaded | None:
        """The library that a versioned reference was linked against."""
        name = reference.version.library if reference.version else None
        return self._process.provider_of(name, self._member) if name else None

    def _can_tell(self, reference: Reference) -> bool:
        if not self._absent:
            return True
        if is_python_symbol(decode(reference.name)):
            return not any(name.startswith("libpython") for name in self._absent)
        if reference.version and reference.version.library:
            named = self._named(reference)
            return named is not None and named.file is not None and not is_runtime(named.name)
        return is_mangled(reference.name) and not parse(reference.name).standard

    def _is_sure(self, reference: Reference, symbol: MissingSymbol) -> bool:
        if not self._absent or is_python_symbol(symbol.symbol) or reference.version:
            return True
        name = parse(reference.name)
        if self._only_runtime_absent and not name.operator:
            return True
        # Operators and templates are overloaded across libraries, so the absent one may have this very one.
        changed = symbol.nearness == "parameters" and not (name.templated or name.operator)
        return changed or symbol.nearness == "string-abi" or (symbol.copy is not None and symbol.supplier is not None)

    def _explain(self, reference: Reference, libraries: Sequence[tuple[Provider, Exports]]) -> MissingSymbol:
        name, version = reference.name, reference.version.name if reference.version else None
        plain = MissingSymbol(symbol=decode(name), readable=readable(name), version=version)
        if is_python_symbol(plain.symbol):
            return plain
        symbol = replace(explain(name, libraries), version=version)
        named = self._named(reference)
        if named and named.file:
            if symbol.supplier != named.provider:
                symbol = replace(plain, supplier=named.provider)
            bindings = named.file.fact(Bindings)
            if others := bindings.versions_of(name):
                symbol = replace(symbol, nearness="version", near=f"{plain.readable}@{others[-1]}")
            elif bindings.defines(name, gnu_hash(name)):
                symbol = replace(symbol, nearness="version")
        hashed = gnu_hash(name)
        for file, copy, chosen in self._outside:
            if chosen is None and (symbol.near or named):
                break
            try:
                if defines(file, reference, hashed, musl=self._search.musl):
                    return replace(symbol, nearness="elsewhere", copy=copy, supplier=chosen)
            except UnreadableError:
                continue
        return symbol

    @cached_property
    def _outside(self) -> list[tuple[NativeFile, Provider, Provider | None]]:
        """Libraries that are not in scope, each with the one that was taken in its place, if any."""
        search, seen = self._search, {other.file for other in self._scope}
        found = []
        siblings = () if self._absent else self._siblings()
        for path, provider, chosen in (*self._later_copies(), *siblings):
            file = search.store.find(path)
            if file is None or file in seen:
                continue
            seen.add(file)
            if file.header.kind == "library" and search.platform.arch in file.header.archs and not file.is_extension:
                found.append((file, provider, chosen))
        return found

    def _later_copies(self) -> Iterator[tuple[str, Provider, Provider | None]]:
        search = self._search
        wanted = {name: (user, need) for user in (*self._scope, self._member) for name, need in user.needs.items()}
        for name, (user, need) in wanted.items():
            if "/" in name:
                continue
            for look in search.looks(user, self._process.program):
                for path in search.candidates(name, look, user):
                    yield path, Provider(name=name, ref=search.ref(path), look=look), need.provider

    def _siblings(self) -> Iterator[tuple[str, Provider, Provider | None]]:
        search, ref = self._search, self._member.ref
        paths = [other.ref.path for other in self._process.loaded() if other.ref]
        if ref and not is_system_path(ref.path):
            folder = posixpath.dirname(ref.path)
            names = sorted(name for name in search.tree.entries(folder) if ".so" in name)
            paths += (f"{folder}/{name}" for name in names[:_MAX_SIBLINGS])
        for path in paths:
            yield path, Provider(name=posixpath.basename(path), ref=search.ref(path)), None
