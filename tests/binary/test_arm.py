"""AArch64: the decoder against GNU binutils, and verdicts against qemu-aarch64 on cross-compiled libraries."""

import random
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.emulation import analysed, x86_linux
from tests.support.environments import build_wheel
from tests.support.samples import HOST, MAIN
from tests.support.tools import compile_native, tool
from willrun._binary.cpu import decoder_for
from willrun._knowledge.cpus.arm import ARM_FEATURES, arm_rows
from willrun._knowledge.cpus.names import lookup_cpu, qemu_model

pytestmark = x86_linux

GCC = "aarch64-linux-gnu-gcc"
CPUS = ("cortex-a53", "cortex-a72", "neoverse-n1", "a64fx")
PRELUDE = r"""
#include <arm_neon.h>
#include <stdlib.h>
#include <sys/auxv.h>
#define KERNEL __attribute__((target("arch=armv8.2-a+dotprod"), noinline)) int work(int *p) { \
    vst1q_s32(p, vdotq_s32(vld1q_s32(p), vld1q_s8((void *)p), vld1q_s8((void *)(p + 4)))); return *p; }
#define LSE __attribute__((target("arch=armv8.1-a"), noinline))
#define START __attribute__((constructor)) static void start(void)
static int data[256] = {1, 2, 3};
static volatile int count = 64;
__attribute__((noinline)) static inline int ask(void) { return !!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP); }
"""
ADD = "__atomic_fetch_add(data, 1, __ATOMIC_SEQ_CST)"
CHOOSE = "int run(void) { return %s ? work(data) : data[1]; }"
ASSEMBLY = 'int run(void) { __asm__ volatile("%s" ::: "x0", "x1", "v0", "memory"); return 0; }'
# Name: source, what it requires, compiler flags.
SAMPLES = {
    "outline atomics": (f"int run(void) {{ return {ADD}; }}", ""),
    "exclusive loop": (f"int run(void) {{ return {ADD}; }}", "", "-mno-outline-atomics"),
    "inline atomics": (f"int run(void) {{ return {ADD}; }}", "atomics", "-march=armv8.1-a"),
    "inline beside outline": (
        f"static LSE int fast(void) {{ return {ADD}; }} int run(void) {{ return {ADD} + (count ? fast() : 0); }}",
        "atomics",
    ),
    "kernel beside outline": (f"static KERNEL int other(void) {{ return {ADD}; }}" + CHOOSE % "count", "asimddp"),
    "atomics in a constructor's callee": (
        f"static LSE void fast(void) {{ {ADD}; }} START {{ fast(); }} int run(void) {{ return ask(); }}",
        "atomics",
    ),
    "atomics behind a test for threads": (
        f"""extern int __pthread_key_create() __attribute__((weak));
        static LSE void drop(void) {{ if (__pthread_key_create) {ADD}; else data[9]++; }}
        START {{ drop(); }} int run(void) {{ return ask(); }}""",
        "atomics",
    ),
    "atomics behind a flag": (
        f"""static char has; START {{ has = !!(getauxval(AT_HWCAP) & HWCAP_ATOMICS); }}
        static LSE int work(int *p) {{ return {ADD}; }}"""
        + CHOOSE % "has",
        "",
    ),
    "dot product": ("KERNEL int run(void) { return work(data); }", "asimddp"),
    "after an unrelated test": ("static KERNEL int run(void) { if (ask()) count++; return work(data); }", "asimddp"),
    "behind a null check": (
        """static KERNEL int other(void) { return ask(); }
        int run(void) { int *p = calloc(count, 4); if (!p) return -1; int r = work(p); free(p); return r; }""",
        "asimddp",
    ),
    "getauxval": ("static KERNEL " + CHOOSE % "getauxval(AT_HWCAP) & HWCAP_ASIMDDP", ""),
    "exported kernel": ("KERNEL " + CHOOSE % "ask()", ""),
    "cached in a long": ("static KERNEL long fast; START { fast = ask(); }" + CHOOSE % "fast", ""),
    "in a constructor": ("static KERNEL START { if (ask()) work(data); } int run(void) { return *data; }", ""),
    "ID register": (
        """static KERNEL static long id(void) { long v; __asm__("mrs %0, id_aa64isar0_el1" : "=r"(v)); return v; }"""
        + CHOOSE % "id() >> 44 & 15",
        "",
    ),
    "ifunc": (
        """static KERNEL static int plain(int *p) { return *p; }
        static void *pick(unsigned long has) { return has & HWCAP_ASIMDDP ? work : plain; }
        static int best(int *) __attribute__((ifunc("pick"))); int run(void) { return best(data); }""",
        "",
    ),
    "half precision": ("_Float16 h = 2; int run(void) { h *= h; return 0; }", "fphp", "-march=armv8.2-a+fp16"),
    "half precision, stored only": ("__fp16 h = 2; int run(void) { h *= h; return 0; }", ""),
    "vectorized for SVE": (
        "int run(void) { for (int i = 0, n = count; i < n; i++) data[i] *= data[i]; return *data; }",
        "sve",
        "-march=armv8-a+sve",
        "-O3",
    ),
    "RCpc": (ASSEMBLY % "mov x0, sp; ldapr x1, [x0]", "lrcpc", "-march=armv8.2-a+rcpc"),
    "BF16": (ASSEMBLY % "bfdot v0.4s, v0.8h, v0.8h", "bf16", "-march=armv8.6-a"),
    "BTI and PAC": ("int run(void) { return rand() + 1; }", "", "-mbranch-protection=standard"),
    "literal pool": (ASSEMBLY % "ldr x0, 1f; b 2f; 1: .word 0xb8e00020, 0x04a00000; 2:", ""),
}


