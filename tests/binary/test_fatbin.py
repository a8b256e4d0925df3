"""CUDA code and runtime versions, in libraries built by nvcc and compared with cuobjdump."""

import re
import struct
import subprocess
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cli import willrun
from tests.support.cuda import build_cuda_library, cuda_library_folder, cuobjdump_targets, holding
from tests.support.tools import compile_native, tool
from willrun._binary.formats import open_image
from willrun._binary.gpu import gpu_needs
from willrun._model.errors import DamagedError
from willrun._tree.base import BytesBlob

MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
EMPTY_KERNEL = '__global__ void idle() {}\nextern "C" void launch() { idle<<<1, 1>>>(); }'
NO_KERNEL = "int plain() { return 1; }"
MIXED = (
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90a,code=sm_90a",
    "-gencode=arch=compute_100f,code=[sm_100f,compute_100f]",
)
SHARED = ("-cudart=shared", "-gencode=arch=compute_86,code=compute_86")


def read(file, everywhere=False):
    data = file if isinstance(file, bytes) else file.read_bytes()
    return gpu_needs(open_image(BytesBlob("library.so", data)), everywhere)


def names(needs, *sections, stubs=True):
    groups = [group for group in needs.groups if group.section in sections and (stubs or not group.stub)]
    return {str(target) for group in groups for target in group.targets}


@pytest.fixture
def mixed(tmp_path):
    return build_cuda_library(tmp_path / "mixed.so", *MIXED)


@pytest.fixture
def bare(tmp_path):
    """One container, for sm_89."""
    return build_cuda_library(tmp_path / "bare.fatbin", "-fatbin", "-gencode=arch=compute_89,code=sm_89").read_bytes()


def test_suffixes_are_those_of_cuobjdump(mixed):
    needs = read(mixed)
    assert names(needs, "loadable") == cuobjdump_targets(mixed) == {"sm_80", "sm_90a", "sm_100f", "compute_100f"}
    assert max(group.ptx_version or () for group in needs.groups)[0] == 9


def test_a_file_with_only_ptx_lists_it(tmp_path):
    library = build_cuda_library(tmp_path / "ptx.so", *SHARED)
    assert names(read(library), "loadable") == cuobjdump_targets(library)
    assert names(read(library), "loadable", stubs=False) == {"compute_86"}


def test_device_linking_leaves_ptx_in_the_relocatable_section(tmp_path):
    library = build_cuda_library(tmp_path / "rdc.so", "-rdc=true", "-arch=sm_90")
    needs = read(library)
    assert names(needs, "loadable", stubs=False) == cuobjdump_targets(library) == {"sm_90"}
    assert names(needs, "loadable", "relocatable") == cuobjdump_targets(library, "-all") == {"sm_90", "compute_90"}


@pytest.mark.parametrize(("mode", "zstd"), [("none", False), ("speed", False), ("balance", True), ("size", True)])
def test_the_smallest_kernel_is_no_stub_however_it_is_compressed(tmp_path, mode, zstd):
    flags = ["-arch=sm_90", f"--compress-mode={mode}", *(["-Xfatbin=-compress-all"] if mode != "none" else [])]
    kernel = build_cuda_library(tmp_path / "kernel.o", "-c", *flags, source=EMPTY_KERNEL)
    (group,) = read(kernel).groups
    assert (group.stub, group.zstd) == (False, zstd)
    assert names(read(kernel), "loadable") == cuobjdump_targets(kernel) == {"sm_90", "compute_90"}
    (group,) = read(build_cuda_library(tmp_path / "none.o", "-c", *flags, source=NO_KERNEL)).groups
    assert group.stub


def test_a_link_for_the_default_target_adds_only_a_stub(tmp_path):
    kernel = build_cuda_library(tmp_path / "k.o", "-c", "-arch=sm_90", "--compress-mode=none", source=EMPTY_KERNEL)
    library = build_cuda_library(tmp_path / "linked.so", kernel, source=NO_KERNEL)
    assert names(read(library), "loadable") == cuobjdump_targets(library) >= {"sm_75", "sm_90"}
    assert names(read(library), "loadable", stubs=False) == {"sm_90", "compute_90"}


