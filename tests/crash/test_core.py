"""`willrun explain` on real cores: the kernel's, gdb's and qemu's."""

import gzip
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import willrun as api
from tests.crash.test_run import environment, run
from tests.support.cli import willrun
from tests.support.crashing import AVX, XOP, program
from tests.support.emulation import emulated, x86_linux
from tests.support.tools import compile_native, tool
from willrun._binary.reader import Reader
from willrun._commands.explain_core import explain_core
from willrun._crash.core.death import read_core
from willrun._model.errors import WillrunError
from willrun._model.options import Options
from willrun._tree import BytesBlob, HostTree

pytestmark = x86_linux
WRITERS = ["kernel", "gdb", "qemu"]
# qemu takes XOP for another instruction, so there the missing feature is AVX.
ILLEGAL = {"kernel": XOP, "gdb": XOP, "qemu": AVX}
AGAIN = "void again(int n) { signal(n, SIG_DFL); raise(n); }"
AARCH64 = """
static long call(long number, long a, long b, long c, long d) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
        x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}
static void again(int number) { call(129, call(172, 0, 0, 0, 0), number, 0, 0); }
static struct { void (*handler)(int); long flags, restorer, mask; } once_and_unblocked = {again, 0xC0000000};
void work(void) { __asm__ volatile("udf #7"); }
void _start(void) { if (HANDLED) call(134, 4, (long)&once_and_unblocked, 0, 8); work(); }
"""


def with_cores(folder, *command):
    folder.mkdir(exist_ok=True)
    script = 'ulimit -c "$(ulimit -Hc)"; exec "$@"'
    subprocess.run(["sh", "-c", script, "-", *map(str, command)], cwd=folder, capture_output=True, timeout=300)


def dump(writer, tmp_path, *command, passed=0):
    """`passed` is how many signals go to a handler before the last."""
    folder = tmp_path / "cores"
    if writer == "gdb":
        steps = [word for step in ("run", *["continue"] * passed, "gcore core") for word in ("-ex", step)]
        with_cores(folder, tool("gdb"), "-nx", "-batch", *steps, "--args", *command)
    else:
        with_cores(folder, *(emulated("Westmere", *command) if writer == "qemu" else command))
    found = list(folder.glob("qemu_*.core" if writer == "qemu" else "core*"))
    if writer == "kernel" and not found:
        pytest.skip("the kernel's core_pattern does not put cores in the working folder")
    return found[0]


def explain(core, *flags):
    return willrun("explain", "--json", core, *flags).json


def verdict(report):
    return [(finding["cause"], finding["confidence"]) for finding in report["findings"]]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("flags", [(), ("-no-pie", "-Wl,-z,noseparate-code"), ("-static",)])
def test_a_core_gives_what_run_gives(tmp_path, writer, flags):
    source = f"void work(void) {{ {ILLEGAL[writer]} }} int main(void) {{ work(); }}"
    crashing = compile_native(source, tmp_path / "crash", *flags, shared=False)
    report = explain(dump(writer, tmp_path, crashing))
    assert report["crashes"] == run(tmp_path, crashing, flags=["--cpu", "westmere"] * (writer == "qemu"))["crashes"]
    assert report["crashes"][0]["function"] == "work"
    assert verdict(report) == [("cpu-isa-missing", "certain")]
    assert report["machine"]["cpu"]["features"] is None


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("threaded", [False, True])
def test_the_original_fault_is_found_when_faulthandler_raises_the_signal_again(tmp_path, writer, threaded):
    python = environment(tmp_path, ILLEGAL[writer])
    core = dump(
        writer, tmp_path, python, "-X", "faulthandler", "-c", f"import fastmath; fastmath.go({threaded})", passed=1
    )
    (crash,) = explain(core)["crashes"]
    assert ("avx" in crash["features"], crash["function"], crash["package"]) == (True, "kernel", "fastmath")


@pytest.mark.parametrize("writer", ["kernel", "qemu"])
@pytest.mark.parametrize(
    ("statement", "cause", "words"),
    [
        ("signal(SIGILL, again); ILLEGAL", "cpu-isa-missing", "AVX"),
        ("raise(SIGILL);", "not-compatibility", "not a fault"),
        ("signal(SIGILL, again); raise(SIGILL);", "not-compatibility", "not a fault"),
        ("__builtin_trap();", "not-compatibility", "trap"),
        ("*(volatile int *)8 = 1;", "unexplained-crash", "segmentation fault"),
        ("abort();", "unexplained-crash", "abort"),
    ],
)
def test_only_a_missing_feature_is_blamed(tmp_path, writer, statement, cause, words):
    crashing = program(tmp_path / "crash", statement.replace("ILLEGAL", ILLEGAL[writer]), AGAIN)
    (finding,) = explain(dump(writer, tmp_path, crashing))["findings"]
    assert (finding["cause"], words in finding["summary"]) == (cause, True)


def test_flags_say_which_cpu_it_was(tmp_path):
    core = dump("qemu", tmp_path, program(tmp_path / "crash", AVX))
    assert "it needs AVX." in willrun("explain", core).stdout
    assert api.explain(core).findings[0].cause == "cpu-isa-missing"
    named = willrun("explain", core, "--cpu", "westmere")
    assert (named.status, "(Westmere) does not have it" in named.stdout) == (1, True)
    assert explain(core, "--here")["machine"]["cpu"] == willrun("machine", "--json").json["cpu"]


