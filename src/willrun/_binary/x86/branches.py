"""Tells from disassembled text whether a branch might be a test of the CPU."""

import re
from collections.abc import Sequence
from typing import Literal

from willrun._binary.isa.decoder import MAY_CHOOSE_KERNEL, RETURNS_STATUS, BranchContext

_WIDE = r"(?:r[a-d]x|r[sd]i|r[bs]p|r\d\d?|qword ptr \[[^]]*\])"
_SETS_FLAGS = re.compile(r"(?:lock )?(cmp|test|and|or|xor|add|sub|inc|dec|neg|bt|sh[lr]|sar|v?u?comis[sd]|call)\b")
_TAKES_BITS = re.compile(r"(?:andn?|not|bt|shr|sar|bextr|set\w+|cmov\w+|cpuid|xgetbv)\b")
_POINTER_TEST = re.compile(rf"test ({_WIDE}), \1$|(?:cmp|sub|add) {_WIDE}, |(?:inc|dec) {_WIDE}$|v?u?comis[sd] ")
_AGAINST_CONSTANT = re.compile(r"test (\w+), \1$|(?:cmp|add) ([^,]+), -?\d\w*$|inc (\w+)$")
_TWO_VARIABLES = re.compile(r"cmp [^,]+, [a-z]")
_WRITE = re.compile(r"(?!cmp |test |push )(\w+) ([^,]+), (.+)")
_REGISTER = re.compile(r"[er]?([a-d])[xl]|[er]?([sd]i|[bs]p)l?|r(\d+)[dwb]?")
_BASE = re.compile(r"\[(\w+)")
_READS_FLAGS = re.compile(
    r"^(?:(?:bt|call|cpuid)\b|(?!lea |v|prefetch)\w+ .*\[rip |test \w+ ptr |"
    r"lea (\w+), .*\[rip .*\n(?:mov\w* e\w+, |cmp )\w+ ptr \[\1(?: \+ \d\w*)?\])",
    re.MULTILINE,
)
# Unoptimized, GCC runs a file's static constructors under `if (initialize == 1 && priority == 0xffff)`.
_CONSTRUCTOR_TEST = re.compile(
    r"mov (dword ptr \[rbp[^]]*\]), edi\nmov dword ptr \[rbp[^]]*\], esi\ncmp \1, 1\njne |"
    r"\Acmp dword ptr \[rbp[^]]*\], 0xffff\njne "
)


def is_ordinary_test(block: Sequence[str], context: BranchContext) -> bool:
    """Whether a branch tests a pointer, size or error code. CPU tests look at bits, small integers and global flags."""
    before = [at for at, line in enumerate(block[:-1]) if _SETS_FLAGS.match(line) or _TAKES_BITS.match(line)]
    while before and block[before[-1]].startswith(("set", "cmov")):
        before.pop()
    if not before or (context.callee is not None and MAY_CHOOSE_KERNEL.match(context.callee)):
        return False
    test = block[before[-1]]
    if len(before) > 1 and _TAKES_BITS.match(block[before[-2]]):
        return False
    if _CONSTRUCTOR_TEST.search("\n".join(block)) or (context.loops and _TWO_VARIABLES.match(test)):
        return True
    tested = _AGAINST_CONSTANT.match(test)
    origin = _origin(tested[1] or tested[2] or tested[3], block[: before[-1]]) if tested else None
    if context.skips_loop and origin is None and tested and block[-1].startswith(("jle ", "jg ")):
        return True
    if origin == "call":
        if context.callee is not None and RETURNS_STATUS.match(context.callee):
            return True
        if test.startswith("test e") and block[-1].startswith(("js ", "jns ")):
            return True
    return bool(_POINTER_TEST.match(test)) and (origin != "global" or context.uses_python)


def _origin(operand: str, lines: Sequence[str]) -> Literal["call", "global"] | None:
    """Where a value comes from, as far as the lines before its use tell."""
    through_memory = False
    for line in (*reversed(lines), ""):
        if "[rip" in operand:
            return "global"
        base = _BASE.search(operand)
        if base and base[1] not in ("rbp", "rsp"):
            if through_memory:
                break
            operand, through_memory = base[1], True
        if line.startswith("call") and _storage(operand) == "a":
            return None if through_memory else "call"
        if (write := _WRITE.match(line)) and _storage(write[2]) == _storage(operand):
            if not write[1].startswith(("mov", "lea")):
                break
            operand = write[3]
    return None


def _storage(operand: str) -> str:
    """One name for all widths of a register."""
    register = _REGISTER.fullmatch(operand)
    return register[1] or register[2] or register[3] if register else operand


def reads_flags(text: Sequence[str]) -> bool:
    """Whether a function calls anything, tests bits or reads a global, and so might consult CPU feature flags."""
    return bool(_READS_FLAGS.search("\n".join(text)))