def test_the_version_is_the_one_that_the_runtime_reports(tmp_path, mixed):
    cudart = cuda_library_folder() / "libcudart.so.13"
    source = """
        #include <stdio.h>
        int cudaRuntimeGetVersion(int *);
        int main() { int v; cudaRuntimeGetVersion(&v); printf("%d.%d", v / 1000, v % 1000 / 10); }
    """
    asker = compile_native(source, tmp_path / "ask", cudart, f"-Wl,-rpath,{cudart.parent}", shared=False)
    version = subprocess.run([asker], capture_output=True, text=True, check=True).stdout
    shared = build_cuda_library(tmp_path / "shared.so", *SHARED)
    found = [(needs.runtime, needs.static_runtime) for needs in map(read, (cudart, mixed, shared, asker))]
    assert found == [(version, False), (version, True), (version, False), ("13", False)]


def test_a_static_runtime_without_gpu_code_takes_a_full_search(tmp_path):
    source = "int cudaFree(void *); int release(void *p) { return cudaFree(p); }"
    library = compile_native(source, tmp_path / "host.so", cuda_library_folder() / "libcudart_static.a")
    assert not read(library)
    assert read(library, everywhere=True).static_runtime


@pytest.mark.parametrize(
    ("soname", "version"),
    [
        ("libcudart.so.8.0", "8.0"),
        ("libcudart-1b201d85.so.10.1", "10.1"),
        ("libcudart.so.11.0", "11"),
        ("libcudart.45e7f3ed.so.12", "12"),
        ("libcudart-09529672.so.12.6.77", "12.6"),
        ("libcudart_helper.so.3", None),
        ("libcufft.so.12", None),
    ],
)
def test_the_runtime_version_is_read_from_its_name(tmp_path, soname, version):
    runtime = compile_native("", tmp_path / soname, f"-Wl,-soname,{soname}")
    assert read(compile_native("", tmp_path / "user.so", "-Wl,--no-as-needed", runtime)).runtime == version


@pytest.mark.parametrize(
    ("ptx", "comment", "version"),
    [((8, 7), "", "12.8"), ((8, 5), "", "12"), ((7, 8), "", "12"), ((8, 1), "clang version 17", "12")],
)
def test_ptx_refines_the_version_only_if_one_release_of_nvcc_writes_it(tmp_path, ptx, comment, version):
    container = bytearray(build_cuda_library(tmp_path / "ptx.fatbin", "-fatbin", SHARED[1]).read_bytes())
    struct.pack_into("<HH", container, 16 + 24, *reversed(ptx))
    runtime = compile_native("", tmp_path / "runtime.so", "-Wl,-soname,libcudart.so.12")
    source = f'__asm__(".ident \\"{comment}\\"");'
    library = holding(tmp_path / "user.so", {".nv_fatbin": container}, "-Wl,--no-as-needed", runtime, source=source)
    assert read(library).runtime == version


@pytest.mark.parametrize("padding", [0, 250, (1 << 20) + 3])
def test_code_among_other_data_is_found(tmp_path, bare, padding):
    chance = MAGIC + struct.pack("<Q", 200) + b"\1" * 30
    library = holding(tmp_path / "data.so", {".rodata": chance + bytes(padding) + bare + bare + MAGIC})
    assert not read(library)
    (group,) = read(library, everywhere=True).groups
    assert (group.section, group.count, group.size) == ("other", 2, 2 * len(bare))


def test_registered_code_is_found_without_its_section(tmp_path, mixed):
    renamed = tmp_path / "renamed.so"
    subprocess.run([tool("objcopy", "binutils"), "--rename-section=.nv_fatbin=.ldata", mixed, renamed], check=True)
    headless = bytearray(mixed.read_bytes())
    headless[0x28:0x30] = bytes(8)
    assert read(renamed) == read(bytes(headless)) == read(mixed)


def test_padding_and_empty_containers(tmp_path, bare):
    library = holding(tmp_path / "padded.so", {".nv_fatbin": MAGIC + bytes(8) + bare + bytes(8) + bare})
    assert [group.count for group in read(library).groups] == [2]


