"""Library faults end to end. The real import says what is true."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.environments import build_wheel, install, make_venv, python_of, site_packages, write_files
from tests.support.tools import compile_native, tool

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
MODULE = """
#include <Python.h>
int answer(void);
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, NULL};
PyMODINIT_FUNC PyInit__c(void) { return answer() == 42 ? PyModule_Create(&definition) : NULL; }
"""
ANSWER = "int answer(void) { return 42; }"


def library(path, *flags, source=ANSWER, version=None):
    if version:
        script = write_files(path.parent, {"versions.map": f"{version} {{ global: *; }};"}) / "versions.map"
        flags += (f"-Wl,--version-script={script}",)
    return compile_native(source, path, f"-Wl,-soname,{path.name}", *flags)


def extension(folder, *flags, source=MODULE):
    return compile_native(source, folder / "build" / "_c.so", f"-I{sysconfig.get_path('include')}", *flags)


def package(venv, built, init="from . import _c", name="demo", **more):
    install(venv, name, "1.0", {f"{name}/__init__.py": init, f"{name}/_c{SUFFIX}": built, **more})


def imports(venv, module="demo", *, env=None, before=":"):
    command = f'{before}\nexec "$0" -c "import {module}"'
    return (
        subprocess.run(["/bin/sh", "-c", command, python_of(venv)], env=env or {}, capture_output=True).returncode == 0
    )


def explained(venv, *, env=None):
    """The findings for the real traceback of the import, from its text alone."""
    real = subprocess.run([python_of(venv), "-c", "import demo"], env=env or {}, capture_output=True, text=True)
    return willrun("explain", "--json", stdin=real.stderr).json["findings"]


def check(*args, env=None):
    result = willrun("check", *args, "--json", env=env)
    return result.status, result.json["findings"]


def kinds(findings):
    return [(finding["cause"], finding["severity"]) for finding in findings]


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "env")


def test_a_missing_library_is_named_with_the_places_searched(tmp_path, venv):
    package(venv, extension(tmp_path, library(tmp_path / "gone" / "libwillrun_x.so.1"), "-Wl,-rpath,/opt/nowhere"))
    status, (finding,) = check(venv)
    assert not imports(venv)
    assert (status, finding["cause"], finding["package"]) == (1, "library-missing", "demo")
    assert "libwillrun_x.so.1" in finding["summary"]
    assert "/opt/nowhere (RUNPATH" in willrun("check", venv, "--verbose").stdout
    assert "/opt/nowhere" not in willrun("check", venv).stdout
    found = {"LD_LIBRARY_PATH": str(tmp_path / "gone")}
    assert imports(venv, env=found)
    assert check(venv, env=found) == (0, [])


def test_the_fix_for_a_library_off_the_path_works_when_pasted(tmp_path, venv):
    needed = library(tmp_path / "libwillrun_x.so.1")
    package(venv, extension(tmp_path, needed), **{"demo/odd $name/libwillrun_x.so.1": needed})
    _, findings = check(venv, "--import", "demo")
    assert not imports(venv)
    assert imports(venv, before=findings[0]["fixes"][0]["command"])


def test_another_soname_is_a_version_mismatch(tmp_path, venv):
    package(venv, extension(tmp_path, library(tmp_path / "libvision.so.4.2"), "-Wl,-rpath,$ORIGIN/../vision"))
    install(venv, "vision", "4.5.1", {"vision/libvision.so.4.5": library(tmp_path / "libvision.so.4.5")})
    status, findings = check(venv)
    assert not imports(venv)
    assert (status, kinds(findings)) == (1, [("library-version-mismatch", "error")])
    assert "vision 4.2" in findings[0]["summary"]
    assert "vision 4.5.1 is installed" in findings[0]["summary"]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("libwillrun_x.so.1", "X_1", "X_2", "library-version-mismatch"),
        ("libwillrun++.so.6", "GLIBCXX_3.4.24", "GLIBCXX_3.4.29", "libstdcxx-too-old"),
    ],
)
def test_an_old_copy_that_hides_a_good_one_is_named_with_its_setting(tmp_path, venv, name, old, new, cause):
    bad, good = library(tmp_path / "old" / name, version=old), library(tmp_path / "new" / name, version=new)
    package(venv, extension(tmp_path, good))
    env = {"LD_LIBRARY_PATH": f"{bad.parent}:{good.parent}"}
    status, (finding,) = check(venv, env=env)
    evidence = " ".join(finding["evidence"])
    assert not imports(venv, env=env)
    assert (status, finding["cause"]) == (1, cause)
    assert f"{bad} (through LD_LIBRARY_PATH)" in evidence
    assert f"hides {good}" in evidence
    assert kinds(explained(venv, env=env)) == [(cause, "error")]
    assert imports(venv, env=env, before=finding["fixes"][0]["command"])


def test_an_earlier_import_supplies_a_library_by_its_soname(tmp_path, venv):
    needed = library(tmp_path / "libwillrun_x.so.1")
    package(venv, extension(tmp_path, needed, "-Wl,-rpath,$ORIGIN"), name="base", **{"base/libwillrun_x.so.1": needed})
    package(venv, extension(tmp_path, needed), "import base\nfrom . import _c")
    package(venv, extension(tmp_path, needed), name="careless")
    _, findings = check(venv)
    assert (imports(venv), imports(venv, "careless"), imports(venv, "base, careless")) == (True, False, True)
    assert [finding["package"] for finding in findings] == ["careless"]
    assert check(venv, "--import", "base", "--import", "careless") == (0, [])


@pytest.mark.parametrize(
    ("init", "severity"),
    [
        ("try:\n    from . import _c\nexcept ImportError:\n    pass", "warning"),
        ("def later():\n    from . import _c", "warning"),
        ("try:\n    from . import _c\nexcept ImportError:\n    raise RuntimeError('something else')", "error"),
    ],
)
def test_severity_follows_what_the_import_does(tmp_path, venv, init, severity):
    package(venv, extension(tmp_path, library(tmp_path / "libwillrun_x.so.1")), init)
    status, findings = check(venv)
    assert kinds(findings) == [("library-missing", severity)]
    assert imports(venv) == (status == 0) == (severity == "warning")


@pytest.mark.parametrize("opened", ['"libhelper2.so"', 'f"libhelper{1 + 1}.so"', None])
def test_a_part_whose_library_the_package_opens_first(tmp_path, venv, opened):
    helper = library(tmp_path / "libhelper2.so")
    first = f"import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {opened}))\n" if opened else ""
    more = {"demo/libhelper2.so": helper, "demo/part.py": f"{first}from . import _c"}
    more["demo/libcore.so"] = library(tmp_path / "libcore.so")
    init = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libcore.so'))\n"
    # With this many public names, the package's submodules are not walked.
    package(venv, extension(tmp_path, helper), init + "".join(f"name{n} = 1\n" for n in range(9)), **more)
    assert imports(venv, "demo.part") == bool(opened)
    assert kinds(check(venv)[1]) == ([] if opened else [("library-missing", "warning")])


def test_a_library_in_the_package_is_not_looked_for_elsewhere(tmp_path, venv):
    helper = library(tmp_path / "libhelper.so")
    built = extension(tmp_path, "-Wl,--no-as-needed", helper, library(tmp_path / "libavutil.so.57"))
    package(venv, built, **{"demo/lib/libhelper.so": helper})
    advice = willrun("check", venv).stdout
    assert "LD_LIBRARY_PATH" in advice
    assert "the package that has" not in advice


def test_builds_for_several_versions_of_a_library_need_only_one(tmp_path, venv):
    files = {"demo/__init__.py": ""}
    for number in (41, 42):
        needed = library(tmp_path / f"libavutil.so.{number}")
        files[f"demo/libvideo{number}.so"] = library(tmp_path / f"libvideo{number}.so", "-Wl,--no-as-needed", needed)
    install(venv, "demo", "1.0", files)
    (finding,) = check(venv)[1]
    (fix,) = finding["fixes"]
    assert fix["summary"].startswith("Install FFmpeg.")


def test_a_plugin_that_nothing_loads_is_a_note(tmp_path, venv):
    plugin = library(tmp_path / "libplugin.so", "-Wl,--no-as-needed", library(tmp_path / "libwillrun_x.so.1"))
    package(venv, extension(tmp_path, source=MODULE + ANSWER), **{"demo/libplugin.so": plugin})
    status, findings = check(venv)
    assert imports(venv)
    assert (status, kinds(findings)) == (0, [("library-missing", "note")])
    assert check(venv, "--import", "demo") == (0, [])


@pytest.mark.parametrize("name", ["libwillrun_x.so.1", "/opt/nowhere/libwillrun_x.so.1"])
def test_a_library_that_python_code_opens_by_name(venv, name):
    load = f"ctypes.CDLL({name!r})"
    install(venv, "demo", files={"demo.py": f"import ctypes\n{load}"})
    install(venv, "probing", files={"probing.py": f"import ctypes\ntry:\n    {load}\nexcept OSError:\n    pass"})
    _, findings = check(venv)
    assert (imports(venv), imports(venv, "probing")) == (False, True)
    assert [(f["package"], f["cause"], f["severity"]) for f in findings] == [("demo", "library-missing", "error")]


def test_packages_that_import_a_broken_one_are_not_called_fine(tmp_path, venv):
    package(venv, extension(tmp_path, library(tmp_path / "libwillrun_x.so.1")))
    install(venv, "user", files={"user.py": "import demo"})
    install(venv, "bystander")
    text = willrun("check", venv).stdout
    assert "user imports a package that fails" in text
    assert "1 other package is fine" in text


@pytest.mark.parametrize(
    ("needs", "cause", "words"),
    [
        ("libc.musl-x86_64.so.1", "libc-musl-mismatch", "built for musl"),
        ("libcublas.so.9.0", "cuda-library-mismatch", "built for CUDA 9.0"),
        ("libpython3.5m.so.1.0", "python-abi-mismatch", "another Python"),
    ],
)
def test_the_name_of_a_missing_library_tells_the_cause(tmp_path, venv, needs, cause, words):
    package(venv, extension(tmp_path, library(tmp_path / needs)))
    status, (finding,) = check(venv)
    assert not imports(venv)
    assert (status, finding["cause"]) == (1, cause)
    assert words in finding["summary"]


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ("libwillrun_x.so.1", "library-missing"),
        ("libc.musl-x86_64.so.1", "libc-musl-mismatch"),
        ("libcublas.so.9.0", "cuda-library-mismatch"),
        ("libpython3.5m.so.1.0", "python-abi-mismatch"),
    ],
)
def test_a_missing_library_has_one_cause_in_the_file_and_in_its_traceback(tmp_path, venv, needs, cause):
    package(venv, extension(tmp_path, library(tmp_path / needs)))
    (found,) = explained(venv)
    assert kinds([found]) == kinds(check(venv)[1]) == [(cause, "error")]
    assert (found["file"], found["package"]) == (needs, None)


def test_a_cuda_add_on_beside_a_cpu_framework_names_the_framework(tmp_path, venv):
    install(venv, "frame", "2.0+cpu", {"frame/libframe.so": library(tmp_path / "libframe.so")})
    package(venv, extension(tmp_path, library(tmp_path / "libframe_cuda.so")))
    _, (finding,) = check(venv)
    assert finding["cause"] == "cuda-library-mismatch"
    assert "frame 2.0+cpu has no CUDA" in finding["summary"]


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("_c.cpython-36m-x86_64-linux-gnu.so", lambda data: data, "python-abi-mismatch"),
        ("_c.abi3.so", lambda data: data[:18] + b"\xb7\0" + data[20:], "cpu-arch-mismatch"),
        ("_c.cpython-36m-aarch64-linux-gnu.so", lambda data: data[:18] + b"\xb7\0" + data[20:], "cpu-arch-mismatch"),
        ("_c.abi3.so", lambda data: b"\xcf\xfa\xed\xfe\x0c\0\0\x01" + bytes(4096), "cpu-arch-mismatch"),
    ],
)
def test_files_for_another_python_or_system(tmp_path, venv, name, spoil, cause):
    built = spoil(extension(tmp_path, source=MODULE + ANSWER).read_bytes())
    install(venv, "demo", files={"demo/__init__.py": "from . import _c", f"demo/{name}": built})
    status, findings = check(venv)
    assert not imports(venv)
    assert (status, kinds(findings)) == (1, [(cause, "error")])


def test_glibc_flag_reports_the_highest_version_needed(tmp_path):
    source = "#define _GNU_SOURCE\n#include <unistd.h>\n#include <sys/random.h>\n"
    built = library(tmp_path / "libx.so", source=source + "int f(char *p) { return getrandom(p, 1, 0) + gettid(); }")
    status, (finding,) = check(built, "--glibc", "2.17")
    assert (status, finding["cause"]) == (1, "glibc-too-old")
    assert "needs glibc 2.30, and this system has 2.17" in finding["summary"]
    assert check(built, "--glibc", "2.29")[0] == 1
    assert check(built, "--glibc", "2.30") == (0, [])
    assert willrun("check", built, "--glibc", "new").status == 2


def test_an_executable_stack_is_refused_from_glibc_2_41(tmp_path, venv):
    package(venv, extension(tmp_path, "-Wl,-z,execstack", source=MODULE + ANSWER))
    assert kinds(check(venv, "--glibc", "2.41")[1]) == [("exec-stack-refused", "error")]
    assert check(venv, "--glibc", "2.40")[0] == 0
    assert check(venv, "--glibc", "2.41", env={"GLIBC_TUNABLES": "glibc.rtld.execstack=2"})[0] == 0
    program = compile_native("int main(void) { return 0; }", tmp_path / "program", "-Wl,-z,execstack", shared=False)
    assert check(program, "--glibc", "2.41") == (0, [])


def test_a_root_has_only_its_own_libraries(tmp_path):
    root = tmp_path / "root"
    program = compile_native(
        "double cbrt(double);\nint main(int n, char **w) { return cbrt(n) < 0; }",
        root / "app" / "run",
        "-lm",
        shared=False,
    )
    listed = subprocess.run([tool("ldd", "libc-bin"), program], capture_output=True, text=True, check=True).stdout
    needed = {Path(word).name: Path(word) for word in listed.split() if word.startswith("/")}
    write_files(root, {str(path)[1:]: path for name, path in needed.items() if name != "libm.so.6"})
    status, (finding,) = check("--root", root, "/app/run")
    assert (status, finding["cause"]) == (1, "library-missing")
    assert "libm.so.6" in finding["summary"]
    link = root / str(needed["libm.so.6"])[1:]
    link.symlink_to(needed["libm.so.6"].resolve())  # It leads to the host's copy only if it may leave the root.
    assert check("--root", root, "/app/run")[0] == 1
    link.unlink()
    shutil.copy(needed["libm.so.6"], link)
    assert check("--root", root, "/app/run") == (0, [])


def test_a_program_for_musl_is_judged_by_its_own_loader(tmp_path):
    tool("musl-gcc", "musl-tools")
    program = compile_native("int main(void) { return 0; }", tmp_path / "run", compiler="musl-gcc", shared=False)
    assert subprocess.run([program]).returncode == 0
    assert check(program) == (0, [])
    program.write_bytes(program.read_bytes().replace(b"/lib/ld-musl", b"/not/ld-musl"))
    with pytest.raises(FileNotFoundError):
        subprocess.run([program])
    assert kinds(check(program)[1]) == [("libc-musl-mismatch", "error")]


def test_a_profile_decides_which_system_libraries_there_are(tmp_path):
    source = "#include <string>\nstd::string f(const char *text) { return text; }"
    built = compile_native(source, tmp_path / "libx.so", compiler="g++", suffix=".cc")

    def with_profile(change):
        profile = willrun("machine", "--json").json
        change(profile["system"])
        (tmp_path / "node.json").write_text(json.dumps(profile))
        status, findings = check(built, "--machine", tmp_path / "node.json")
        return status, [finding["cause"] for finding in findings]

    assert with_profile(lambda system: None) == (0, [])
    assert with_profile(lambda system: system["libraries"].pop("libstdc++.so.6")) == (1, ["library-missing"])
    old = {"libstdc++.so.6": ["GLIBCXX_3.4", "GLIBCXX_3.4.19", "CXXABI_1.3"]}
    assert with_profile(lambda system: system["libraries"].update(old)) == (1, ["libstdcxx-too-old"])
    assert with_profile(lambda system: system.pop("libraries")) == (3, [])


def test_what_a_lone_wheel_leaves_to_its_dependencies_is_a_note(tmp_path, venv):
    needed = library(tmp_path / "libbase_x.so.1")
    files = {"demo/__init__.py": "import base\nfrom . import _c", f"demo/_c{SUFFIX}": extension(tmp_path, needed)}
    tag = f"cp{sys.version_info[0]}{sys.version_info[1]}-abi3-linux_x86_64"
    wheel = build_wheel(tmp_path / "a", "demo", files=files, requires=["base"], tag=tag)
    assert kinds(check(wheel)[1]) == [("library-missing", "note")]
    assert kinds(check(build_wheel(tmp_path / "b", "demo", files=files, tag=tag))[1]) == [("library-missing", "error")]
    package(venv, extension(tmp_path, needed, "-Wl,-rpath,$ORIGIN"), name="base", **{"base/libbase_x.so.1": needed})
    assert (site_packages(venv) / "base" / needed.name).exists()
    assert check(wheel, "--python", python_of(venv)) == (0, [])


@pytest.mark.parametrize("mode", ["RTLD_LAZY", "RTLD_NOW"])
def test_a_missing_function_stops_only_an_eager_import(tmp_path, venv, mode):
    built = extension(tmp_path, source=MODULE + ANSWER + "void absent(void); void seldom(void) { absent(); }")
    package(venv, built, f"import os, sys\nsys.setdlopenflags(os.{mode} | os.RTLD_GLOBAL)\nfrom . import _c")
    assert imports(venv) == (check(venv)[0] == 0) == (mode == "RTLD_LAZY")


@pytest.mark.parametrize("name", ["./libanswer.so", "lib/libanswer.so", "../libanswer.so"])
def test_a_library_named_from_the_working_folder(venv, tmp_path, name):
    install(venv, "demo", files={"demo/__init__.py": f"import ctypes\nctypes.CDLL({name!r})"})
    here = tmp_path / "work" / "here"
    (here / "lib").mkdir(parents=True)
    # Where it is absent, the program may be meant for another folder.
    for statuses in ((1, 3), (0, 0)):
        real = subprocess.run([python_of(venv), "-c", "import demo"], cwd=here, capture_output=True)
        assert (real.returncode, willrun("check", venv, cwd=here, timeout=60).status) == statuses
        library(here / name)
