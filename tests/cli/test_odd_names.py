"""Odd file names stay text in every format, and suggested commands still mean the same file."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from tests.support.cli import willrun
from tests.support.environments import install, write_files
from tests.support.surroundings import on_terminal
from tests.support.tools import compile_native, tool
from willrun._report.shells import pasteable, quote

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")

NAMES = (
    "new\nline\r\n# heading",
    "\x1b[2J\x1b]0;title\x07\x9b",
    "stray \udcff\udc80",
    "-rf  two spaces",
    "'single' \"double\" back\\slash $(touch owned) !!",
    "`tick` ``two`` ```",
    "<img src=x> &amp; [link](x) *stars* _low_ | @someone",
    "\u202eright\u200f to left\u2028 caf\u00e9 \u65e5\u672c",
    "long" * 55,
)
EVERYTHING = "-" + "".join(name[:24] for name in NAMES)
ASCII = {"LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
LOCALES = {"utf-8": {}, "ascii": ASCII, "latin-1": {"PYTHONIOENCODING": "latin-1"}}
CHECK = ("check", "--cpu", "westmere")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = '__attribute__((constructor)) void start(void) { __asm__ volatile("vxorps %xmm0, %xmm0, %xmm0"); }'
    return compile_native(source + "void *PyInit_fast(void) { return 0; }", tmp_path_factory.mktemp("lib") / "fast.so")


@pytest.fixture(scope="module")
def odd(library, tmp_path_factory):
    files = {f"{name}{n}.so": content for name in NAMES for n, content in enumerate([library, b"\x7fELF"])}
    return write_files(tmp_path_factory.mktemp("odd"), files)


@pytest.fixture(scope="module")
def site(library, tmp_path_factory):
    """The working folder, with an oddly named folder of packages in it."""
    folder = tmp_path_factory.mktemp("site")
    install(folder / EVERYTHING, "fast", files={"fast.so": library})
    return folder


class Markup(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def pasted(line, cwd):
    """The arguments that bash would give willrun."""
    script = f"willrun() {{ printf '%s\\0' \"$@\"; }}\n{line}"
    done = subprocess.run([tool("bash"), "-c", script], cwd=cwd, capture_output=True, check=True)
    return os.fsdecode(done.stdout).split("\0")[:-1]


@pytest.mark.parametrize(
    ("command", "form"), [(CHECK, "text"), (CHECK, "markdown"), (CHECK, "html"), (("needs",), "html")]
)
def test_names_stay_text(command, form, odd):
    shown = willrun(*command, odd, "-v", "--format", form).stdout
    assert shown.replace("\n", "").isprintable()
    if form != "text":
        page = Markup(MarkdownIt("commonmark").enable("table").render(shown) if form == "markdown" else shown)
        assert not page.tags & {"img", "em", "script", *(("a", "h1") if form == "markdown" else ())}
        shown = page.text
    words = " ".join(shown.split())
    for part in (r"new\nline\r\n# heading", r"\x1b[2J", r"stray \xff\x80", NAMES[6], r"\u202eright", NAMES[8]):
        assert part in words


@pytest.mark.parametrize("locale", ["utf-8", "ascii"])
def test_json_gives_the_names_back(locale, odd):
    result = willrun("needs", odd, "--json", env=LOCALES[locale])
    assert result.stdout.isascii()
    files = [item["file"] for item in result.json["binaries"] + result.json["skipped"]]
    names = [name.decode(errors="backslashreplace") for name in os.listdir(os.fsencode(odd))]
    assert sorted(map(os.path.basename, files)) == sorted(names)


@pytest.mark.parametrize(
    ("form", "locale"), [*(("text", locale) for locale in LOCALES), ("markdown", "utf-8"), ("html", "ascii")]
)
def test_a_suggested_command_names_the_same_file(form, locale, site):
    shown = willrun(*CHECK, "--format", form, "--", EVERYTHING, cwd=site, env=LOCALES[locale]).stdout
    shown = Markup(shown.replace("</pre>", "\n")).text if form == "html" else shown
    line = re.search("willrun fix --cpu.*", shown)[0]
    assert pasted(line, site) == ["fix", "--cpu", "westmere", "--", EVERYTHING]
    assert os.listdir(site) == [EVERYTHING]


def test_every_name_survives_pasting(tmp_path):
    line = pasteable(shlex.join(["willrun", *NAMES]), "ascii")
    assert (line.isascii(), line.isprintable()) == (True, True)
    assert pasted(line, tmp_path) == list(NAMES)


def test_other_shells_get_their_own_escapes():
    assert quote("a'\x1b\udcff", "fish") == r"'a\''\X1b''\Xff''"
    assert quote('$a"\n', "powershell") == '"`$a`"$([char]10)"'


@pytest.mark.parametrize("line", ["explain @", "run -- @", "jupyter install --python @", "@"])
def test_a_complaint_is_one_line(line):
    result = willrun(*(f"./{EVERYTHING}" if word == "@" else word for word in line.split()), env=ASCII)
    assert (result.status in (2, 127), result.stderr.isascii(), result.stderr[:-1].isprintable()) == (True, True, True)


@pytest.mark.parametrize(("env", "escapes"), [({}, {"m", "K"}), ({"NO_COLOR": "1"}, {"K"}), ({"TERM": "dumb"}, set())])
def test_colour_and_progress_on_a_terminal(env, escapes, site):
    shown = on_terminal(*CHECK, "--", EVERYTHING, cwd=site, env=env)
    assert shown.status == 1
    assert set(re.findall(r"\x1b\[?[\d;]*(.)", shown.stdout)) == escapes


@pytest.mark.parametrize(("columns", "env", "width"), [(20, {}, 20), (200, {"COLUMNS": "40", **ASCII}, 40)])
def test_a_narrow_terminal_breaks_prose_and_no_command(columns, env, width, site):
    shown = on_terminal(*CHECK, "--", EVERYTHING, cwd=site, columns=columns, env={"TERM": "dumb", **env}).stdout
    (command,) = [line for line in shown.splitlines() if "willrun fix" in line]
    assert pasted(command, site)[-1] == EVERYTHING
    broken_badly = [line for line in shown.splitlines() if len(line) > width and " " in line.strip(" 123.")]
    assert [line for line in broken_badly if "`" not in line and "=" not in line and line != command] == []


def test_tables_and_commands_in_prose_suit_a_narrow_terminal(library, tmp_path):
    def narrow(*args):
        return on_terminal(*args, cwd=tmp_path, columns=24, env={"TERM": "dumb"}).stdout.splitlines()

    profile = willrun("machine", "--cpu", "westmere", "--json").json
    log = "CUDA driver version is insufficient for CUDA runtime version"
    write_files(tmp_path, {"a.json": json.dumps(profile), "b.json": json.dumps(profile), "log": log, "blank": "hello"})
    assert "  Verdict: fails" in narrow("check", library, "--machine", "a.json", "--machine", "b.json")
    assert [line for line in narrow("machine", "--machine", "a.json") if len(line) > 24 and " " in line.strip()] == []
    assert "  willrun explain --cause driver-too-old" in narrow("explain", "log")
    assert any("`willrun check`" in line for line in narrow("explain", "blank"))
