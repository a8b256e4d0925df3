"""Resolving with the real uv."""

import pytest

from tests.support.index import LocalIndex
from willrun._index import Index, IndexProblem, NoSolution, WheelPlatform, resolve
from willrun._model.environment import Package


@pytest.fixture
def server(tmp_path):
    with LocalIndex(tmp_path) as index:
        yield index


def solve(server, *requirements, python=(3, 11), **more):
    platform = WheelPlatform(python=python, version=(2, 17))
    return resolve(requirements, platform, Index.from_settings(server.variables), **more)


def pins(resolution):
    return {wheel.name: wheel.version for wheel in resolution.wheels}


@pytest.mark.parametrize(("python", "lib"), [((2, 7), "1"), ((3, 6), "2"), ((3, 14), "3")])
def test_markers_extras_and_requires_python_follow_the_python(server, python, lib):
    tag = "py2.py3-none-any"
    requires = ["lib", 'old; python_version < "3.7"', 'fast; extra == "Go_Fast"', 'win; sys_platform == "win32"']
    server.add("app", requires=[*requires, 'slow; extra == "other"'], tag=tag)
    for name in ("old", "fast"):
        server.add(name, tag=tag)
    for version, needs in (("1", None), ("2", ">=3.6.1"), ("3", ">=3.9")):
        server.add("lib", version, tag=tag, python=needs)
    old = {"old": "1.0"} if python < (3, 7) else {}
    assert pins(solve(server, "app[go-fast]", python=python)) == {"app": "1.0", "fast": "1.0", "lib": lib, **old}


def test_yanked_constrained_preferred_and_installed_versions(server):
    for version in ("1", "2", "3", "4", "5rc1"):
        server.add("lib", version, yanked=version == "4")
    assert pins(solve(server, "lib")) == {"lib": "3"}
    assert pins(solve(server, "lib==4")) == {"lib": "4"}
    assert pins(solve(server, "lib", constraints=["lib<3", "unused==1"])) == {"lib": "2"}
    own = Package(name="lib", version="0.5+own", location="/")
    kept = solve(server, "lib", installed=[own])
    assert (kept.wheels, kept.kept) == ((), (own,))


def test_source_is_skipped_and_never_fetched(server):
    server.add("app", requires=["colours<2", "lib"])
    server.add("lib")
    server.add_source("colours", "1.1")
    server.add("colours", "2.0")
    resolution = solve(server, "app")
    assert pins(resolution) == {"app": "1.0", "lib": "1.0"}
    assert [(item.file, item.blocking) for item in resolution.skipped] == [("colours==1.1", False)]
    assert solve(server, "colours==1.1").skipped[0].blocking
    assert not [path for path in server.requests if ".zip" in path]


def test_the_newest_source_is_taken_if_its_wheels_are_for_other_systems(server):
    server.add("driver", "2.9", tag="py3-none-win_amd64")
    for version in ("2.9", "2.6"):
        server.add_source("driver", version)
    assert [item.file for item in solve(server, "driver").skipped] == ["driver==2.9"]


def test_a_wheel_whose_metadata_alone_excludes_this_python_is_passed_over(server):
    server.add("app", requires=["colours"])
    server.add("colours", "3.0", requires=["other\nRequires-Python: >=3.12"])
    server.add_source("colours", "1.1")
    assert [item.file for item in solve(server, "app").skipped] == ["colours==1.1"]


def test_a_conflict_is_not_escaped_through_an_old_source_release(server):
    server.add("app", "2", requires=["lib<2"])
    server.add_source("app", "1")
    server.add("lib", "1")
    server.add("lib", "2")
    with pytest.raises(NoSolution, match=r"conflict.*app.* depends? on lib<2"):
        solve(server, "app", "lib==2")


@pytest.mark.parametrize(
    ("requirement", "words"),
    [
        ("old==1.0", r"old==1.0 has no wheel for this Python \(3.11\), only for 2.7, 3.6$"),
        ("new", r"only for a newer glibc \(2.28 or later, and this is 2.17\)"),
        ("mac", "no wheel for Linux on x86_64"),
        ("old==9", "no release of old matches ==9; the newest is 1.0"),
        ("absent", "no index has a package named absent"),
        ("app", "a dependency cannot be met: new>=1 has wheels only for a newer glibc"),
    ],
)
def test_no_solution_says_why(server, requirement, words):
    server.add("old", tag="cp36-cp36m-manylinux1_x86_64")
    server.add("old", tag="cp27-cp27mu-manylinux1_x86_64")
    server.add("new", tag="cp311-cp311-manylinux_2_28_x86_64")
    server.add("mac", tag="cp311-cp311-macosx_11_0_arm64")
    server.add("app", requires=["new>=1"])
    with pytest.raises(NoSolution, match=words):
        solve(server, requirement)


def test_a_failed_download_is_not_taken_for_no_solution(server):
    server.metadata = False
    server.add("lib", "1")
    server.missing.add(server.add("lib", "2").name)
    with pytest.raises(IndexProblem, match="404"):
        solve(server, "lib")
