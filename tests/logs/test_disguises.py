"""Text as people paste it gives the same hits as the program's own output."""

import html
import json
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import log_of
from willrun._logs.cleaning import MAX_LINE, clean
from willrun._logs.wrapping import passages

ORIGINAL = [
    "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    "ImportError: /lib/libm.so.6: version `GLIBC_2.27' not found (required by /env/torch/_C.so)",
    "OSError: /env/ops.so: undefined symbol: _ZN3c104impl8GPUTrace13gpuTraceStateE",
    "ModuleNotFoundError: No module named 'torch._C'",
]
EXPECTED = {
    r"no kernel (image) is available for execution": ("image",),
    r"version `(\S+)' not found(?: \(required by (\S+)\))?": ("GLIBC_2.27", "/env/torch/_C.so"),
    r"undefined symbol: (\w+)": ("_ZN3c104impl8GPUTrace13gpuTraceStateE",),
    r"No module named '(\S+)'": ("torch._C",),
}
PREFIXES = [
    *("> > ", ">>", "[rank0]: ", "0: ", "web_1  | ", "(VllmWorker pid=1) ", "(Worker pid=7, ip=10.0.0.1) ", "E   "),
    *("2024-05-01T10:00:00.1234567Z ", "##[error]", "#12 3.456 ", "[12:30:01] ", "[1,0]<stderr>:", "[  12.345678] "),
]
COLOURS = ["\x1b", "\\x1b", "\\u001b", "\\033", "^[", "", "\ufffd"]
DISGUISES = [
    *(lambda line, prefix=prefix: prefix + line for prefix in PREFIXES),
    *(
        lambda line, esc=esc: re.sub("(kernel|symbol|named)", lambda m: f"{esc}[1;31m{m[0]}{esc}[0m", line)
        for esc in COLOURS
    ),
    lambda line: f"\x1b]0;title\x07\x1b]8;;file:///a\x1b\\{line}\x1b]8;;\x1b\\",
    lambda line: f"\u2502 {line:100} \u2502",
    lambda line: f"`{line}`",
    lambda line: f"```{line}```",
    lambda line: f"**{line}**",
    lambda line: line.replace("_", "\\_").replace("(", "\\("),
    lambda line: html.escape(line) + "<br>",
    lambda line: line.replace("'", "\u2019").replace(" ", "\xa0"),
    lambda line: f" 10%|#  | 1/10\r 20%|## | 2/10\r{line}\r",
    lambda line: json.dumps({"log": line + "\n"}),
]


def groups(text):
    log = log_of(text)
    return {pattern: [hit.match.groups() for hit in log.search(re.compile(pattern))] for pattern in EXPECTED}


def assert_same_hits(text):
    assert groups(text) == {pattern: [expected] for pattern, expected in EXPECTED.items()}, text


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(DISGUISES), st.lists(st.sampled_from(PREFIXES), max_size=2), st.permutations(ORIGINAL))
def test_disguises(disguise, prefixes, lines):
    assert_same_hits("\n".join("".join(prefixes) + disguise(line) for line in lines))


@pytest.mark.parametrize("encode", [repr, json.dumps, lambda text: repr(text.encode())])
def test_escaped_newlines(encode):
    assert_same_hits(encode("\r\n".join(ORIGINAL)))


@pytest.mark.parametrize("width", range(40, 92))
def test_wrapped_at_spaces(width):
    lines = [part for line in ORIGINAL for part in textwrap.wrap(line, width)]
    assert_same_hits("\n".join(f"> {line}" for line in lines))
    assert_same_hits("\n".join(f"\u2502 {line:{width}} \u2502" for line in lines))


@pytest.mark.parametrize("width", range(40, 92))
def test_wrapped_by_a_terminal(width):
    lines = [line[start : start + width] for line in ORIGINAL for start in range(0, len(line), width)]
    assert_same_hits("\n".join(lines))


@pytest.mark.parametrize(
    "line",
    [
        r"C:\new\tools\run.exe failed",
        r'File "C:\Program Files\nvidia\torch\_C.pyd", line 1',
        r"site-packages\torch\nn\modules\__init__.py and .\new",
        "|   0  NVIDIA GeForce RTX 3090        Off | 00000000:01:00.0  On |   N/A |",
        "torch | 2.1.0",
        "def f(*args, **kwargs): return 2**a + 3**b",
        "Testing [5ms] x[mask] [Kernel] [main] [00:01<00:02]",
        "undefined reference to `cv::f(std::vector<int, std::allocator<int> > const&)'",
    ],
)
def test_what_is_no_disguise_stays(line):
    assert log_of(line).lines == [(1, line)]


def test_hits_come_once_and_in_order_with_their_lines():
    log = log_of("a: invalid device function\nand then again: invalid device\nfunction, invalid device function")
    pattern = re.compile("invalid device function")
    for hits in (log.search(pattern), log.search(pattern, ["device function"])):
        assert [[line.number for line in hit.lines] for hit in hits] == [[1], [2, 3], [3]]


@pytest.mark.parametrize("following", ["\nlibx not found", "ImportError: libx not found", "12:00:01 libx not found"])
def test_separate_messages_are_not_joined(following):
    log = log_of(f"Successfully opened dynamic library libcuda.so.1\n{following}")
    assert list(log.search(re.compile("libcuda.*not found"))) == []


def test_a_greedy_pattern_stays_in_its_line():
    log = log_of("the first attempt gave the reason: none\nthe second attempt gave the reason: some")
    assert [hit.match[1] for hit in log.search(re.compile("reason: (.*)"))] == ["none", "some"]


def test_has_sees_through_case_and_wraps():
    log = log_of("> No Ker\n> nel image")
    assert log.has("no kernel image")
    assert not log.has("no kernel module")


def test_around_tells_equal_lines_apart():
    log = log_of(r'"a\nx\nb\nx\nc"')
    assert [line.text for line in log.around(log.lines[3], 1, 1)] == ["b", "x", 'c"']


@pytest.mark.parametrize("filler", ["word ", "x"])
def test_a_message_is_found_wherever_a_very_long_line_is_cut(filler):
    message = "undefined symbol: _Z" + "3abc" * 20
    for length in range(MAX_LINE - 110, MAX_LINE + 10):
        log = log_of(f"{(filler * length)[:length]}:{message} and so on")
        assert [hit.match[0] for hit in log.search(re.compile(r"undefined symbol: \w+"), ["undefined"])] == [message]


def test_the_pieces_of_a_very_long_line_are_joined_only_near_their_cuts():
    text = "no kernel image is available " * 10_000
    assert sum(len(passage.text) for passage in passages(clean([(1, text)]))) < len(text) / 4
