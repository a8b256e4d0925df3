"""The ELF reader. Like the loader, it needs only program headers; section headers add names where they exist."""

from collections.abc import Iterator
from functools import cached_property

from willrun._binary.elf.dynamic import Version, read_linkage, read_versions
from willrun._binary.elf.file import ElfFile
from willrun._binary.elf.symbols import DynamicSymbols
from willrun._binary.image import Code, Image, Section
from willrun._binary.reader import Budget, Reader
from willrun._model.needs import Linkage


class ElfImage(Image):
    """An ELF file, with its dynamic symbols and their versions."""

    def __init__(self, reader: Reader) -> None:
        self.file = ElfFile(reader)
        super().__init__(reader, self.file.header)

    def linkage(self) -> Linkage:
        return self._linkage

    @cached_property
    def _linkage(self) -> Linkage:
        return read_linkage(self.file, self.versions.values())

    @cached_property
    def versions(self) -> dict[int, Version]:
        return read_versions(self.file)

    @cached_property
    def symbols(self) -> DynamicSymbols:
        return DynamicSymbols(self.file)

    def imported_names(self) -> Iterator[bytes]:
        return Budget(self.reader, "symbol names").take_all(map(self.symbols.name, self.symbols.undefined))

    def is_extension(self) -> bool:
        return bool(self.symbols.module_entries())

    def sections(self) -> list[Section]:
        return [Section(s.name, s.address, s.size, s.offset, s.executable) for s in self.file.sections if s.in_file]

    def code(self) -> Code | None:
        from willrun._binary.elf.code import ElfCode

        return ElfCode(self.file) if self.header.kind in ("library", "program") and self.header.bits == 64 else None
