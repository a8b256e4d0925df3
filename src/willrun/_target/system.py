"""The system in which targets are opened: this host or another root, and what the user's paths mean there."""

import os
import posixpath
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace

from willrun._model.errors import WillrunError
from willrun._tree import HostTree, MountedTree, RootTree, Tree
from willrun._tree.drives import WINDOWS, native_path, tree_path

_PATH_LISTS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "PYTHONUSERBASE")
_STANDARD_PATH = "/usr/local/bin:/usr/bin:/bin:/opt/conda/bin"
_SYSTEM_FOLDERS = frozenset(
    {"/", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/usr/bin", "/usr/lib", "/usr/lib64"}
)


def is_below(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies inside it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_site(folder: str) -> bool:
    """Whether its name is that of a folder for installed packages."""
    return folder.endswith(("/site-packages", "/dist-packages"))


def is_prefix(names: Container[str]) -> bool:
    """Whether these are the names in a venv or a conda environment."""
    return "pyvenv.cfg" in names or "conda-meta" in names


def join(*parts: str) -> str:
    """Join and normalize, without the two leading slashes that POSIX would keep."""
    path = posixpath.normpath(posixpath.join(*parts))
    return path[1:] if path.startswith("//") else path


def host_path(path: str) -> str:
    """A path as the user typed it, made absolute on this host."""
    try:
        return join(tree_path(os.path.abspath(os.path.expanduser(native_path(path)))))
    except OSError as error:
        raise WillrunError(f"{path}: the current folder no longer exists") from error


@dataclass(frozen=True)
class System:
    """A file system with its environment variables: this host, or another root."""

    tree: Tree
    variables: Mapping[str, str]
    roots: tuple[str, ...] = ()
    """The root's path on the host, as typed and resolved. Empty for the host itself."""

    @classmethod
    def open(cls, root: str | None, variables: Mapping[str, str]) -> "System":
        """This host, or the system at `root` with the paths in the variables made relative to it."""
        if root is None:
            return cls(HostTree(), dict(variables))
        typed = host_path(root)
        if not root or not os.path.isdir(native_path(typed)):
            raise WillrunError(f"{root}: the root is not a folder")
        system = cls(RootTree(typed), variables, (typed, HostTree().resolve(typed)))
        inside = dict(variables)
        for name in inside.keys() & _PATH_LISTS:
            entries = (inside[name].replace(" ", ":") if name == "LD_PRELOAD" else inside[name]).split(os.pathsep)
            inside[name] = os.pathsep.join(system.strip_root(entry) or entry for entry in entries)
        return replace(system, variables=inside)

    def strip_root(self, path: str) -> str | None:
        """Turn a host path under the root into a path inside it."""
        if "/" in tree_path(path) and not path.startswith("$"):
            path = host_path(path)
            for root in self.roots:
                if is_below(path, root):
                    return join("/", path[len(root) :])
        return None

    def absolute(self, path: str) -> str:
        """Make a path from a variable absolute. After chroot, the current folder is `/`."""
        return join("/", path) if self.roots else host_path(path)

    def find(self, typed: str) -> str | None:
        """The path in this system for one that the user typed, if anything is there, even a dangling link."""
        if not self.roots:
            candidates = [host_path(typed)]
        elif inside := self.strip_root(host_path(typed)):
            candidates = [inside]
        else:
            # A relative path is the host's if the host has it: `.` must not become the whole root.
            candidates = [typed] if typed.startswith("/") or not os.path.lexists(typed) else []
        return next((path for name in candidates if self.exists(path := join("/", name))), None)

    def exists(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return self.tree.stat(path) is not None or name in self.tree.entries(folder)

    def programs(self, name: str) -> list[str]:
        """The programs of this name on PATH, in order. A root has a standard PATH of its own."""
        entries = self.search_folders()
        if self.roots:
            entries = [*filter(None, map(self.strip_root, entries)), *_STANDARD_PATH.split(":")]
        # Windows adds the suffix. Version managers there make batch files.
        names = [name + suffix for suffix in (".exe", ".bat", ".cmd", "")] if WINDOWS and not self.roots else [name]
        paths = (join(self.absolute(entry), spelling) for entry in entries for spelling in names)
        return list(filter(self.tree.is_file, paths))

    def search_folders(self) -> list[str]:
        entries = self.variables.get("PATH", _STANDARD_PATH).split(os.pathsep)
        return [entry.strip('"') if WINDOWS else entry for entry in entries if entry]

    def with_host_paths(self, paths: Iterable[str]) -> "System":
        """This root with some of the host's files at their own paths. The root's system folders are never covered."""
        host, tree = HostTree(), self.tree
        shown: list[str] = []
        for path in sorted({spelling for given in paths for spelling in (given, host.resolve(given))}):
            if host.resolve(path) in _SYSTEM_FOLDERS or any(is_below(path, folder) for folder in shown):
                continue
            if host.stat(path) is not None:
                shown.append(path)
                tree = MountedTree(tree, path, host, path)
        return replace(self, tree=tree)

    def python_path(self) -> list[str]:
        value = self.variables.get("PYTHONPATH")
        return [self.absolute(entry or ".") for entry in value.split(os.pathsep)] if value else []
