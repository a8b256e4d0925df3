import re

import pytest

from willrun._binary.store import Store
from willrun._knowledge.libraries import SystemLibrary, better_wheel, homebrew_formula, lookup_library
from willrun._knowledge.tables import read_table
from willrun._loader.platform import Platform
from willrun._tree import RootTree


def test_a_library_has_a_package_in_each_family():
    assert lookup_library("libGL.so.1") == SystemLibrary("OpenGL", "libgl1", "mesa-libGL", "mesa-gl", "libgl", None)


@pytest.mark.parametrize(
    ("soname", "debian"),
    [
        ("libgthread-2.0.so.0", "libglib2.0-0"),
        ("libavcodec.so.59", "libavcodec59"),
        ("libpython3.7m.so.1.0", "libpython3.7"),
        ("libcrypto.so.1.1", "libssl1.1"),
        ("libstdc++.so.6", "libstdc++6"),
        ("/usr/lib/libgomp.so.1", "libgomp1"),
        ("libjpeg.so.8", None),
    ],
)
def test_debian_names(soname, debian):
    assert lookup_library(soname).debian == debian


@pytest.mark.parametrize("soname", ["", "libGL.so.12", "libgomp-a34b3233.so.1.0.0", "libavcodec.so.5;ls"])
def test_other_names_are_not_guessed(soname):
    assert lookup_library(soname) is None


def test_every_row_is_whole_and_can_be_reached():
    for pattern, what, *packages in read_table("system_libraries.tsv"):
        example = re.sub(r"\{([^,}]*)[^}]*\}", r"\1", pattern).replace("#", "7")
        wanted = [name.replace("{}", "7") or None for name in packages]
        assert lookup_library(example) == SystemLibrary(what, *wanted)


def test_a_better_wheel_is_offered_only_for_what_it_does_without():
    assert better_wheel("OpenCV_Python", "libGL.so.1") == "opencv-python-headless"
    assert better_wheel("psycopg2", "libpq.so.5") == "psycopg2-binary"
    assert better_wheel("opencv-python", "libz.so.1") is None
    assert better_wheel("opencv-python-headless", "libGL.so.1") is None


@pytest.mark.parametrize(("arch", "name"), [("x86", "i386"), ("arm", "armhf"), ("ppc64le", "powerpc64le")])
def test_musl_is_found_under_its_own_name_for_a_processor(tmp_path, arch, name):
    (tmp_path / "lib").mkdir()
    (tmp_path / f"lib/ld-musl-{name}.so.1").touch()
    assert Platform(Store(RootTree(str(tmp_path))), arch).musl


def test_a_macos_name_is_compared_with_every_row():
    assert (homebrew_formula("/x/libexslt.0.dylib"), homebrew_formula("libunheard.dylib")) == ("libxslt", None)
