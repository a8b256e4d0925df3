"""A binary's functions, decoded on demand."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import starmap

from willrun._binary.image import Code
from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import ASKS_CPU, Decoder, Flow, Instruction, Scan

_STUB = 16


class Program:
    """A file's code together with the decoder for it. Scans and call targets are cached."""

    def __init__(self, code: Code, decoder: Decoder) -> None:
        self.code = code
        self.decoder = decoder
        self._destinations: dict[tuple[int, bool], int | str | None] = {}
        self._scans: dict[int, Scan] = {}
        self._long_function_bytes = 0

    @cached_property
    def size(self) -> int:
        return sum(end - start for start, end in self.code.spans)

    def body(self, address: int, limit: int = thresholds.MAX_FUNCTION) -> bytes:
        """The code from an address to the end of its function."""
        if extent := self.code.extent(address):
            length = min(extent[1] - address, limit)
            if length > thresholds.LONG_FUNCTION:
                self._long_function_bytes += length
                if self._long_function_bytes > thresholds.OVERLAP_ALLOWANCE + thresholds.MAX_PASSES * self.size:
                    length = thresholds.OVERLAPPING_HEAD
            return self.code.read(address, length)
        if not self.code.is_code(address):
            return b""
        # Start-up code and hand-written assembly have no unwind record: they end where no branch leads further.
        count = self.code.function_count()
        following = bisect_left(range(count), address + 1, key=self.code.function)
        room = self.code.function(following) - address if following < count else limit
        data = self.code.read(address, min(limit, room, thresholds.MAX_UNLISTED_FUNCTION))
        furthest = address
        for instruction in self.decoder.instructions(data, address):
            end = instruction.address + instruction.size
            if instruction.flow is Flow.BRANCH and instruction.target:
                furthest = max(furthest, instruction.target)
            elif instruction.flow >= Flow.JUMP and end > furthest:
                return data[: end - address]
        return data

    def scan(self, address: int) -> Scan:
        """A whole function with its calls."""
        if address not in self._scans:
            self._scans[address] = self.decoder.scan(self.body(address), address, calls=True)
        return self._scans[address]

    def scan_head(self, address: int) -> Scan:
        """Scan the start of a function, without its calls."""
        return self.decoder.scan(self.body(address, thresholds.FUNCTION_HEAD), address)

    def instructions(self, address: int) -> list[Instruction]:
        return self.decoder.instructions(self.body(address), address)

    def text(self, start: int, end: int) -> list[str]:
        return self.decoder.text(self.code.read(start, end - start), start)

    def destination(self, target: int, through_pointer: bool) -> int | str | None:
        """The function or import that a call reaches, seen through linkage stubs."""
        key = (target, through_pointer)
        if key not in self._destinations:
            slot = target if through_pointer else self.decoder.stub(self.code.read(target, _STUB), target)
            found = target if slot is None else self.code.pointer(slot)
            self._destinations[key] = None if isinstance(found, int) and not self.code.is_code(found) else found
        return self._destinations[key]

    def is_stubs(self, address: int) -> bool:
        """Whether a function is really the linker's table of stubs, which has an unwind record too."""
        body = self.body(address, 2 * _STUB)
        return any(self.decoder.stub(body[at:], address + at) is not None for at in (0, _STUB))

    def asks_cpu(self, address: int, depth: int = thresholds.WRAPPER_DEPTH) -> bool:
        """Whether a function asks what the CPU has, itself or as a thin wrapper around one that does."""
        body = self.body(address, thresholds.MAX_QUERY_HEAD)
        if self.decoder.cpu_queries.search(body) and self.scan(address).features & ASKS_CPU:
            return True
        thin = depth > 0 and len(body) <= thresholds.MAX_WRAPPER
        return thin and any(self.asks_cpu(callee, depth - 1) for callee in self.callees(address))

    def called(self, address: int) -> Iterator[int | str | None]:
        """The destination of each call that a function makes."""
        return starmap(self.destination, self.scan(address).calls)

    def callees(self, address: int) -> Iterator[int]:
        """The functions of this file that a function calls."""
        return (found for found in self.called(address) if isinstance(found, int))

    def calls_import(self, address: int, *prefixes: str) -> bool:
        return any(isinstance(name, str) and name.startswith(prefixes) for name in self.called(address))