@pytest.mark.parametrize("writer", ["kernel", "qemu"])
def test_a_file_that_changed_or_went_is_not_trusted(tmp_path, writer):
    library = compile_native(f"void work(void) {{ {ILLEGAL[writer]} }}", tmp_path / "libwork.so", "-Wl,--build-id")
    crashing = compile_native("void work(void); int main(void) { work(); }", tmp_path / "crash", library, shared=False)
    core = dump(writer, tmp_path, crashing)
    offset = explain(core)["crashes"][0]["offset"]
    compile_native("void other(void) { __builtin_trap(); }", library, "-Wl,--build-id")
    for words in ("build id", "not on this machine"):
        report = explain(core)
        (crash,) = report["crashes"]
        assert (crash["file"], crash["offset"], crash["function"]) == (str(library), offset, None)
        assert not crash["trap"]
        assert verdict(report) == [("cpu-isa-missing", "certain" if crash["features"] else "likely")]
        assert words in report["skipped"][0]["reason"]
        library.unlink(missing_ok=True)


@pytest.mark.parametrize("handled", [0, 1])
def test_an_aarch64_core_is_read(tmp_path, handled):
    tool("ld.lld", "lld")
    flags = ("--target=aarch64-linux-gnu", "-nostdlib", "-static", "-fuse-ld=lld", f"-DHANDLED={handled}")
    crashing = compile_native(AARCH64, tmp_path / "crash", *flags, compiler="clang", shared=False)
    with_cores(tmp_path / "cores", tool("qemu-aarch64", "qemu-user"), crashing)
    core = next((tmp_path / "cores").glob("qemu_*.core"))
    report = explain(core)
    assert report["machine"]["cpu"]["arch"] == "aarch64"
    offset = report["crashes"][0]["offset"]
    assert crashing.read_bytes()[offset : offset + 4] == b"\7\0\0\0"
    assert (report["crashes"][0]["trap"], verdict(report)) == (True, [("not-compatibility", "certain")])
    assert willrun("explain", core, "--here").status == 2


def test_cores_that_hold_no_crash_say_so(tmp_path):
    crashing = program(tmp_path / "crash", XOP)
    # What counts is the program's name, and a real core of qemu takes over 100 MB.
    result = willrun("explain", dump("gdb", tmp_path, shutil.copy(crashing, tmp_path / "qemu-x86_64")))
    assert (result.status, "qemu_*.core" in result.stderr) == (2, True)
    stopped = program(tmp_path / "stopped", "raise(SIGSTOP);")
    result = willrun("explain", dump("gdb", tmp_path, stopped))
    assert (result.status, "records no crash" in result.stderr) == (2, True)


def test_compressed_and_cut_short_cores(tmp_path):
    core = dump("qemu", tmp_path, program(tmp_path / "crash", AVX))
    whole, data = explain(core), core.read_bytes()
    (tmp_path / "a").write_bytes(gzip.compress(data))
    subprocess.run([tool("zstd"), "-q", core, "-o", tmp_path / "b"], check=True)
    assert explain(tmp_path / "a") == explain(tmp_path / "b") == whole
    (tmp_path / "c").write_bytes(data[:8192])
    report = explain(tmp_path / "c")
    assert verdict(report) == [("cpu-isa-missing", "likely")]
    assert "cut short" in report["skipped"][0]["reason"]
    (tmp_path / "d").write_bytes(data[:100])
    assert "cut short" in willrun("explain", tmp_path / "d").stderr


def test_little_of_a_large_core_is_read(tmp_path):
    crashing = program(
        tmp_path / "crash", f"char *p = malloc(1 << 24); for (int i = 0; i < 1 << 24; i++) p[i] = 1; {AVX}"
    )
    sizes = []

    class Counting(BytesBlob):
        def read(self, offset, length):
            sizes.append(length)
            return super().read(offset, length)

    blob = Counting("core", dump("qemu", tmp_path, crashing).read_bytes())
    assert read_core(Reader(blob), HostTree()).death.file == str(crashing)
    assert sum(sizes) < 1 << 18 < 1 << 24 < blob.size


@pytest.mark.parametrize("writer", WRITERS)
def test_mutated_cores_give_a_report_or_one_line(tmp_path, writer):
    crashing = program(tmp_path / "crash", f"signal(SIGILL, again); {ILLEGAL[writer]}", AGAIN)
    data = dump(writer, tmp_path, crashing, passed=1).read_bytes()[: 1 << 20]
    chance, notes, endings = random.Random(6), data.index(b"CORE\0"), set()
    for _ in range(150):
        mutant = bytearray(data[: chance.choice([len(data), len(data), chance.randrange(len(data))])])
        for _ in range(chance.randrange(1, 12)):
            at = chance.choice(
                [chance.randrange(4, 1024), notes - 12 + chance.randrange(2048), chance.randrange(len(data))]
            )
            value = chance.choice([b"\0" * 8, b"\xff" * 8, chance.randbytes(1)])
            mutant[at : at + len(value)] = value
        Path(tmp_path, "mutant").write_bytes(mutant)
        try:
            endings.add(len(explain_core(str(tmp_path / "mutant"), Options()).crashes))
        except WillrunError as error:
            endings.add(str(error).count("\n"))
    assert endings == {0, 1}
