"""Compares whole texts with files. `WILLRUN_UPDATE_SNAPSHOTS=1 pytest ...` writes the files instead."""

import os


def assert_snapshot(text, path):
    if os.environ.get("WILLRUN_UPDATE_SNAPSHOTS"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert path.exists(), f"{path.name} is missing; WILLRUN_UPDATE_SNAPSHOTS=1 writes it"
    assert text == path.read_text(encoding="utf-8"), "if the change is meant, set WILLRUN_UPDATE_SNAPSHOTS=1"
