"""Reads a Mach-O or PE file by virtual address."""

from collections.abc import Sequence

from willrun._binary.image import Section
from willrun._binary.reader import Reader


class AddressMap:
    """A file's sections, as they lie in memory."""

    def __init__(self, reader: Reader, sections: Sequence[Section]) -> None:
        self._reader = reader
        self.all = sections

    def at(self, address: int) -> Section | None:
        for section in self.all:
            if 0 <= address - section.address < section.size:
                return section
        return None

    def read(self, address: int, length: int) -> bytes:
        """Read a range, up to the end of its section."""
        section = self.at(address)
        if section is None:
            return b""
        inside = address - section.address
        return self._reader.at_most(section.offset + inside, min(length, section.size - inside))

    def offset(self, address: int, what: str) -> int:
        section = self.at(address)
        if section is None:
            raise self._reader.damaged(f"its {what} lies outside its sections")
        return address - section.address + section.offset
