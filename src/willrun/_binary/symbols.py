"""What a linked ELF file asks the loader to bind, and what it offers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import NamedTuple

from willrun._binary.elf import ElfImage
from willrun._binary.elf.dynamic import Version
from willrun._binary.elf.hashes import gnu_hash
from willrun._binary.elf.relocations import Relocations
from willrun._binary.elf.symbols import STB_LOCAL, STB_WEAK
from willrun._binary.image import Image, lasting

_HIDDEN, _INDEX = 0x8000, 0x7FFF
_OLDEST_VERSION = 2


class Reference(NamedTuple):
    """A symbol that a file needs another to define."""

    name: bytes
    version: Version | None = None
    deferrable: bool = False
    """Only calls use it, so lazy binding can put it off."""
    copied: bool = False
    """A program holds its own copy of this variable, and a library must supply the first value."""


@lasting
def has_version_table(image: Image) -> bool:
    """Whether a file needs or defines any symbol version."""
    return isinstance(image, ElfImage) and bool(image.versions)


class Bindings:
    """A file's dynamic symbols as the loader matches them. Get it with `file.fact(Bindings)`."""

    def __init__(self, image: Image) -> None:
        if not isinstance(image, ElfImage):
            raise image.reader.damaged("it is not an ELF file")
        self._image, self._file, self._table = image, image.file, image.symbols
        self.supplied: defaultdict[tuple[str | None, bool], set[bytes]] = defaultdict(set)
        """The names that `supply` has found here, by its other two arguments."""

    def _strong_undefined(self) -> list[int]:
        infos = self._table.infos
        return [index for index in self._table.undefined if infos[index] >> 4 not in (STB_LOCAL, STB_WEAK)]

    def _version_of(self, index: int) -> Version | None:
        indexes = self._table.version_indexes
        return self._image.versions.get(indexes[index] & _INDEX) if indexes else None

    def wanted(self) -> dict[Version | None, set[bytes]]:
        """The names that the file leaves undefined, by version. Far cheaper than `references`, which are among them."""
        found: defaultdict[int, set[bytes]] = defaultdict(set)
        rows, indexes = self._strong_undefined(), self._table.version_indexes
        for row, name in zip(rows, self._table.names(rows), strict=True):
            found[indexes[row] & _INDEX if indexes else -1].add(name)
        wanted: defaultdict[Version | None, set[bytes]] = defaultdict(set)
        for index, names in found.items():
            wanted[self._image.versions.get(index)] |= names
        return wanted

    def references(self, among: Mapping[Version | None, set[bytes]] | None = None) -> list[Reference]:
        """The symbols without which relocation fails: not weak ones, and not those that no relocation uses."""
        table, relocations = self._table, Relocations(self._file)
        rows = self._strong_undefined()
        named = zip(rows, table.names(rows), map(self._version_of, rows), strict=True)
        chosen = [row for row in named if among is None or row[1] in among.get(row[2], ())]
        data, calls = relocations.data_symbols, relocations.call_symbols
        return [Reference(name, version, at not in data) for at, name, version in chosen if at in data or at in calls]

    def copies(self) -> list[Reference]:
        """The variables whose first value a program takes from a library."""
        table = self._table
        copied = Relocations(self._file).copied_symbols() if self._file.header.kind == "program" else ()
        rows = sorted(row for row in copied if row < table.count and table.is_strong(row))
        return [Reference(table.name(row), self._version_of(row), copied=True) for row in rows]

    def supply(self, names: Iterable[bytes], version: str | None, default_only: bool) -> list[bytes]:
        """Those of the names that the file defines."""
        candidates = self._table.may_define(names)
        found = [name for name in candidates if self.defines(name, gnu_hash(name), version, default_only=default_only)]
        if found:
            self.supplied[version, default_only].update(found)
        return found

    def defines(self, name: bytes, hashed: int, version: str | None = None, *, default_only: bool = False) -> bool:
        """Whether the file defines a symbol, by glibc's rules. musl and the linker match `default_only` versions."""
        table = self._table
        for index in table.lookup(name, hashed):
            if table.infos[index] >> 4 == STB_LOCAL:
                continue
            entry = table.version_indexes[index] if table.version_indexes else 1
            if version is None:
                # A file from before the library had versions gets the oldest one, even if that is hidden.
                if not entry & _HIDDEN or (entry & _INDEX <= _OLDEST_VERSION and not default_only):
                    return True
            elif defined := self._image.versions.get(entry & _INDEX):
                if defined.name == version:
                    return True
            elif not entry & _HIDDEN:
                return True
        return False

    def versions_of(self, name: bytes) -> list[str]:
        return [version.name for version in map(self._version_of, self._table.lookup(name)) if version]

    def mentions(self, words: set[bytes]) -> set[bytes]:
        """Those of the words that occur in some name. Far cheaper than listing the names."""
        strings = self._table.strings()
        return {word for word in words if word in strings}

    def exported(self) -> list[bytes]:
        table = self._table
        return table.names(list(compress(range(table.count), table.sections)))
