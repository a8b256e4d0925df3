import json
import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from willrun._knowledge.cpus.names import lookup_cpu
from willrun._machine.profile import from_profile, load_profile, to_profile
from willrun._model.errors import WillrunError
from willrun._model.machine import Cpu, Machine, System
from willrun._model.text import decode_text

MACHINE = Machine(cpu=lookup_cpu("Intel® Celeron® N5105"), system=System("linux", "debian", "12"), name="nas")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_round_trip(tmp_path, encoding):
    text = json.dumps(to_profile(MACHINE) | {"findings": [], "later": 1}, indent=2, ensure_ascii=False)
    path = tmp_path / "lab.json"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_profile(path) == replace(MACHINE, name="lab")


def test_format():
    profile = to_profile(MACHINE)
    assert profile["schema"] == 1
    assert profile["cpu"]["features"] == sorted(MACHINE.cpu.features)
    assert "nas" not in json.dumps(profile)


def test_report_holds_a_profile():
    assert from_profile({"schema": 1, "verdict": "runs", "machine": to_profile(MACHINE)}, "nas") == MACHINE


def test_missing_is_unknown_and_empty_is_not():
    assert from_profile({"schema": 1, "cpu": {"arch": "x86_64"}, "system": None}) == Machine(cpu=Cpu(arch="x86_64"))
    assert from_profile({"schema": 1, "cpu": {"features": []}}).cpu.features == frozenset()
    assert from_profile(to_profile(Machine())) == Machine()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x7fELF\xff\xfe", "not JSON"),
        (b"[]", "must be a JSON object"),
        (b"{}", 'no "schema"'),
        (b'{"schema": true}', "whole number"),
        (b'{"schema": 2}', "upgrade willrun"),
        (b'{"schema": 1, "binaries": []}', "not a machine profile"),
        (b'{"schema": 1, "cpu": "westmere"}', "cpu must be an object"),
        (b'{"schema": 1, "cpu": {"features": "avx"}}', "cpu.features must be a list"),
        (b'{"schema": 1, "cpu": {"features": [1]}}', "each item of cpu.features"),
        (b'{"schema": 1, "cpu": {"name": "\\u001b[2J"}}', "cpu.name must be"),
        pytest.param(b"[" * 1_000_000, "nested too deeply", id="deep"),
        pytest.param(b"9" * 10_000, "too long", id="number"),
    ],
)
def test_bad_file_gives_one_line(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_bytes(content)
    with pytest.raises(WillrunError, match=f"^[^\n]*bad.json: [^\n]*{message}[^\n]*$"):
        load_profile(path)


def test_unreadable_and_huge_files(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(WillrunError, match="cannot read the profile"):
            load_profile(path)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**28)
    with pytest.raises(WillrunError, match="larger than"):
        load_profile(tmp_path / "huge")


KEYS = st.sampled_from(["features", "name", "arch", "os"])
VALUES = st.recursive(st.none() | st.integers() | st.text(), lambda it: st.lists(it) | st.dictionaries(KEYS, it))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(VALUES, VALUES)
def test_any_json_loads_stably_or_is_refused(cpu, system):
    try:
        machine = from_profile({"schema": 1, "cpu": cpu, "system": system})
    except WillrunError as error:
        assert "must be" in str(error)
    else:
        assert from_profile(to_profile(machine)) == machine


def test_decode_text_never_fails():
    assert decode_text(b"") == ""
    assert re.fullmatch("caf.\r\n", decode_text(b"caf\xe9\r\n"))
    assert decode_text(b"\0" * 8 + b"log") == "\0" * 8 + "log"


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("# ©\nsix\n")
def test_valid_utf8_is_never_read_as_anything_else(text):
    assert decode_text(text.encode()) == text
