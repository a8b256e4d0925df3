"""Files whose counts multiply, whose tables overlap, or that claim more than they hold."""

import gzip
import os
import struct
from contextlib import closing

import pytest

import willrun
from fuzz import gpu_samples
from tests.support.crafted import CONTENT, Sparse, elf, image_of, symbol, with_symbols
from tests.support.environments import write_files
from tests.support.tools import compile_native
from willrun._binary.archive import read_units
from willrun._binary.cpu import decoder_for
from willrun._binary.elf.file import PT_GNU_EH_FRAME, PT_NOTE, ElfFile, Tag
from willrun._binary.formats import open_image
from willrun._binary.gpu import gpu_needs
from willrun._binary.isa.program import Program
from willrun._binary.numpy_abi import calls_python, numpy_build
from willrun._binary.openmp import openmp_calls
from willrun._binary.reader import Reader
from willrun._binary.store import Store
from willrun._crash.core import files as core_files
from willrun._crash.core.death import read_core
from willrun._loader.ldcache import read_cache
from willrun._model.errors import DamagedError, UnreadableError
from willrun._tree import HostTree, RootTree

LONG_NAME = b"x" * 60_000 + b"\0"
GIGABYTES = 8 << 30


def refused(words):
    return pytest.raises(UnreadableError, match=f"it has more than [0-9,]+ {words}")


def test_a_file_past_a_limit_is_skipped_and_not_called_damaged(tmp_path):
    (tmp_path / "lib.so").write_bytes(elf(segments=[(1, 0, 8)] * 600))
    report = willrun.check(tmp_path / "lib.so")
    assert (report.verdict, report.findings) == ("unknown", ())
    assert "more than 512 segments" in report.skipped[0].reason


def test_the_search_for_a_library_stops_at_a_copy_that_is_past_a_limit(tmp_path):
    compile_native("int f(void) { return 1; }", tmp_path / "second/libf.so")
    write_files(tmp_path, {"first/libf.so": elf(segments=[(1, 0, 8)] * 600)})
    flags = f"-L{tmp_path}/second", "-lf", "-Wl,-rpath,$ORIGIN/first:$ORIGIN/second"
    report = willrun.check(compile_native("int f(void); int g(void) { return f(); }", tmp_path / "libg.so", *flags))
    assert (report.verdict, report.findings) == ("unknown", ())
    assert "more than 512 segments" in report.skipped[0].reason


def test_a_sparse_file_of_a_terabyte():
    with refused("bytes"):
        image_of(elf(), 1 << 40)


@pytest.mark.parametrize(
    ("content", "tags", "segments", "question", "words"),
    [
        (b"\1\x1b\3\x3b\0\0\0\0\0\0\0\1", [], [(PT_GNU_EH_FRAME, CONTENT, 12)], "function_count", "functions"),
        (b"", [(Tag.RELA, CONTENT), (Tag.RELASZ, 4 << 30)], [], "has_resolvers", "bytes in its relocation table"),
        (struct.pack("<III", 4, 200 << 20, 5), [], [(PT_NOTE, CONTENT, 1 << 30)], "declared", "bytes in one note"),
    ],
)
def test_tables_in_the_hole_of_a_sparse_file_are_not_read(content, tags, segments, question, words):
    image = image_of(elf(content, tags, segments, size=GIGABYTES), GIGABYTES)
    with refused(words):
        getattr(image.code(), question)()
    assert image.reader.blob.taken < 1 << 12


def test_initializers_end_with_their_segment():
    image = image_of(elf(struct.pack("<Q", CONTENT), [(Tag.INIT_ARRAY, CONTENT), (Tag.INIT_ARRAYSZ, 1 << 40)]))
    code, asked = image.code(), []
    code.pointer = asked.append
    code.initializers()
    assert 0 < len(asked) < 16


@pytest.mark.parametrize(
    "read",
    [
        calls_python,
        openmp_calls,
        lambda image: list(image.code().imports()),
        lambda image: list(image.code().unversioned_imports()),
        lambda image: image.code().names(range(1000)),
    ],
)
def test_symbols_that_share_one_long_name(read):
    rows = [symbol(number, section=number % 2, value=number) for number in range(1000)]
    with refused("bytes of symbol names"):
        read(image_of(with_symbols(rows, LONG_NAME)))


