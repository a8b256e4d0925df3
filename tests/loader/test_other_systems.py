"""Mach-O and PE files, linked by LLVM: the readers against LIEF, and the verdicts with `--os`."""

import random
import struct
import subprocess

import lief
import pytest

from tests.support.cli import willrun
from tests.support.environments import build_wheel, write_files
from tests.support.tools import tool
from willrun._binary.cpu import cpu_needs
from willrun._binary.formats import open_image
from willrun._binary.gpu import gpu_needs
from willrun._model.errors import WillrunError
from willrun._tree import BytesBlob

SOURCE = """
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif
volatile float a, b;
int _fltused;
int helper(void);
__attribute__((noinline)) static void scale(void) { a = a * b; }
__attribute__((constructor)) static void start(void) { scale(); b = 1; }
EXPORT int PyInit__c(void) { return helper() + 1; }
"""
HELPER = "int helper(void) { return 1; }"


def link(path, target, source, *flags, compile_flags=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [tool("clang"), f"--target={target}", "-O1", *compile_flags, "-c", "-x", "c", "-", "-o", f"{path}.o"]
    subprocess.run(command, input=source, text=True, check=True)
    flavor = "link" if "windows" in target else "darwin"
    output = [f"/out:{path}"] if flavor == "link" else ["-o", path]
    subprocess.run([tool("ld.lld", "lld"), "-flavor", flavor, f"{path}.o", *output, *flags], check=True)
    return path


def dylib(path, source, *flags, arch="x86_64", minimum="10.13", compile_flags=()):
    system = ("-arch", arch, "-platform_version", "macos", minimum, minimum, "-dylib")
    return link(
        path,
        f"{arch}-apple-macos{minimum}",
        source,
        *system,
        *flags,
        "-undefined",
        "dynamic_lookup",
        compile_flags=compile_flags,
    )


def mac_extension(folder, *compile_flags, name="@rpath/libhelper.dylib", **more):
    helper = dylib(folder / "libhelper.dylib", HELPER, "-install_name", name, **more)
    return dylib(
        folder / "_c.so", SOURCE, helper, "-rpath", "@loader_path/.dylibs", compile_flags=compile_flags, **more
    ), helper


def dll(path, source, *flags, compile_flags=()):
    return link(path, "x86_64-pc-windows-msvc", source, "/dll", *flags, compile_flags=compile_flags)


# What the C runtime does at start-up: it runs the table between two marks.
START_UP = """
typedef void (*function)(void);
__attribute__((section(".CRT$XCA"))) const function first[] = {0};
__attribute__((section(".CRT$XCZ"))) const function last[] = {0};
__attribute__((noinline)) void run(const function *at, const function *end) { for (; at < end; at++) if (*at) (*at)(); }
__asm__(".globl entry\\nentry: leaq last(%rip), %rdx\\nleaq first(%rip), %rcx\\ncall run\\nret");
"""


def windows_extension(folder, *compile_flags, needs="helper.dll"):
    helper = dll(folder / needs, HELPER, "/noentry", "/export:helper")
    return dll(
        folder / "_c.pyd", SOURCE + START_UP, "/entry:entry", helper.with_suffix(".lib"), compile_flags=compile_flags
    ), helper


def universal(*paths):
    header, body = struct.pack(">II", 0xCAFEBABE, len(paths)), b""
    for data in (path.read_bytes() for path in paths):
        header += struct.pack(">5I", *struct.unpack_from("<4xII", data), (1 << 14) + len(body), len(data), 14)
        body += data + bytes(-len(data) % (1 << 14))
    return header.ljust(1 << 14, b"\0") + body


def image_of(path):
    return open_image(BytesBlob(str(path), path.read_bytes()))


def wheel(folder, tag, files, init=""):
    return build_wheel(folder, "demo", files={"demo/__init__.py": f"{init}\nfrom . import _c", **files}, tag=tag)


def judged(*args):
    result = willrun("check", *args, "--json")
    return result.status, [(finding["cause"], finding["severity"]) for finding in result.json["findings"]]


@pytest.mark.parametrize(("arch", "minimum"), [("x86_64", "10.13"), ("x86_64", "12.0"), ("arm64", "11.0")])
def test_the_mach_o_reader_agrees_with_lief(tmp_path, arch, minimum):
    path, _ = mac_extension(tmp_path, arch=arch, minimum=minimum)
    image, oracle = image_of(path), lief.parse(path)
    code, linkage = image.code(), image.linkage()
    symbols = {symbol.name: symbol.value for symbol in oracle.symbols}
    assert linkage.needed == tuple(library.name for library in oracle.libraries if library.name != linkage.soname)
    assert linkage.rpath == (oracle.rpath.path,)
    assert list(linkage.minimum_os) == list(
        (oracle.version_min.version if oracle.has_version_min else oracle.build_version.minos)[:2]
    )
    assert [code.function(index) for index in range(code.function_count())] == list(oracle.function_starts.functions)
    assert (code.initializers(), code.module_entries()) == ([symbols["_start"]], [symbols["_PyInit__c"]])
    assert "helper" in set(code.imports())


def test_the_pe_reader_agrees_with_lief(tmp_path):
    path, _ = windows_extension(tmp_path)
    image, oracle = image_of(path), lief.PE.parse(path, lief.PE.ParserConfig.all)
    code = image.code()
    assert image.linkage().needed == tuple(library.name for library in oracle.imports)
    assert [code.pointer(entry.iat_address) for entry in oracle.imports[0].entries] == ["helper"]
    assert code.module_entries() == [function.address for function in oracle.exported_functions]
    assert [section.name for section in image.sections()] == [section.name for section in oracle.sections]
    starts = [code.function(index) for index in range(code.function_count())]
    assert starts == [function.rva_start for function in oracle.exceptions]
    assert len(code.initializers()) == 2


@pytest.mark.parametrize("system", ["macos-10.13", "windows-10"])
@pytest.mark.parametrize(("flag", "on_westmere"), [("-mavx", 1), ("-msse2", 0)])
def test_instructions_get_the_same_verdicts(tmp_path, system, flag, on_westmere):
    if system == "windows-10":
        built, helper = windows_extension(tmp_path, flag)
        path = wheel(tmp_path, "cp311-cp311-win_amd64", {"demo/_c.pyd": built, "demo/HELPER.dll": helper})
    else:
        built, helper = mac_extension(tmp_path, flag)
        path = wheel(
            tmp_path, "cp311-cp311-macosx_10_13_x86_64", {"demo/_c.so": built, "demo/.dylibs/libhelper.dylib": helper}
        )
    assert judged(path, "--os", system, "--cpu", "westmere") == (
        on_westmere,
        [("cpu-isa-missing", "error")] * on_westmere,
    )
    assert judged(path, "--os", system, "--cpu", "sandybridge") == (0, [])
    (foreign,) = willrun("check", path, "--json").json["findings"]
    assert (foreign["cause"], f"--os {system[:5]}" in foreign["fixes"][0]["summary"]) == ("cpu-arch-mismatch", True)


def test_the_macos_loader(tmp_path):
    tag, flags = "cp311-cp311-macosx_10_9_x86_64", ("--cpu", "haswell", "--os")
    built, helper = mac_extension(tmp_path, minimum="12.3")
    whole = wheel(tmp_path / "a", tag, {"demo/_c.so": built, "demo/.dylibs/libhelper.dylib": helper})
    assert [judged(whole, *flags, name)[0] for name in ("macos-12.3", "macos-12", "Sonoma", "macos")] == [0, 0, 0, 0]
    assert judged(whole, *flags, "macos-10.15") == judged(whole, *flags, "macos-12.1") == (1, [("os-too-old", "error")])
    astray = wheel(tmp_path / "b", tag, {"demo/_c.so": built, "demo/libhelper.dylib": helper})
    assert judged(astray, *flags, "macos-14") == (1, [("library-missing", "error")])
    brewed, _ = mac_extension(tmp_path / "brew", name="/opt/homebrew/lib/libhelper.dylib")
    assert judged(wheel(tmp_path / "c", tag, {"demo/_c.so": brewed}), *flags, "macos-14") == (3, [])


def test_a_universal_file_is_judged_by_the_slice_that_would_load(tmp_path):
    intel = dylib(tmp_path / "intel.so", SOURCE, compile_flags=["-mavx"])
    both = write_files(
        tmp_path, {"both.dylib": universal(dylib(tmp_path / "arm.so", SOURCE, arch="arm64", minimum="11.0"), intel)}
    )
    assert judged(both / "both.dylib", "--os", "macos-10.13", "--cpu", "westmere") == (
        1,
        [("cpu-isa-missing", "error")],
    )
    assert judged(both / "both.dylib", "--os", "macos-10.13", "--cpu", "haswell") == (0, [])
    assert judged(both / "both.dylib", "--os", "macos-14", "--cpu", "Apple M1") == (0, [])


def test_rosetta_has_no_avx_before_macos_15(tmp_path):
    path = wheel(
        tmp_path,
        "cp311-cp311-macosx_10_13_x86_64",
        {"demo/_c.so": dylib(tmp_path / "_c.so", SOURCE, compile_flags=["-mavx"])},
    )
    rosetta = ("cpu-arch-mismatch", "warning")
    assert judged(path, "--os", "macos-14", "--cpu", "Apple M1") == (1, [("cpu-isa-missing", "error"), rosetta])
    assert judged(path, "--os", "macos-15", "--cpu", "Apple M1") == (0, [rosetta])


@pytest.mark.parametrize(
    ("needs", "place", "init", "expected"),
    [
        ("helper.dll", None, "", (1, [("library-missing", "error")])),
        ("helper.dll", "demo.libs", "", (1, [("library-missing", "error")])),
        ("helper.dll", "demo.libs", "import os\nos.add_dll_directory(os.path.dirname(__file__) + '.libs')", (0, [])),
        ("KERNEL32.dll", None, "", (0, [])),
        ("python311.dll", None, "", (0, [])),
        ("python39.dll", None, "", (1, [("python-abi-mismatch", "error")])),
        ("MSVCP140.dll", None, "", (0, [("library-missing", "note")])),
    ],
)
def test_the_windows_loader(tmp_path, needs, place, init, expected):
    built, helper = windows_extension(tmp_path, needs=needs)
    path = wheel(
        tmp_path,
        "cp311-cp311-win_amd64",
        {"demo/_c.pyd": built, **({f"{place}/{needs}": helper} if place else {})},
        init,
    )
    assert judged(path, "--os", "windows-10", "--cpu", "haswell") == expected
    assert (needs in willrun("check", path, "--os", "windows-10", "--cpu", "haswell").stdout) == bool(expected[1])


def test_an_unknown_system_is_bad_usage():
    result = willrun("machine", "--os", "beos")
    assert (result.status, "macos-10.13" in result.stderr) == (2, True)


@pytest.mark.parametrize("build", [mac_extension, windows_extension])
def test_spoiled_files_give_a_result_or_our_own_error(tmp_path, build):
    whole, rng, refused = build(tmp_path, "-mavx")[0].read_bytes(), random.Random(0), 0
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(1500):
        data = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.1 else whole)
        for at in rng.sample(used, 4):
            data[at : at + 1] = rng.choice([b"\0", b"\xff", rng.randbytes(1)]) if at < len(data) else b""
        try:
            image = open_image(BytesBlob("/_c.so", bytes(data)))
            image.linkage(), image.is_extension(), gpu_needs(image), cpu_needs(image)
        except WillrunError:
            refused += 1
    assert 0 < refused < 1500


@pytest.mark.parametrize("entry", ["PyInit__c", "PyModExport__c", "PyInit_other"])
def test_an_extension_has_an_entry_point_of_its_own_name(tmp_path, entry):
    source = f"int {entry}(void) {{ return 0; }}"
    for path in (dylib(tmp_path / "_c.so", source), dll(tmp_path / "_c.pyd", source, "/noentry", f"/export:{entry}")):
        assert open_image(BytesBlob(str(path), path.read_bytes())).is_extension() == entry.endswith("__c")
