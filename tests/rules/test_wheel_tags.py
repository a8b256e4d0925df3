"""A wheel is held to its own tag. The scoreboard's `wheel-tags` suite compares this with auditwheel."""

import pytest

import willrun
from tests.support.emulation import x86_linux
from tests.support.environments import build_wheel, install, make_venv, python_of
from tests.support.tools import compile_native
from willrun._knowledge.wheel_policies import oldest_tags, policy_of

pytestmark = x86_linux
ERROR, WARNING = [("wheel-tag-broken", "error")], [("wheel-tag-broken", "warning")]
IMPORTS = "from . import _core\n"
GETRANDOM = "long getrandom(); long run(void) { return getrandom(0, 0, 0); }"  # From glibc 2.25.


def module(path, source="", *flags, name="_core"):
    return compile_native(f"{source}\nvoid *PyInit_{name}(void) {{ return 0; }}", path, "-Wl,--no-as-needed", *flags)


def library(folder, name):
    return compile_native("int helper;", folder / name, f"-Wl,-soname,{name}")


def wheel(folder, files, tag="manylinux2014_x86_64", **more):
    files = {f"demo/{name}": content for name, content in {"__init__.py": IMPORTS, **files}.items()}
    return build_wheel(folder, "demo", files=files, tag=f"py3-none-{tag}", **more)


def found(*targets, **flags):
    return [(f.cause, f.severity) for f in willrun.check(*targets, **flags).findings if f.severity != "note"]


@pytest.fixture(scope="module")
def recent(tmp_path_factory):
    return module(tmp_path_factory.mktemp("built") / "_core.so", GETRANDOM)


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("manylinux2014_x86_64", ERROR),
        ("manylinux_2_24_x86_64.manylinux_2_28_x86_64", ERROR),
        ("manylinux_2_25_x86_64", []),
        ("linux_x86_64", []),
    ],
)
def test_glibc(tmp_path, recent, tag, expected):
    assert found(wheel(tmp_path, {"_core.so": recent}, tag)) == expected


def test_libstdcxx_and_the_tag_that_would_do(tmp_path):
    source = "#include <sstream>\nint run() { std::ostringstream s; s << 1; return s.str().size(); }"
    core = compile_native(source, tmp_path / "_core.so", compiler="g++", suffix=".cc")
    (finding,) = willrun.check(wheel(tmp_path, {"_core.so": core})).findings
    assert "tagged manylinux_2_17, but it needs GLIBCXX_3.4." in finding.summary
    better = finding.fixes[-1].summary.split()[3].rstrip(",")
    assert found(wheel(tmp_path, {"_core.so": core}, better)) == []


def test_a_file_that_the_import_does_without_is_a_warning(tmp_path, recent):
    guarded = "try:\n    from . import _core\nexcept ImportError:\n    pass\n"
    for text in (guarded, "def work(): pass\n"):
        path = wheel(tmp_path, {"_core.so": recent, "__init__.py": text})
        assert found(path) == WARNING
    assert willrun.check(path, strict=True).verdict == "fails"


def test_an_empty_package_is_there_for_its_submodules(tmp_path, recent):
    assert found(wheel(tmp_path, {"_core.so": recent, "__init__.py": "", "api.py": IMPORTS})) == ERROR


def test_a_wheel_that_is_only_a_command(tmp_path):
    program = compile_native(f"{GETRANDOM} int main(void) {{}}", tmp_path / "demo", shared=False)
    files = {"demo-1.0.data/scripts/demo": program}
    assert found(build_wheel(tmp_path, "demo", files=files, tag="py3-none-manylinux2014_x86_64")) == ERROR


def test_an_rpath_into_the_build_folder(tmp_path):
    helper = library(tmp_path / "build", "libhelper.so")
    outward = module(tmp_path / "outward.so", "", helper, f"-Wl,-rpath,{helper.parent}")
    inward = module(tmp_path / "inward.so", "", helper, f"-Wl,-rpath,{helper.parent}:$ORIGIN")
    assert found(wheel(tmp_path, {"_core.so": outward})) == ERROR
    assert found(wheel(tmp_path, {"_core.so": outward, "libhelper.so": helper})) == ERROR
    assert found(wheel(tmp_path, {"_core.so": inward, "libhelper.so": helper})) == []
    preloads = f"import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libhelper.so'))\n{IMPORTS}"
    assert found(wheel(tmp_path, {"_core.so": outward, "libhelper.so": helper, "__init__.py": preloads})) == []
    helper.unlink()
    assert found(wheel(tmp_path, {"_core.so": outward})) == [("library-missing", "error")]


