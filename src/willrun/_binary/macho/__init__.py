"""The Mach-O reader, for thin and universal files."""

from functools import cached_property

from willrun._binary.image import Code, Image, Section
from willrun._binary.macho.file import MachFile
from willrun._binary.reader import Reader
from willrun._model.needs import Linkage


class MachImage(Image):
    """A Mach-O file. Of a universal one, the slice for `arch` is read, and comes first in the header's list."""

    def __init__(self, reader: Reader, arch: str | None = None) -> None:
        self.file = MachFile(reader, arch)
        super().__init__(self.file.reader, self.file.header)

    def linkage(self) -> Linkage:
        return self.file.linkage()

    def sections(self) -> list[Section]:
        # NVIDIA's names for macOS differ from those for Linux by their first characters only.
        return [s._replace(name=s.name.replace("__nv_fatbin", ".nv_fatbin")) for s in self.file.memory.all]

    def is_extension(self) -> bool:
        return self._code is not None and bool(self._code.module_entries())

    def code(self) -> Code | None:
        return self._code

    @cached_property
    def _code(self) -> Code | None:
        from willrun._binary.macho.code import MachCode

        return MachCode(self.file) if self.header.bits == 64 and self.header.kind in ("library", "program") else None
