"""ROCm's offload bundles, plain and compressed."""

import random
import re
import struct
import sys
import zlib

import pytest

from tests.support.cli import willrun
from tests.support.cuda import holding
from tests.support.tools import compile_native
from willrun._binary.formats import open_image
from willrun._binary.gpu import gpu_needs
from willrun._model.errors import DamagedError
from willrun._tree.base import BytesBlob

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    import zstandard as zstd


def plain(*targets, code=b"code"):
    ids = [b"host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{name}".encode() for name in targets)]
    index = b"".join(struct.pack("<QQQ", 4096, len(code), len(name)) + name for name in ids)
    return (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + index).ljust(4096, b"\0") + code


def compressed(bundle, version=3, method=1):
    stream = (zlib, zstd)[method].compress(bundle)
    sizes = {
        1: struct.pack("<I", len(bundle)),
        2: struct.pack("<II", 24 + len(stream), len(bundle)),
        3: struct.pack("<QQ", 32 + len(stream), len(bundle)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + stream


def targets(folder, *bundles, section=".hip_fatbin", everywhere=False):
    content = b"".join(bundle + bytes(-len(bundle) % 4096) for bundle in bundles)
    library = holding(folder / "hip.so", {section: content})
    return gpu_needs(open_image(BytesBlob("hip.so", library.read_bytes())), everywhere).gfx


def test_plain_bundles(tmp_path):
    found = targets(tmp_path, plain("gfx1030", "gfx90a:sramecc+:xnack-", code=b"CCOB"), plain("gfx11-generic"))
    assert found == ("gfx90a:sramecc+:xnack-", "gfx1030", "gfx11-generic")


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", [0, 1])
def test_compressed_bundles(tmp_path, version, method):
    code = random.Random(0).randbytes(600_000)
    bundles = (compressed(plain(name, code=code), version, method) for name in ("gfx906", "gfx1100"))
    assert targets(tmp_path, *bundles) == ("gfx906", "gfx1100")


def test_bundles_among_other_data(tmp_path):
    bundles = (b"CCOB", b"__CLANG_OFFLOAD_BUNDLE__hip-", compressed(plain("gfx942")))
    assert targets(tmp_path, *bundles, section=".rodata") == ()
    assert targets(tmp_path, *bundles, section=".rodata", everywhere=True) == ("gfx942",)


@pytest.mark.parametrize(
    "bundle",
    [
        plain("gfx906")[:24] + b"\xff" * 8,
        plain("gfx906", code=bytes(9000))[:5000],
        compressed(plain("gfx906"))[:40],
        compressed(plain("gfx906"), method=0)[:36],
        compressed(b"something else"),
    ],
    ids=["count", "cut", "zstd", "zlib", "content"],
)
def test_damaged_bundles(tmp_path, bundle):
    with pytest.raises(DamagedError, match="ROCm code bundle"):
        targets(tmp_path, bundle)


def test_needs_lists_targets_and_runtime(tmp_path):
    runtime = compile_native("", tmp_path / "runtime.so", "-Wl,-soname,libamdhip64.so.6")
    library = holding(tmp_path / "hip.so", {".hip_fatbin": plain("gfx90a")}, "-Wl,--no-as-needed", runtime)
    (binary,) = willrun("needs", library, "--format", "json").json["binaries"]
    assert binary["rocm"] == {"targets": ["gfx90a"], "runtime": "6"}
    assert re.search(r"ROCm code +gfx90a\n", willrun("needs", library).stdout)
