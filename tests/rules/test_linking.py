"""Build trees, against the real linker."""

import subprocess
import sys

import pytest

from tests.support.cli import willrun
from tests.support.tools import compile_native, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the GNU linker")

CALLER = "namespace geo { int area(int); } int main() { return geo::area(1); }"
SAME = "namespace geo { int area(int) { return 0; } }"
CHANGED = "namespace geo { int area(int, bool) { return 0; } }"


def unit(source, path, *flags, compiler="g++"):
    return compile_native(source, path, "-c", "-fPIC", *flags, compiler=compiler, suffix=".cc", shared=False)


def shared(source, path, *flags):
    return compile_native(source, path, *flags, compiler="g++", suffix=".cc")


def archive(path, *members, mode="rcs"):
    subprocess.run([tool("ar", "binutils"), mode, path, *members], check=True)
    return path


def links(*inputs):
    return subprocess.run([tool("g++"), *inputs, "-o", "/dev/null"], capture_output=True).returncode == 0


def explained(*inputs):
    """The first finding for the real linker's message, from its text alone."""
    real = subprocess.run([tool("g++"), *inputs, "-o", "/dev/null"], capture_output=True, text=True)
    return willrun("explain", "--json", stdin=real.stderr).json["findings"][0]


def check(*inputs):
    report = willrun("check", *inputs, "--format", "json").json
    return report["verdict"], report["findings"]


@pytest.mark.parametrize("source", [SAME, CHANGED])
@pytest.mark.parametrize("kind", ["shared", "rcs", "rcsT"])
def test_the_verdict_is_the_linkers(tmp_path, kind, source):
    main = unit(CALLER, tmp_path / "build/main.o")
    if kind == "shared":
        library = shared(source, tmp_path / "libgeo.so")
    else:
        library = archive(tmp_path / "libgeo.a", unit(source, tmp_path / "a_member_with_a_long_name.o"), mode=kind)
    verdict, findings = check(main.parent, library)
    assert (verdict == "runs") == links(main, library) == (source == SAME)
    assert [finding["cause"] for finding in findings] == ["library-version-mismatch"] * (source == CHANGED)
    assert all("geo::area(int, bool)" in " ".join(finding["evidence"]) for finding in findings)


@pytest.mark.parametrize("pulled", [False, True])
def test_only_members_that_are_pulled_in_count(tmp_path, pulled):
    library = shared(CHANGED, tmp_path / "libgeo.so")
    stale = unit("namespace geo { int area(int); } int stale() { return geo::area(1); }", tmp_path / "stale.o")
    helpers = archive(tmp_path / "libhelp.a", stale, unit("int fresh() { return 0; }", tmp_path / "fresh.o"))
    name = "stale" if pulled else "fresh"
    main = unit(f"int {name}(); int main() {{ return {name}(); }}", tmp_path / "main.o")
    assert (check(main, helpers, library)[0] == "runs") == links(main, helpers, library) == (not pulled)
    verdict, findings = check(helpers, library)
    assert verdict == "fails"
    assert "libhelp.a(stale.o)" in findings[0]["summary"]


def test_the_other_string_is_an_abi_mismatch(tmp_path):
    head = "#include <string>\nnamespace geo { int load(const std::string &)"
    library = shared(head + " { return 0; } }", tmp_path / "libgeo.so")
    main = unit(head + '; } int main() { return geo::load(""); }', tmp_path / "main.o", "-D_GLIBCXX_USE_CXX11_ABI=0")
    assert not links(main, library)
    verdict, findings = check(main, library)
    assert (verdict, findings[0]["cause"]) == ("fails", "cxx-abi-mismatch")
    assert explained(main, library)["cause"] == "cxx-abi-mismatch"


def test_marker_symbols_name_the_release_of_the_headers(tmp_path):
    declared = "namespace cv { struct Mat {}; struct _InputArray { _InputArray(%s); }; "
    library = shared(declared % "int" + "_InputArray::_InputArray(int) {} }", tmp_path / "libopencv_core.so")
    main = unit(declared % "const Mat &" + "} int main() { cv::Mat m; cv::_InputArray a(m); }", tmp_path / "main.o")
    assert not links(main, library)
    for finding in (check(main, library)[1][0], explained(main, library)):
        assert finding["cause"] == "library-version-mismatch"
        assert "OpenCV 2 headers" in finding["summary"]


def test_a_tree_with_several_programs_and_lto_is_clean(tmp_path):
    runtime = """#include <cmath>
    #include <cstdlib>
    #include <iostream>
    extern char end;
    asm(".globl never_used");
    int main(int n, char **) { atexit([] {}); std::cout << sin(n) << &end << int((__int128(n) << 70) / n); }"""
    one, two = unit(CALLER, tmp_path / "one.o"), unit(runtime, tmp_path / "two.o")
    area = unit(SAME, tmp_path / "area.o", "-flto")
    assert links(one, area)
    assert links(two)
    assert check(tmp_path) == ("runs", [])


def test_a_library_that_was_left_out_is_no_error(tmp_path):
    main = unit(CALLER, tmp_path / "build/main.o")
    core, extra = shared(CHANGED, tmp_path / "lib/libgeo.so"), shared(SAME, tmp_path / "lib/libgeo_extra.so")
    assert links(main, core, extra)
    verdict, findings = check(main, core)
    assert verdict == "runs"
    assert "-lgeo_extra" in findings[0]["fixes"][0]["summary"]
    verdict, findings = check(main)
    assert (verdict, findings[0]["severity"]) == ("runs", "warning")


def test_a_c_function_that_its_library_lacks_is_an_error(tmp_path):
    library = shared('extern "C" int geo_old() { return 0; }', tmp_path / "libgeo.so")
    main = unit('extern "C" int geo_new(); int main() { return geo_new(); }', tmp_path / "main.o")
    assert not links(main, library)
    assert check(main, library)[0] == "fails"


@pytest.mark.parametrize("damage", ["cut", "garbled", "member gone"])
def test_a_damaged_archive_is_reported_as_not_judged(tmp_path, damage):
    member = unit(SAME, tmp_path / "area.o")
    path = archive(tmp_path / "libgeo.a", member, mode="rcsT" if damage == "member gone" else "rcs")
    member.unlink()
    content = path.read_bytes()
    path.write_bytes({"cut": content[:-200], "garbled": content[:56] + b"x" + content[57:]}.get(damage, content))
    assert check(path)[0] == "unknown"


def test_a_pass_says_that_a_link_was_judged(tmp_path):
    said = willrun("check", unit(CALLER, tmp_path / "main.o"), shared(SAME, tmp_path / "libgeo.so")).stdout
    assert "Judged: linking main.o with the other files that you named." in said
