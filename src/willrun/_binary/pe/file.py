"""A PE file's headers and tables, by Microsoft's "PE Format". Addresses are relative to the image's base."""

from bisect import bisect_left
from functools import cached_property
from itertools import count
from typing import Literal

from willrun._binary.image import MAX_LIBRARIES, AddressMap, Section, entry_names
from willrun._binary.magic import PE, PE_ARCHS
from willrun._binary.reader import Budget, Reader, decode
from willrun._model.needs import Header

EXPORTS, IMPORTS, EXCEPTIONS, DEBUG, TLS, MANAGED = 0, 1, 3, 6, 9, 14
_MAX_SECTIONS, _MAX_EXPORTS = 256, 1 << 16
_IS_LIBRARY, _EXECUTABLE = 0x2000, 0x20000000


class PeFile:
    """A PE file whose headers and list of sections have been read and checked."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._known_names: dict[int, str] = {}
        self._names = Budget(reader, "names")
        (start,) = reader.unpack("I", 0x3C, "DOS header")
        signature, cpu, sections, optional_size, flags, magic = reader.unpack("4sHH12xHHH", start, "PE header")
        if signature != PE or magic not in (0x10B, 0x20B) or sections > _MAX_SECTIONS:
            raise reader.damaged("it is not a library or program")
        wide = magic == 0x20B
        self.entry, self.base = reader.unpack("16xI4xQ" if wide else "16xI8xI", start + 24, "PE header")
        first = start + 24 + (112 if wide else 96)
        (directories,) = reader.unpack("I", first - 4, "PE header")
        self._directories = reader.rows("II", first, min(directories, 16), "PE header")
        regions = []
        rows = reader.rows("8sIIII12xI", start + 24 + optional_size, sections, "list of sections")
        for name, size, address, stored, offset, traits in rows:
            size = min(size or stored, stored)
            reader.require(offset if size else 0, size, "code and data")
            regions.append(Section(decode(name.rstrip(b"\0")), address, size, offset, bool(traits & _EXECUTABLE)))
        self.memory = AddressMap(reader, regions)
        # A .NET assembly for any processor is marked as x86, and holds no machine code.
        portable = cpu == 0x14C and self.directory(MANAGED)[0]
        kind: Literal["library", "program"] = "library" if flags & _IS_LIBRARY else "program"
        self.header = Header(
            format="pe",
            kind="other" if portable else kind,
            archs=(PE_ARCHS.get(cpu, "unknown"),),
            os="windows",
            bits=64 if wide else 32,
        )

    def directory(self, index: int) -> tuple[int, int]:
        """The address and size of a data directory, or zeros if it is absent."""
        address, size = self._directories[index] if index < len(self._directories) else (0, 0)
        return address, size

    def name_at(self, address: int, what: str) -> str:
        if address not in self._known_names:
            name = self.reader.string(self.memory.offset(address, what), what)
            self._known_names[address] = decode(self._names.take(name)[:4096])
        return self._known_names[address]

    @cached_property
    def libraries(self) -> list[tuple[str, int, int]]:
        """Each imported DLL, with the addresses of its table of names and its table of pointers."""
        found, start = [], self.directory(IMPORTS)[0]
        if not start:
            return []
        for at in count(start, 20):
            names, name, slots = self.reader.unpack("I8xII", self.memory.offset(at, "import table"), "import table")
            if not name:
                break
            found.append((self.name_at(name, "import table"), names or slots, slots))
            self.reader.limit(len(found), MAX_LIBRARIES, "needed libraries")
        return found

    @cached_property
    def exports(self) -> list[tuple[int, int]]:
        """The address of each exported name, with that of what it names; in the order of the names."""
        start, what = self.directory(EXPORTS)[0], "export table"
        if not start:
            return []
        offset = self.memory.offset(start, what)
        size, named, values_at, names_at, ordinals_at = self.reader.unpack("20x5I", offset, what)

        def column(address: int, code: str, rows: int) -> list[int]:
            length = min(rows, _MAX_EXPORTS) * (4 if code == "I" else 2)
            return list(self.reader.column(self.memory.read(address, length), code))

        values = column(values_at, "I", size)
        pairs = zip(column(names_at, "I", named), column(ordinals_at, "H", named), strict=False)
        return [(name, values[ordinal]) for name, ordinal in pairs if ordinal < len(values)]

    def module_entries(self) -> list[int]:
        found = []
        for wanted in entry_names(self.reader):
            at = bisect_left(self.exports, wanted, key=lambda export: self.name_at(export[0], "export table"))
            if at < len(self.exports) and self.name_at(self.exports[at][0], "export table") == wanted:
                found.append(self.exports[at][1])
        return found