def test_libraries_of_dependencies_and_of_the_driver(tmp_path):
    c10, cuda = library(tmp_path / "build", "libc10.so"), library(tmp_path / "build", "libcuda.so.1")
    files = {"_core.so": module(tmp_path / "_core.so", "", c10, cuda, f"-Wl,-rpath,{c10.parent}")}
    assert found(wheel(tmp_path, files)) == ERROR
    assert found(wheel(tmp_path, files, requires=["torch"])) == []
    venv = make_venv(tmp_path / "venv")
    install(venv, "torch", files={"torch/__init__.py": "", "torch/lib/libc10.so": c10})
    assert found(wheel(tmp_path, files, requires=["torch"]), python=python_of(venv)) == []


def test_an_installed_wheel_is_not_held_to_its_tag(tmp_path, recent):
    files = {"demo/__init__.py": IMPORTS, "demo/_core.so": recent}
    install(tmp_path / "site-packages", "demo", files=files, tag="py3-none-manylinux2014_x86_64")
    assert found(tmp_path / "site-packages") == []


def test_the_machines_own_fault_is_not_repeated(tmp_path, recent):
    assert found(wheel(tmp_path, {"_core.so": recent}), glibc="2.17") == [("glibc-too-old", "error")]


def test_an_old_tag_fails_neither_a_named_machine_nor_an_add_on(tmp_path):
    core = module(tmp_path / "_core.so", "void *memcpy(); void run(char *a) { memcpy(a, a + 9, *a); }", "-fno-builtin")
    path = wheel(tmp_path, {"_core.so": core}, "manylinux1_x86_64")
    assert (found(path), found(path, cpu="westmere")) == (ERROR, WARNING)
    add_on = {"_core.so": core, "_ops.so": module(tmp_path / "_ops.so", "", library(tmp_path, "libc10.so"))}
    assert found(wheel(tmp_path, add_on, "manylinux1_x86_64", requires=["torch"])) == WARNING


def test_a_mark_for_a_newer_cpu_and_a_weak_symbol(tmp_path):
    assert found(wheel(tmp_path, {"_core.so": module(tmp_path / "a.so", "", "-Wl,-z,x86-64-v2")})) == ERROR
    weak = "extern char PyFPE_jbuf[] __attribute__((weak)); char *run(void) { return PyFPE_jbuf; }"
    assert found(wheel(tmp_path, {"_core.so": module(tmp_path / "b.so", weak)})) == []


@pytest.mark.parametrize(
    ("tag", "has", "lacks"),
    [
        ("manylinux2014_aarch64", "GLIBCXX_3.4.19", "GLIBCXX_3.4.20"),
        ("manylinux_2_28_x86_64", "OTHER_9", "GLIBC_PRIVATE"),
        ("manylinux_2_30_x86_64", "GLIBCXX_3.4.28", "GLIBC_2.31"),
        ("manylinux_2_99_x86_64", "GLIBCXX_3.4.99", "GLIBC_2.100"),
    ],
)
def test_policies(tag, has, lacks):
    policy = policy_of(*oldest_tags([f"py3-none-{tag}"]))
    assert (policy.has_version(has), policy.has_version(lacks)) == (True, False)


def test_only_the_highest_cpu_level_is_named(tmp_path):
    core = module(tmp_path / "_core.so", "", "-Wl,-z,x86-64-v3")
    (finding,) = willrun.check(wheel(tmp_path, {"_core.so": core}), cpu="haswell").findings
    assert "it needs an x86-64-v3 CPU, which" in finding.summary


def test_no_variable_is_told_to_point_into_a_wheel(tmp_path):
    helper = library(tmp_path, "libhelper.so")
    files = {"_core.so": module(tmp_path / "_core.so", "", helper), "lib/libhelper.so": helper}
    (finding,) = willrun.check(wheel(tmp_path, files, "linux_x86_64")).findings
    assert [fix.summary for fix in finding.fixes if "RPATH" in fix.summary]
    assert not any(fix.command for fix in finding.fixes)
