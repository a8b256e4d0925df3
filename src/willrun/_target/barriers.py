"""What is there but cannot be read. It must not be taken for something that is absent, or for nothing to object to."""

import os
from collections.abc import Iterator
from dataclasses import replace

from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.findings import Skipped
from willrun._target.base import Target
from willrun._target.environment.modules import is_wanted
from willrun._target.system import host_path, is_site, join
from willrun._tree import HostTree, Kind, Tree

DANGLING = "a link to something that does not exist"
_DESCRIPTIONS = ("METADATA", "PKG-INFO", "RECORD", "WHEEL")


def why_unreachable(tree: Tree, path: str) -> str | None:
    """Why a path leads nowhere, unless that is mere absence: a closed folder on the way, a loop, too long a name."""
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


def unlistable(tree: Tree, folder: str) -> list[Skipped]:
    """The folder as skipped, if it is there and cannot be listed."""
    reason = tree.listing_error(folder)
    return [Skipped(file=folder, reason=f"could not be listed: {reason}", blocking=True)] if reason else []


def require_root(root: str) -> None:
    """A root that cannot be entered would look like a system that has nothing."""
    tree, path = HostTree(), host_path(root)
    if reason := why_unreachable(tree, path):
        raise WillrunError(f"{root}: {reason}")
    if tree.is_dir(path) and not os.access(os.path.expanduser(root), os.X_OK):
        raise WillrunError(f"{root}: permission denied")


def with_barriers(target: Target) -> Target:
    """The target, with those of its records and top folders that cannot be read among what is skipped."""
    known = {item.file for item in target.skipped}
    found = {item.file: item for item in _barriers(target) if item.file not in known}
    return replace(target, skipped=(*target.skipped, *found.values())) if found else target


def _barriers(target: Target) -> Iterator[Skipped]:
    tree, files, folders = target.tree, [], []
    for metadata in filter(None, (package.metadata for package in target.packages)):
        if tree.is_dir(metadata):
            folders.append(metadata)
            files += [join(metadata, name) for name in _DESCRIPTIONS if name in tree.entries(metadata)]
        else:
            files.append(metadata)
    if target.kind == "environment":
        prefix = target.imports.interpreter.prefix or target.label
        folders += [join(prefix, "conda-meta")] if "conda-meta" in tree.entries(prefix) else []
        for site in target.imports.folders:
            entries = tree.entries(site) if is_site(site) else {}
            files += [join(site, name) for name in entries if name.endswith(".pth")]
            folders += [
                join(site, name) for name, kind in entries.items() if kind is Kind.DIRECTORY and is_wanted(name)
            ]
        if "pyvenv.cfg" in tree.entries(prefix):
            lib = join(prefix, "lib")
            versions = [join(lib, name) for name in tree.entries(lib) if name.startswith(("python", "pypy"))]
            folders += [lib, *(join(version, "site-packages") for version in versions)]
    for folder in sorted(folders):
        yield from unlistable(tree, folder)
    for file in sorted(files):
        if reason := why_unreadable(tree, file):
            # Uninstalling often leaves such a link behind, and Python passes over it.
            yield Skipped(file=file, reason=reason, blocking=not (reason == DANGLING and file.endswith(".pth")))
