"""Bytes to a Log: encodings, gzip, notebooks and long texts."""

import gzip
import io
import json
import random
import re
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from willrun._logs import intake
from willrun._logs.intake import LogCollector, read_log
from willrun._model.errors import WillrunError

FAULT = "ImportError: libcudart.so.11.0: cannot open shared object file"
PATTERN = re.compile(r"(\S+): cannot open shared object file")
KEYWORDS = ["cannot open shared object", "exit code", "cuda"]
FILLER = b"step 12 of the training went well, with a loss of 0.25\n"


def read(data):
    return read_log(io.BytesIO(data), KEYWORDS, "job.log")


def found(log, pattern=PATTERN):
    return [(hit.match[1], hit.lines[0].number) for hit in log.search(pattern)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_unicode_encodings_and_line_ends(encoding, newline):
    lines = ["安装之后无法导入模块" * 5, FAULT]
    assert read(newline.join([*lines, ""]).encode(encoding)).lines == list(enumerate(lines, 1))


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("cp1252", "Le module spécifié est introuvable"),
        ("cp936", "找不到指定的模块。"),
        ("shift_jis", "指定されたモジュールが見つかりません。"),
        ("cp866", "Не найден указанный модуль"),  # noqa: RUF001
        ("cp1251", "Не найден указанный модуль"),  # noqa: RUF001
    ],
)
def test_legacy_code_pages(encoding, message):
    assert read(f"{message}{FAULT}".encode(encoding)).lines[0].text == message + FAULT


