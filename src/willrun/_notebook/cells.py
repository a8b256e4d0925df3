"""The cells that a dead kernel ran, from the journal that `launcher.py` keeps."""

import json
import textwrap
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from willrun._model.crashes import Frame

_MAX_LINE = 70


class Cell(NamedTuple):
    """A notebook cell, with its execution number."""

    number: int
    code: str

    @property
    def name(self) -> str:
        return f"cell [{self.number}]"

    def line(self, number: int) -> str:
        text = "".join(self.code.split("\n")[number - 1 : number]).strip()
        return text if len(text) <= _MAX_LINE else text[: _MAX_LINE - 3] + "..."

    @property
    def opening(self) -> str:
        """The first line of its code."""
        return Cell(self.number, textwrap.dedent(self.code).strip()).line(1)


@dataclass
class Cells:
    """The cells that a stack mentions, and what the kernel was doing when it ended."""

    by_file: dict[str, Cell] = field(default_factory=dict)
    running: Cell | None = None
    stopped: bool = False
    """Whether the kernel had been asked to shut down, and was on its way out."""

    def name_frames(self, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
        """Show cells as the user knows them, and leave out the kernel's own frames around the outermost."""
        outermost = max((i for i, frame in enumerate(stack) if frame.file in self.by_file), default=len(stack))
        return tuple(map(self._named, stack[: outermost + 1]))

    def _named(self, frame: Frame) -> Frame:
        cell = self.by_file.get(frame.file)
        return frame if cell is None else Frame(cell.name, frame.line, f"{frame.function}: {cell.line(frame.line)}")


def read_cells(journal: Iterable[bytes], wanted: Container[str]) -> Cells:
    """Read the journal, and keep the cells whose file names are `wanted`."""
    cells = Cells()
    for line in journal:
        try:
            entry = json.loads(line)
        except ValueError:  # The kernel died while writing it.
            continue
        cells.stopped = entry["state"] == "stopped"
        cells.running = Cell(entry["number"], entry["code"]) if entry["state"] == "running" else None
        if cells.running and entry["file"] in wanted:
            cells.by_file[entry["file"]] = cells.running
    return cells