def test_notes_that_overlap():
    note = struct.pack("<III4s", 4, 60_000, 5, b"GNU") + bytes(60_000)
    with refused("bytes of notes"):
        image_of(elf(note, segments=[(PT_NOTE, CONTENT, len(note))] * 500)).code().declared()


def test_chains_of_versions_that_share_their_links():
    libraries = b"".join(struct.pack("<4xIII", 0, 16 * (300 - n), 16 * (n < 299)) for n in range(300))
    versions = b"".join(struct.pack("<4xHHII", 0, 2, 0, 16 * (n < 299)) for n in range(300))
    with refused("symbol versions"):
        image_of(elf(libraries + versions, [(Tag.VERNEED, CONTENT), (Tag.STRTAB, CONTENT)])).linkage()


@pytest.mark.parametrize(
    ("libraries", "folders", "words"), [(5000, 1, "needed"), (1000, 1000, "pairs"), (20_000, 1, "entries")]
)
def test_the_product_of_libraries_and_search_folders_is_limited(libraries, folders, words):
    tags = [(Tag.STRTAB, CONTENT), (Tag.RPATH, 2), *[(Tag.NEEDED, 0)] * libraries]
    with refused(words):
        image_of(elf(b"a\0" + b":".join([b"b"] * folders) + b"\0", tags)).linkage()


def test_a_file_that_shrinks_gives_no_answer(tmp_path):
    path = tmp_path / "lib.so"
    path.write_bytes(elf(b"numpy _ARRAY_API numpy.core.multiarray"))
    with HostTree().open(str(path)) as blob:
        image = open_image(blob)
        assert numpy_build(image).major == 1
        os.truncate(path, CONTENT)
        for read in (numpy_build, gpu_needs):
            with pytest.raises(DamagedError, match="shrank"):
                read(image)


def mach_o(commands, content=b""):
    table = b"".join(commands)
    header = struct.pack("<4sIIIIIQ", b"\xcf\xfa\xed\xfe", 0x01000007, 3, 6, len(commands), len(table), 0)
    return (header + table).ljust(CONTENT, b"\0") + content


def test_mach_o_with_too_many_commands():
    with refused("load commands"):
        image_of(mach_o([struct.pack("<II", 99, 8)] * 20_000))


def test_mach_o_symbols_that_share_one_long_name():
    rows = b"".join(struct.pack("<IB3xQ", number, 1, 0) for number in range(1000))
    command = struct.pack("<6I", 2, 24, CONTENT, 1000, CONTENT + len(rows), len(LONG_NAME))
    with refused("bytes of symbol names"):
        list(image_of(mach_o([command], rows + LONG_NAME)).code().imports())


def test_mach_o_tables_of_initializers_that_overlap():
    section = struct.pack("<16s16xQQI12xII8x", b"__init_offsets", CONTENT, 1 << 18, CONTENT, 0x80000416, 0)
    command = struct.pack("<II16s40xII", 0x19, 72 + 200 * 80, b"__TEXT", 200, 0) + section * 200
    image = image_of(mach_o([command], struct.pack("<I", CONTENT) * (1 << 16)))
    assert len(image.code().initializers()) == 1 << 17


def pe(content, directories, size=None):
    """One section of code, at CONTENT."""
    listed = b"".join(struct.pack("<II", *directories.get(index, (0, 0))) for index in range(16))
    header = struct.pack("<2s58xI4sHH12xHHH106xI", b"MZ", 64, b"PE", 0x8664, 1, 240, 0x2000, 0x20B, 16) + listed
    section = struct.pack("<8sIIII12xI", b".text", 0, CONTENT, size or len(content), CONTENT, 0x20000000)
    return (header + section).ljust(CONTENT, b"\0") + content


def test_pe_functions_in_the_hole_of_a_sparse_file():
    with refused("functions"):
        image_of(pe(b"", {3: (CONTENT, 3 << 30)}, size=3 << 30), GIGABYTES).code().function_count()


def test_pe_libraries_that_share_one_long_name():
    rows = b"".join(struct.pack("<12xII", CONTENT + number, 0) for number in range(1000))
    with refused("bytes of names"):
        image_of(pe(LONG_NAME + rows + bytes(20), {1: (CONTENT + len(LONG_NAME), 20)})).linkage()


def test_pe_tables_of_initializers_that_overlap():
    rows = (struct.pack("<II", CONTENT + 2048, 1 << 20) + b".CRT$XCU\0") * 64
    content = (struct.pack("<12xII4xI", 13, len(rows), CONTENT + 28) + rows).ljust(2048 + (1 << 20), b"\0")
    image = image_of(pe(content, {6: (CONTENT, 28)}))
    image.code().initializers()
    assert image.reader.blob.taken < 2 << 20


