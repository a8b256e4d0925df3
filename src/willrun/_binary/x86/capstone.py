"""The Capstone decoder, for hosts where iced-x86 has no wheel."""

import re
from collections.abc import Iterator
from functools import lru_cache

import capstone

from willrun._binary.isa.decoder import Flow, Instruction
from willrun._binary.x86.base import MAX_INSTRUCTION, X86Decoder
from willrun._binary.x86.opcodes import read_opcode

_CHUNK = 4096
_POINTER = re.compile(r"qword ptr \[rip(?: ([-+]) (\w+))?\]$")
_FLOWS = {"call": Flow.CALL, "jmp": Flow.JUMP, "ret": Flow.RETURN, "retf": Flow.RETURN}
_FLOWS |= dict.fromkeys(("ud0", "ud1", "ud2", "int3", "hlt", "(bad)"), Flow.TRAP)
_SHADOW_STACK = re.compile(rb"\xf3[\x48\x49]?\x0f[\x1e\xae][\xc0-\xff]")
_opcode = lru_cache(maxsize=1 << 14)(read_opcode)


class CapstoneDecoder(X86Decoder):
    """Decodes with Capstone, and looks features up in the table of opcodes."""

    def __init__(self) -> None:
        self._engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)

    def _decode(self, code: bytes, address: int) -> Iterator[tuple[int, int, str, str]]:
        """Offset, size, mnemonic and operands, stepping over the newer instructions that Capstone stops at."""
        at = 0
        while at < len(code):
            start = at
            for _, size, mnemonic, operands in self._engine.disasm_lite(code[at : at + _CHUNK], address + at):
                yield at, size, mnemonic, operands
                at += size
            if at == start:
                shadow = _SHADOW_STACK.match(code, at)
                size = shadow.end() - at if shadow else read_opcode(code[at : at + MAX_INSTRUCTION]).size
                if size is None or at + size > len(code):
                    yield at, 1, "(bad)", ""
                    return
                yield at, size, ".byte", ", ".join(f"0x{byte:02x}" for byte in code[at : at + size])
                at += size

    def instructions(self, code: bytes, address: int) -> list[Instruction]:
        found = []
        for at, size, mnemonic, operands in self._decode(code, address):
            word = mnemonic.rpartition(" ")[2]
            flow = _FLOWS.get(word, Flow.BRANCH if word.startswith(("j", "loop")) else Flow.NEXT)
            target, through_pointer = None, False
            if Flow.CALL <= flow <= Flow.JUMP:
                if pointer := _POINTER.match(operands):
                    target = address + at + size + int((pointer[1] or "") + (pointer[2] or "0"), 0)
                    through_pointer = True
                elif operands[:1].isdigit():
                    target = int(operands, 0) or None
            features = 0 if word == "(bad)" else _opcode(code[at : at + size]).features
            found.append(Instruction(address + at, size, flow, features, target, through_pointer))
        return found

    def text(self, code: bytes, address: int) -> list[str]:
        return [f"{mnemonic} {operands}".strip() for _, _, mnemonic, operands in self._decode(code, address)]