def cross(source, output, *flags, **options):
    tool(GCC, "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
    return compile_native(source, output, *flags, compiler=GCC, **options)


def system_root():
    libc = subprocess.run([GCC, "-print-file-name=libc.so.6"], capture_output=True, text=True, check=True).stdout
    return Path(libc.strip()).resolve().parents[1]


def emulate(model, *command):
    qemu = [tool("qemu-aarch64", "qemu-user"), "-L", system_root(), "-cpu", model, *command]
    done = subprocess.run(["sh", "-c", 'ulimit -c 0; exec "$@"', "-", *qemu], capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGILL), (model, done)
    return done


def required(path):
    return {need.feature for need in analysed(path).requires}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return cross(HOST, tmp_path_factory.mktemp("host") / "host", shared=False)


@pytest.mark.parametrize("style", [("-O2", "-s"), ("-O0",)], ids=["stripped", "unoptimized"])
@pytest.mark.parametrize("name", SAMPLES)
def test_verdicts_agree_with_qemu(tmp_path, host, name, style):
    source, features, *flags = SAMPLES[name]
    library = cross(PRELUDE + source, tmp_path / "lib.so", *style, *flags)
    needs = required(library)
    assert needs == set(features.split())
    for cpu in CPUS:
        assert (emulate(cpu, host, library).returncode == 0) == (needs <= lookup_cpu(cpu).features), cpu


def test_outline_atomics_are_optional(tmp_path):
    library = cross(PRELUDE + SAMPLES["outline atomics"][0], tmp_path / "lib.so", "-O2")
    assert analysed(library).optional == ("atomics",)


def test_an_initializer_of_outline_atomics_that_calls_getauxval_excuses_nothing(tmp_path):
    """LLVM's runtime calls it by its public name, unlike libgcc."""
    start = """__attribute__((visibility("hidden"))) _Bool __aarch64_have_lse_atomics;
        START { __aarch64_have_lse_atomics = getauxval(AT_HWCAP) & HWCAP_ATOMICS; }"""
    library = cross(PRELUDE + start + SAMPLES["kernel beside outline"][0], tmp_path / "lib.so", "-O2")
    assert required(library) == {"asimddp"}


def test_one_initializer_among_hundreds_is_found(tmp_path):
    others = "".join(
        f"__attribute__((constructor)) static void s{i}(void) {{ data[1] += rand(); }}" for i in range(150)
    )
    source = PRELUDE + others + SAMPLES["atomics in a constructor's callee"][0] + others.replace("void s", "void t")
    (need,) = analysed(cross(source, tmp_path / "lib.so", "-O1")).requires
    assert (need.feature, need.basis, need.function) == ("atomics", "load", "fast")


@pytest.mark.parametrize(("march", "expected"), [("armv8-a", []), ("armv8.2-a", [("atomics", "compiled")])])
def test_a_flag_shows_all_over_a_file_that_tests_the_cpu(tmp_path, march, expected):
    functions = "".join(f"static int f{i}(void) {{ return {ADD} + rand() % {i + 2}; }}" for i in range(120))
    table = "void *table[] = {ask, %s};" % ", ".join(f"f{i}" for i in range(120))  # noqa: UP031
    library = cross(PRELUDE + functions + table, tmp_path / "lib.so", "-O1", f"-march={march}")
    assert [(need.feature, need.basis) for need in analysed(library).requires] == expected


def test_libatomic_chooses_by_itself():
    tool(GCC, "gcc-aarch64-linux-gnu")
    needs = analysed(system_root() / "lib/libatomic.so.1")
    assert (needs.requires, needs.optional) == ((), ("atomics",))


def test_a_library_of_kernels_may_lack_the_fallback_of_one(tmp_path):
    source = "".join(f"\n#define work k{i}_dotprod\nKERNEL\n#undef work\n" for i in range(5))
    source += "".join(f"int k{i}_serial(int *p) {{ return p[{i}]; }}" for i in range(4))
    assert not required(cross(PRELUDE + source, tmp_path / "lib.so", "-O1"))


def test_main_is_followed_and_a_crash_is_decoded(tmp_path):
    source = PRELUDE + SAMPLES["after an unrelated test"][0] + MAIN
    program = cross(source, tmp_path / "program", "-O2", shared=False)
    assert [(need.feature, need.basis) for need in analysed(program).requires] == [("asimddp", "load")]
    done = willrun("run", "--cpu", "rpi4", "--", program, env={"QEMU_LD_PREFIX": system_root()})
    assert done.status == 128 + signal.SIGILL
    assert "needs DotProd" in " ".join(done.stderr.split())
    assert "sdot" in done.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Its module's exec function, which only the PyModuleDef names, runs a dot product."""
    folder = tmp_path_factory.mktemp("wheel")
    # Debian's pyconfig.h only chooses a header by the architecture, so the few declarations are spelled out.
    source = """static KERNEL void *PyModuleDef_Init(void *);
        static int execute(void *module) { work(data); return ask() + rand() > 1 << 30; }
        static struct { int kind; void *value; } slots[] = {{2, execute}, {0}};
        static void *definition[13] = {[5] = "fast", [9] = slots};
        void *PyInit_fast(void) { return PyModuleDef_Init(definition); }"""
    module = cross(PRELUDE + source, folder / "fast.so", "-O2", "-s", "-Wl,--no-as-needed", "-lm", "-lgcc_s")
    files = {"demo/__init__.py": "from . import fast\n", "demo/fast.cpython-311-aarch64-linux-gnu.so": module}
    return build_wheel(folder, "demo", files=files, tag="cp311-cp311-manylinux2014_aarch64")


def test_a_wheel_is_judged_on_a_host_of_another_architecture(wheel):
    assert willrun("check", wheel, "--cpu", "Raspberry Pi 5").status == 0
    done = willrun("check", wheel, "--cpu", "Raspberry Pi 4", "--format", "json")
    (finding,) = done.json["findings"]
    assert (done.status, finding["cause"], finding["confidence"]) == (1, "cpu-isa-missing", "certain")
    advice = " ".join(fix["summary"] for fix in finding["fixes"])
    assert "-march=armv8-a+crc " in advice
    assert "Raspberry Pi 5" in advice
    assert not re.search("x86|Intel", advice)


def test_an_unusual_system_library_is_not_taken_for_granted(tmp_path):
    cross("int other(void) { return 1; }", tmp_path / "elsewhere/libother.so")
    source = "int other(void); int run(void) { return other(); }"
    library = cross(source, tmp_path / "lib.so", f"-L{tmp_path}/elsewhere", "-lother")
    assert willrun("check", library, "--cpu", "graviton2").status == 3


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    """Random instruction words with objdump's text, the system instructions apart."""
    generator = random.Random(1)
    words = [generator.getrandbits(32) for _ in range(30_000)]
    words += [top << 24 | generator.getrandbits(24) for top in b"\x0e\x2e\x4e\x6e\x5e\x0f\x1e\xce\x1a" * 4000]
    path = tmp_path_factory.mktemp("words") / "words"
    path.write_bytes(struct.pack(f"<{len(words)}I", *words))
    command = [tool("aarch64-linux-gnu-objdump", "binutils-aarch64-linux-gnu"), "-D", "-bbinary", "-maarch64", path]
    lines = re.findall(r":\t(\w{8}) \t(?!\.inst|msr|mrs|sys)(.*)", subprocess.check_output(command, text=True))
    return [(int(word, 16), text) for word, text in lines]


@pytest.mark.parametrize("cpu", ["armv8-a", "cortex-a72", "thunderx2", "carmel", "neoverse-n1", "m1", "m2", "a64fx"])
def test_the_decoder_and_march_agree_with_the_assembler(tmp_path, listing, cpu):
    cpu, decoder = lookup_cpu(cpu), decoder_for("aarch64")
    command = ["aarch64-linux-gnu-as", f"-march={cpu.march}", "-o", tmp_path / "out.o"]
    text = "".join(line + "\n" for _, line in listing)
    errors = subprocess.run(command, input=text, capture_output=True, text=True).stderr
    refused = {int(n) - 1: "selected processor" in why for n, why in re.findall(r":(\d+): Error: (.*)", errors)}
    assert len(refused) > 100
    for index, (word, line) in enumerate(listing):
        lacking = set(decoder.names(decoder.scan(struct.pack("<I", word), 0).features)) - cpu.features
        if lacking - {"sha512"}:  # The assembler lets `+sha2` stand for it.
            assert index in refused, (line, lacking)
        elif not lacking and re.match(r"\w+\t[vhwx]\d", line) and not re.match(UNTRACKED, line):
            assert not refused.get(index), line


# Memory tagging, LORegions and later integer instructions, and SVE's optional parts.
UNTRACKED = (
    r"st[z2]*g|ldg|addg|subg|subp|irg|gmi|ldlar|stllr|([su]min|[su]max|abs|cnt|ctz)\t[wx]|rmif|pacga|bfc\t|adds.l"
    r"|fml[as]l2?\t"
)


def test_random_bytes_are_decoded_and_every_lead_is_aligned():
    decoder, code = decoder_for("aarch64"), random.Random(2).randbytes(4099)
    assert len(decoder.instructions(code, 0)) == len(decoder.text(code, 0)) == 1024
    everything = sum(map(decoder.mask, decoder.features))
    found = {offset for lead in decoder.leads(everything) for offset in lead(code)}
    needing = {at for at in range(0, 4096, 4) if decoder.scan(code[at : at + 4], 0).features & everything}
    assert needing
    assert needing <= found <= set(range(0, 4096, 4))


@pytest.fixture(scope="module")
def hwcaps(tmp_path_factory):
    """The features that a QEMU model announces, by the names in the kernel's header."""
    second = {"frint", "i8mm", "bf16", "sve2", "sme"}
    lines = "".join(
        f'printf("{name} %d %d\\n", __builtin_ctzl(HWCAP{n}_{name.upper()}) + {64 * bool(n)}, '
        f"!!(getauxval(AT_HWCAP{n}) & HWCAP{n}_{name.upper()}));"
        for name in ARM_FEATURES
        for n in ["2" * (name in second)]
    )
    source = f"#include <stdio.h>\n#include <sys/auxv.h>\n#include <asm/hwcap.h>\nint main(void) {{ {lines} }}"
    program = cross(source, tmp_path_factory.mktemp("hwcaps") / "program", shared=False)

    def announced(model):
        rows = [line.split() for line in emulate(model, program).stdout.splitlines()]
        assert {name: int(bit) for name, bit, _ in rows} == {name: row.bit for name, row in ARM_FEATURES.items()}
        return {name for name, _, has in rows if has == "1"}

    return announced


@pytest.mark.parametrize("cpu", [*CPUS, "cortex-a35", "cortex-a57", "cortex-a76"])
def test_cores_have_what_qemu_gives_them(hwcaps, cpu):
    assert qemu_model(lookup_cpu(cpu)) == cpu
    assert hwcaps(cpu) == lookup_cpu(cpu).features


def test_every_cpu_has_a_qemu_model_with_its_features_and_a_march_that_gcc_takes(hwcaps, tmp_path):
    for cpu in {lookup_cpu(name).features: lookup_cpu(name) for name in arm_rows()}.values():
        announced = hwcaps(qemu_model(cpu))
        assert cpu.features - {"sme"} <= announced, cpu.name
        assert ("sve" in announced) == ("sve" in cpu.features), cpu.name
        cross("int x;", tmp_path / "x.s", "-S", f"-march={cpu.march}")
