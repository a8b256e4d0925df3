"""Reads the GPU and CUDA tables in `data/`."""

import re
from functools import cache

from willrun._knowledge.tables import data_path, data_rows, split_cells
from willrun._model.gpu import Capability, Gpu


def table_path(table: str) -> str:
    return data_path(f"gpu_{table}.txt")


@cache
def _text(table: str) -> str:
    with open(table_path(table), encoding="utf-8") as file:
        return file.read()


def rows(table: str) -> list[list[str]]:
    return data_rows(f"gpu_{table}.txt")


def row(table: str, key: str) -> list[str] | None:
    """The cells after `key` in the line that starts with it. Searching the text is far quicker than parsing it."""
    text = _text(table)
    start = text.find(f"\n{key}  ")
    return split_cells(text[start + 1 : text.index("\n", start + 1)])[1:] if key and start >= 0 else None


def pair(text: str) -> tuple[int, int]:
    major, minor = text.split(".")
    return int(major), int(minor)


@cache
def chip_patterns() -> dict[Capability, str]:
    return {pair(cells[0]): cells[-1] for cells in rows("capabilities") if cells[-1]}


def capability_of_chip(chip: str) -> Capability | None:
    """From a chip's name with any of its suffixes: `GK107GLM`."""
    if not re.fullmatch(r"(?:g[a-z]?|tu|ad|c|mcp)[0-9]{1,3}[a-z]{0,4}", chip, re.I):
        return None
    patterns = chip_patterns().items()
    return next((found for found, pattern in patterns if re.fullmatch(f"(?:{pattern})[A-Z]*", chip.upper())), None)


def gpu_of(cells: list[str], pci_id: str | None = None) -> Gpu:
    """From a row of the table of ids or of names."""
    target, datacenter, name = cells
    if target.startswith("gfx"):
        return Gpu(vendor="amd", name=name, gfx=target, pci_id=pci_id)
    return Gpu(
        name=name,
        capabilities=tuple(pair(text) for text in target.split(",") if text),
        pci_id=pci_id,
        datacenter=datacenter == "yes" if datacenter else None,
    )