@pytest.mark.parametrize("filler", [0, 1, 30_000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp936"])
def test_a_translated_message_at_the_end_of_any_log(encoding, pack, filler):
    message = "ImportError: DLL load failed while importing _C: 找不到指定的模块。"
    assert read(pack((FILLER.decode() * filler + message).encode(encoding))).lines[-1].text == message


@pytest.mark.parametrize("stray", [b"\xff", b"\x81\x93", b"\x01\0\0\0\0\0\0\x2a", random.Random(1).randbytes(20)])
def test_stray_bytes_spoil_only_their_line(stray):
    log = read(FILLER + stray + b"\n" + FAULT.encode() + b"\n" + "Ungültiger Maschinenbefehl".encode())
    assert [library for library, _ in found(log)] == ["libcudart.so.11.0"]
    assert log.lines[-1].text == "Ungültiger Maschinenbefehl"


@pytest.mark.parametrize("line", ["\x1b[32m ━━━━━━ 16.8/16.8 MB\x1b[0m", " 45%|████▌     | 9/20", "├── /home/müller"])
@pytest.mark.parametrize("repeats", [1, 60_000])
def test_utf8_with_colours_and_drawings_is_exact(line, repeats):
    text = FILLER.decode() + line * repeats + "\n" + FAULT
    assert {character for each in read(text.encode()).lines for character in each.text} <= set(text)


def test_utf16_appended_to_utf8():
    assert found(read(FILLER * 100 + FAULT.encode("utf-16"))) == [("libcudart.so.11.0", 101)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (gzip.compress(b"", mtime=0), "empty"),
        (b"\0" * 100, "binary"),
        (random.Random(1).randbytes(5000), "binary"),
        (b"\x7fELF\2\1\1", "willrun check"),
        (b"\x89PNG\r\n", "picture"),
        (b"\x1f\x8b\x08\0", "cut short"),
        (gzip.compress(FILLER, mtime=0)[:-8] + b"12345678", "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_text_is_named(data, message):
    with pytest.raises(WillrunError, match=f"job.log.*{message}"):
        read(data)


def test_gzip_in_members_padded_or_cut():
    packed = gzip.compress(FILLER * 9000) + gzip.compress(FAULT.encode() + b"\n" + FILLER)
    for data in (packed, packed + b"\0" * 512, packed + b"appended", packed[:-20]):
        assert found(read(data)) == [("libcudart.so.11.0", 9001)]


def test_gzip_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(intake, "_ALWAYS_INFLATED", 1 << 20)
    with pytest.raises(WillrunError, match="unpacks to over"):
        read(gzip.compress(b"x" * (8 << 20)))


def notebook(*outputs):
    cells = [
        {"cell_type": "markdown", "metadata": {"text": "hidden"}, "source": ["On a **GTX 1080**\n"]},
        {"cell_type": "code", "outputs": outputs, "source": "import torch"},
    ]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1)


@pytest.mark.parametrize("traceback", [["\x1b[0;31mImportError\x1b[0m" + FAULT[11:]], []])
@pytest.mark.parametrize("repeats", [1, 30_000])
def test_notebook_lines_are_those_of_the_file(traceback, repeats):
    text = notebook(
        {"data": {"image/png": "iVBORw0KGgo"}, "output_type": "display_data"},
        {"output_type": "stream", "text": [FILLER.decode()] * repeats},
        {"ename": "ImportError", "evalue": FAULT[13:], "output_type": "error", "traceback": traceback},
    )
    log = read(text.encode())
    [(library, number)] = found(log)
    assert library in text.splitlines()[number - 1]
    assert {line.text for line in log.lines} == {"", "On a GTX 1080", FILLER.decode().strip(), FAULT, "import torch"}


def test_notebook_that_is_cut_short():
    text = notebook({"text": [FAULT + ": No such file"]})
    assert len(found(read(text[: text.index("such")].encode()))) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_long_log_keeps_ends_and_surroundings_with_true_numbers(encoding):
    lines = [f"step {number} went well, as far as anyone can tell" for number in range(1, 60_001)]
    lines[30_000] = FAULT
    log = read("\n".join(lines).encode(encoding))
    assert all(line.text == lines[line.number - 1] for line in log.lines)
    assert (log.lines[0].number, log.lines[-1].number) == (1, 60_000)
    assert len(log.lines) < 3000
    [hit] = log.search(PATTERN)
    assert [line.number for line in log.around(hit.lines[0], 100, 5)] == list(range(29_989, 30_007))


@pytest.mark.parametrize("separator", ["\n", " ", "\r"])
def test_repeats_with_the_same_keyword_do_not_crowd_out_the_fault(separator):
    chance = random.Random(1)
    lines = [
        f"worker {chance.getrandbits(32):x} says libnvinfer.so.7: cannot open shared object file, exit code 0"
        for _ in range(30_000)
    ]
    lines[15_000] = FAULT
    lines[20_000] = lines[20_000].replace("code 0", "code 132")
    log = read(("start\n" + separator.join(lines)).encode())
    assert ("libcudart.so.11.0", 15_002 if separator == "\n" else 2) in found(log)
    assert log.has("exit code 132")
    assert sum(len(line.text) for line in log.lines) < 600_000


def test_wrapped_keyword_in_a_long_log():
    data = FILLER * 20_000 + FAULT.replace("open ", "open\n").encode() + b"\n" + FILLER * 20_000
    assert found(read(data)) == [("libcudart.so.11.0", 20_001)]


@pytest.mark.parametrize("shift", range(-30, 1, 6))
def test_keyword_across_blocks_of_one_enormous_line(shift):
    data = b"x" * ((1 << 20) + shift) + b" exit code 132 " + b"x" * (1 << 20)
    assert found(read(data), re.compile(r"exit code (\d+)")) == [("132", 1)]


def test_collector_memory_is_bounded():
    collector = LogCollector(KEYWORDS)
    tracemalloc.start()
    try:
        for _ in range(400):
            collector.feed(FILLER * 1000)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
    assert collector.finish().lines[-1].number == 400_000


def test_collector_takes_single_bytes_or_nothing():
    collector = LogCollector(KEYWORDS)
    for byte in (FILLER.decode() * 50 + FAULT).encode("utf-16"):
        collector.feed(bytes([byte]))
    assert found(collector.finish()) == [("libcudart.so.11.0", 51)]
    assert LogCollector(KEYWORDS).finish().lines == []


def test_short_log_from_a_pipe_loads_neither_the_keyword_search_nor_the_decoder():
    code = (
        "import sys; from willrun._logs.intake import read_log;"
        "print(read_log(sys.stdin.buffer, ['a'], '-').lines[0].text,"
        " bool({'ahocorasick_rs', 'charset_normalizer'} & sys.modules.keys()))"
    )
    result = subprocess.run([sys.executable, "-c", code], input="Killed\n", capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["Killed", "False"]


FRAGMENTS = [
    *(b"\x1f\x8b\x08", b"\xff\xfe", b'{"cells": [', b'"text":', b'"evalue":', b'"', b"{", b"}", b"\n", b"\r", b"\x1b["),
    *(
        b"\\",
        b"\\n",
        b"\\x1b",
        b"\\ud800",
        b"\\u0007",
        b"&#7;",
        b"&#x9b;",
        b"\xc2\x9b",
        b"\xe2\x80\xae",
        b"`",
        b"text ",
    ),
]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=12), max_size=30).map(b"".join))
def test_any_bytes_give_printable_lines_or_our_error(data):
    try:
        log = read(data)
    except WillrunError as error:
        assert str(error).isprintable()
    else:
        assert all(line.text.isprintable() for line in log.lines)
        numbers = [line.number for line in log.lines]
        assert numbers == sorted(numbers)
