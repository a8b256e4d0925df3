"""Reads the tab-separated tables in `data/`. `data/schema.toml` describes their format and their columns."""

import csv
import os
from collections.abc import Iterable
from functools import cache

# importlib.resources takes longer to import than a whole lookup.
DATA_FOLDER = os.path.join(os.path.dirname(__file__), "data")
EMPTY_CELL = "."


@cache
def read_table(name: str) -> list[list[str]]:
    """The rows below a table's header. An empty cell is an empty string. All callers share the lists."""
    return _parse(line for line in _text(name).split("\n") if line and line[0] != "#")[1:]


def find_row(name: str, key: str) -> list[str] | None:
    """The row whose first cell is `key`. Searching a long table's text is far quicker than parsing it."""
    text = _text(name)
    start = text.find(f"\n{key}\t") + 1
    return _parse([text[start : text.index("\n", start)]])[0] if start else None


def split_list(cell: str) -> tuple[str, ...]:
    """The items of a cell that holds a list."""
    return tuple(cell.split(",")) if cell else ()


def major_minor(cell: str) -> tuple[int, int]:
    """The two numbers of a cell such as `12.4`."""
    major, minor = cell.split(".")
    return int(major), int(minor)


@cache
def _text(name: str) -> str:
    with open(os.path.join(DATA_FOLDER, name), encoding="utf-8") as file:
        return file.read() + "\n"


def _parse(lines: Iterable[str]) -> list[list[str]]:
    rows = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [["" if cell == EMPTY_CELL else cell for cell in row] for row in rows]
