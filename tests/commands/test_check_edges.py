"""Targets at the edges of what `check` is given, each compared with what really happens."""

import subprocess

from tests.support.cli import willrun
from tests.support.environments import install, make_venv, python_of
from tests.support.tools import compile_native

LIBRARY = "int helper(void) { return 0; }"
USER = "int helper(void); int main(void) { return helper(); }"


def test_a_path_needs_no_command_and_a_mistyped_command_is_still_one(tmp_path):
    compile_native(LIBRARY, tmp_path / "libhelper.so")
    assert willrun("libhelper.so", cwd=tmp_path).stdout.startswith("It will run")
    assert "no such file" in willrun("absent/libhelper.so").stderr
    assert "No such command" in willrun("chekc").stderr


def test_a_library_beside_a_program_is_found_and_the_fix_works(tmp_path):
    compile_native(LIBRARY, tmp_path / "libhelper.so")
    program = compile_native(USER, tmp_path / "program", f"-L{tmp_path}", "-lhelper", shared=False)
    assert subprocess.run([program], capture_output=True).returncode == 127
    (finding,) = willrun("check", program, "--json").json["findings"]
    assert subprocess.run(["sh", "-c", f"{finding['fixes'][0]['command']}; {program}"]).returncode == 0


def test_an_import_that_needs_an_absent_module_is_not_passed(tmp_path):
    files = {"needy.py": "\nimport absent", "careful.py": "try:\n import absent\nexcept ImportError:\n pass"}
    install(make_venv(tmp_path / "env"), "demo", "1", files)
    python = python_of(tmp_path / "env")
    for module, status in (("careful", 0), ("needy", 1)):
        result = willrun("check", "--python", python, "--import", module)
        works = subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode == 0
        assert (result.status, works) == (status, status == 0)
    assert "needy.py:2, which imports absent" in result.stdout


def test_a_link_loop_is_not_blamed_on_a_record_that_does_not_exist(tmp_path):
    (tmp_path / "loop.so").symlink_to("loop.so")
    result = willrun("check", tmp_path)
    assert result.status == 3
    assert "loop.so" in result.stdout
    assert "record" not in result.stdout


def test_private_libraries_below_a_system_folder_are_not_errors(tmp_path):
    system = tmp_path / "usr/lib"
    (system / "host").mkdir(parents=True)
    compile_native(LIBRARY, system / "libpublic.so.1", "-nostdlib")
    compile_native(LIBRARY, system / "host/libhelper.so", "-nostdlib")
    compile_native(USER, system / "host/libplugin.so", "-nostdlib", f"-L{system}/host", "-lhelper")
    compile_native(LIBRARY, tmp_path / "loader", "-nostdlib")
    (tmp_path / "lib64").mkdir()
    (tmp_path / "loader").rename(tmp_path / "lib64/ld-linux-x86-64.so.2")
    assert willrun("check", "--root", tmp_path, "/usr/lib").status == 0
    assert willrun("check", "--root", tmp_path, "/usr/lib/host/libplugin.so").status == 1


def test_plugins_that_want_their_host_share_one_finding(tmp_path):
    for name in ("one", "two"):
        compile_native(f"int host_{name}(void); int run(void) {{ return host_{name}(); }}", tmp_path / f"lib{name}.so")
    (finding,) = willrun("check", tmp_path, "--json").json["findings"]
    assert (finding["severity"], finding["evidence"][-1]) == ("warning", "Also in 1 other file: libtwo.so.")