def units(folder, name):
    with closing(Store(RootTree(str(folder)))) as store:
        return read_units(store, store.get(f"/{name}"))


@pytest.mark.parametrize(("name", "kind"), [(b".rela.text", 4), (b".gnu.lto_.symtab", 1)])
def test_sections_of_an_object_that_overlap(tmp_path, name, kind):
    sections = [(b".symtab", 2, CONTENT, 24), *[(name, kind, CONTENT, 1 << 16)] * 500]
    (tmp_path / "a.o").write_bytes(elf(bytes(1 << 16), sections=sections, kind=1))
    with refused("bytes of symbols and relocations"):
        units(tmp_path, "a.o")


def test_a_thin_archive_that_names_one_file_again_and_again(tmp_path):
    (tmp_path / "a.o").write_bytes(elf(kind=1))
    (tmp_path / "lib.a").write_bytes(b"!<thin>\n" + (b"a.o/".ljust(48) + b"1         `\n") * 100)
    assert [unit.member for unit in units(tmp_path, "lib.a")] == ["a.o"]


def holding(section, content):
    return image_of(elf(content, sections=[(section, 1, CONTENT, len(content))]))


@pytest.mark.parametrize(
    ("section", "content", "words"),
    [
        (b".nv_fatbin", gpu_samples.fat_binary() * 140_000, "pieces of CUDA code"),
        (b".nv_fatbin", gpu_samples.fat_binary(*(gpu_samples.entry(2, n, b"") for n in range(2000))), "CUDA targets"),
        (b".hip_fatbin", b"".join(gpu_samples.bundle(f"gfx{n}") for n in range(2000)), "ROCm targets"),
        (b".rodata", b"CCOB\1\0\0\0" * 2000, "false starts"),
    ],
    ids=["containers", "cuda targets", "rocm targets", "look-alikes"],
)
def test_endless_gpu_code_is_refused(section, content, words):
    with refused(words):
        gpu_needs(holding(section, content), everywhere=True)


def test_only_the_end_of_a_bundle_name_is_searched():
    bundle = gpu_samples.bundle("gfx1-" * 3000 + "!-gfx906", "gfx1" + "0" * 200)
    assert gpu_needs(holding(b".hip_fatbin", bundle)).gfx == ("gfx906",)


def test_a_runtime_name_with_endless_digits():
    data = elf(b"libamdhip64.so." + b"1" * 60_000 + b"\0", [(Tag.STRTAB, CONTENT), (Tag.SONAME, 0)])
    assert gpu_needs(image_of(data)).rocm is None


@pytest.mark.parametrize(("count", "length", "kept"), [(2, 4000, 2), (1000, 4000, 0), (140_000, 1, 0)])
def test_a_loader_cache_that_multiplies_itself_is_empty(tmp_path, count, length, kept):
    row = struct.pack("<III12x", 0, *[48 + 24 * count] * 2)
    write_files(tmp_path, {"etc/ld.so.cache": ""})
    data = b"glibc-ld.so.cache1.1" + struct.pack("<I24x", count) + row * count + b"x" * length + b"\0"
    (tmp_path / "etc/ld.so.cache").write_bytes(data)
    assert sum(map(len, read_cache(RootTree(str(tmp_path))).values())) == kept


def core(memory=b"", counter=0, vector=(), size=None):
    """Of a SIGILL. Its stack and `memory` start at CONTENT."""
    status = struct.pack("<12xH98x128xQ16xQ", 4, counter, CONTENT)
    notes = {1: status, 6: struct.pack(f"<{len(vector)}Q", *vector)}
    listed = b"".join(struct.pack("<III8s", 5, len(body), kind, b"CORE") + body for kind, body in notes.items())
    return elf(memory + listed, segments=[(PT_NOTE, CONTENT + len(memory), len(listed))], kind=4, size=size)


def test_a_core_needs_no_dynamic_section():
    assert ElfFile(Reader(Sparse(elf(tags=[(Tag.NEEDED, 0)], kind=4)))).dynamic == []


