"""Every example in the README and docs is run, or says why not, and is parsed either way."""

from contextlib import contextmanager

import click
import pytest

from tests.support.emulation import x86_linux
from tests.support.examples import RUNNABLE, check_without_running, matches, parse_command, run_example
from tests.support.index import LocalIndex
from tests.support.manual import PAGES, PROJECT, Page, page
from tests.support.tools import tool
from tests.support.workshop import Workshop


def to_run(name):
    return [example for example in page(name).examples if example.language in RUNNABLE and not example.not_run]


@contextmanager
def noting(place):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {place}")
        raise


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workshop")
    with LocalIndex(folder / "index") as index:
        yield Workshop(folder, index)


@x86_linux
@pytest.mark.parametrize("name", [name for name in PAGES if to_run(name)])
def test_examples_run_as_shown(name, workshop, tmp_path):
    text = "".join(example.text for example in to_run(name))
    if "--cpu" in text and ("willrun run" in text or "--verify" in text or "jupyter" in text):
        tool("qemu-x86_64", "qemu-user")
    variables = workshop.furnish(tmp_path / "project", text)
    for example in to_run(name):
        with noting(f"{name}:{example.line}"):
            run_example(example, tmp_path / "project", variables)


@pytest.mark.parametrize("name", PAGES)
def test_examples_and_quoted_commands_parse(name):
    for example in page(name).examples:
        with noting(f"{name}:{example.line}"):
            check_without_running(example)
    for span in page(name).code_spans:
        with noting(f"{name}: `{span}`"):
            parse_command(span)


def test_few_examples_go_unrun():
    marked = [example for name in PAGES for example in page(name).examples if example.not_run]
    assert len(marked) == sum(page(name).text.count("\n<!-- not run") for name in PAGES), "a mark lacks its example"
    assert len(marked) <= 10


def test_the_readme_gives_the_test_command_of_ci():
    (command,) = (line for line in page("README.md").text.splitlines() if line.startswith("uv run"))
    assert command.partition("#")[0].strip() in (PROJECT / ".ci/run").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "willrun chekc",
        "willrun check --cpus 2",
        "willrun jupyter list",
        "willrun fix --shell csh",
        "willrun explain --cause no-such-cause",
        "make 2>&1 | willrun explain --there",
        'test-command = "uvx --from git+URL willrun check {wheel} --configure x"',
    ],
)
def test_a_wrong_command_line_is_caught(line):
    with pytest.raises((click.UsageError, AssertionError)):
        parse_command(line)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("console", "$ echo one\ntwo"),
        ("console", "$ echo one"),
        ("sh", "true\nfalse"),
        ("sh", "exit 0\ntrue"),
        ("python", "assert 1 == 2"),
        ("pycon", ">>> 1 + 1\n3"),
        ("json", '{"schema": 1, "cpus": {}}'),
        ("diff", "+++ absent.txt\n context\n+new"),
        ("", "no language"),
    ],
)
def test_a_wrong_example_is_caught(language, text, tmp_path):
    (example,) = Page(f"```{language}\n{text}\n```\n").examples
    with pytest.raises(AssertionError):
        check_without_running(example)
        if language in RUNNABLE:
            run_example(example, tmp_path, None)


def test_elision_covers_only_its_place():
    assert matches("a b\n...\ne", "a\n  b c d e\n")
    assert not matches("a ... d", "a b c d e")
