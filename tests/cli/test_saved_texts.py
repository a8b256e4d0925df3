"""Texts as Windows and editors save them give the same result as clean ones, from files and from standard input."""

import codecs
import io
import json
import sys

import pytest

import willrun
from tests.support.environments import build_wheel
from willrun._machine.profile import from_profile, to_profile
from willrun._model.machine import Cpu, Machine

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "unmarked": lambda text: text.encode("utf-16-le"),
}
PROFILE = json.dumps({"schema": 1, "cpu": {"name": "Xeon® 至强", "features": ["sse2"]}}, indent=1, ensure_ascii=False)


@pytest.fixture(params=SAVED)
def save(request, tmp_path, monkeypatch):
    """Write a text to a file and to standard input."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")

    def write(name, text):
        data = SAVED[request.param](text)
        (tmp_path / name).write_bytes(data)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return tmp_path / name

    return write


def test_profile(save, tmp_path):
    wheel, expected = build_wheel(tmp_path, "a"), Cpu(name="Xeon® 至强", features=frozenset({"sse2"}))
    for source in (save("node.json", PROFILE), "-"):
        assert from_profile(willrun.check(wheel, machine=source).machine).cpu == expected


def test_requirements(save, tmp_path):
    for name in "ab":
        build_wheel(tmp_path / "wheels", name)
    save("more.txt", "b\n")
    for source in (save("r.txt", "a \\\n  ==1.0  # café\n--no-index\n-f wheels\n-r more.txt\n"), "-"):
        assert sorted(willrun.check(requirements=source).packages) == ["a", "b"]


def test_project_and_lock(save, tmp_path):
    wheel = build_wheel(tmp_path / "wheels", "a")
    project = '[project]\ndependencies = ["a"]\n[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'
    lock = f'lock-version = "1.0"\n[[packages]]\nname = "a"\nwheels = [{{path = "wheels/{wheel.name}"}}]\n'
    for path in (save("pyproject.toml", project), save("pylock.toml", lock)):
        assert willrun.check(path).packages == ("a",)


def test_promises(save, tmp_path):
    save("pyproject.toml", '[tool.willrun]\nname = "älteste"\ncpu = "westmere"\ngpu = "none"\n')
    for config in (None, "-"):
        assert [g.names for g in willrun.check(build_wheel(tmp_path, "a"), config=config).groups] == [("älteste",)]


def test_log(save):
    text = "model name : Intel(R) Celeron(R) N5105\n\nUngültiger Maschinenbefehl\n"
    clean = willrun.explain(text)
    assert [finding.cause for finding in clean.findings] == ["cpu-isa-missing"]
    assert willrun.explain(save("a.log", text)) == clean


@pytest.mark.parametrize(("typed", "name"), [("Xeon\u00a0E5", "Xeon E5"), ("lab \U0001f469\u200d\U0001f52c",) * 2])
def test_names_copied_from_web_pages(typed, name):
    assert from_profile({"schema": 1, "cpu": {"name": typed}}).cpu.name == name


def test_words_that_rules_compare_may_be_in_capitals():
    machine = from_profile({"schema": 1, "cpu": {"arch": "X86_64", "features": ["AVX "]}, "system": {"os": "Linux"}})
    assert (machine.cpu.arch, machine.cpu.features, machine.system.os) == ("x86_64", {"avx"}, "linux")


def test_extensions_in_doubt_stay_in_doubt():
    machine = Machine(cpu=Cpu(features=frozenset({"aes"}), unsure=frozenset({"f16c"})))
    assert from_profile(to_profile(machine)) == machine


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "Ungültiger Maschinenbefehl"),
        ("cp1251", "Недопустимая инструкция"),
        ("cp866", "Недопустимая инструкция"),
        ("cp932", "不正な命令です"),
        ("cp936", "非法指令 (核心已转储)"),
    ],
)
def test_windows_code_pages(tmp_path, encoding, words):
    log = f"model name : Intel(R) Celeron(R) N5105\r\n\r\n{words}\r\n"
    assert [finding.cause for finding in willrun.explain(log.encode(encoding)).findings] == ["cpu-isa-missing"]
    build_wheel(tmp_path, "a")
    (tmp_path / "r.txt").write_bytes(f"# {words}\r\na\r\n--no-index\r\n-f {tmp_path}\r\n".encode(encoding))
    assert willrun.check(requirements=tmp_path / "r.txt").packages == ("a",)
