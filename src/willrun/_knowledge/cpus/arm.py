"""64-bit ARM CPUs by name, and what to say about their features.

The features' bits and spellings are model-labelled from general knowledge of Linux, macOS and GCC (2026-12). The tests
check the bits under QEMU, and the extensions with GCC.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from willrun._knowledge.tables import read_table
from willrun._model.errors import WillrunError
from willrun._model.machine import Cpu


class ArmFeature(NamedTuple):
    """An ARM extension, and how Linux, macOS and GCC name it."""

    label: str
    bit: int
    """In Linux's AT_HWCAP, or from 64 up in AT_HWCAP2."""
    sysctl: str
    """The last part of macOS's names for it."""
    extension: str | None = None
    """What adds it to GCC's `-march`."""


ARM_FEATURES = {
    "fp": ArmFeature("FP", 0, "floatingpoint"),
    "asimd": ArmFeature("NEON", 1, "neon advsimd"),
    "crc32": ArmFeature("CRC32", 7, "feat_crc32 armv8_crc32", "crc"),
    "aes": ArmFeature("AES", 3, "feat_aes", "aes"),
    "pmull": ArmFeature("PMULL", 4, "feat_pmull", "aes"),
    "sha1": ArmFeature("SHA-1", 5, "feat_sha1", "sha2"),
    "sha2": ArmFeature("SHA-256", 6, "feat_sha256", "sha2"),
    "atomics": ArmFeature("LSE atomics", 8, "feat_lse armv8_1_atomics", "lse"),
    "asimdrdm": ArmFeature("RDM", 12, "feat_rdm", "rdma"),
    "fphp": ArmFeature("FP16", 9, "feat_fp16 neon_fp16", "fp16"),
    "asimdhp": ArmFeature("NEON FP16", 10, "feat_fp16 neon_fp16", "fp16"),
    "asimddp": ArmFeature("DotProd", 20, "feat_dotprod", "dotprod"),
    "lrcpc": ArmFeature("RCpc", 15, "feat_lrcpc", "rcpc"),
    "jscvt": ArmFeature("JSCVT", 13, "feat_jscvt"),
    "fcma": ArmFeature("FCMA", 14, "feat_fcma armv8_3_compnum"),
    "paca": ArmFeature("PAuth", 30, "feat_pauth"),
    "ilrcpc": ArmFeature("RCpc2", 26, "feat_lrcpc2"),
    "asimdfhm": ArmFeature("FHM", 23, "feat_fhm armv8_2_fhm", "fp16fml"),
    "sha512": ArmFeature("SHA-512", 21, "feat_sha512 armv8_2_sha512", "sha3"),
    "sha3": ArmFeature("SHA-3", 17, "feat_sha3 armv8_2_sha3", "sha3"),
    "sm3": ArmFeature("SM3", 18, "feat_sm3", "sm4"),
    "sm4": ArmFeature("SM4", 19, "feat_sm4", "sm4"),
    "frint": ArmFeature("FRINTTS", 72, "feat_frintts"),
    "i8mm": ArmFeature("I8MM", 77, "feat_i8mm", "i8mm"),
    "bf16": ArmFeature("BF16", 78, "feat_bf16", "bf16"),
    "sve": ArmFeature("SVE", 22, "feat_sve", "sve"),
    "sve2": ArmFeature("SVE2", 65, "feat_sve2", "sve2"),
    "sme": ArmFeature("SME", 87, "feat_sme"),
}
_CRYPTO = frozenset({"aes", "pmull", "sha1", "sha2"})
_LEVELS = ("armv8-a", "armv8.1-a", "armv8.3-a", "armv8.4-a", "armv8.5-a", "armv8.6-a", "armv9-a")
_MAKERS = (
    r"\b(apple|nvidia|aws|amazon|ampere|fujitsu|google|azure|qualcomm|rockchip|broadcom|developer kit|rev \d[\d.]*)\b"
)
# Each family's members in order of age, for advice.
_PRODUCT_LINES = (
    ("raspberry-pi-3", "raspberry-pi-4", "raspberry-pi-5"),
    ("jetson-nano", "jetson-xavier", "jetson-orin", "jetson-thor"),
    ("graviton1", "graviton2", "graviton3", "graviton4"),
    ("m1", "m2", "m3", "m4", "m5"),
)
_QEMU_MODELS = ("cortex-a53", "cortex-a35", "cortex-a57", "cortex-a72", "neoverse-n1", "cortex-a76", "a64fx")


class ArmRow(NamedTuple):
    """An ARM architecture level, core, chip or board."""

    id: str
    label: str
    core: str
    """The label of its core, or its own."""
    features: frozenset[str]
    names: str
    part: str


@cache
def arm_rows() -> dict[str, ArmRow]:
    """The rows of the ARM table, by id."""
    known: dict[str, ArmRow] = {}
    for key, label, core, recipe, names, part in read_table("cpu_arm.tsv"):
        terms = ({term[1:]} if term[0] == "+" else known[term].features for term in recipe.split())
        known[key] = ArmRow(key, label, known[core].label if core else label, frozenset().union(*terms), names, part)
    return known


def _compact_name(text: str) -> str:
    return re.sub(r"^arm(?!64)", "", re.sub(r"[^a-z0-9]", "", re.sub(_MAKERS, "", text.lower())))


