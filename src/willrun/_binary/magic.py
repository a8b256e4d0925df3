"""The first bytes of each container format, and its numbers for processors. Importing this loads no reader."""

ELF = b"\x7fELF"
THIN_ARCHIVE = b"!<thin>\n"
ARCHIVES = (b"!<arch>\n", THIN_ARCHIVE)
MACH_O_64 = b"\xcf\xfa\xed\xfe"
MACH_O = (MACH_O_64, b"\xce\xfa\xed\xfe")
MACH_O_BIG_ENDIAN = (b"\xfe\xed\xfa\xcf", b"\xfe\xed\xfa\xce")
UNIVERSAL_64 = b"\xca\xfe\xba\xbf"
UNIVERSAL = (b"\xca\xfe\xba\xbe", UNIVERSAL_64)
DOS, PE = b"MZ", b"PE\0\0"
MAX_SLICES = 20

ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
_ELF_ARCHS = {
    (3, 32): "x86",
    (62, 64): "x86_64",
    (62, 32): "x32",
    (40, 32): "arm",
    (183, 64): "aarch64",
    (20, 32): "ppc",
    (21, 64): "ppc64",
    (22, 64): "s390x",
    (243, 64): "riscv64",
    (258, 64): "loongarch64",
    (8, 32): "mips",
    (8, 64): "mips64",
    (190, 64): "cuda",
    (224, 64): "amdgpu",
}
MACH_O_ARCHS = {7: "x86", 0x01000007: "x86_64", 12: "arm", 0x0100000C: "aarch64", 18: "ppc", 0x01000012: "ppc64"}
PE_ARCHS = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "aarch64", 0x1C4: "arm"}


def elf_arch(machine: int, bits: int, *, little_endian: bool) -> str | None:
    """The architecture of an ELF machine number, or None if it is not known."""
    arch = _ELF_ARCHS.get((machine, bits))
    return "ppc64le" if arch == "ppc64" and little_endian else arch


def is_universal(head: bytes) -> bool:
    """Whether a file is universal Mach-O. Java classes share the magic, but have 45 or more in place of the count."""
    return head.startswith(UNIVERSAL) and 0 < int.from_bytes(head[4:8], "big") <= MAX_SLICES
