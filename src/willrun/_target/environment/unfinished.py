"""Notices the backup that a killed `fix --apply` has left in an environment."""

import os
import shlex

BACKUP = ".willrun-backup"
MANIFEST = "manifest.json"


def unfinished(prefix: str) -> str | None:
    """The folder of a backup whose change neither ended well nor was undone."""
    folder = os.path.join(prefix, BACKUP)
    return folder if os.path.isfile(os.path.join(folder, MANIFEST)) else None


def restore_command(prefix: str) -> str:
    """The command that undoes an unfinished change."""
    return shlex.join(["willrun", "fix", "--restore", prefix])


def left_unfinished(prefix: str | None) -> str | None:
    """What to tell the user if an earlier `--apply` was killed."""
    if prefix and (folder := unfinished(prefix := os.path.realpath(prefix))):
        return f"an --apply did not finish; `{restore_command(prefix)}` puts back the former state from {folder}"
    return None
