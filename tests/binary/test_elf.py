"""The ELF reader against pyelftools, and on damaged files."""

import random
import subprocess
from contextlib import suppress

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

import willrun
from tests.support.emulation import PYTHON_HEADERS, x86_linux
from tests.support.samples import GUARDED, MAIN, PRELUDE, extension
from tests.support.tools import compile_native, tool
from willrun._binary.cpu import cpu_needs
from willrun._binary.elf.relocations import Relocations
from willrun._binary.formats import open_image
from willrun._model.errors import DamagedError
from willrun._tree import BytesBlob

TARGETS = {
    "x86_64-linux-gnu": ("x86_64", 64),
    "i686-linux-gnu": ("x86", 32),
    "aarch64-linux-gnu": ("aarch64", 64),
    "aarch64_be-linux-gnu": ("aarch64", 64),
    "armv7-linux-gnueabihf": ("arm", 32),
    "powerpc-linux-gnu": ("ppc", 32),
    "powerpc64le-linux-gnu": ("ppc64le", 64),
}


def image_of(data, name="lib.so"):
    return open_image(BytesBlob(name, bytes(data)))


def cross_library(folder, target, *flags):
    """A library that needs versioned symbols of another and defines its own."""
    tool("ld.lld", "lld")
    common = (f"--target={target}", "-nostdlib", "-fuse-ld=lld", "-O1", *flags)
    (folder / "base.map").write_text("BASE_1 { global: one; }; BASE_2 { global: two; value; };")
    (folder / "top.map").write_text("TOP_1 { global: *; };")
    base = compile_native(
        "int value; int one(void) { return 1; } int two(void) { return 2; }",
        folder / "libbase.so",
        *common,
        f"-Wl,-soname,libbase.so.3,--version-script,{folder}/base.map",
        compiler="clang",
    )
    functions = "".join(f"int f{i}(void) {{ return one() + two() + value + {i}; }}" for i in range(40))
    return compile_native(
        f"extern int value, one(void), two(void); {functions}",
        folder / "libtop.so",
        base,
        *common,
        f"-Wl,-soname,libtop.so.1,-rpath,$ORIGIN:/opt/x,--version-script,{folder}/top.map",
        compiler="clang",
    )


@pytest.mark.parametrize("hashing", ["gnu", "sysv"])
@pytest.mark.parametrize("target", TARGETS)
def test_agrees_with_pyelftools(target, hashing, tmp_path):
    path = cross_library(tmp_path, target, f"-Wl,--hash-style={hashing}")
    image = image_of(path.read_bytes())
    assert (image.header.archs[0], image.header.bits, image.header.kind) == (*TARGETS[target], "library")
    linkage = image.linkage()
    assert (linkage.soname, linkage.needed) == ("libtop.so.1", ("libbase.so.3",))
    assert (linkage.runpath, linkage.versions) == (("$ORIGIN", "/opt/x"), ("TOP_1",))
    with path.open("rb") as file:
        theirs = ELFFile(file)
        needs = theirs.get_section_by_name(".gnu.version_r").iter_versions()
        assert linkage.version_needs == tuple((need.name, tuple(v.name for v in names)) for need, names in needs)
        assert [(s.name, s.offset, s.size) for s in image.sections()] == [
            (s.name, s["sh_offset"], s["sh_size"])
            for s in theirs.iter_sections()
            if s["sh_type"] not in ("SHT_NULL", "SHT_NOBITS")
        ]
        symbols, ours = list(theirs.get_section_by_name(".dynsym").iter_symbols()), image.symbols
        assert [(ours.name(i).decode(), ours.values[i], ours.sizes[i]) for i in range(ours.count)] == [
            (symbol.name, symbol["st_value"], symbol["st_size"]) for symbol in symbols
        ]
        for index, symbol in enumerate(symbols):
            assert ours.lookup(symbol.name.encode()) == ([] if symbol["st_shndx"] == "SHN_UNDEF" else [index])
        tables = [s for s in theirs.iter_sections() if s["sh_type"] in ("SHT_REL", "SHT_RELA")]
        relocations = Relocations(image.file)
        bound = {row["r_info_sym"] for table in tables for row in table.iter_relocations()} - {0}
        assert relocations.call_symbols | relocations.data_symbols == bound


