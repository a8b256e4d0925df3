"""`--format markdown` and `--format html`, as real parsers read them."""

import json
import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import willrun as api
from tests.support.cli import willrun
from tests.support.cuda import build_cuda_library
from tests.support.environments import build_wheel, write_files
from tests.support.tools import compile_native
from willrun._model import causes
from willrun._model.findings import Evidence, Finding, Fix, Group, Report, Skipped
from willrun._model.machine import Machine
from willrun._model.steps import Pipeline
from willrun._report.fleet import write_fleet
from willrun._report.html import as_html
from willrun._report.markdown import as_markdown, inline
from willrun._report.redaction import Redactor

LOOP = "void twice(float *v, int n) { for (int i = 0; i < n; i++) v[i] *= 2; }"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AWKWARD = "a|b ``` `<script>x</script> [link](https://example.org) ![i](x) @someone #12 **bold**\n```\n# title &lt;"
PIECES = [*"`*_[]()<>|\\~@#&!-+=.:'\" a1", "```", "1. ", "<b>", "http://a.b", "www.a.b", "&amp;"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_native(LOOP, tmp_path_factory.mktemp("formats") / "libv.so", "-O3", "-march=haswell")


@pytest.fixture(scope="module")
def awkward():
    fix = Fix(summary=AWKWARD, steps=(Pipeline(AWKWARD),))
    texts = {"summary": AWKWARD, "package": AWKWARD, "file": AWKWARD, "evidence": Evidence((AWKWARD,)), "fixes": (fix,)}
    found = Finding(cause=causes.LIBRARY_MISSING, severity="error", confidence="likely", **texts)
    common = {"machine": Machine(), "findings": (found,), "skipped": (Skipped(file=AWKWARD, reason=AWKWARD),)}
    return Report(**common, groups=(Group(names=(AWKWARD,), report=Report(**common)),), remarks=(AWKWARD,))


def tags(page):
    return set(re.findall(r"<(\w+)", page))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_line_stays_text(line):
    page = MARKDOWN.render(inline(line))
    assert tags(page) <= {"p", "code"}
    assert not re.search("[@#]|://|www\\.", unescape(re.sub("<code>.*?</code>", "", page)))
    assert re.sub("[` ]", "", unescape(re.sub("<.*?>", "", page))).strip() == re.sub("[` ]", "", line)


def test_quoted_text_cannot_shape_the_markdown(awkward):
    page = MARKDOWN.render(as_markdown(awkward, write_fleet, verbose=True))
    assert tags(page) <= {"h3", "p", "strong", "code", "pre", "ol", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert (page.count("<pre>"), page.count("<td>"), page.count("<strong>")) == (1, 4, 2)
    assert "<td>library-missing</td>" in page
    assert "@" not in re.sub("(?s)<code>.*?</code>", "", page)


def test_quoted_text_cannot_shape_the_page(awkward):
    page = as_html(awkward, write_fleet, verbose=False)
    assert "&lt;script&gt;" in page
    assert not tags(page) & {"script", "img", "link", "iframe"}
    assert re.findall('(?:href|src)="(.*?)"', page) == ["#finding-1"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/data/people/grace/x and /data/people/graceful", "~/x and /data/people/graceful"),
        ("/tmp/pytest-of-grace/x grace@node", "/tmp/pytest-of-USER/x USER@node"),
        ("-I/home/john.doe/include /scratch/john.doe", "-I~/include /scratch/USER"),
        ("see /Users/bob. /nfs/home/bob/x", "see ~. /nfs/home/USER/x"),
        (r"C:\Users\Ann O'Neil\AppData d:/users/zoë/x", r"~\AppData ~/x"),
        (r"'C:\\Users\\ann\\x' /mnt/c/Users/Ann Lee/x", r"'~\\x' ~/x"),
        ("It will run in /home/will and /tmp/will", "It will run in ~ and /tmp/USER"),
        ("torch in /home/torch, /root/.cache and --root", "torch in ~, ~/.cache and --root"),
    ],
)
def test_names_are_removed(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/data/people/grace")
    monkeypatch.setenv("USER", "grace")
    assert Redactor(text, keep=["torch"])(text) == expected


def test_check_as_markdown(library, tmp_path):
    home = write_files(tmp_path / "grace", {"libv.so": library})
    flags = ("--cpu", "westmere", "--format", "markdown")
    result = willrun("check", home / "libv.so", *flags, env={"HOME": home, "USER": "grace"})
    assert (result.status, result.stdout.splitlines()[0].endswith(": fails")) == (1, True)
    assert re.search(r"(?s)cpu-isa-missing.*\n1\. .*- \*\*CPU:\*\* Westmere", result.stdout)
    assert "grace" not in result.stdout


def test_explain_as_markdown():
    log = "ImportError: /home/alice/env/lib/libstdc++.so.6: version `GLIBCXX_3.4.29' not found"
    result = willrun("explain", "--format", "markdown", stdin=log + " (required by /home/alice/env/x.so)")
    assert "libstdcxx-too-old" in result.stdout
    assert "~/env/" in result.stdout
    assert "alice" not in result.stdout


@pytest.mark.parametrize(
    ("command", "chosen", "expected"),
    [
        (["needs", "LIBRARY"], "markdown", "- **CPU requires:** AVX"),
        (["needs", "LIBRARY"], "html", "CPU requires   AVX"),
        (["machine", "--cpu", "westmere"], "markdown", "- **CPU:** Westmere"),
        (["fix", "LIBRARY", "--cpu", "westmere"], "markdown", "No fix could be checked"),
        (["run", "--", "sh", "-c", "exit 7"], "markdown", "ended with status 7"),
    ],
)
def test_the_other_commands(library, command, chosen, expected):
    result = willrun(command[0], "--format", chosen, *(library if word == "LIBRARY" else word for word in command[1:]))
    report = result.stderr if command[0] == "run" else result.stdout
    assert report.startswith("### willrun" if chosen == "markdown" else "<!DOCTYPE html>")
    assert expected in report


def picture(page, title):
    """For each column, its cell for the first package and the machines that are marked under it."""
    table = page.partition(f"<h2>{title}</h2>")[2].partition("</table>")[0]
    columns = re.findall('<th scope="col">([^<]*)', table)
    marks = [re.findall(r">(\d+)<", cell) for cell in table.partition("<tfoot>")[2].split("<td>")[1:]]
    return dict(zip(columns, zip(re.findall('title="(.*?)"', table), marks, strict=True), strict=True))


def test_the_page_pictures_coverage(library, tmp_path):
    targets = ("-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=compute_90")
    files = {
        "demo/__init__.py": "import ctypes, os\nfor name in ('libk.so', 'libv.so'):\n"
        "    ctypes.CDLL(os.path.join(os.path.dirname(__file__), name))",
        "demo/libk.so": build_cuda_library(tmp_path / "libk.so", *targets),
        "demo/libv.so": library,
    }
    wheel = build_wheel(tmp_path, "demo", files=files, tag="py3-none-linux_x86_64")
    kinds = {"t4": ("haswell", "T4"), "a100": ("zen4", "A100")}
    profiles = {f"{name}.json": json.dumps(api.machine(cpu=cpu, gpu=gpu)) for name, (cpu, gpu) in kinds.items()}
    page = willrun("check", wheel, "--machine", write_files(tmp_path / "nodes", profiles), "--format", "html").stdout
    gpus, cpus = picture(page, "NVIDIA GPU coverage"), picture(page, "CPU coverage")
    assert [gpus[each] for each in ("7.5", "8.0", "8.9", "12.0")] == [
        ("no code", ["1"]),
        ("machine code", ["2"]),
        ("machine code", []),
        ("PTX only", []),
    ]
    # Both machines have AVX, and the picture still shows that older ones would crash.
    assert list(cpus.values()) == [("crashes", []), ("crashes", []), ("runs", ["1"]), ("runs", ["2"])]
    assert "--exclude=t4" in page
