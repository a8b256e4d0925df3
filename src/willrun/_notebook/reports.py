"""The report that a dead kernel leaves for its successor, which has the same connection file."""

import os
import time
from contextlib import suppress
from pathlib import Path

from willrun._model.crashes import Outcome, signal_name
from willrun._notebook.cells import Cell
from willrun._report.findings import write_findings, write_skipped
from willrun._report.page import Page
from willrun._tree.writing import replacing

_SUFFIX = ".willrun"
_ABANDONED_AFTER = 24 * 3600
_WIDTH = 100


def report_path(connection_file: str) -> Path:
    """Where the report is left: beside the connection file."""
    return Path(os.path.abspath(connection_file) + _SUFFIX)


def report_text(status: int, cell: Cell | None, outcome: Outcome | None = None) -> str:
    """The text that tells the user how the previous kernel ended."""
    page = Page(_WIDTH)
    how = f"died of {signal_name(status - 128)}" if 128 < status <= 192 else f"exited with status {status}"
    # Front ends clear the number of the cell that died, and the new kernel counts from 1 again.
    page.paragraph(f"willrun: the previous kernel {how}, and its variables are gone.")
    if cell:
        page.line(f"It was running its {cell.name}, which begins: {cell.opening}")
    if outcome:
        write_findings(page, outcome.report.findings, verbose=bool(outcome.crashes))
        write_skipped(page, "Not seen:", outcome.report.skipped, verbose=False)
    return page.text()


def leave(path: Path, text: str) -> None:
    """Write a report atomically, readable only by its owner."""
    with suppress(OSError), replacing(path, 0o600) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def sweep(folder: Path) -> None:
    """Delete old reports whose notebooks were closed before they ran another cell."""
    for path in folder.glob(f"*.json{_SUFFIX}"):
        with suppress(OSError):
            if not path.with_suffix("").exists() and path.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                path.unlink()