def _row_named(name: str) -> ArmRow | None:
    wanted = _compact_name(name)
    if not wanted:
        return None
    for row in arm_rows().values():
        if wanted in (_compact_name(row.id), _compact_name(row.label)) or (
            row.names and re.fullmatch(row.names, wanted)
        ):
            return row
    return None


def lookup_arm(text: str) -> Cpu | None:
    """The ARM CPU of this name, with any `,+sve,-aes` or GCC's `+crc+nocrypto` applied."""
    name, *modifiers = re.split(r" ?, ?|(?<!,)(?<!, )(?=\+\w)", text)
    row = _row_named(name)
    if row is None:
        if re.match(r"(?i)raspberry[ -]?pi[ -]?([12]|zero)\b|armv[5-7]|cortex[- ]?a(5|7|8|9|15|17)$", name):
            raise WillrunError(f"{name!r} is a 32-bit ARM CPU: only 64-bit ones, such as 'Raspberry Pi 4', have names")
        if _compact_name(name) in ("raspberrypi", "jetson", "cortex", "neoverse"):
            examples = [
                row.label for row in arm_rows().values() if _compact_name(row.id).startswith(_compact_name(name))
            ]
            raise WillrunError(f"{name!r} covers CPUs with different instruction sets: name one, as in {examples[0]!r}")
        return None
    features = row.features
    for modifier in modifiers:
        flag, _, value = modifier.lower().partition("=")
        named = _features_named(flag.lstrip("+-").removeprefix("no"))
        if not is_switched_on(modifier, value) or flag.startswith(("-", "+no")):
            features -= named | ({"sve2"} if "sve" in named else set())
        else:
            features |= named | ({"sve"} if "sve2" in named else set())
    return arm_cpu(features, text if modifiers else row.label, None if row.id.startswith("armv") else row.core)


def is_switched_on(modifier: str, value: str) -> bool:
    """Whether the value in QEMU's `feature=value` turns it on. An empty one does."""
    if value not in ("", "on", "yes", "true", "1", "off", "no", "false", "0"):
        raise WillrunError(f"the CPU feature {modifier!r} must be set to on or off")
    return value not in ("off", "no", "false", "0")


def _features_named(flag: str) -> frozenset[str]:
    named = {name for name, feature in ARM_FEATURES.items() if flag in (name, feature.extension)}
    found = frozenset(named) or {"crypto": _CRYPTO, "simd": frozenset({"asimd"})}.get(flag)
    if not found:
        raise WillrunError(f"unknown CPU feature {flag!r}: write features like ',+atomics,-sve,+asimddp'")
    return found


def arm_cpu(features: Iterable[str], name: str | None, core: str | None = None) -> Cpu:
    """An ARM CPU with the tracked ones of these features, and the `-march` that fits them."""
    have = frozenset(features).intersection(ARM_FEATURES)
    return Cpu(arch="aarch64", features=have, name=name, generation=core, march=_march(have))


def core_named(implementer: int, part: int) -> str | None:
    """The core with these implementer and part numbers in its MIDR register."""
    return next((row.label for row in arm_rows().values() if row.part == f"{implementer:x}:{part:x}"), None)


def _march(features: frozenset[str]) -> str:
    rows = arm_rows()
    level = next((key for key in reversed(_LEVELS) if rows[key].features <= features), _LEVELS[0])
    if level == "armv8.1-a" and "fphp" in features:
        level = "armv8.2-a"
    lacking = {feature.extension for name, feature in ARM_FEATURES.items() if name not in features}
    extra = (feature.extension for name, feature in ARM_FEATURES.items() if name not in rows[level].features)
    march = "+".join(dict.fromkeys([level, *(name for name in extra if name and name not in lacking)]))
    # The compilers of old boards know only `crypto`, which on later levels would mean more.
    return march.replace("aes+sha2", "crypto") if level < "armv8.3" else march


def oldest_arm_with(features: Iterable[str]) -> str:
    """A phrase that names the first of each well-known family with all of these features."""
    wanted, rows = frozenset(features), arm_rows()
    if wanted <= rows["armv8-a"].features:
        return "any 64-bit ARM CPU"
    level = next((rows[key].label for key in _LEVELS if wanted <= rows[key].features), None)
    having = ([rows[key].label for key in line if wanted <= rows[key].features] for line in _PRODUCT_LINES)
    firsts = [labels[0] for labels in having if labels]
    if not firsts:
        return "no known CPU"
    examples = " or ".join(filter(None, (", ".join(firsts[:-1]), firsts[-1])))
    return f"{level} or later, such as {examples}" if level and "sve" not in wanted else examples


def arm_qemu_model(cpu: Cpu) -> str:
    """QEMU's model with the fewest features beyond this CPU's. It can switch off only SVE, SME and PAuth."""
    rows, features = arm_rows(), (cpu.features or frozenset()).intersection(ARM_FEATURES)
    scalable = "sve" in features
    fitting = [rows[key] for key in _QEMU_MODELS if features <= rows[key].features and (key == "a64fx") == scalable]
    if fitting:
        return min(fitting, key=lambda row: (len(row.features), row.label != cpu.generation)).id
    switches = {"sve": "sve", "sme": "sme", "paca": "pauth"}
    return ",".join(["max", *(f"{switch}=off" for name, switch in switches.items() if name not in features)])
