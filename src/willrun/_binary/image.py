"""The interfaces that the ELF, Mach-O and PE readers implement."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from willrun._binary.reader import Reader
from willrun._model.needs import CpuNeed, Header, Language, Linkage

MAX_INITIALIZERS = 1 << 17
MAX_FUNCTIONS = 1 << 23
MAX_LIBRARIES = 4096
MAX_LOOKS = 1 << 16
"""A file's libraries times its search folders: the loader may look for each in each."""
LASTING: dict[Callable[..., object], str] = {}
"""The functions that `lasting` has marked, with the names under which their results are stored."""
_Read = TypeVar("_Read", bound=Callable[..., object])


class Section(NamedTuple):
    """A named part of a file, with its place in memory and in the file."""

    name: str
    address: int
    size: int
    offset: int
    executable: bool

    @property
    def span(self) -> "Span":
        """Its place in the file."""
        return Span(self.offset, self.offset + self.size)


class Span(NamedTuple):
    """A range of file offsets or addresses."""

    start: int
    end: int


def merged(ranges: Iterable[tuple[int, int]]) -> list[Span]:
    """The same bytes in order and each once, even if a damaged file makes the ranges overlap."""
    spans: list[Span] = []
    for start, end in sorted(ranges):
        if spans and start <= spans[-1].end:
            spans[-1] = Span(spans[-1].start, max(end, spans[-1].end))
        elif start < end:
            spans.append(Span(start, end))
    return spans


class AddressMap:
    """Reads a file by virtual address. `kind` is what messages call its parts."""

    def __init__(self, reader: Reader, sections: Sequence[Section], kind: str = "sections") -> None:
        self._reader, self._kind = reader, kind
        self.all = sections

    def at(self, address: int) -> Section | None:
        for section in self.all:
            if 0 <= address - section.address < section.size:
                return section
        return None

    def read(self, address: int, length: int) -> bytes:
        """Read a range, up to the end of its section and as far as the file holds it."""
        section = self.at(address)
        if section is None:
            return b""
        inside = address - section.address
        return self._reader.at_most(section.offset + inside, min(length, section.size - inside))

    def offset(self, address: int, what: str) -> int:
        section = self.at(address)
        if section is None:
            raise self._reader.damaged(f"its {what} lies outside its {self._kind}")
        return address - section.address + section.offset


class Code(ABC):
    """The machine code of a linked file, by virtual address."""

    lists_leaves = True
    """Whether functions that call nothing are among those that it lists."""

    def __init__(self, memory: AddressMap) -> None:
        self.memory, self.read = memory, memory.read

    @abstractmethod
    def function_count(self) -> int: ...

    @abstractmethod
    def function(self, index: int) -> int:
        """The start of a function, counting in address order."""

    @abstractmethod
    def extent(self, address: int) -> tuple[int, int] | None:
        """The start and end of the function that holds an address."""

    @property
    @abstractmethod
    def spans(self) -> Sequence[tuple[int, int]]:
        """The start and end of each stretch of code."""

    @abstractmethod
    def initializers(self) -> Sequence[int]:
        """The functions that the loader runs; for a program also its entry and `main`."""

    @abstractmethod
    def module_entries(self) -> Sequence[int]:
        """The functions that Python calls to import this file."""

    @abstractmethod
    def interface(self) -> Sequence[int]:
        """Exported functions to which the file itself does not refer."""

    @abstractmethod
    def pointer(self, address: int) -> int | str | None:
        """What a pointer holds once loaded: an address in this file, or the name of an import."""

    @abstractmethod
    def imports(self) -> Iterator[str]: ...

    @abstractmethod
    def names(self, addresses: Collection[int]) -> dict[int, str]:
        """The symbols of those functions that have one."""

    def unversioned_imports(self) -> Iterator[str]:
        """Imports that are unlikely to come from the system's runtime libraries, which give theirs versions."""
        return iter(())

    def symbol_count(self) -> int:
        """How many symbols the loader sees, where that is cheaper to tell than the interface."""
        return 0

    def has_resolvers(self) -> bool:
        """Whether the loader asks the file to pick between versions of a function."""
        return False

    def declared(self) -> frozenset[str]:
        """The CPU features that the file says it needs."""
        return frozenset()

    def functions(self) -> Iterator[int]:
        return map(self.function, range(self.function_count()))

    def language(self) -> Language | None:
        """The language that it is written in, if that has other flags for the CPU than C."""
        return None

    def declared_needs(self) -> tuple[CpuNeed, ...]:
        return tuple(CpuNeed(feature=name, basis="declared", confidence="certain") for name in sorted(self.declared()))

    def is_code(self, address: int) -> bool:
        return bisect_right(self._edges, address) % 2 == 1

    @cached_property
    def _edges(self) -> list[int]:
        """Where code starts and stops, in turn."""
        return [edge for span in merged(self.spans) for edge in span]


def lasting(read: _Read) -> _Read:
    """Mark a function of an image whose results the cache may keep. Its other arguments and result are plain values."""
    LASTING[read] = f"{read.__module__}.{read.__qualname__}"
    return read


def entry_names(reader: Reader) -> tuple[str, ...]:
    """The functions that some Python would call to import a file of this name."""
    stem = reader.blob.path.rpartition("/")[2].partition(".")[0]
    return f"PyInit_{stem}", f"PyModExport_{stem}", f"init{stem}"


def within_limits(reader: Reader, linkage: Linkage) -> Linkage:
    """Return the linkage, or raise UnreadableError if searching for its libraries would take too long."""
    libraries = len(linkage.needed)
    reader.limit(libraries, MAX_LIBRARIES, "needed libraries")
    reader.limit(libraries * len(linkage.rpath + linkage.runpath), MAX_LOOKS, "pairs of library and search folder")
    return linkage


class Image:
    """A native file whose header was understood. A static archive has no subclass: its members are read instead."""

    def __init__(self, reader: Reader, header: Header) -> None:
        self.reader, self.header = reader, header

    def linkage(self) -> Linkage:
        return Linkage()

    def is_extension(self) -> bool:
        """Whether it has the entry point of a Python module."""
        return False

    def sections(self) -> Sequence[Section]:
        return ()

    def code(self) -> Code | None:
        """The file's machine code, or None if it is not linked or its code is not read."""
        return None
