"""How close a library comes to a symbol that it does not define."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from willrun._binary.image import Image
from willrun._binary.reader import decode
from willrun._binary.store import NativeFile
from willrun._binary.symbols import Bindings
from willrun._loader.near.names import bare_name, c_prefix, is_mangled, parse, readable, sort_key, without_string_abi
from willrun._model.errors import UnreadableError
from willrun._model.faults import MissingSymbol, Nearness, Provider

_CLOSEST_FIRST: tuple[Nearness, ...] = ("string-abi", "parameters", "member", "namespace")
_MAX_COMPARED = 64


class NearMatch(NamedTuple):
    """How close one library comes to a missing symbol, and what it defines instead."""

    nearness: Nearness
    instead: str | None
    weight: tuple[int, ...]
    """Tells apart libraries that are equally near: the greatest is the likeliest supplier."""


class Exports:
    """The names that a library defines, ordered so that relatives are neighbours."""

    def __init__(self, names: Iterable[bytes]) -> None:
        self._names = sorted(names, key=sort_key)

    def _range(self, prefix: bytes) -> range:
        return range(*(bisect_left(self._names, key, key=sort_key) for key in (prefix, prefix + b"\xff")))

    def _around(self, prefix: bytes, symbol: bytes) -> list[bytes]:
        """The names with a prefix, or of very many those that are most like the symbol."""
        span, middle = self._range(prefix), bisect_left(self._names, sort_key(symbol), key=sort_key)
        middle = min(max(middle, span.start), span.stop)
        return self._names[max(span.start, middle - _MAX_COMPARED) : min(span.stop, middle + _MAX_COMPARED)]

    def has(self, symbol: bytes) -> bool:
        return symbol in self._around(sort_key(symbol), symbol)

    def near(self, symbol: bytes) -> NearMatch | None:
        """How close these exports come to a symbol, or None if they have nothing like it."""
        name, mangled = parse(symbol), is_mangled(symbol)
        if not name.parts:
            return None
        family = len(self._range(name.root))
        if family and (overload := self._overload(symbol, b"".join(name.parts), family)):
            return overload
        if not mangled:
            prefix = c_prefix(symbol)
            family = len(self._range(prefix)) if prefix else 0
            return NearMatch("namespace", None, (family,)) if family else None
        if len(name.parts) == 1 and not name.templated and self.has(plain := name.root.lstrip(b"0123456789")):
            return NearMatch("parameters", decode(plain), (0,))
        if not family or name.standard:
            return None
        parent = b"".join(name.parts[:-1])
        is_method = name.parts[-1] in (b"C", b"D") or symbol.startswith(b"_ZNK")
        if parent and self._range(parent) and (is_method or self._is_class(parent)):
            return NearMatch("member", None, (family,))
        depth = max(count for count in range(1, len(name.parts) + 1) if self._range(b"".join(name.parts[:count])))
        return NearMatch("member" if depth == len(name.parts) else "namespace", None, (depth, family))

    def _overload(self, symbol: bytes, prefix: bytes, family: int) -> NearMatch | None:
        wanted = readable(symbol)
        neutral, bare = without_string_abi(wanted), bare_name(wanted)
        others = [text for text in map(readable, self._around(prefix, symbol)) if text != wanted]
        for text in others:
            if without_string_abi(text) == neutral:
                return NearMatch("string-abi", text, (family,))
        if parse(symbol).standard:
            return None
        alike = [(_likeness(neutral, without_string_abi(text)), text) for text in others if bare_name(text) == bare]
        return NearMatch("parameters", max(alike)[1], (family,)) if alike else None

    def _is_class(self, prefix: bytes) -> bool:
        """A mangled name does not tell a class from a namespace, but only a class has these."""
        if any(self._range(prefix + special) for special in (b"C1", b"C2", b"D1", b"D2")):
            return True
        return self.has(b"_ZTV" + prefix) or self.has(b"_ZTVN" + prefix + b"E")


def _likeness(one: str, other: str) -> int:
    """How many characters the two share at their starts and at their ends."""
    sides = (zip(one, other, strict=False), zip(reversed(one), reversed(other), strict=False))
    return sum(next((at for at, (a, b) in enumerate(side) if a != b), len(one)) for side in sides)


def exports_of(image: Image) -> Exports:
    """The sorted exports of an ELF library."""
    return Exports(Bindings(image).exported())


def search_words(symbols: Iterable[bytes]) -> set[bytes]:
    """The words to search libraries for. One that has none of them cannot come near any of the symbols."""
    words = set()
    for symbol in symbols:
        name = parse(symbol)
        if not is_mangled(symbol):
            words.add(c_prefix(symbol) or symbol)
        elif not name.standard:
            words.add(name.root if len(name.parts) > 1 else name.root.lstrip(b"0123456789"))
    return words - {b""}


def exports_if_related(file: NativeFile, words: set[bytes]) -> Exports | None:
    """A library's exports, or None if no name has one of the words, which saves sorting them."""
    try:
        return file.fact(exports_of) if words and file.fact(Bindings).mentions(words) else None
    except UnreadableError:
        return None


def explain(symbol: bytes, libraries: Sequence[tuple[Provider, Exports]]) -> MissingSymbol:
    """A missing symbol, with the library that comes closest to it."""
    found = [(near, provider) for provider, exports in libraries if (near := exports.near(symbol))]
    if not found:
        return MissingSymbol(symbol=decode(symbol), readable=readable(symbol))
    near, provider = max(found, key=lambda pair: (-_CLOSEST_FIRST.index(pair[0].nearness), pair[0].weight))
    return MissingSymbol(
        symbol=decode(symbol), readable=readable(symbol), nearness=near.nearness, supplier=provider, near=near.instead
    )