@x86_linux
@pytest.mark.parametrize("flags", ["-pie -fPIE", "-no-pie", "-pie -fPIE -fuse-ld=gold", "-static -nostdlib -Wl,-emain"])
def test_functions_of_a_stripped_program_are_its_unwind_records(flags, tmp_path):
    path = compile_native(PRELUDE + "KERNEL(work) int main() {}", tmp_path / "a", "-s", *flags.split(), shared=False)
    image = image_of(path.read_bytes())
    code = image.code()
    with path.open("rb") as file:
        records = [entry for entry in ELFFile(file).get_dwarf_info().EH_CFI_entries() if isinstance(entry, FDE)]
    expected = sorted((r["initial_location"], r["initial_location"] + r["address_range"]) for r in records)
    assert image.header.kind == "program"
    assert [code.extent(code.function(index)) for index in range(code.function_count())] == expected


@x86_linux
def test_section_headers_are_not_needed(tmp_path):
    path = compile_native(extension("lib", on_import="work(data)"), tmp_path / "lib.so", "-O2", "-s", PYTHON_HEADERS)
    data = bytearray(path.read_bytes())
    whole = image_of(data)
    data[40:48], data[60:64] = bytes(8), bytes(4)
    bare = image_of(data)
    assert (bare.sections(), bare.is_extension(), bare.linkage()) == ([], True, whole.linkage())
    assert cpu_needs(bare).requires == cpu_needs(whole).requires != ()


@pytest.fixture(scope="module", params=["extension", "program", "big-endian"])
def sound(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    # Without padding to pages, a change at random is likely to hit something that is read.
    dense = ("-O2", "-Wl,-z,noseparate-code,-z,norelro")
    if request.param == "extension":
        source = extension("lib", on_import="work(data)", phases="multi")
        return compile_native(source, folder / "lib.so", PYTHON_HEADERS, *dense).read_bytes()
    if request.param == "program":
        source = PRELUDE + GUARDED["ifunc"] + MAIN
        return compile_native(source, folder / "a", *dense, "-Wl,--hash-style=sysv", shared=False).read_bytes()
    return cross_library(folder, "powerpc-linux-gnu").read_bytes()


def spoiled(data, count):
    chance = random.Random(len(data))
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(chance.choice((1, 2, 8))):
            at = chance.randrange(chance.choice((64, 700, len(data), len(data))))
            value = chance.choice((b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x01", chance.randbytes(1)))
            at -= at % min(len(value), 4)
            copy[at : at + len(value)] = value
        yield copy[: chance.randrange(len(copy))] if chance.random() < 0.1 else copy


def read_everything(data):
    image = image_of(data)
    for read in (image.linkage, image.sections, image.is_extension, lambda: cpu_needs(image)):
        with suppress(DamagedError):
            read()


@x86_linux
def test_damage_gives_a_result_or_our_error(sound):
    refused = 0
    for data in spoiled(sound, 1500):
        try:
            read_everything(data)
        except DamagedError:
            refused += 1
    assert 0 < refused < 1500


@x86_linux
def test_damage_never_stops_check_or_needs(sound, tmp_path):
    path, verdicts = tmp_path / "lib.so", set()
    for data in spoiled(sound, 150):
        path.write_bytes(data)
        with suppress(willrun.WillrunError):
            willrun.needs(path)
        with suppress(willrun.WillrunError):
            verdicts.add(willrun.check(path, cpu="westmere").verdict)
    assert verdicts - {"runs"}


@x86_linux
def test_a_cut_through_any_segment_is_noticed(sound, tmp_path):
    (tmp_path / "a").write_bytes(sound)
    listing = subprocess.run([tool("readelf", "binutils"), "-lW", tmp_path / "a"], capture_output=True, text=True)
    loads = [line.split() for line in listing.stdout.splitlines() if line.split()[:1] == ["LOAD"]]
    end = max(int(row[1], 16) + int(row[4], 16) for row in loads)
    for length in (*range(1, end, 37), end - 1):
        with pytest.raises(DamagedError, match="cut short"):
            image_of(sound[:length])
    assert image_of(sound[:end]).linkage() == image_of(sound).linkage()
