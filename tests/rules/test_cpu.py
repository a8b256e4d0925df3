"""`check` from end to end on code that needs a newer CPU, with QEMU and the real interpreter as judges."""

import shlex
import subprocess
import sys

import pytest

from tests.support.cli import willrun
from tests.support.emulation import PYTHON_HEADERS, crashes, emulated, x86_linux
from tests.support.environments import build_wheel, install, make_venv, python_of, write_files
from tests.support.samples import HOST, MAIN, ORDINARY, PRELUDE, extension
from tests.support.tools import compile_native, tool

pytestmark = x86_linux


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Extensions by name. `fast` and `core_avx2` run AVX2 on import."""
    folder = tmp_path_factory.mktemp("built")
    statements = {"fast": "work(data)", "slow": "", "core_avx2": "work(data)", "core_generic": ""}
    return {
        name: compile_native(extension(name, on_import=statement), folder / f"{name}.so", "-O2", PYTHON_HEADERS)
        for name, statement in statements.items()
    }


@pytest.fixture
def files(built):
    return {"demo/__init__.py": "from . import fast\n", "demo/fast.so": built["fast"]}


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "venv")


def check(*args, cpu="westmere"):
    return willrun("check", *args, "--cpu", cpu, "--json")


def found(result):
    return [(finding["cause"], finding["severity"], finding["package"]) for finding in result.json["findings"]]


def import_crashes(venv, module, cpu="Westmere"):
    return crashes(cpu, python_of(venv), "-c", f"import {module}")


def test_a_finding_has_the_fields_of_the_design(venv, files):
    install(venv, "demo", "1.2", files)
    install(venv, "pure")
    result = check("--python", python_of(venv))
    assert import_crashes(venv, "demo")
    report = result.json
    assert (result.status, report["schema"], report["verdict"], report["skipped"]) == (1, 1, "fails", [])
    assert "avx" not in report["machine"]["cpu"]["features"]
    (finding,) = report["findings"]
    assert [finding[key] for key in ("cause", "severity", "confidence", "package", "version", "file")] == [
        *("cpu-isa-missing", "error", "likely"),
        *("demo", "1.2", "demo/fast.so"),
    ]
    assert "AVX2" in finding["summary"]
    assert any("`vpmulld" in line and "in work" in line and "fast.so" in line for line in finding["evidence"])
    assert all(fix.keys() >= {"summary", "command", "requirements", "checked"} for fix in finding["fixes"])
    assert "-march=westmere" in str(finding["fixes"])
    assert "Haswell" in str(finding["fixes"])

    text = willrun("check", venv, "--cpu", "westmere").stdout
    assert text.startswith("demo 1.2 will crash here")
    assert "1 other package is fine." in text
    assert len(text.splitlines()) <= 24


@pytest.mark.parametrize("kind", ["venv", "wheel", "folder", "file"])
def test_each_kind_of_target(kind, tmp_path, files, built):
    target = {
        "venv": lambda: install(make_venv(tmp_path / "v"), "demo", files=files) and tmp_path / "v",
        "wheel": lambda: build_wheel(tmp_path, "demo", files=files, tag="py3-none-linux_x86_64"),
        "folder": lambda: write_files(tmp_path, files),
        "file": lambda: built["fast"],
    }[kind]()
    old, new = check(target, cpu="sandybridge"), check(target, cpu="haswell")
    assert (old.status, [row[:2] for row in found(old)]) == (1, [("cpu-isa-missing", "error")])
    assert (new.status, found(new)) == (0, [])
    (binary,) = willrun("needs", target, "--json").json["binaries"]
    assert binary["file"].endswith("fast.so")
    assert (binary["cpu"]["requires"], binary["cpu"]["optional"]) == (["avx", "avx2"], [])


def test_a_program(tmp_path):
    program = compile_native(PRELUDE + ORDINARY + MAIN, tmp_path / "a", "-O2", "-march=nehalem", shared=False)
    assert [check(program, cpu=cpu).status for cpu in ("penryn", "nehalem")] == [1, 0]
    assert [crashes(cpu, program) for cpu in ("Penryn", "Nehalem")] == [True, False]


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("try:\n    from . import fast\nexcept Exception:\n    from . import slow\n", "error"),
        ("import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libwork.so'))\n", "error"),
        ("from . import slow\ndef later():\n    from . import fast\n", "warning"),
        ("from . import slow\nimport sys\nif sys.platform == 'win32':\n    from . import fast\n", "warning"),
        ("from . import slow\n", "warning"),
    ],
    ids=["try", "ctypes", "in a function", "another system", "never imported"],
)
def test_only_what_the_import_loads_is_an_error(source, severity, venv, built, tmp_path):
    starts = "KERNEL(work) __attribute__((constructor)) static void start(void) { work(data); }"
    files = {"demo/__init__.py": source, "demo/slow.so": built["slow"]}
    if "ctypes" in source:
        files["demo/libwork.so"] = compile_native(PRELUDE + starts, tmp_path / "libwork.so", "-O2")
    else:
        files["demo/fast.so"] = built["fast"]
    install(venv, "demo", files=files)
    result = check(venv)
    assert found(result) == [("cpu-isa-missing", severity, "demo")]
    assert result.status == import_crashes(venv, "demo") == (severity == "error")


def test_alternatives_need_only_the_weakest(venv, built):
    source = (
        "from . import slow\nif slow.run() > 1:\n    from . import core_avx2\nelse:\n    from . import core_generic\n"
    )
    natives = {f"demo/{name}.so": built[name] for name in ("slow", "core_avx2", "core_generic")}
    install(venv, "demo", files={"demo/__init__.py": source, **natives})
    assert not import_crashes(venv, "demo")
    result = check(venv)
    assert (result.status, found(result)) == (0, [])


def test_import_narrows_the_question(venv, built, files):
    install(venv, "demo", files=files)
    install(venv, "user", files={"user/__init__.py": "import demo\n"})
    install(
        venv, "mixed", files={"mixed/__init__.py": "", "mixed/slow.so": built["slow"], "mixed/fast.so": built["fast"]}
    )
    for module, status in (("user", 1), ("mixed", 0), ("mixed.slow", 0), ("mixed.fast", 1)):
        assert check(venv, "--import", module).status == import_crashes(venv, module) == status, module
    assert check(venv).json["affected"] == ["user"]


def test_a_dependency_is_blamed_by_name(venv, tmp_path):
    library = compile_native(PRELUDE + ORDINARY, tmp_path / "libmath.so", "-O2", "-mavx", "-Wl,-soname,libmath.so")
    source = "int run(void);\n" + extension("link", on_import="run()")
    module = compile_native(source, tmp_path / "link.so", PYTHON_HEADERS, library, "-Wl,-rpath,$ORIGIN/../demo.libs")
    files = {"demo/__init__.py": "from . import link\n", "demo/link.so": module, "demo.libs/libmath.so": library}
    install(venv, "demo", files=files)
    assert import_crashes(venv, "demo")
    (finding,) = check(venv).json["findings"]
    assert (finding["severity"], finding["file"]) == ("error", "demo.libs/libmath.so")


@pytest.mark.parametrize("name", ["libkernels_avx2.so", "libkernels.so"])
@pytest.mark.parametrize(("condition", "status"), [("ask()", 0), ("1", 1)], ids=["guarded", "unguarded"])
def test_a_library_of_kernels_is_as_safe_as_its_caller(name, condition, status, tmp_path):
    kernels = compile_native(PRELUDE + "KERNEL(work)", tmp_path / name, "-O2", f"-Wl,-soname,{name}")
    source = f"{PRELUDE} int work(int *); int run(void) {{ return {condition} ? work(data) : plain(data); }}"
    library = compile_native(source, tmp_path / "libtop.so", "-O2", kernels, "-Wl,-rpath,$ORIGIN")
    host = compile_native(HOST, tmp_path / "host", "-ldl", shared=False)
    assert check(library).status == crashes("Westmere", host, library) == status


@pytest.mark.parametrize("damage", ["cut", "empty", "dangling"])
def test_a_damaged_binary_is_named_and_the_rest_are_judged(damage, venv, built, files):
    content = built["slow"].read_bytes()[: 0 if damage == "empty" else 3000]
    info = install(venv, "hurt", files={"hurt/__init__.py": "from . import slow\n", "hurt/slow.so": content})
    if damage == "dangling":
        (info.parent / "hurt/slow.so").unlink()
        (info.parent / "hurt/slow.so").symlink_to("gone.so")
    alone = check(venv)
    assert alone.status in (1, 3)
    install(venv, "demo", files=files)
    both = check(venv)
    assert ("cpu-isa-missing", "error", "demo") in found(both)
    for report in (alone.json, both.json):
        assert "hurt/slow.so" in [item["file"] for item in report["findings"] + report["skipped"]]
    listed = willrun("needs", venv, "--json")
    assert [binary["file"] for binary in listed.json["binaries"]] == ["demo/fast.so"]
    assert (listed.status, [item["file"] for item in listed.json["skipped"]]) == (3, ["hurt/slow.so"])


@pytest.mark.parametrize(("cpu", "status"), [("Opteron_G1", 1), ("Westmere", 1), ("Haswell", 0)])
def test_willrun_itself_runs_on_old_cpus_and_sees_them(cpu, status, venv, files):
    install(venv, "demo", files=files)
    result = willrun("check", venv, "--json", command=emulated(cpu, sys.executable, "-m", "willrun"))
    assert result.status == import_crashes(venv, "demo", cpu) == status
    assert found(result) == [("cpu-isa-missing", "error", "demo")] * status


def test_a_saved_profile_stands_for_the_machine(tmp_path, built):
    assert willrun("machine", "--cpu", "westmere", "--json", "--output", tmp_path / "old.json").status == 0
    result = willrun("check", built["fast"], "--machine", tmp_path / "old.json", "--json")
    assert (result.status, found(result)) == (1, found(check(built["fast"])))


@pytest.mark.parametrize(("level", "cpu", "advice"), [("v3", "westmere", "v2"), ("v2", "conroe", "v1")])
def test_a_go_program_declares_its_level(tmp_path, level, cpu, advice):
    def program(level):
        settings = rf"\nbuild\tGOOS=linux\nbuild\tGOAMD64={level}\n"  # As `go version -m` prints them.
        source = f'__attribute__((section(".go.buildinfo"))) char info[] = "{settings}"; int main(void) {{}}'
        return compile_native(source, tmp_path / level, shared=False)

    (finding,) = check(program(level), cpu=cpu).json["findings"]
    assert (finding["cause"], finding["confidence"]) == ("cpu-isa-missing", "certain")
    assert finding["fixes"][0]["command"] == f"export GOAMD64={advice}"
    assert check(program(advice), cpu=cpu).status == 0


def test_rusts_own_flags_are_advised_and_work(tmp_path):
    source = write_files(tmp_path, {"m.rs": 'fn main() { println!("{}", std::env::args().count() as f64 * 0.5); }'})

    def build(*flags):
        subprocess.run([tool("rustc"), "-O", *flags, source / "m.rs", "-o", tmp_path / "m"], check=True)
        return tmp_path / "m"

    assert crashes("Westmere", build("-C", "target-cpu=haswell"))
    (finding,) = check(tmp_path / "m").json["findings"]
    flags = shlex.split(finding["fixes"][0]["command"])[1].removeprefix("RUSTFLAGS=")
    assert not crashes("Westmere", build(*flags.split()))
    assert check(tmp_path / "m").status == 0
