"""Tells from disassembled text whether a branch might be a test of the CPU."""

import re
from collections.abc import Sequence
from typing import Literal

from willrun._binary.isa.decoder import MAY_CHOOSE_KERNEL, RETURNS_STATUS, BranchContext

_SETS_FLAGS = re.compile(r"(?:f?c?cmpe?|c?cmn|tst|ands|bics|adds|subs|negs|blr?|while\w+) ")
_COMPARISON = re.compile(r"(?:cmp|cmn|(?:adds|subs) \w+,) (\w+), (#?)")
_ON_REGISTER = re.compile(r"cbn?z (\w+),|tbn?z (\w+), #(?:0x1f|0x3f|31|63),")
_TAKES_BITS = re.compile(r"(?:and|bic|[us]bfx|[al]sr|mvn|cs\w+|mrs)s?$")
_WRITE = re.compile(r"(?!st|cmp|cmn|tst|ccm)(\w+) [wx](\d+), \[?(\w*)")
# Unoptimized, GCC runs a file's static constructors under `if (initialize == 1 && priority == 0xffff)`.
_CONSTRUCTOR_TEST = re.compile(
    r"str w0, (\[sp[^]]*\])\nstr w1, \[sp[^]]*\]\nldr w0, \1\ncmp w0, #1\nb\.ne |"
    r"\Aldr w1, \[sp[^]]*\]\nmov w0, #0xffff\ncmp w1, w0\nb\.ne "
)


def is_ordinary_test(block: Sequence[str], context: BranchContext) -> bool:
    """Whether a branch tests a pointer, size or error code. CPU tests look at bits, small integers and global flags."""
    if not block or (context.callee is not None and MAY_CHOOSE_KERNEL.match(context.callee)):
        return False
    if _CONSTRUCTOR_TEST.search("\n".join(block)):
        return True
    branch, at = block[-1], len(block) - 1
    if tested := _ON_REGISTER.match(branch):
        register, constant = tested[1] or tested[2], True
    elif branch.startswith("b."):
        at = max((n for n, line in enumerate(block) if _SETS_FLAGS.match(line)), default=at)
        if block[at].startswith(("fcmp", "while")):
            return True
        if not (compared := _COMPARISON.match(block[at])):
            return False
        register, constant = compared[1], bool(compared[2])
    else:
        return False
    origin = _origin(register[1:], block[:at])
    if origin == "bits":
        return False
    if context.loops and not constant:
        return True
    if context.skips_loop and origin is None and branch.startswith(("b.le ", "b.gt ")):
        return True
    if origin == "call" and (branch.startswith("tb") or RETURNS_STATUS.match(context.callee or "")):
        return True
    return register.startswith("x") and (origin != "global" or context.uses_python)


def _origin(register: str, lines: Sequence[str]) -> Literal["call", "global", "bits"] | None:
    """Where the value of a register, given by number, comes from, as far as the lines before its use tell."""
    through_memory = False
    for line in reversed(lines):
        if line.startswith(("bl ", "blr ")) and register == "0":
            return None if through_memory else "call"
        write = _WRITE.match(line)
        if not write or write[2] != register:
            continue
        if write[1] in ("adrp", "adr"):
            return "global"
        if _TAKES_BITS.match(write[1]):
            return None if through_memory else "bits"
        if not write[1].startswith(("ld", "mov", "add", "sxt", "uxt")):
            break
        register, through_memory = write[3][1:], through_memory or write[1].startswith("ld")
    return None


def reads_flags(text: Sequence[str]) -> bool:
    """Whether a function calls anything, tests bits or reads a global, and so might consult CPU feature flags."""
    return any(line.startswith(("adr", "bl", "tb", "tst ", "mrs ")) for line in text)
