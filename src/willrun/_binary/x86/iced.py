"""The iced-x86 decoder, which knows each instruction's features exactly."""

from collections import Counter
from functools import cache, reduce
from itertools import compress
from operator import attrgetter, or_
from typing import Any

import iced_x86
from iced_x86 import Code, CpuidFeature, EncodingKind, FlowControl, Mnemonic

from willrun._binary.isa.decoder import ASKS_CPU, NEW_VECTOR, OLD_VECTOR, VECTOR, Flow, Instruction, Scan
from willrun._binary.x86.base import MASKS, X86Decoder

_SPELLINGS = {"cx16": "CMPXCHG16B", "sha_ni": "SHA", "avx512ifma": "AVX512_IFMA", "avx512vbmi": "AVX512_VBMI"}
"""iced-x86's name for a feature, where it is not ours in upper case."""
_BY_CPUID = {getattr(CpuidFeature, _SPELLINGS.get(name, name.upper())): mask for name, mask in MASKS.items()}
_FLOWS = {
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.JUMP,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.EXCEPTION: Flow.TRAP,
}
_LEAVING = frozenset[int]({Code.CALL_REL32_64, Code.CALL_RM64, Code.JMP_REL32_64, Code.JMP_REL8_64, Code.JMP_RM64})
_LEAVING |= {*range(Code.JO_REL8_16, Code.JG_REL8_64 + 1), *range(Code.JO_REL16, Code.JG_REL32_64 + 1)}
_code_of = attrgetter("code")


@cache
def features_of(code: int) -> int:
    """The feature mask of one of iced-x86's instruction forms."""
    instruction = iced_x86.Instruction()
    form_code: Any = code  # The stubs call it an enumeration, which it is not at run time.
    instruction.code = form_code
    if instruction.mnemonic == Mnemonic.TZCNT:
        return 0
    if instruction.mnemonic in (Mnemonic.CPUID, Mnemonic.XGETBV):
        return ASKS_CPU
    mask = 0
    for feature in instruction.cpuid_features():
        mask |= _BY_CPUID.get(feature, 0)
    form = iced_x86.OpCodeInfo(form_code).instruction_string
    if instruction.encoding == EncodingKind.LEGACY:
        return mask | OLD_VECTOR if "xmm" in form else mask
    # Every vector instruction in VEX or EVEX needs the AVX state, whatever else it needs.
    return mask | NEW_VECTOR | MASKS["avx"] if form.startswith(("V", "K")) else mask


class IcedDecoder(X86Decoder):
    """Decodes with iced-x86, and formats text as Capstone does."""

    def __init__(self) -> None:
        self._formatter = formatter = iced_x86.Formatter(iced_x86.FormatterSyntax.INTEL)
        formatter.space_after_operand_separator = True
        formatter.space_between_memory_add_operators = True
        formatter.rip_relative_addresses = True
        formatter.memory_size_options = iced_x86.MemorySizeOptions.ALWAYS
        formatter.hex_prefix, formatter.hex_suffix, formatter.uppercase_hex = "0x", "", False
        formatter.show_branch_size = formatter.branch_leading_zeros = False

    @staticmethod
    def _decode(code: bytes, address: int) -> tuple[list[iced_x86.Instruction], list[int]]:
        decoded = list(iced_x86.Decoder(64, code, ip=address & (1 << 64) - 1))
        codes = _until_invalid(list(map(_code_of, decoded)))
        del decoded[len(codes) :]
        return decoded, codes

    def instructions(self, code: bytes, address: int) -> list[Instruction]:
        found = []
        for decoded, form in zip(*self._decode(code, address), strict=True):
            flow = _FLOWS.get(decoded.flow_control, Flow.NEXT)
            if form in (Code.INT3, Code.HLT):
                flow = Flow.TRAP
            elif form == Code.SYSCALL:
                flow = Flow.NEXT
            target = _target(decoded) if Flow.CALL <= flow <= Flow.JUMP else (None, False)
            size = decoded.len if form != Code.INVALID else 1
            found.append(Instruction(decoded.ip, size, flow, features_of(form), *target))
        return found

    def scan(self, code: bytes, address: int, calls: bool = False) -> Scan:
        targets: dict[tuple[int, bool], None] = {}
        if calls:
            decoded, codes = self._decode(code, address)
            for instruction in compress(decoded, map(_LEAVING.__contains__, codes)):
                target, through_pointer = _target(instruction)
                if target is not None and (not 0 <= target - address < len(code) or instruction.is_call_near):
                    targets[target, through_pointer] = None
        else:  # Instructions that are dropped at once all reuse one piece of memory.
            codes = _until_invalid(list(map(_code_of, iced_x86.Decoder(64, code))))
        features = vector = 0
        for form, count in Counter(codes).items():
            if mask := features_of(form):
                features |= mask
                if mask & VECTOR:
                    vector += count
        return Scan(features, len(codes), vector, tuple(targets))

    def features_in(self, code: bytes) -> int:
        return reduce(or_, map(features_of, map(_code_of, iced_x86.Decoder(64, code))), 0)

    def text(self, code: bytes, address: int) -> list[str]:
        return [self._formatter.format(decoded) for decoded in self._decode(code, address)[0]]


def _until_invalid(codes: list[int]) -> list[int]:
    if Code.INVALID in codes:
        del codes[codes.index(Code.INVALID) + 1 :]
    return codes


def _target(instruction: iced_x86.Instruction) -> tuple[int | None, bool]:
    if instruction.is_ip_rel_memory_operand:
        return instruction.ip_rel_memory_address, True
    return instruction.near_branch_target or None, False
