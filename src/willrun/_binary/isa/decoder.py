"""The interface between the analysis and a disassembler."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple


class Flow(IntEnum):
    """Where control goes after an instruction."""

    NEXT = 0
    CALL = 1
    BRANCH = 2
    JUMP = 3
    RETURN = 4
    TRAP = 5


class Instruction(NamedTuple):
    """One decoded instruction."""

    address: int
    size: int
    flow: Flow
    features: int
    """A mask over `Decoder.features`, with the marks below."""
    target: int | None = None
    """Where a call, jump or branch leads, if the instruction says."""
    through_pointer: bool = False
    """Whether `target` is the address of a pointer to the destination."""


class Scan(NamedTuple):
    """What a quick pass over a function shows."""

    features: int
    instructions: int
    vector: int
    """How many of the instructions are vector or floating-point ones."""
    calls: tuple[tuple[int, bool], ...] = ()
    """`target` and `through_pointer` of each call, and of each jump that leaves the function."""


class BranchContext(NamedTuple):
    """What surrounds a conditional branch, as far as it helps to tell whether the branch tests the CPU."""

    callee: str | None
    """The import that its block calls last."""
    loops: bool
    """Whether it begins or ends a loop."""
    skips_loop: bool
    """Whether it is the first branch of a function, just before a loop: `if (n > 0) do ... while (--n)`."""
    uses_python: bool
    """Whether its function calls Python, so that the globals it tests are likely to be Python objects."""


# Marks share the mask with features, whose bits start above them.
ASKS_CPU = 1
"""The instruction asks the CPU what it has."""
OLD_VECTOR = 2
"""A vector instruction in the baseline's encoding."""
NEW_VECTOR = 4
"""A vector instruction in a later encoding, which a compiler uses for all vector code once it may."""
SELF_GUARDED = 8
"""The mark that replaces `Decoder.self_guarded` where the function has a fallback for the instruction."""
VECTOR = OLD_VECTOR | NEW_VECTOR
MARKS = ASKS_CPU | VECTOR | SELF_GUARDED
FIRST_FEATURE_BIT = 4

RETURNS_STATUS = re.compile(r"_?Py(?!.*(?:IsTrue|Compare|_As|HasAttr|Contains|_Not))|__cxa_(?:guard_acquire|atexit)")
"""Imports whose result says "it worked", and nothing about the machine or the user's choice of kernels."""
MAY_CHOOSE_KERNEL = re.compile(r"(?:secure_)?getenv|getauxval|dlopen|dlsym|strstr|.*(?:cpu|simd|avx)", re.IGNORECASE)
"""Imports whose result may choose between kernels."""

Lead = Callable[[bytes], Iterator[int]]
"""A quick byte search that gives the offsets in code at which a feature may be used."""


class Decoder(ABC):
    """A disassembler for one architecture, with what the analysis must know about that architecture's features."""

    features: Sequence[str]
    cpu_queries: re.Pattern[bytes]
    """Bytes of the instructions that ask the CPU what it has."""
    encoding: int
    """The mask of the feature that `NEW_VECTOR` instructions all need."""
    self_guarded = 0
    """The mask of the feature that compilers dispatch by themselves."""
    tiers: Sequence[int]
    """Masks of the features that libraries dispatch between, newest first. All but the last imply `encoding`."""
    variant_words: re.Pattern[str]
    """The parts of a function's name that mark it as one of several versions for different CPUs, in lower case."""
    feature_imports: re.Pattern[str]
    """Imports through which another library answers what the CPU has."""

    def names(self, mask: int) -> list[str]:
        """The features in a mask."""
        return [name for bit, name in enumerate(self.features, FIRST_FEATURE_BIT) if mask >> bit & 1]

    def mask(self, feature: str) -> int:
        return 1 << FIRST_FEATURE_BIT + self.features.index(feature)

    @abstractmethod
    def leads(self, wanted: int) -> Sequence[Lead]:
        """Quick searches, one of which finds code that uses a wanted feature. They may find other code too."""

    @abstractmethod
    def instructions(self, code: bytes, address: int) -> list[Instruction]:
        """Decode from start to end. Invalid bytes end the list with a trap, as what follows may be data."""

    @abstractmethod
    def text(self, code: bytes, address: int) -> list[str]:
        """Disassemble for people."""

    @abstractmethod
    def is_ordinary_test(self, block: Sequence[str], context: BranchContext) -> bool:
        """Whether the branch that ends a block cannot be a test of CPU features."""

    @abstractmethod
    def reads_flags(self, text: Sequence[str]) -> bool:
        """Whether a function might consult a record of CPU features."""

    @abstractmethod
    def stub(self, code: bytes, address: int) -> int | None:
        """If the code only jumps through a pointer, as the linker's stubs do, the address of that pointer."""

    @abstractmethod
    def addresses(self, code: bytes, address: int) -> list[int]:
        """The addresses that code takes or reads."""

    def prologues(self, code: bytes, address: int) -> Iterable[int]:
        """The addresses at which functions seem to start, for a file that does not list them."""
        return ()

    def may_use(self, code: bytes, wanted: int) -> bool:
        """False where a look that is far cheaper than `scan` shows that a function has none of these features."""
        return True

    def only_guards_itself(self, code: bytes) -> bool:
        """Whether a function asks about the CPU only on behalf of `SELF_GUARDED` instructions."""
        return False

    def scan(self, code: bytes, address: int, calls: bool = False) -> Scan:
        """Summarize a function. Its calls are listed only on request, since that is slower."""
        instructions = self.instructions(code, address)
        features = vector = 0
        targets = []
        for _, _, flow, mask, target, through_pointer in instructions:
            features |= mask
            vector += bool(mask & VECTOR)
            if calls and target is not None and (flow is Flow.CALL or not 0 <= target - address < len(code)):
                targets.append((target, through_pointer))
        return Scan(features, len(instructions), vector, tuple(dict.fromkeys(targets)))
