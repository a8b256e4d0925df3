"""What the analysis calls required, against what dies under QEMU."""

import subprocess
import sys

import pytest

from tests.support.emulation import PYTHON_HEADERS, analysed, crashes, stripped, x86_linux
from tests.support.samples import GUARDED, HOST, MAIN, ORDINARY, PRELUDE, UNGUARDED, extension, many_functions
from tests.support.tools import compile_native, tool
from willrun._knowledge.cpus.names import lookup_cpu

pytestmark = x86_linux
CPUS = ("Opteron_G1", "Westmere", "SandyBridge", "Haswell")
BUILDS = ["gcc -O0", "gcc -O2", "gcc -O3 -fno-plt -fcf-protection", "clang -O0", "clang -O1", "clang -O3"]
PROGRAMS = ["-pie -fPIE", "-no-pie -fno-PIE", "-static", "-static-pie -fPIE"]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A program that loads a library and calls its `run`."""
    return compile_native(HOST, tmp_path_factory.mktemp("host") / "host", "-ldl", shared=False)


def build(source, path, how="gcc -O2", **options):
    compiler, *flags = how.split()
    return compile_native(source, path, *flags, compiler=compiler, **options)


def required(path):
    return {need.feature: need for need in analysed(path).requires}


def assert_agrees(binary, command, dies_on, cpus=CPUS):
    """QEMU must kill the command on just the first `dies_on` CPUs, and the analysis must name the same ones."""
    expected = list(cpus[:dies_on])
    assert [cpu for cpu in cpus if crashes(cpu, *command)] == expected
    for path in (binary, stripped(binary)):
        needs = required(path)
        assert [cpu for cpu in cpus if needs.keys() - lookup_cpu(cpu).features] == expected, (path, needs)
        # `check` tells the analysis which features are of no interest, which must not change the answer.
        assert [cpu for cpu in cpus if analysed(path, lookup_cpu(cpu).features).requires] == expected, path


# The instruction, the last CPU without it, and the first with it. QEMU cannot run those that have no such CPU.
FEATURES = {
    "sse3": ("haddps %xmm0, %xmm0", "Opteron_G1,-pni", "Opteron_G1"),
    "ssse3": ("pshufb %xmm0, %xmm0", "Opteron_G3", "Conroe"),
    "sse4_1": ("pmulld %xmm0, %xmm0", "Conroe", "Penryn"),
    "sse4_2": ("crc32 %eax, %eax", "Penryn", "Nehalem"),
    "popcnt": ("popcnt %eax, %eax", "Penryn", "Nehalem"),
    "aes": ("aesenc %xmm0, %xmm0", "Nehalem", "Westmere"),
    "pclmulqdq": ("pclmulqdq $0, %xmm0, %xmm0", "Nehalem", "Westmere"),
    "avx": ("vaddps %ymm0, %ymm0, %ymm0", "Westmere", "SandyBridge"),
    "f16c": ("vcvtph2ps %xmm0, %xmm0", "SandyBridge", "IvyBridge"),
    "fma": ("vfmadd231ps %xmm0, %xmm0, %xmm0", "IvyBridge", "Haswell"),
    "avx2": ("vpaddd %ymm0, %ymm0, %ymm0", "IvyBridge", "Haswell"),
    "bmi1": ("andn %eax, %eax, %eax", "IvyBridge", "Haswell"),
    "bmi2": ("shlx %eax, %eax, %eax", "IvyBridge", "Haswell"),
    "movbe": ("movbe (%rsp), %eax", "IvyBridge", "Haswell"),
    "xop": ("vprotd $1, %xmm0, %xmm0", None, None),  # QEMU misreads it as a `pop`.
    "fma4": ("vfmaddps %xmm0, %xmm0, %xmm0, %xmm0", "Haswell", None),
    "avx512f": ("vaddps %zmm0, %zmm0, %zmm0", "Haswell", None),
    "avx512cd": ("vplzcntd %zmm0, %zmm0", "Haswell", None),
    "avx512bw": ("vpaddb %zmm0, %zmm0, %zmm0", "Haswell", None),
    "avx512dq": ("vpmullq %zmm0, %zmm0, %zmm0", "Haswell", None),
    "avx512vl": ("vpternlogd $1, %ymm0, %ymm0, %ymm0", "Haswell", None),
    "avx512vbmi": ("vpermb %zmm0, %zmm0, %zmm0", "Haswell", None),
    "avx512_vnni": ("vpdpbusd %zmm0, %zmm0, %zmm0", "Haswell", None),
    "avx512_bf16": ("vdpbf16ps %zmm0, %zmm0, %zmm0", "Haswell", None),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_is_detected(feature, tmp_path, host):
    instruction, without, having = FEATURES[feature]
    library = build(f'void run(void) {{ __asm__ volatile("{instruction}"); }}', tmp_path / "lib.so")
    assert without is None or crashes(without, host, library)
    needs = required(library)
    assert needs[feature].function == "run"
    assert needs[feature].instruction.startswith(instruction.split()[0][:6])
    assert required(stripped(library)).keys() == needs.keys()
    if having:
        assert not crashes(having, host, library)
        assert needs.keys() <= lookup_cpu(having).features


@pytest.mark.parametrize(
    "instruction",
    [
        "vzeroupper",
        "vmovups %ymm8, -64(%rsp)",
        "vaddsd %xmm9, %xmm10, %xmm11",
        "vaddps %ymm8, %ymm9, %ymm10",
        "vpaddd %ymm8, %ymm9, %ymm10",
        "vpsubb %xmm1, %xmm1, %xmm1",
        "vcvtdq2pd %xmm0, %ymm0",
        "vaddps %zmm8, %zmm9, %zmm10",
        "vaddps %zmm20, %zmm21, %zmm22{%k2}",
        "kmovw %eax, %k1",
        "fisttpl -8(%rsp)",
    ],
)
def test_a_lone_instruction_is_found_however_it_is_encoded(instruction, tmp_path):
    library = tmp_path / "lib.so"
    source = f".text\n.globl run\n.type run,@function\nrun: .cfi_startproc\n{instruction}\nret\n.cfi_endproc\n"
    subprocess.run([tool("gcc"), "-shared", "-xassembler", "-", "-o", library], input=source.encode(), check=True)
    assert required(library)


@pytest.mark.parametrize("how", BUILDS)
@pytest.mark.parametrize(("march", "dies_on"), [("x86-64", 0), ("nehalem", 1), ("sandybridge", 2), ("haswell", 3)])
def test_compiler_flags_decide_the_required_features(how, march, dies_on, tmp_path, host):
    library = build(PRELUDE + ORDINARY, tmp_path / "lib.so", f"{how} -march={march}")
    assert_agrees(library, [host, library], dies_on)


@pytest.mark.parametrize("how", BUILDS)
@pytest.mark.parametrize("name", UNGUARDED)
def test_unguarded_code_is_required(name, how, tmp_path, host):
    library = build(PRELUDE + UNGUARDED[name], tmp_path / "lib.so", how)
    assert_agrees(library, [host, library], 1, ("SandyBridge", "Haswell"))


@pytest.mark.parametrize("how", BUILDS)
@pytest.mark.parametrize("name", GUARDED)
def test_guarded_code_is_not_required(name, how, tmp_path, host):
    library = build(PRELUDE + GUARDED[name], tmp_path / "lib.so", how)
    assert_agrees(library, [host, library], 0, ("Opteron_G1",))


def test_guarded_code_is_listed_as_optional(tmp_path):
    assert analysed(build(PRELUDE + GUARDED["builtin"], tmp_path / "lib.so")).optional == ("avx", "avx2")


@pytest.mark.parametrize(
    "flags",
    [
        "-fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=lld -Wl,--pack-dyn-relocs=relr",
        "-Wl,--hash-style=sysv,-z,now,-Bsymbolic",
        "-fno-asynchronous-unwind-tables",
        "-flto",
    ],
)
def test_the_verdict_holds_for_each_way_of_linking(flags, tmp_path, host):
    if "lld" in flags:
        tool("ld.lld", "lld")
    library = build(PRELUDE + UNGUARDED["constructor"], tmp_path / "a.so", f"gcc -O2 {flags}")
    need = required(library)["avx2"]
    assert (need.basis, need.confidence) == ("load", "certain")
    assert required(stripped(library))["avx2"].function is None
    for source, dies_on in ((UNGUARDED["one function"], 1), (GUARDED["exported kernel"], 0)):
        library = build(PRELUDE + source, tmp_path / "b.so", f"gcc -O2 {flags}")
        assert_agrees(library, [host, library], dies_on, ("SandyBridge", "Haswell"))


@pytest.mark.parametrize("kind", PROGRAMS)
@pytest.mark.parametrize(
    ("source", "flags", "dies_on"),
    [
        (ORDINARY, "", 0),
        (ORDINARY, "-march=nehalem", 1),
        (ORDINARY, "-march=haswell", 3),
        (UNGUARDED["constructor"], "", 3),
        (GUARDED["builtin"], "", 0),
        (GUARDED["target_clones"], "", 0),
    ],
    ids=["plain", "nehalem", "haswell", "constructor", "builtin", "clones"],
)
def test_programs_are_analysed(kind, source, flags, dies_on, tmp_path):
    program = build(PRELUDE + source + MAIN, tmp_path / "program", f"gcc -O3 {kind} {flags}", shared=False)
    assert_agrees(program, [program], dies_on)


def test_a_declared_level_is_required_without_any_such_code(tmp_path):
    program = build("int main(void) { return 0; }", tmp_path / "program", "gcc -Wl,-z,x86-64-v3", shared=False)
    needs = required(program)
    assert {need.basis for need in needs.values()} == {"declared"}
    assert {"avx2", "fma", "bmi2", "sse4_2"} <= needs.keys() <= lookup_cpu("Haswell").features


@pytest.mark.parametrize("how", ["g++ -O0", "g++ -O2", "clang++ -O2"])
@pytest.mark.parametrize(("flags", "dies_on"), [("", 0), ("-mavx", 2)])
def test_static_initializers_are_analysed(how, flags, dies_on, tmp_path, host):
    source = """
        #include <vector>
        volatile double seed = 2;
        struct Table { std::vector<double> v; Table() : v(8, seed * 3) {} } table;
        extern "C" int run() { return __builtin_cpu_supports("avx512f"); }"""
    library = build(source, tmp_path / "lib.so", f"{how} {flags}", suffix=".cpp")
    assert_agrees(library, [host, library], dies_on)
    assert {need.basis for need in required(library).values()} <= {"load"}


@pytest.mark.parametrize("how", ["gcc -O0", "gcc -O2", "clang -O2"])
@pytest.mark.parametrize("phases", ["single", "multi"])
@pytest.mark.parametrize(
    ("where", "statement", "basis"),
    [
        ("on_import", "work(data)", "load"),
        ("on_call", "work(data)", "interface"),
        ("on_import", "if (ask()) work(data)", None),
    ],
)
def test_python_extensions_are_analysed(how, phases, where, statement, basis, tmp_path):
    source = extension("fast", phases=phases, **{where: statement})
    module = build(source, tmp_path / "fast.so", f"{how} {PYTHON_HEADERS}")
    script = f"import sys; sys.path.append({str(tmp_path)!r}); import fast; fast.run()"
    assert_agrees(module, [sys.executable, "-IS", "-c", script], 1 if basis else 0, ("SandyBridge",))
    assert {need.basis for need in required(module).values()} == {basis} - {None}


@pytest.mark.parametrize("question", ["ask()", "0"], ids=["with cpuid", "without"])
def test_methods_that_python_chooses_between_by_name(question, tmp_path):
    source = extension("fast").replace("ask());", f"{question});")
    source = source.replace(
        "static PyMethodDef methods[] = {",
        """static PyObject *wide(PyObject *self, PyObject *args) { return PyLong_FromLong(work(data)); }
        static PyMethodDef methods[] = {{"run_avx2", wide, METH_NOARGS},""",
    )
    module = build(source, tmp_path / "fast.so", f"gcc -O2 {PYTHON_HEADERS}")
    script = f"import sys; sys.path.append({str(tmp_path)!r}); import fast; fast.run()"
    assert_agrees(module, [sys.executable, "-IS", "-c", script], 0, ("SandyBridge",))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(("march", "dies_on"), [("x86-64", 0), ("nehalem", 1), ("sandybridge", 2), ("haswell", 3)])
def test_a_library_that_dispatches_above_its_own_baseline(compiler, march, dies_on, tmp_path, host):
    source = f"""{PRELUDE}{many_functions(120)}
        __attribute__((target("avx512f"), noinline)) static void wide(int *p) {{
            typedef int wider __attribute__((vector_size(64), aligned(4))); *(wider *)p *= *(wider *)p; }}
        int run(void) {{ if (__builtin_cpu_supports("avx512f")) wide(data); return f_all(); }}"""
    library = build(source, tmp_path / "lib.so", f"{compiler} -O2 -march={march}")
    assert_agrees(library, [host, library], dies_on)
    assert "avx512f" in analysed(library).optional


@pytest.mark.parametrize("flags", ["-O2 -march=haswell", "-O2 -march=nehalem"])
def test_a_second_copy_of_the_code_for_newer_cpus(flags, tmp_path, host):
    second = build(PRELUDE + many_functions(120, "g"), tmp_path / "g.o", f"gcc -c {flags}")
    source = PRELUDE + many_functions(120) + "int g_all(void); int run(void) { return ask() ? g_all() : f_all(); }"
    library = build(source, tmp_path / "lib.so", f"gcc -O2 {second}")
    assert_agrees(library, [host, library], 0)


@pytest.mark.parametrize("how", ["gcc -O0", "gcc -O2", "clang -O2"])
@pytest.mark.parametrize("question", ["cpu_has_avx2", "can_go_fast"])
def test_a_test_made_in_a_sibling_library(question, how, tmp_path, host):
    sibling = build(f"{PRELUDE} int {question}(void) {{ return ask(); }}", tmp_path / "libask.so")
    source = (
        f"int {question}(void); static KERNEL(work) int run(void) {{ return {question}() ? work(data) : plain(data); }}"
    )
    library = build(PRELUDE + source, tmp_path / "lib.so", f"{how} {sibling}")
    assert_agrees(library, [host, library], 0)


RUST = """
#[inline(always)]
fn squares(v: &mut [i32]) -> i32 { v.iter_mut().for_each(|x| *x = x.wrapping_mul(*x)); v[1].count_ones() as i32 }
#[target_feature(enable = "avx2")]
unsafe fn fast(v: &mut [i32]) -> i32 { squares(v) }
static COUNT: usize = 256;
#[no_mangle]
pub extern "C" fn run() -> i32 {
    let mut v: Vec<i32> = (0..unsafe { std::ptr::read_volatile(&COUNT) } as i32).collect();
    if %s { unsafe { fast(&mut v) } } else { squares(&mut v) }
}
#[allow(dead_code)]
fn main() { println!("{}", run()); }
"""


@pytest.mark.parametrize("kind", ["cdylib", "bin"])
@pytest.mark.parametrize(
    ("condition", "cpu", "dies_on"),
    [
        ("false", "x86-64", 0),
        ("false", "nehalem", 1),
        ("false", "haswell", 3),
        ("true", "x86-64", 3),
        ('is_x86_feature_detected!("avx2")', "x86-64", 0),
    ],
)
def test_rust_libraries_are_analysed(kind, condition, cpu, dies_on, tmp_path, host):
    binary = tmp_path / "built"
    command = [tool("rustc"), "-", f"--crate-type={kind}", "-Copt-level=3", f"-Ctarget-cpu={cpu}", "-o", binary]
    subprocess.run(command, input=(RUST % condition).encode(), check=True)
    assert_agrees(binary, [binary] if kind == "bin" else [host, binary], dies_on)


def test_a_small_extension_that_chooses_kernels_but_is_built_for_avx(tmp_path):
    source = """
        static KERNEL(work)
        static PyObject *half(PyObject *self, PyObject *x) {
            return PyFloat_FromDouble(PyFloat_AsDouble(x) * (ask() ? work(data) : 0.5));
        }
        static PyMethodDef method;
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "m", 0, -1};
        PyMODINIT_FUNC PyInit_m(void) {
            PyObject *module = PyModule_Create(&definition);
            method.ml_name = "half", method.ml_flags = METH_O, method.ml_meth = half;
            PyModule_AddObject(module, "half", PyCFunction_New(&method, 0));
            return module;
        }"""
    command = (sys.executable, "-c", f"import sys; sys.path[0] = '{tmp_path}'; import m; m.half(1.0)")
    for flag, dies in (("-msse2", False), ("-mavx", True)):
        module = build(f"#include <Python.h>\n{PRELUDE}{source}", tmp_path / "m.so", f"gcc -O1 {flag} {PYTHON_HEADERS}")
        assert ("avx" in required(module)) == crashes("Westmere", *command) == dies


def test_python_calls_none_of_an_extensions_other_exports(tmp_path):
    source = f"""#include <Python.h>\n{PRELUDE}
        KERNEL(leaked) int choose(void) {{ return ask(); }}
        static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "m", 0, -1}};
        PyMODINIT_FUNC PyInit_m(void) {{ return PyModule_Create(&definition); }}"""
    module = build(source, tmp_path / "m.so", f"gcc -O2 {PYTHON_HEADERS}")
    assert_agrees(module, (sys.executable, "-c", f"import sys; sys.path[0] = '{tmp_path}'; import m"), 0, CPUS[1:])


@pytest.mark.parametrize(("prefix", "needs"), [("solve", True), ("solve_avx2_", False)])
def test_a_static_library_for_a_newer_cpu_inside_a_file_that_tests_the_cpu(tmp_path, host, prefix, needs):
    def part(name, count, flag):
        body = "(void) { return rand() % 7 * rand() % 11 + rand() % 13 + (int)(rand() * 0.7); }"
        functions = (f"int {name}{number}{body}" for number in (*range(count), "_all"))
        source = "\n".join(("int rand(void);", *functions))
        return compile_native(source, tmp_path / f"{name}.o", "-c", "-O1", "-fPIC", flag, shared=False)

    call = f"{prefix}_all()" if needs else f"ask() ? {prefix}_all() : own_all()"
    source = f"""{PRELUDE} int {prefix}_all(void), own_all(void);
        int test(void) {{ return ask(); }}
        static int go(void) {{ return {call}; }}
        int (*call)(void) = go;
        int run(void) {{ return call(); }}"""
    parts = part("own", 300, "-msse2"), part(prefix, 500, "-mavx2")
    library = compile_native(source, tmp_path / "lib.so", "-O2", *parts)
    assert ("avx" in required(library)) == crashes("Westmere", host, library) == needs
