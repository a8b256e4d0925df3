"""Small real binaries to start from. Clang and LLD make them for every system, on any host."""

import struct
import subprocess
from pathlib import Path

MODULE = "_c"
"""The name under which the samples are Python extensions."""

# It declares what it uses, since there are no headers for the other systems.
_SOURCE = r"""
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
int _fltused;
#else
#define EXPORT
#endif
#ifdef __x86_64__
#define KERNEL(name) __attribute__((noinline, target("avx2"))) int name(int *p) { \
    __asm__ volatile("vpaddd %ymm0, %ymm1, %ymm2; popcnt %eax, %eax"); return *p; }
#define ASK __asm__ volatile("cpuid" : "=b"(answer) : "a"(7), "c"(0) : "edx")
#elif defined __aarch64__
#define KERNEL(name) __attribute__((noinline)) int name(int *p) { \
    __asm__ volatile(".inst 0xb8e10002; .inst 0x4e829420; .inst 0x04a00000" ::: "x2"); return *p; }
#define ASK __asm__ volatile(".inst 0xd5380600; mov %w0, w0" : "=r"(answer) :: "x0")
#else
#define KERNEL(name) __attribute__((noinline)) int name(int *p) { return *p * 3; }
#endif
int helper(void), PyModuleDef_Init(void *), getauxval(int);
extern int value;
volatile int flag;
static int data[8];
EXPORT KERNEL(sum_avx2) EXPORT KERNEL(sum_sve) static KERNEL(work)
EXPORT int sum(int *p, long n) { int s = 0; while (p && n-- > 0) s += work(p++); return s; }
#if defined ASKS && defined ASK
static __attribute__((noinline)) int ask(void) { int answer; ASK; return answer & 32; }
#else
static int ask(void) { return helper(); }
#endif
EXPORT int choose(void) { return ask() ? sum_avx2(data) : flag & 4 ? sum_sve(data) : helper(); }
__attribute__((constructor)) static void start(void) { flag = ask(); if (flag) sum(data, flag); }
static int execute(void *module) { return module ? work(data) : -1; }
static struct { char *name; void *function; long long flags, doc; } methods[] = {{"sum", sum}, {"go", choose}, {0}};
static struct { long long kind; void *function; } slots[] = {{2, execute}, {0}};
static struct { long long head[5]; char *name, *doc; long long size; void *methods, *slots; } definition = {
    {1}, "_c", 0, 0, methods, slots};
EXPORT int PyInit__c(void) { return PyModuleDef_Init(&definition); }
"""
_ELF_ONLY = r"""
int __kmpc_fork_call(void) { return value; }
int omp_get_num_threads(void), PyCapsule_GetPointer(void);
int _ZN4demo7threadsISt6vectorIiSaIiEEEEiv(void) { return omp_get_num_threads() + PyCapsule_GetPointer(); }
const char words[] = "__KMP_REGISTERED_LIB_%d\0module compiled against ABI version\0_ARRAY_API\0" NUMPY;
int import_array(int (**api)(void)) {
    if (api[0]() != 0x1000009) return -1;
#ifdef __x86_64__
    __asm__ volatile("call *1688(%rax); cmp $13, %eax; jbe 1f; nop; 1:");
#endif
    return 0;
}
"""
_PROGRAM = """
int main(void) { return choose(); }
int begin(int (*function)(void));
void _start(void) { begin(main); __builtin_trap(); }
"""
_RESOLVER = """
__attribute__((used)) static void *pick(void) { return ask() ? (void *)work : (void *)sum; }
int chosen(int *) __attribute__((ifunc("pick")));
"""
_LEVEL_NOTE = r"""__asm__(".pushsection .note.level,\"a\",@note\n.balign 8\n.long 4, 16, 5\n.asciz \"GNU\"\n"
    ".long 0xc0008002, 4, 2, 0\n.popsection");"""
_BASE = """
int value;
int helper(void) { return 1; } int PyModuleDef_Init(void *p) { return 0; } int begin(void *p) { return 0; }
int omp_get_num_threads(void) { return 1; } int PyCapsule_GetPointer(void) { return 0; }
"""
_NUMPY_1 = '-DNUMPY="numpy.core.multiarray failed to import"'
_NUMPY_2 = '-DNUMPY="numpy._core._multiarray_umath C-API version 0x%x (NumPy 1.23)"'
# What Microsoft's runtime does at start-up: it runs the table between two marks, and the callbacks of threads.
_WINDOWS_START = r"""
typedef void (*function)(void);
__attribute__((section(".CRT$XCA"))) const function first[] = {0};
__attribute__((section(".CRT$XCZ"))) const function last[] = {0};
const function callbacks[] = {start, 0};
const void *const _tls_used[5] = {0, 0, 0, callbacks};
__attribute__((noinline)) void run(const function *at, const function *end) { for (; at < end; at++) if (*at) (*at)(); }
#ifdef __x86_64__
__asm__(".globl entry\nentry: leaq last(%rip), %rdx\nleaq first(%rip), %rcx\ncall run\nret");
#else
void entry(void) { run(first, last); }
#endif
"""


def compile_object(path: Path, target: str, source: str, *flags: str) -> Path:
    command = ["clang", f"--target={target}", "-O1", "-funwind-tables", "-w", *flags, "-c", "-xc", "-", "-o", str(path)]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def _link(flavor: str, output: Path, *arguments: str | Path) -> Path:
    named = [f"/out:{output}"] if flavor == "link" else ["-o", str(output)]
    subprocess.run(["ld.lld", "-flavor", flavor, *named, *arguments], check=True)
    return output


