"""Symbol binding, against the real loader: each case is run as well as checked."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import willrun
from tests.support.tools import compile_native

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the GNU loader")


def build(source, output, *flags, cxx=False, shared=True):
    options = {"compiler": "g++", "suffix": ".cc"} if cxx else {}
    search = (f"-L{output.parent}", "-Wl,-rpath,$ORIGIN", "-Wl,--enable-new-dtags")
    return compile_native(source, output, *search, *flags, shared=shared, **options)


def library(folder, source, *flags, cxx=False, versions=None):
    folder.mkdir(exist_ok=True)
    if versions:
        (folder / "map").write_text(versions)
        flags += (f"-Wl,--version-script={folder}/map",)
    return build(source, folder / "libdep.so", "-Wl,-soname,libdep.so", *flags, cxx=cxx)


def program(folder, source, *flags, cxx=False):
    return build(source, folder / "app", "-ldep", *flags, cxx=cxx, shared=False)


def judge(command, *arguments, env=None):
    """The first error, having made sure that there is one exactly when the real thing fails."""
    real = subprocess.run(command, capture_output=True, env={**os.environ, **(env or {})})
    report = willrun("check", *(arguments or command), "--format", "json", env=env).json
    assert report["verdict"] == ("fails" if real.returncode else "runs"), (real.stderr, report["findings"])
    return next((finding for finding in report["findings"] if finding["severity"] == "error"), None)


def explained(command):
    """The causes that the real failure's message gives, from its text alone."""
    real = subprocess.run(command, capture_output=True, text=True)
    return [finding["cause"] for finding in willrun("explain", "--json", stdin=real.stderr).json["findings"]]


def text(finding):
    return " ".join([finding["summary"], *finding["evidence"], *(fix["summary"] for fix in finding["fixes"])])


CALL = "int dep_get(void); int main(void) { return dep_get(); }"
GET = "int dep_get(void) { return 0; }"
OTHER = "int dep_other(void) { return 0; }"


@pytest.mark.parametrize(
    ("old", "use", "new", "shown"),
    [
        ("int f(int) { return 0; }", "int f(int); int g() { return f(1); }", "int f(long) { return 0; }", "n::f(long)"),
        (
            "struct A { A(); static int f(); }; A::A() {} int A::f() { return 0; }",
            "struct A { static int f(); }; int g() { return A::f(); }",
            "struct A { A(); }; A::A() {}",
            "has the class",
        ),
        ("int f() { return 0; }", "int f(); int g() { return f(); }", "int h() { return 0; }", "n::f()"),
    ],
)
def test_a_changed_cxx_interface_is_another_version(tmp_path, old, use, new, shown):
    library(tmp_path, f"namespace n {{ {old} }}", cxx=True)
    app = program(tmp_path, f"namespace n {{ {use} }} int main() {{ return n::g(); }}", cxx=True)
    assert judge([app]) is None
    library(tmp_path, f"namespace n {{ {new} }}", cxx=True)
    error = judge([app])
    assert error["cause"] == "library-version-mismatch"
    assert shown in text(error)
    assert explained([app]) == [error["cause"]]


@pytest.mark.parametrize("abi", [0, 1])
@pytest.mark.parametrize(
    ("declared", "call"),
    [("int f(const std::string &, std::string *)", 'f("", 0)'), ("std::string f()", "f().size()")],
    ids=["back-reference", "abi-tag"],
)
def test_the_other_string_is_an_abi_mismatch(tmp_path, declared, call, abi):
    source = f"#include <string>\nnamespace n {{ {declared} {{ return {{}}; }} }}"
    flag = "-D_GLIBCXX_USE_CXX11_ABI={}".format
    library(tmp_path, source, flag(abi), cxx=True)
    main = f"#include <string>\nnamespace n {{ {declared}; }} int main() {{ return n::{call}; }}"
    app = program(tmp_path, main, flag(abi), cxx=True)
    library(tmp_path, source, flag(1 - abi), cxx=True)
    error = judge([app])
    assert error["cause"] == "cxx-abi-mismatch"
    assert flag(1 - abi) in text(error)


def test_weak_and_unrelocated_symbols_need_no_definition(tmp_path):
    library(tmp_path, GET + OTHER + "int dep_unused;")
    source = "int dep_other(void) __attribute__((weak)); int dep_get(void);"
    source += "int main(void) { return dep_other ? dep_other() : dep_get(); }"
    app = program(tmp_path, source, "-Wl,-u,dep_unused", "-Wl,-z,now")
    library(tmp_path, GET)
    assert judge([app]) is None


def test_a_copied_variable_must_come_from_a_library(tmp_path):
    library(tmp_path, "int dep_value;")
    app = program(tmp_path, "extern int dep_value; int main(void) { return dep_value; }", "-fno-pic", "-no-pie")
    assert judge([app]) is None
    library(tmp_path, OTHER)
    assert "dep_value" in text(judge([app]))


HIDDEN = 'int old(void) { return 0; } __asm__(".symver old, dep_get@%s");'


