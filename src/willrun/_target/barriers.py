"""Finds paths that exist but cannot be read, so that they are not mistaken for absent or harmless ones."""

import os
from collections.abc import Sequence
from dataclasses import replace

from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.findings import Skipped
from willrun._target.base import Target
from willrun._target.system import host_path, join
from willrun._tree import HostTree, Tree

DANGLING = "a link to something that does not exist"
_METADATA_FILES = ("METADATA", "PKG-INFO", "RECORD", "WHEEL")


def why_unreachable(tree: Tree, path: str) -> str | None:
    """Why a path cannot be reached: a closed folder on the way, a loop, too long a name. None if it is only absent."""
    # An attempt to list it meets the same error as any other access.
    return tree.listing_error(path) if tree.stat(path) is None else None


def why_unreadable(tree: Tree, path: str) -> str | None:
    """Why a file that its folder lists cannot be opened."""
    if tree.stat(path) is None:
        return tree.listing_error(path) or DANGLING
    try:
        tree.open(path).close()
    except UnreadableError as error:
        return error.reason
    return None


def is_dangling(tree: Tree, path: str) -> bool:
    """Whether a file that its folder lists is a link to nothing."""
    return tree.stat(path) is None and not tree.listing_error(path)


def unlistable(tree: Tree, folder: str) -> list[Skipped]:
    """A Skipped entry for the folder if it exists and cannot be listed; otherwise an empty list."""
    reason = tree.listing_error(folder)
    return [Skipped(file=folder, reason=f"could not be listed: {reason}", blocking=True)] if reason else []


def require_root(root: str) -> None:
    """Raise WillrunError if a root cannot be entered, since it would otherwise look like an empty system."""
    tree, path = HostTree(), host_path(root)
    if reason := why_unreachable(tree, path):
        raise WillrunError(f"{root}: {reason}")
    if tree.is_dir(path) and not os.access(os.path.expanduser(root), os.X_OK):
        raise WillrunError(f"{root}: permission denied")


def with_unreadable(target: Target, files: Sequence[str] = (), folders: Sequence[str] = ()) -> Target:
    """The target, with whatever cannot be read of its packages' metadata and of these paths added to `skipped`."""
    tree, files, folders = target.tree, list(files), list(folders)
    for metadata in filter(None, (package.metadata for package in target.packages)):
        if tree.is_dir(metadata):
            folders.append(metadata)
            files += [join(metadata, name) for name in _METADATA_FILES if name in tree.entries(metadata)]
        else:
            files.append(metadata)
    found = [item for folder in sorted(folders) for item in unlistable(tree, folder)]
    for file in sorted(files):
        if reason := why_unreadable(tree, file):
            # Uninstalling often leaves a dangling `.pth` link behind, and Python ignores it.
            is_harmless = file.endswith(".pth") and is_dangling(tree, file)
            found.append(Skipped(file=file, reason=reason, blocking=not is_harmless))
    known = {item.file for item in target.skipped}
    new = {item.file: item for item in found if item.file not in known}
    return replace(target, skipped=(*target.skipped, *new.values()))