def test_a_stack_full_of_signal_frames(tmp_path):
    call = CONTENT + 192 * 600 + 2
    frames = (struct.pack("<128xQ8xQ8xQ16xQ", call, 0x33, 6, CONTENT + 192 * (n + 1)) for n in range(600))
    blob = Sparse(core(b"".join(frames) + b"\x0f\x05", call))
    offsets, read = [], blob.read
    blob.read = lambda offset, length: offsets.append(offset) or read(offset, length)
    assert read_core(Reader(blob), RootTree(str(tmp_path))).death.origin == "self"
    assert 2 < offsets.count(call - 2) < 40


def test_only_the_library_that_crashed_is_resolved(tmp_path):
    class Watching(RootTree):
        def resolve(self, path):
            resolved.append(path)
            return super().resolve(path)

    # The core's own headers stand for the program's, and lead to the loader's list.
    links = (struct.pack("<QQQQ", n << 32, CONTENT + 16, n + 1 << 32, CONTENT + 32 * (n + 1)) for n in range(1, 101))
    memory = struct.pack("<QQ16s", 1, CONTENT + 32, b"/lib.so") + b"".join(links) + bytes(32)
    data, resolved = bytearray(core(memory, 7 << 32, (3, 64))), []
    data[-17:-1] = struct.pack("<QQ", 21, CONTENT)
    assert read_core(Reader(Sparse(data + bytes(16))), Watching(str(tmp_path))).death.file == "/lib.so"
    assert len(resolved) < 4


@pytest.mark.parametrize(("limit", "filling"), [("_FREE_DISK", b"x"), ("_MAX_UNPACKED", b"\0")])
def test_a_compressed_core_is_unpacked_up_to_a_limit(tmp_path, monkeypatch, limit, filling):
    monkeypatch.setattr(core_files, limit, 1 << 20)
    (tmp_path / "core").write_bytes(gzip.compress(core(size=16 << 20) + filling * (16 << 20)))
    skipped = willrun.explain(tmp_path / "core").skipped[0]
    assert skipped.reason.startswith(("only its first 1 MB", "only its first 5 MB"))


@pytest.mark.parametrize("padding", [0, 5 << 20])
def test_tables_of_symbols_that_share_one_long_name(padding):
    table = image_of(with_symbols([symbol(number, 1) for number in range(1000)], LONG_NAME + bytes(padding))).symbols
    with refused("bytes of symbol names"):
        table.lookup(b"x")


def test_symbols_in_the_hole_of_a_sparse_file():
    tags = [(Tag.HASH, CONTENT), (Tag.SYMTAB, CONTENT), (Tag.STRTAB, CONTENT)]
    with refused("bytes in its symbol table"):
        image_of(elf(struct.pack("<II", 0, 1 << 28), tags, size=GIGABYTES), GIGABYTES).is_extension()


def test_a_hash_table_that_is_one_long_chain():
    count = 5000
    chain = struct.pack(f"<III{count}I", 1, count, 1, *range(1, count), 0)
    rows = b"".join(symbol(5 * number, 1) for number in range(count))
    places = [(Tag.HASH, CONTENT), (Tag.SYMTAB, CONTENT + len(chain)), (Tag.STRTAB, CONTENT + len(chain + rows))]
    table = image_of(elf(chain + rows + b"".join(b"%04d\0" % number for number in range(count)), places)).symbols
    asked, name = [], table.name
    table.name = lambda index: asked.append(index) or name(index)
    assert [table.lookup(b"%04d" % number) for number in range(1, 100)] == [[number] for number in range(1, 100)]
    assert len(asked) <= count


def test_functions_that_overlap_are_not_all_decoded():
    code, start = b"\x90" * 200_000, CONTENT + 8 + 24 * 500 + 1
    image = image_of(with_symbols([symbol(0, 1, start + n, len(code) - n) for n in range(500)], b"\0", after=code))
    program = Program(image.code(), decoder_for("x86_64"))
    lengths = [len(program.body(start + n)) for n in range(500)]
    assert (lengths[0], sum(lengths) < 12 << 20) == (len(code), True)


def test_a_file_that_is_replaced_before_it_is_opened_again(tmp_path):
    (tmp_path / "lib.so").write_bytes(elf(b"old"))
    with closing(Store(RootTree(str(tmp_path)))) as store:
        file = store.get("/lib.so")
        store.close()
        (tmp_path / "new").write_bytes(elf(b"new"))
        (tmp_path / "new").replace(tmp_path / "lib.so")
        with pytest.raises(UnreadableError, match="changed while"):
            file.fact(numpy_build)
