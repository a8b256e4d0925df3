"""The instruction-set extensions that willrun tracks. Tables, the probe and the binary analysis share these names.

Source: general knowledge of Intel's and AMD's CPUID documentation, 2026-12. The tests check the bits under QEMU.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Feature(NamedTuple):
    """An x86 extension, and the CPUID bit that reports it."""

    label: str
    leaf: int
    subleaf: int
    register: int
    bit: int
    needs: str | None = None
    """The feature that brings the registers it works on."""
    qemu: str | None = None
    """QEMU's spelling, where it is not the name with hyphens."""


_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0001

X86_FEATURES = {
    "mmx": Feature("MMX", 1, 0, _EDX, 23),
    "sse": Feature("SSE", 1, 0, _EDX, 25),
    "sse2": Feature("SSE2", 1, 0, _EDX, 26),
    "3dnow": Feature("3DNow!", _EXTENDED, 0, _EDX, 31),
    "sse3": Feature("SSE3", 1, 0, _ECX, 0, qemu="pni"),
    "cx16": Feature("CMPXCHG16B", 1, 0, _ECX, 13),
    "lahf_lm": Feature("LAHF/SAHF", _EXTENDED, 0, _ECX, 0),
    "ssse3": Feature("SSSE3", 1, 0, _ECX, 9),
    "sse4a": Feature("SSE4a", _EXTENDED, 0, _ECX, 6),
    "sse4_1": Feature("SSE4.1", 1, 0, _ECX, 19, qemu="sse4.1"),
    "sse4_2": Feature("SSE4.2", 1, 0, _ECX, 20, qemu="sse4.2"),
    "popcnt": Feature("POPCNT", 1, 0, _ECX, 23),
    "aes": Feature("AES-NI", 1, 0, _ECX, 25),
    "pclmulqdq": Feature("PCLMULQDQ", 1, 0, _ECX, 1),
    "movbe": Feature("MOVBE", 1, 0, _ECX, 22),
    "avx": Feature("AVX", 1, 0, _ECX, 28),
    "xop": Feature("XOP", _EXTENDED, 0, _ECX, 11, "avx"),
    "fma4": Feature("FMA4", _EXTENDED, 0, _ECX, 16, "avx"),
    "tbm": Feature("TBM", _EXTENDED, 0, _ECX, 21),
    "f16c": Feature("F16C", 1, 0, _ECX, 29, "avx"),
    "rdrand": Feature("RDRAND", 1, 0, _ECX, 30),
    "fma": Feature("FMA", 1, 0, _ECX, 12, "avx"),
    "abm": Feature("LZCNT", _EXTENDED, 0, _ECX, 5),
    "bmi1": Feature("BMI1", 7, 0, _EBX, 3),
    "bmi2": Feature("BMI2", 7, 0, _EBX, 8),
    "avx2": Feature("AVX2", 7, 0, _EBX, 5, "avx"),
    "adx": Feature("ADX", 7, 0, _EBX, 19),
    "rdseed": Feature("RDSEED", 7, 0, _EBX, 18),
    "sha_ni": Feature("SHA-NI", 7, 0, _EBX, 29),
    "gfni": Feature("GFNI", 7, 0, _ECX, 8),
    "vaes": Feature("VAES", 7, 0, _ECX, 9, "avx"),
    "vpclmulqdq": Feature("VPCLMULQDQ", 7, 0, _ECX, 10, "avx"),
    "avx_vnni": Feature("AVX-VNNI", 7, 1, _EAX, 4, "avx"),
    "avx512f": Feature("AVX-512F", 7, 0, _EBX, 16, "avx"),
    "avx512cd": Feature("AVX-512CD", 7, 0, _EBX, 28, "avx512f"),
    "avx512er": Feature("AVX-512ER", 7, 0, _EBX, 27, "avx512f"),
    "avx512pf": Feature("AVX-512PF", 7, 0, _EBX, 26, "avx512f"),
    "avx512vl": Feature("AVX-512VL", 7, 0, _EBX, 31, "avx512f"),
    "avx512bw": Feature("AVX-512BW", 7, 0, _EBX, 30, "avx512f"),
    "avx512dq": Feature("AVX-512DQ", 7, 0, _EBX, 17, "avx512f"),
    "avx512ifma": Feature("AVX-512IFMA", 7, 0, _EBX, 21, "avx512f"),
    "avx512vbmi": Feature("AVX-512VBMI", 7, 0, _ECX, 1, "avx512f"),
    "avx512_vbmi2": Feature("AVX-512VBMI2", 7, 0, _ECX, 6, "avx512f", "avx512vbmi2"),
    "avx512_vnni": Feature("AVX-512VNNI", 7, 0, _ECX, 11, "avx512f", "avx512vnni"),
    "avx512_bitalg": Feature("AVX-512BITALG", 7, 0, _ECX, 12, "avx512f", "avx512bitalg"),
    "avx512_vpopcntdq": Feature("AVX-512VPOPCNTDQ", 7, 0, _ECX, 14, "avx512f"),
    "avx512_bf16": Feature("AVX-512BF16", 7, 1, _EAX, 5, "avx512f"),
    "avx512_fp16": Feature("AVX-512FP16", 7, 0, _EDX, 23, "avx512f"),
    "avx512_vp2intersect": Feature("AVX-512VP2INTERSECT", 7, 0, _EDX, 8, "avx512f"),
    "amx_tile": Feature("AMX-TILE", 7, 0, _EDX, 24),
    "amx_int8": Feature("AMX-INT8", 7, 0, _EDX, 25, "amx_tile"),
    "amx_bf16": Feature("AMX-BF16", 7, 0, _EDX, 22, "amx_tile"),
}
"""Roughly oldest first, and each after the feature that it needs."""

# How Linux, macOS, QEMU and GCC spell a feature, where punctuation is not the only difference.
_SPELLINGS = {name.replace("_", ""): name for name in X86_FEATURES} | {
    "pni": "sse3",
    "lzcnt": "abm",
    "lahf": "lahf_lm",
    "sahf": "lahf_lm",
    "avx10": "avx",  # macOS writes AVX1.0.
    "sha": "sha_ni",
    "bmi": "bmi1",
    "pclmul": "pclmulqdq",
    "rdrnd": "rdrand",
    "aesni": "aes",
}


def feature_named(spelling: str) -> str | None:
    """The tracked x86 feature that another tool's spelling stands for."""
    return _SPELLINGS.get(re.sub(r"[-_.]", "", spelling.lower()))


def feature_label(feature: str, arch: str | None = None) -> str:
    """The name that people know: "SSE4.1" for `sse4_1`. Only `aes` needs `arch`, as both families have it."""
    if feature in X86_FEATURES and arch != "aarch64":
        return X86_FEATURES[feature].label
    from willrun._knowledge.cpus.arm import ARM_FEATURES

    return ARM_FEATURES[feature].label if feature in ARM_FEATURES else feature.upper().replace("_", "-")


def without(features: Iterable[str], removed: Iterable[str]) -> frozenset[str]:
    """Take features away, and with them those that use their registers: no AVX means no AVX2."""
    gone = set(removed)
    for name, feature in X86_FEATURES.items():
        if feature.needs in gone:
            gone.add(name)
    return frozenset(features) - gone
