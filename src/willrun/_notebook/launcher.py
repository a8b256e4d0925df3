"""Starts ipykernel in the examined environment, which runs this file by its path.

It must work on Python 3.6 and without willrun. Its first argument is JSON: the path of the report that an earlier
kernel may have left, and the descriptors that `channels.py` describes. The rest are ipykernel's.
"""

import os
import sys

if __name__ == "__main__" and sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]  # This folder's modules must not hide the user's.

import faulthandler
import importlib.util
import json
import threading
from contextlib import suppress
from typing import Any

_MAX_CELL = 1 << 16
# Marks among the kernel's standard error, which the supervisor takes out.
NEW_CELL = b"\0willrun: new cell\0"
SEND_BACK = b"\0willrun: send back\0"


def show_report(kernel: Any, path: str) -> None:
    """Send a waiting report to the next cell that the user runs."""

    def before_cell(info: Any = None) -> None:
        if not getattr(info, "store_history", True):  # A front end's own request, whose output nobody sees.
            return
        with suppress(OSError):
            with open(path, encoding="utf-8", errors="replace") as file:
                if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                    return
                text = file.read()
            os.unlink(path)
            kernel.send_response(kernel.iopub_socket, "stream", {"name": "stderr", "text": text + "\n"})

    kernel.shell.events.register("pre_run_cell", before_cell)


def write_entry(journal: int, **entry: Any) -> None:
    """Add a line to the journal of cells."""
    with suppress(OSError):
        os.write(journal, json.dumps(entry).encode() + b"\n")


def record_cells(shell: Any, journal: int, outward: int) -> None:
    """Write each cell to the journal as it runs, since a stack names a cell only by a file that does not exist."""
    cache = shell.compile.cache

    def recording(code: str, number: int = 0, *args: Any, **kwargs: Any) -> Any:
        file = cache(code, number, *args, **kwargs)
        write_entry(journal, state="running", file=file, number=number, code=code[:_MAX_CELL])
        with suppress(OSError):
            os.write(outward, NEW_CELL)
        return file

    shell.compile.cache = recording
    shell.events.register("post_execute", lambda: write_entry(journal, state="idle"))


def divert_stack(descriptor: int) -> None:
    """Keep this process's last stack apart from those of its children."""
    if faulthandler.is_enabled():
        faulthandler.enable(descriptor)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: faulthandler.enable(2))


def divert_errors(outward: int, inward: int, *, is_captured: bool) -> None:
    """Send descriptor 2 to the supervisor. If ipykernel had put a pipe of its own there, feed that what comes back."""
    captured = os.dup(2)
    os.dup2(outward, 2)
    if not is_captured:
        os.close(captured)
        return
    os.write(outward, SEND_BACK)

    def copy() -> None:
        with suppress(OSError):
            for data in iter(lambda: os.read(inward, 1 << 16), b""):
                while data:
                    data = data[os.write(captured, data) :]

    threading.Thread(target=copy, name="willrun", daemon=True).start()


def main() -> None:
    """Start ipykernel, connected to the supervisor's channels."""
    given = json.loads(sys.argv.pop(1))
    channels = given["channels"]
    for descriptor in channels.values():
        os.set_inheritable(descriptor, False)
    # Libraries recognize a notebook by this name.
    sys.argv[0] = getattr(importlib.util.find_spec("ipykernel_launcher"), "origin", "ipykernel_launcher")
    if channels:
        divert_stack(channels["stack"])
    before = os.fstat(2)
    app = importlib.import_module("ipykernel.kernelapp").IPKernelApp.instance()
    app.initialize()
    if channels:
        divert_errors(channels["outward"], channels["inward"], is_captured=not os.path.samestat(before, os.fstat(2)))
    if app.shell is not None:
        show_report(app.kernel, given["report"])
        if channels:
            record_cells(app.shell, channels["journal"], channels["outward"])
    app.start()
    if channels:
        write_entry(channels["journal"], state="stopped")


if __name__ == "__main__":
    main()
