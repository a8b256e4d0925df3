"""CUDA fat binaries and ROCm bundles. The compilers' own are too large to start from."""

import struct
import sys
import zlib
from pathlib import Path

from fuzz import binaries

if sys.version_info >= (3, 14):
    from compression.zstd import compress
else:
    from zstandard import compress

_CUBIN, _PTX = b"\x7fELF\0.symtab\0" + bytes(40), b".version 8.4\n.target sm_80\n" + b" " * 40
_CUDART = b"cudaErrorInsufficientDriver\0libcuda.so.1\0"
_VERSION = "int cudaRuntimeGetVersion(int *version) { *version = 12040; return 0; }\n"


def zstd_compress(content: bytes) -> bytes:
    return compress(content)


def _lz4(content: bytes) -> bytes:
    """Of content that ends in 40 equal bytes: literals, a match of 34, and the last five literals."""
    literals = content[:-39]
    token = bytes([min(len(literals), 15) << 4 | 15, *([len(literals) - 15] if len(literals) >= 15 else [])])
    return token + literals + b"\1\0\x0f\x50" + content[-5:]


def entry(kind: int, number: int, content: bytes, method: str = "", flags: int = 0) -> bytes:
    stored = _lz4(content) if method == "lz4" else zstd_compress(content) if method else content
    padded = stored + bytes(-len(stored) % 8)
    flags |= {"": 0, "lz4": 0x2000, "zstd": 0x8000}[method]
    fields = (kind, 64, len(padded), len(stored), 4, 8, number, flags, len(content))
    return struct.pack("<H2xIQI4xHHI8xQ8xQ", *fields) + padded


def fat_binary(*entries: bytes) -> bytes:
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, sum(map(len, entries))) + b"".join(entries)


def bundle(*targets: str) -> bytes:
    names = [b"host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{name}".encode() for name in targets)]
    index = b"".join(struct.pack("<QQQ", 32, 8, len(name)) + name for name in names)
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + index


def compressed(plain: bytes, version: int, method: int) -> bytes:
    stream = zstd_compress(plain) if method else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(stream), len(plain)),
        3: struct.pack("<QQ", 32 + len(stream), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + stream


def libraries(scratch: Path) -> list[bytes]:
    """With the code in its own sections and elsewhere, and with each way of linking the runtime."""

    def library(sections: dict[str, bytes], *flags: str) -> bytes:
        source = _VERSION
        for name, content in sections.items():
            listed = ",".join(map(str, content))
            source += f'__asm__(".pushsection {name},\\"a\\"\\n.byte {listed}\\n.popsection");\n'
        unit = binaries.compile_object(scratch / "gpu.o", "x86_64-linux-gnu", source, "-fPIC")
        return binaries.link_elf(scratch / "gpu.so", unit, "-shared", *flags).read_bytes()

    stubs = fat_binary(entry(2, 52, _CUBIN, "lz4"), entry(1, 52, _PTX, "zstd"), entry(1, 50, _PTX))
    code = fat_binary(entry(2, 90, b"\x7fELF\0.text.f" + _CUBIN, "zstd", 0x100000), entry(1, 80, b".entry f" + _PTX))
    rocm = bundle("gfx90a:xnack-", "gfx1100") + b"".join(compressed(bundle("gfx942"), n, n % 2) for n in (3, 2, 1))
    (scratch / "libcudart.so.12").write_bytes(runtime := library({}, "-soname=libcudart.so.12"))
    static = library({".nv_fatbin": stubs + code, "__nv_relfatbin": code, ".rodata": _CUDART})
    return [
        static,
        binaries.without_sections(static),
        runtime,
        library({".nv_fatbin": code, ".nvFatBinSegment": bytes(8)}, str(scratch / "libcudart.so.12")),
        library(
            {".note.cuda.fwd_compatibility": b'{"CUDA version":"13.2","driver":[535]}', ".rodata": b"libcublas.so.12\0"}
        ),
        library({".hip_fatbin": rocm}, "-soname=libamdhip64.so.6"),
        library({".rodata": rocm + stubs, ".nvFatBinSegment": bytes(8), ".hipFatBinSegment": bytes(8)}),
    ]
