"""Every table in `_knowledge/data` against `schema.toml`, and the loader that reads them."""

import re
import tomllib
from fnmatch import fnmatch
from pathlib import Path

import pytest

from willrun._knowledge import tables
from willrun._knowledge.tables import DATA_FOLDER, find_row, read_table

DATA = Path(DATA_FOLDER)
SCHEMA = tomllib.loads((DATA / "schema.toml").read_text(encoding="utf-8"))
TABLES = sorted(
    path.relative_to(DATA).as_posix()
    for path in DATA.rglob("*")
    if path.is_file() and path.suffix != ".md" and path.name != "schema.toml"  # A wheel has the causes' pages here.
)


def table_problems(name, text):
    """What is wrong with a table's text. It is split here, so that the loader is not its own judge."""
    columns = next((columns for pattern, columns in SCHEMA.items() if fnmatch(name, pattern)), None)
    if columns is None:
        return ["it has no schema"]
    lines = list(enumerate(text.split("\n"), 1))
    (header_line, header), *rows = [(n, line.split("\t")) for n, line in lines if line and not line.startswith("#")]
    if header != list(columns):
        return [f"its columns are {header}, not {list(columns)}"]
    problems = []
    if not any(re.match(r"# Source: \S", line) for _, line in lines[:header_line]):
        problems.append("it names no source")
    for number, cells in rows:
        if len(cells) != len(header):
            problems.append(f"line {number} has {len(cells)} cells, not {len(header)}")
    if problems:
        return problems
    for index, (column, rules) in enumerate(columns.items()):
        allowed = {row[0] for row in read_table(rules["refers"])} if "refers" in rules else None
        earlier = set()
        for number, cells in rows:
            if problem := cell_problem(cells[index], rules, earlier, allowed):
                problems.append(f"line {number}: {column} {problem}")
            earlier.add(cells[index])
    return problems


def cell_problem(cell, rules, earlier, allowed):
    if cell == ".":
        return None if rules.get("optional") else "must have a value"
    if not cell or cell != cell.strip():
        return "is blank or has spaces around it"
    if "pattern" in rules and not re.fullmatch(rules["pattern"], cell):
        return f"does not match {rules['pattern']}"
    if rules.get("unique") and cell in earlier:
        return "is repeated"
    if allowed is not None and cell not in allowed:
        return f"is not in {rules['refers']}"
    if rules.get("regex"):
        try:
            re.compile(cell)
        except re.error as error:
            return f"is not a regular expression: {error}"
    return None


@pytest.mark.parametrize("name", TABLES)
def test_table_fits_its_schema(name):
    assert table_problems(name, (DATA / name).read_text(encoding="utf-8")) == []


def test_schema_has_no_unused_table_or_unknown_rule():
    for pattern, columns in SCHEMA.items():
        assert any(fnmatch(name, pattern) for name in TABLES), pattern
        for column, rules in columns.items():
            assert rules.keys() <= {"optional", "pattern", "unique", "regex", "refers"}, (pattern, column)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("\tchips\n", "\tchips\tcolour\n", "its columns are"),
        ("first_cuda\tlast_cuda", "last_cuda\tfirst_cuda", "its columns are"),
        ("# Source:", "# Note:", "names no source"),
        ("1.0\tTesla", "1.0  Tesla", "has 7 cells, not 8"),
        ("1.0\tTesla", "1.0\t.", "generation must have a value"),
        ("1.0\tTesla", "1.0\t", "generation is blank"),
        ("\tG80\n", "\tG80 \n", "chips is blank or has spaces"),
        ("\tdiscrete\t", "\tdiscreet\t", "kind does not match"),
        ("\n1.1\t", "\n1.0\t", "capability is repeated"),
        ("\tG80\n", "\tG8[0\n", "chips is not a regular expression"),
    ],
)
def test_a_spoiled_table_is_refused(old, new, problem):
    text = (DATA / "gpu_capabilities.tsv").read_text(encoding="utf-8")
    (found,) = table_problems("gpu_capabilities.tsv", text.replace(old, new, 1))
    assert problem in found


def test_an_unknown_reference_and_an_unknown_table_are_refused():
    text = "# Source: none.\nfamily\tpattern\tfeatures\nitanium\t2\tk8\n"
    assert table_problems("cpu_x86_retail.tsv", text) == ["line 3: family is not in cpu_x86_families.tsv"]
    assert table_problems("new.tsv", text) == ["it has no schema"]


def test_the_loader_takes_cells_literally(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "DATA_FOLDER", str(tmp_path))
    text = '# A comment\r\nkey\tpattern\r\n\r\na\t"\\d+, #é\r\n# Another\r\nab\t.'
    (tmp_path / "made-up.tsv").write_bytes(text.encode())
    assert read_table("made-up.tsv") == [["a", '"\\d+, #é'], ["ab", ""]]
    assert [find_row("made-up.tsv", key) for key in ("a", "ab", "b", "")] == [*read_table("made-up.tsv"), None, None]
