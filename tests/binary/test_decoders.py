"""Capstone, with the derived opcode table, must see what iced-x86 sees."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.emulation import PYTHON_HEADERS, x86_linux
from tests.support.samples import GUARDED, MAIN, ORDINARY, PRELUDE, UNGUARDED, extension, many_functions
from tests.support.tools import compile_native, tool
from willrun._binary.formats import open_image
from willrun._binary.isa.analysis import analyse
from willrun._binary.isa.program import Program
from willrun._binary.x86 import opcodes
from willrun._binary.x86.capstone import CapstoneDecoder
from willrun._tree import BytesBlob

pytestmark = x86_linux


@pytest.fixture(scope="module")
def decoders():
    from willrun._binary.x86.iced import IcedDecoder

    return IcedDecoder(), CapstoneDecoder()


def code_of(path):
    return open_image(BytesBlob(str(path), path.read_bytes())).code()


def test_the_opcode_table_is_what_its_script_derives():
    from scripts.x86_opcodes import derive

    assert json.loads(Path(opcodes.__file__).with_suffix(".json").read_text())["opcodes"] == derive()


@pytest.mark.parametrize("march", ["core2", "nehalem", "bdver2", "haswell", "skylake-avx512", "sapphirerapids"])
def test_compiled_code_decodes_alike(march, decoders, tmp_path):
    source = PRELUDE + ORDINARY + many_functions(8)
    code = code_of(compile_native(source, tmp_path / "lib.so", "-O3", f"-march={march}"))
    assert_decodes_alike(code, decoders)


def test_the_c_library_decodes_alike(decoders):
    """It has hand-written code for everything from SSE2 to AVX-512."""
    found = subprocess.run([tool("gcc"), "-print-file-name=libc.so.6"], capture_output=True, text=True, check=True)
    assert_decodes_alike(code_of(Path(found.stdout.strip())), decoders)


def assert_decodes_alike(code, decoders):
    iced, capstone = (Program(code, decoder) for decoder in decoders)
    assert code.function_count() > 8
    for start in map(code.function, range(code.function_count())):
        assert capstone.instructions(start) == iced.instructions(start), hex(start)
        assert capstone.scan(start) == iced.scan(start), hex(start)


SOURCES = {
    **{name: PRELUDE + source for name, source in (GUARDED | UNGUARDED).items()},
    "single-phase": extension("lib", on_import="work(data)"),
    "multi-phase": extension("lib", on_call="work(data)", phases="multi"),
}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", SOURCES)
def test_the_analysis_gives_the_same_result(name, level, decoders, tmp_path):
    code = code_of(compile_native(SOURCES[name], tmp_path / "lib.so", level, PYTHON_HEADERS))
    iced, capstone = (analyse(code, decoder) for decoder in decoders)
    assert iced.optional == capstone.optional
    assert [(need.feature, need.basis, need.confidence, need.address) for need in iced.requires] == [
        (need.feature, need.basis, need.confidence, need.address) for need in capstone.requires
    ]


def test_the_command_works_without_iced(tmp_path):
    program = compile_native(PRELUDE + ORDINARY + MAIN, tmp_path / "a", "-O3", "-march=haswell", shared=False)
    hidden = "import sys; sys.modules['iced_x86'] = None; from willrun._cli import main; main()"
    usual = willrun("needs", program, "--json").json["binaries"][0]["cpu"]
    other = willrun("needs", program, "--json", command=[sys.executable, "-c", hidden]).json["binaries"][0]["cpu"]
    assert other["requires"] == usual["requires"]
    assert {"avx2", "fma"} <= set(other["requires"])
