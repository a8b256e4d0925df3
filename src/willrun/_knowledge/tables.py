"""The files in `data/`."""

import os


def data_path(name: str) -> str:
    # importlib.resources takes longer to import than a whole lookup.
    return os.path.join(os.path.dirname(__file__), "data", name)


def data_lines(name: str) -> list[str]:
    """Without comments and empty lines."""
    with open(data_path(name), encoding="utf-8") as file:
        return [line for line in file.read().splitlines() if line.strip() and not line.startswith("#")]


def split_cells(line: str) -> list[str]:
    """Two or more spaces separate cells, and `.` is an empty one."""
    return [cell if cell != "." else "" for cell in map(str.strip, line.split("  ")) if cell]


def data_rows(name: str) -> list[list[str]]:
    return [split_cells(line) for line in data_lines(name)]
