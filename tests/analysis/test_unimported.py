"""Files that no import loads."""

from tests.loader.test_other_systems import dll
from tests.support.emulation import x86_linux
from tests.support.environments import install, make_venv, python_of
from willrun._commands.check import check
from willrun._model.options import Options

pytestmark = x86_linux


def test_a_wheel_for_any_system_may_bring_a_library_for_another(tmp_path):
    library = tmp_path / "opus.dll"
    dll(library, "__declspec(dllexport) void play(void) {}", "/noentry")
    venv = make_venv(tmp_path / "env")
    install(venv, "voice", files={"voice/__init__.py": "", "voice/bin/opus.dll": library})
    report = check([], Options(python=str(python_of(venv))))
    assert [(found.cause.id, found.severity) for found in report.findings] == [("cpu-arch-mismatch", "note")]