@pytest.mark.parametrize(
    ("linked", "source", "versions", "fails"),
    [
        ("V1 { dep_get; };", GET + OTHER, "V1 { dep_other; }; V2 { dep_get; };", True),
        ("V1 { dep_get; };", HIDDEN % "V1", "V1 { }; V2 { };", False),
        ("V1 { dep_get; };", GET + OTHER, "V1 { dep_other; };", False),
        (None, HIDDEN % "V1", "V1 { }; V2 { };", False),
        (None, HIDDEN % "V2", "V1 { }; V2 { };", True),
        (None, GET, "V1 { }; V2 { dep_get; };", False),
        ("V1 { dep_get; };", GET, None, None),
        ("V1 { dep_get; };", 'int puts(const char *); int dep_get(void) { return !puts("a"); }', None, False),
    ],
)
def test_versions_match_as_in_glibc(tmp_path, linked, source, versions, fails):
    library(tmp_path, GET, versions=linked)
    app = program(tmp_path, CALL)
    library(tmp_path, source, versions=versions)
    error = judge([app])
    assert fails is None or (error is not None) == fails  # Whether a library without versions aborts depends on glibc.


def test_a_symbol_may_move_to_another_library(tmp_path):
    library(tmp_path, GET, versions="V1 { dep_get; };")
    app = program(tmp_path, CALL)
    build(GET, tmp_path / "libmoved.so", f"-Wl,--version-script={tmp_path}/map")
    library(tmp_path, OTHER, "-Wl,--no-as-needed", "-lmoved", versions="V1 { dep_other; };")
    assert judge([app]) is None


def test_a_hidden_copy_is_named_with_the_setting_that_hides_it(tmp_path):
    good, bad = library(tmp_path, GET), library(tmp_path / "old", OTHER)
    error = judge([program(tmp_path, CALL)], env={"LD_LIBRARY_PATH": str(bad.parent)})
    assert error["cause"] == "library-version-mismatch"
    assert all(str(word) in text(error) for word in (good, bad, "LD_LIBRARY_PATH"))


def test_lazy_binding_spares_a_call_that_is_never_made(tmp_path):
    library(tmp_path, GET + "int absent(void); int dep_unused(void) { return absent(); }", "-Wl,-z,lazy")
    app = program(tmp_path, CALL, "-Wl,--allow-shlib-undefined")
    assert judge([app]) is None
    assert judge([app], env={"LD_BIND_NOW": "1"})["cause"] == "library-missing"


def extension(folder, symbol):
    source = f"int {symbol}(void); int use(void) {{ return {symbol}(); }} void *PyInit_ext(void) {{ return 0; }}"
    path = build(source, folder / "ext.so")
    return [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(path)!r})"], path, "--python", sys.executable


@pytest.mark.parametrize(
    ("symbol", "cause"),
    [
        ("PyErr_Occurred", None),
        ("PyErr_FromTheFuture", "python-abi-mismatch"),
        ("__nvJitLinkAddData_12_1", "cuda-library-mismatch"),
        ("unheard", "library-missing"),
    ],
)
def test_an_extension_binds_against_the_real_interpreter(tmp_path, symbol, cause):
    error = judge(*extension(tmp_path, symbol))
    assert (error and error["cause"]) == cause


@pytest.mark.parametrize(
    "symbol", ["PyErr_FromTheFuture", "__nvJitLinkAddData_12_1", "__isoc99_future", "__cxa_future"]
)
def test_a_telling_name_has_one_cause_in_the_file_and_in_its_traceback(tmp_path, symbol):
    command, *arguments = extension(tmp_path, symbol)
    assert explained(command) == [judge(command, *arguments)["cause"]]


def test_a_function_that_the_drivers_library_lacks_means_an_old_driver(tmp_path):
    def driver(function):
        source = f"int cuInit(void) {{ return 0; }} int {function}(void) {{ return 0; }}"
        return build(source, tmp_path / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")

    source = "int cuInit(void), cuLaunchKernelEx(void); int main(void) { return cuInit() + cuLaunchKernelEx(); }"
    app = build(source, tmp_path / "app", driver("cuLaunchKernelEx"), "-Wl,-z,now", shared=False)
    driver("cuLaunchKernel")
    assert explained([app]) == [judge([app])["cause"]] == ["driver-too-old"]


def test_a_sibling_that_was_not_linked_is_named(tmp_path):
    library(tmp_path, GET)
    error = judge(*extension(tmp_path, "dep_get"))
    assert error["cause"] == "library-missing"
    assert "libdep.so" in error["summary"]


def test_a_missing_library_accounts_for_its_symbols(tmp_path):
    dependency = library(tmp_path, GET)
    app = program(tmp_path, CALL)
    dependency.unlink()
    findings = willrun("check", app, "--format", "json").json["findings"]
    assert len(findings) == 1
    assert "dep_get" not in text(findings[0])


def test_a_plugin_may_leave_symbols_to_its_host(tmp_path):
    plugin = build("int host(void); int run(void) { return host(); }", tmp_path / "plugin.so")
    report = willrun("check", plugin, "--format", "json").json
    assert [finding["severity"] for finding in report["findings"]] == ["warning"]


@pytest.mark.parametrize(("prefix", "severity"), [("dep", "error"), ("host", "warning")])
def test_a_shared_prefix_blames_only_the_library_of_that_name(tmp_path, prefix, severity):
    library(tmp_path, f"int {prefix}_old(void) {{ return 0; }}")
    source = f"int {prefix}_old(void), {prefix}_new(void); int run(void) {{ return {prefix}_old() + {prefix}_new(); }}"
    report = willrun("check", build(source, tmp_path / "libuser.so", "-ldep"), "--format", "json").json
    assert [finding["severity"] for finding in report["findings"]] == [severity]