def link_elf(output: Path, *arguments: str | Path) -> Path:
    """Without padding to pages, so that a change at random is likely to hit something that is read."""
    return _link("gnu", output, "-z", "max-page-size=16", "-z", "norelro", "--build-id", *arguments)


def base_library(scratch: Path, target: str = "x86_64-linux-gnu") -> Path:
    """`libbase.so`, which the ELF samples need."""
    path = scratch / target / "libbase.so"
    if not path.exists():
        path.parent.mkdir()
        (script := path.with_suffix(".map")).write_text("BASE_1 { global: value; }; BASE_2 { global: begin; };")
        unit = compile_object(path.with_suffix(".o"), target, _BASE, "-fPIC")
        link_elf(path, unit, "-shared", "-soname=libbase.so", f"--version-script={script}")
    return path


def elf(scratch: Path, target: str, *flags: str, asks: bool = False, more: str = "") -> bytes:
    """An extension, or a program unless `flags` has `-shared`. `asks` makes it test the CPU."""
    shared = "-shared" in flags
    source = _SOURCE + _ELF_ONLY + more + ("" if shared else _PROGRAM) + (_RESOLVER if asks and not shared else "")
    options = ("-fPIC" if shared else "-fno-pic", *(("-DASKS", _NUMPY_2) if asks else (_NUMPY_1,)))
    unit = compile_object(scratch / "elf.o", target, source, *options)
    base = base_library(scratch, target)
    needed = base.with_suffix(".o") if "-static" in flags else base
    return link_elf(scratch / "elf", unit, needed, *flags).read_bytes()


def elf_files(scratch: Path, arch: str) -> list[bytes]:
    """For x86_64 or aarch64: the kinds of linked file that take different paths through the reader."""
    target = f"{arch}-linux-gnu"
    (script := scratch / "top.map").write_text("TOP_1 { global: *; };")
    library = ("-shared", "--eh-frame-hdr", "-rpath=$ORIGIN:/opt/$LIB")
    return [
        elf(scratch, target, *library, "--hash-style=gnu", f"--version-script={script}", "-soname=_c.so"),
        elf(scratch, target, *library, "--hash-style=sysv", "--disable-new-dtags", "-s", asks=True, more=_LEVEL_NOTE),
        elf(scratch, target, "--dynamic-linker=/lib/ld.so", "--eh-frame-hdr", "-z", "now", asks=True),
        elf(scratch, target, "-static"),
    ]


def without_sections(data: bytes) -> bytes:
    """A 64-bit ELF file as `sstrip` leaves it."""
    return data[:40] + bytes(8) + data[48:60] + bytes(4) + data[64 : int.from_bytes(data[40:48], "little")]


def mach_o(scratch: Path, arch: str, *flags: str, minimum: str = "11.0") -> bytes:
    system = ("-arch", arch, "-platform_version", "macos", minimum, minimum, "-undefined", "dynamic_lookup")
    target = f"{arch}-apple-macos{minimum}"
    unit = compile_object(scratch / "base.o", target, _BASE)
    base = _link("darwin", scratch / "base.dylib", unit, *system, "-dylib", "-install_name", "@rpath/libbase.dylib")
    unit = compile_object(scratch / "mach.o", target, _SOURCE + "int main(void) { return choose(); }")
    return _link("darwin", scratch / "mach", unit, base, *system, "-rpath", "@loader_path", *flags).read_bytes()


def universal(*slices: bytes) -> bytes:
    header, start, body = struct.pack(">II", 0xCAFEBABE, len(slices)), 8 + 20 * len(slices), b""
    for data in slices:
        header += struct.pack(">5I", *struct.unpack_from("<4xII", data), start + len(body), len(data), 0)
        body += data
    return header + body


def pe(scratch: Path, arch: str, *flags: str) -> bytes:
    target = f"{arch}-pc-windows-msvc"
    unit = compile_object(scratch / "base.obj", target, _BASE)
    _link(
        "link", scratch / "base.dll", unit, "/dll", "/noentry", "/export:helper", "/export:PyModuleDef_Init,@7,NONAME"
    )
    unit = compile_object(scratch / "pe.obj", target, _SOURCE + _WINDOWS_START)
    return _link("link", scratch / "_c.pyd", unit, scratch / "base.lib", "/entry:entry", "/dll", *flags).read_bytes()


def objects(scratch: Path) -> list[Path]:
    """A program's object, and then the two that it needs."""
    sources = {
        "main.o": _SOURCE + _PROGRAM,
        "a_member_with_a_long_name.o": _BASE,
        # The table that GCC writes with -flto: a name, its group, and 14 bytes that start with its kind.
        "lto.o": r'__asm__(".section .gnu.lto_.symtab.1\n"'
        r'".asciz \"late\"\n.zero 15\n.asciz \"no\"\n.byte 0, 2\n.zero 13");',
    }
    return [compile_object(scratch / name, "x86_64-linux-gnu", source) for name, source in sources.items()]


def archive(scratch: Path, members: list[Path], *flags: str) -> bytes:
    """The members are in `scratch`, and a thin archive names them from there."""
    path = scratch / "archive.a"
    path.unlink(missing_ok=True)
    subprocess.run(["ar", "rcs", *flags, path.name, *(member.name for member in members)], cwd=scratch, check=True)
    return path.read_bytes()
