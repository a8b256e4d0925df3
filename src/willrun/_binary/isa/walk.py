"""Follows calls from given functions, stopping wherever a path might test the CPU."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import MARKS, NEW_VECTOR, VECTOR, Instruction
from willrun._binary.isa.graph import FlowGraph
from willrun._binary.isa.program import Program

_THREAD_FLAGS = ("__libc_single_threaded", "__pthread_key_create", "pthread_cancel")


class Sighting(NamedTuple):
    """An instruction that shows a feature to be used, and the function that holds it."""

    function: int
    instruction: Instruction
    certain: bool
    """Whether every path from the root that does not abort leads through it."""


class Walk:
    """The call graph below some roots. Control flow costs ten scans, so it is built only on paths to a feature."""

    def __init__(self, program: Program, roots: Sequence[int], budget: int, depth: int) -> None:
        """Scan the roots and their callees, nearest first, until `budget` instructions or `depth` calls."""
        self._program = program
        self.contained = 0
        self._callers: dict[int, list[int]] = {root: [] for root in roots}
        self._features: dict[int, int] = {}
        self._unguarded: dict[int, tuple[list[tuple[Instruction, bool]], dict[int, bool]]] = {}
        pending = deque((root, 0) for root in self._callers)
        while pending and budget > 0:
            function, level = pending.popleft()
            scan = program.scan(function)
            self._features[function] = scan.features
            self.contained |= scan.features
            budget -= scan.instructions + thresholds.CALL_COST * (len(scan.calls) + 1)
            if level >= depth:
                continue
            for callee in program.callees(function):
                if callee not in self._callers:
                    pending.append((callee, level + 1))
                self._callers.setdefault(callee, []).append(function)

    def called(self) -> set[int]:
        """The functions that some other scanned function calls."""
        return {function for function, callers in self._callers.items() if set(callers) - {function}}

    def leading_to(self, wanted: int) -> set[int]:
        """The functions from which calls lead to a wanted feature or mark, guarded or not."""
        pending = [function for function, features in self._features.items() if features & wanted]
        leading = set(pending)
        for function in pending:
            fresh = set(self._callers[function]) - leading
            leading |= fresh
            pending += fresh
        return leading

    def sightings(self, roots: Iterable[int], wanted: int) -> dict[int, Sighting]:
        """For the mask of each wanted feature that the roots reach unguarded, the surest instruction that shows it."""
        found: dict[int, Sighting] = {}
        leading = self.leading_to(wanted)
        pending = deque((root, True) for root in roots if root in leading)
        visited: set[int] = set()
        while pending:  # Certain paths go to the front, so a function's first visit is its surest.
            function, certain = pending.popleft()
            if function in visited or function not in leading:
                continue
            visited.add(function)
            instructions, callees = self._unguarded_code(function)
            before = len(found)
            for instruction, always in instructions:
                for feature in bits(instruction.features & wanted):
                    if feature not in found or (certain and always and not found[feature].certain):
                        found[feature] = Sighting(function, instruction, certain and always)
            for callee, always in reversed(callees.items()):
                if certain and always:
                    pending.appendleft((callee, True))
                else:
                    pending.append((callee, False))
            if len(found) > before:
                leading = self.leading_to(wanted & ~sum(found))
        return found

    def _unguarded_code(self, function: int) -> tuple[list[tuple[Instruction, bool]], dict[int, bool]]:
        """A function's unguarded instructions past the baseline, and its unguarded callees."""
        if function not in self._unguarded:
            graph = FlowGraph(self._program, function)
            instructions, callees = [], dict[int, bool]()
            for instruction, always in graph.unguarded():
                if instruction.features & ~MARKS:
                    instructions.append((instruction, always))
                if instruction.target is not None and isinstance(callee := graph.callee(instruction), int):
                    callees[callee] = always or callees.get(callee, False)
            if self._cannot_dispatch(function, graph):
                instructions += [(i, False) for block in graph.blocks for i in block if i.features & ~MARKS]
            elif atomics := self._refcount_atomics(function):
                instructions += [(i, False) for block in graph.blocks for i in block if i.features & atomics]
            self._unguarded[function] = instructions, callees
        return self._unguarded[function]

    def _refcount_atomics(self, function: int) -> int:
        """The mask of atomics that libstdc++ has inlined. The global flag before them tells of threads, not the CPU."""
        program = self._program
        atomics = program.scan(function).features & program.decoder.self_guarded
        taken = program.decoder.addresses(program.body(function), function) if atomics else ()
        return atomics if any(program.code.pointer(address) in _THREAD_FLAGS for address in taken) else 0

    def _cannot_dispatch(self, function: int, graph: FlowGraph) -> bool:
        """Whether its branches cannot be choosing between instruction sets: it is all new code and reads no flags."""
        if self._program.scan(function).features & VECTOR != NEW_VECTOR:
            return False
        last = graph.blocks[-1][-1]
        return not self._program.decoder.reads_flags(self._program.text(function, last.address + last.size))


def bits(mask: int) -> Iterator[int]:
    """Each set bit of a mask, as a mask of its own."""
    while mask:
        lowest = mask & -mask
        yield lowest
        mask ^= lowest
