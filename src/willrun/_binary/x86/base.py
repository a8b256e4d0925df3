"""What both x86-64 decoders share: the features, and the bytes and names that hint at them."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce
from operator import or_

from willrun._binary.isa import thresholds
from willrun._binary.isa.decoder import FIRST_FEATURE_BIT, Decoder, Lead
from willrun._binary.x86 import branches

# As archspec spells them, roughly oldest first. LZCNT is absent, and TZCNT is excepted from BMI1,
# because older CPUs run them as BSR and BSF without a fault.
FEATURES = """
    sse3 cx16 ssse3 sse4a sse4_1 sse4_2 popcnt aes pclmulqdq avx xop fma4 f16c rdrand movbe fma bmi1 bmi2 avx2 adx
    rdseed sha_ni gfni vaes vpclmulqdq avx_vnni avx512f avx512cd avx512er avx512pf avx512vl avx512bw avx512dq avx512ifma
    avx512vbmi avx512_vnni avx512_vbmi2 avx512_bitalg avx512_vpopcntdq avx512_bf16 avx512_vp2intersect avx512_fp16
    amx_tile amx_int8 amx_bf16
""".split()  # noqa: SIM905
MASKS = {name: 1 << bit for bit, name in enumerate(FEATURES, FIRST_FEATURE_BIT)}


def _between(first: str, last: str) -> int:
    return (MASKS[last] << 1) - MASKS[first]


def _mask(names: str) -> int:
    return sum(MASKS[name] for name in names.split())


_MAP_2, _MAP_3 = rb"[\x02\x22\x42\x62\x82\xa2\xc2\xe2]", rb"[\x03\x23\x43\x63\x83\xa3\xc3\xe3]"
_256_BIT_INTEGER = b"[%s]" % b"".join(b"\\x%02x" % byte for byte in range(5, 256, 8))
_EVEX_REST = (
    rb"[\x44-\x47\x4c-\x4f\x54-\x57\x5c-\x5f\x64-\x67\x6c-\x6f\x74-\x77\x7c-\x7f"
    rb"\xc4-\xc7\xcc-\xcf\xd4-\xd7\xdc-\xdf\xe4-\xe7\xec-\xef\xf4-\xf7\xfc-\xff]"
    rb"[\x08\x09\x18\x28\x29\x38\x40\x48\x49\x58\x89\xa9\xc9]"
)
_RARE_AVX512 = _mask("avx512er avx512pf avx512_vp2intersect")
# By first byte: what follows it in the instructions of some features. A search for one first byte is quick.
_LEADS = {
    rb"\x0f": [
        (_mask("ssse3 sse4_1 sse4_2 aes pclmulqdq"), rb"[\x38\x3a]"),
        (_mask("movbe adx"), rb"\x38[\xf0\xf1\xf6]"),
        (_mask("popcnt"), rb"\xb8"),
        (_mask("sse3"), rb"(?:(?<=[\xf2\xf3]\x0f)|(?<=[\xf2\xf3].\x0f))[\x12\x16\xf0]|[\x7c\x7d\xd0]"),
        (_mask("cx16 rdrand rdseed"), rb"\xc7"),
        (_mask("sha_ni"), rb"\x38[\xc8-\xcd]"),
        (_mask("sse4a"), rb"(?<=[\x66\xf2]\x0f)[\x78\x79]"),
    ],
    rb"\xc5": [
        (_mask("avx"), rb"[\xc0-\xff][\x10-\x17\x28-\x2f\x51-\x5f\x6c-\x7f\xd4\xd6\xef\xfe]"),
        (_mask("avx2"), _256_BIT_INTEGER + rb"[\x60-\x6d\x70-\x76\xd1-\xe5\xe8-\xfe]"),
    ],
    rb"\xc4": [
        (_mask("avx avx2 fma f16c bmi1 bmi2"), _MAP_2 + b"|" + _MAP_3),
        (_mask("vaes avx_vnni amx_tile"), _MAP_2 + rb".[\x49\x50-\x53\xdc-\xdf]"),
        (_mask("fma4 gfni vpclmulqdq"), _MAP_3 + rb".[\x44\x68-\x6f\x78-\x7f\xce\xcf]"),
    ],
    rb"\x62": [
        (
            _between("avx512f", "avx512_fp16") & ~_RARE_AVX512 & ~_mask("avx512_fp16"),
            rb"[\x61\x62\x71\x72\xb1\xd1-\xd3\xe1-\xe3\xf1-\xf3\xf5\xf6]" + _EVEX_REST,
        ),
        # Most CPUs with AVX-512 lack only these, and its other instructions would all be false leads.
        (_RARE_AVX512, rb"[\x62\x72\xd2\xe2\xf2]" + _EVEX_REST + rb"(?=[\x68\xc6-\xcd])"),
        (_mask("avx512_fp16"), rb"[\xf5\xf6]" + _EVEX_REST),
    ],
    rb"\x8f": [(_mask("xop"), rb"(?<!\x0f\x8f)[\x48\x49\x68\x69\xc8\xc9\xe8\xe9].[\x80-\xef]")],
}


@cache
def _leads(wanted: int) -> list[re.Pattern[bytes]]:
    rests = {first: [rest for features, rest in rows if features & wanted] for first, rows in _LEADS.items()}
    return [re.compile(b"%s(?:%s)" % (first, b"|".join(rest)), re.DOTALL) for first, rest in rests.items() if rest]


def _offsets(pattern: re.Pattern[bytes], code: bytes) -> Iterator[int]:
    return map(re.Match.start, pattern.finditer(code))


MAX_INSTRUCTION = 15
_PROLOGUE = re.compile(rb"(?<=[\xcc\xc3])(?:\xf3\x0f\x1e\xfa)?(?:\x55\x48\x89\xe5|\x55?\x41[\x56\x57])")
"""Saved registers after padding. Go has other prologues, and tests the CPU before each newer instruction."""
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)


class X86Decoder(Decoder):
    """The parts of an x86-64 decoder that need no disassembler library."""

    features = tuple(FEATURES)
    encoding = MASKS["avx"]
    cpu_queries = re.compile(rb"\x0f\xa2")
    tiers = (_between("avx512f", "amx_bf16"), _between("xop", "avx_vnni"), _between("sse3", "pclmulqdq"))
    variant_words = re.compile(
        r"^_zgv[b-e][nm]|avx(?:512|10|2)?[a-z]{0,4}|s?sse\d\d?|bmi2?|f16c|vnni|aesni|clmul|sha_?ni|x86_64_v[234]|"
        r"prescott|core2|penryn|dunnington|nehalem|westmere|(?:sandy|ivy)_?bridge|haswell|broadwell|skylakex?|"
        r"(?:ice|cooper|cascade)_?lake|sapphire_?rapids|opteron|barcelona|bobcat|bulldozer|piledriver|steamroller|"
        r"excavator|znver\d|(?<![a-z])(?:fma[34]?|xop|adx|amx|popcnt|zen\d?|atom|nano|hsw|skx|icl|spr|knl)(?![a-z])"
    )
    is_ordinary_test = staticmethod(branches.is_ordinary_test)
    reads_flags = staticmethod(branches.reads_flags)
    feature_imports = re.compile(
        r"(?i)cpu_?(?:feature|flag|info|model|support|cap|id|has|have|check|indicator|detect|arch)|"
        r"hardware_?support|std_detect|ia32cap|hwcap|simd|avx|sse[2-4]|isa_?(?:level|support)|_rtld_global_ro|ProcessorFeature"
    )

    def leads(self, wanted: int) -> Sequence[Lead]:
        return [partial(_offsets, pattern) for pattern in _leads(wanted)]

    def may_use(self, code: bytes, wanted: int) -> bool:
        """Decode around each lead, since most lie in addresses and constants and are no instruction."""
        for lead in _leads(wanted):
            for found in lead.finditer(code):
                hit = found.start()
                if self.features_in(code[max(hit - thresholds.X86_RUN_UP, 0) : hit + MAX_INSTRUCTION]) & wanted:
                    return True
        return False

    def features_in(self, code: bytes) -> int:
        """The features in bytes that may start and end inside an instruction. What does not decode is passed over."""
        features = at = 0
        while at < len(code):
            instructions = self.instructions(code[at:], at)
            features |= reduce(or_, (instruction.features for instruction in instructions), 0)
            at = instructions[-1].address + instructions[-1].size if instructions else at + 1
        return features

    def prologues(self, code: bytes, address: int) -> Iterator[int]:
        return (start for found in _PROLOGUE.finditer(code) if not (start := address + found.start()) % 16)

    def stub(self, code: bytes, address: int) -> int | None:
        jump = _STUB.match(code)
        return address + jump.end() + int.from_bytes(jump[1], "little", signed=True) if jump else None

    def addresses(self, code: bytes, address: int) -> list[int]:
        found = re.finditer(rb"[\x48\x4c][\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)", code, re.DOTALL)
        return [address + match.end() + int.from_bytes(match[1], "little", signed=True) for match in found]
