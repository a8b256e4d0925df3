"""The PE reader."""

from willrun._binary.image import Code, Image, Section
from willrun._binary.pe.file import PeFile
from willrun._binary.reader import Reader
from willrun._model.needs import Linkage


class PeImage(Image):
    """A Windows program or DLL."""

    def __init__(self, reader: Reader) -> None:
        self.file = PeFile(reader)
        super().__init__(reader, self.file.header)

    def linkage(self) -> Linkage:
        return Linkage(needed=tuple(dict.fromkeys(name for name, _, _ in self.file.libraries)))

    def is_extension(self) -> bool:
        return bool(self.file.module_entries())

    def sections(self) -> list[Section]:
        return list(self.file.memory.all)

    def code(self) -> Code | None:
        from willrun._binary.pe.code import PeCode

        return PeCode(self.file) if self.header.bits == 64 else None