def test_windows_section_names(tmp_path, bare):
    (tmp_path / "bare").write_bytes(bare)
    (tmp_path / "a.s").write_text('.section .nv_fatb,"dr"\n.incbin "bare"\n')
    subprocess.run(
        [tool("clang"), "--target=x86_64-windows-msvc", "-c", "a.s", "-o", "a.obj"], cwd=tmp_path, check=True
    )
    subprocess.run([tool("lld-link", "lld"), "/dll", "/noentry", "a.obj", "/out:a.dll"], cwd=tmp_path, check=True)
    assert names(read(tmp_path / "a.dll"), "loadable") == {"sm_89"}


def test_large_code_is_not_read(tmp_path, bare):
    class Counting(BytesBlob):
        total = 0

        def read(self, offset, length):
            self.total += length
            return super().read(offset, length)

    grown = bytearray(bare) + bytes(4 << 20)
    for at in (8, 16 + 8):
        struct.pack_into("<Q", grown, at, struct.unpack_from("<Q", grown, at)[0] + (4 << 20))
    blob = Counting("large.so", holding(tmp_path / "large.so", {".nv_fatbin": grown}).read_bytes())
    assert names(gpu_needs(open_image(blob)), "loadable", stubs=False) == {"sm_89"}
    assert blob.total < 32 << 10


@pytest.mark.parametrize(("at", "value"), [(8, 1 << 40), (8, 24), (16 + 4, 0), (16 + 8, 1 << 60)])
def test_sizes_that_do_not_add_up_are_damage(tmp_path, bare, at, value):
    damaged = bytearray(bare)
    struct.pack_into("<Q", damaged, at, value)
    with pytest.raises(DamagedError, match=r"fat binary at offset .* do not add up"):
        read(holding(tmp_path / "damaged.so", {".nv_fatbin": damaged}))


@pytest.mark.parametrize("mode", ["speed", "size"])
def test_damaged_code_gives_a_result_or_our_error(tmp_path, mode):
    flags = ("-c", "-arch=sm_90", f"--compress-mode={mode}", "-Xfatbin=-compress-all")
    sound = build_cuda_library(tmp_path / "none.o", *flags, source=NO_KERNEL).read_bytes()
    start, size = sound.index(MAGIC), read(sound).groups[0].size

    @settings(derandomize=True, deadline=None, database=None, max_examples=300)
    @given(st.dictionaries(st.integers(0, size - 1), st.integers(0, 255), max_size=6))
    def check(changes):
        data = bytearray(sound)
        for at, value in changes.items():
            data[start + at] = value
        try:
            assert sum(group.size for group in read(bytes(data), everywhere=True).groups) <= size
        except DamagedError as error:
            assert "fat binary" in error.reason

    check()


def test_needs_lists_the_targets_in_a_wheel(tmp_path, mixed, bare):
    wheel = tmp_path / "demo-1.0-py3-none-linux_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(mixed, "demo/a.so")
        archive.write(holding(tmp_path / "b.so", {".rodata": bare}), "demo/b.so")
        archive.writestr("demo-1.0.dist-info/METADATA", "Name: demo\nVersion: 1.0\n")
        archive.writestr("demo-1.0.dist-info/RECORD", "demo/a.so,,\ndemo/b.so,,\n")
    built, embedded = willrun("needs", wheel, "--format", "json").json["binaries"]
    assert built["cuda"]["sass"] == ["sm_80", "sm_90a", "sm_100f"]
    assert (built["cuda"]["ptx"], built["cuda"]["static_runtime"]) == (["compute_100f"], True)
    assert embedded["cuda"] == {
        "sass": [],
        "ptx": [],
        "runtime": None,
        "static_runtime": False,
        "ptx_version": None,
        "relocatable": {"sass": [], "ptx": []},
        "other": {"sass": ["sm_89"], "ptx": []},
    }
    assert embedded["rocm"] == {"targets": [], "runtime": None}
    assert re.search(r"CUDA code +sm_80, sm_90a, sm_100f\n", willrun("needs", wheel).stdout)
