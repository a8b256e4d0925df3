"""`sys.path` as `site` would build it, without running anything."""

import posixpath
import re
from dataclasses import dataclass, field

from willrun._model.errors import DamagedError, UnreadableError
from willrun._model.findings import Skipped
from willrun._target.barriers import unlistable
from willrun._target.environment import windows
from willrun._target.environment.editables import read_hook
from willrun._target.environment.installation import LIBRARY_NAME, Installation
from willrun._target.system import join
from willrun._tree import Kind, MountedTree, Tree
from willrun._tree.paths import is_overlong

MAX_PTH = 1 << 20
MAX_ZIPPED = 128
"""Zipped eggs on one path. Each is a tree on top of the one before."""
_HARMLESS_HOOK = re.compile(r"_virtualenv|_distutils_hack|coverage|pytest_cov|types\.ModuleType|coloredlogs")
"""Well-known `.pth` code, and that of old namespace packages, which adds no module that the walk does not know of."""


@dataclass
class SearchPath:
    """An import path under construction. Zipped eggs on it are mounted in `tree` as folders."""

    tree: Tree
    folders: list[str] = field(default_factory=list)
    redirects: dict[str, str] = field(default_factory=dict)
    added_folders: dict[str, list[str]] = field(default_factory=dict)
    """For each `.pth` file, the folders that it names."""
    added_names: dict[str, list[str]] = field(default_factory=dict)
    """For each `.pth` file, the names that its hook redirects."""
    has_hooks: bool = False
    """Whether a `.pth` file runs code that may make further modules importable, and that was not understood."""
    skipped: list[Skipped] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)
    _zipped: int = field(default=0, init=False)

    def add(self, folder: str) -> None:
        """Append a folder or a zipped egg, unless it is absent or already there."""
        real = self.tree.resolve(folder)
        if real in self.seen:
            return
        self.seen.add(real)
        if self.tree.is_file(folder):
            self._mount(folder)
        if self.tree.is_dir(folder):
            self.folders.append(folder)
            self.skipped += unlistable(self.tree, folder)

    def _mount(self, archive: str) -> None:
        """Show a zipped egg as the folder that `zipimport` makes of it."""
        from willrun._tree.archive import ZipTree

        if self._zipped >= MAX_ZIPPED:
            reason = f"past the limit of {MAX_ZIPPED} zipped eggs"
            self.skipped.append(Skipped(file=archive, reason=reason, blocking=True))
            return
        try:
            self.tree = MountedTree(self.tree, archive, ZipTree(self.tree, archive))
            self._zipped += 1
        except UnreadableError as error:
            # Python passes over a file that is no zip archive. A sound one that is not read may hold anything.
            blocking = not isinstance(error, DamagedError)
            self.skipped.append(Skipped(file=archive, reason=error.reason, blocking=blocking))

    def add_site(self, folder: str) -> None:
        """Add a folder and what its `.pth` files name."""
        self.add(folder)
        for name in sorted(self.tree.entries(folder)):
            if name.endswith(".pth") and not name.startswith("."):
                self._read_pth(folder, join(folder, name))

    def _read_pth(self, folder: str, path: str) -> None:
        # Model weights share the suffix.
        stat = self.tree.stat(path)
        text = (self.tree.read_text(path) or "") if stat and stat.size <= MAX_PTH else ""
        if "\0" in text:
            return
        lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
        if len(lines) > windows.MAX_PTH_LINES:
            reason = f"past the limit of {windows.MAX_PTH_LINES:,} lines"
            self.skipped.append(Skipped(file=path, reason=reason, blocking=True))
            return
        start, added, hooks = len(self.folders), [], set()
        for line in lines:
            if not line.startswith(("import ", "import\t")):
                if not is_overlong(line):
                    added.append(windows.written_path(self.tree, folder, line.rstrip()))
                    self.add(added[-1])
            elif (hook := re.match(r"import\s+(\w+)", line)) and hook[1] not in hooks:
                hooks.add(hook[1])
                redirects = read_hook(self.tree, folder, hook[1])
                for name, place in redirects.items():
                    self.redirects.setdefault(name, place)
                    self.added_names.setdefault(path, []).append(name)
                if not redirects:
                    self._follow_hook(folder, line, hook[1])
        self.added_folders[path] = added
        # Old versions of easy_install end the file with code that moves its entries to the front.
        if "sys.__egginsert" in text:
            self.folders[:] = self.folders[start:] + self.folders[:start]

    def _follow_hook(self, folder: str, line: str, module: str) -> None:
        """If a hook changes `sys.path`, add the folders beside it that it names. Else note that it may add modules."""
        if _HARMLESS_HOOK.search(line):
            return
        code = f"{line}\n{self.tree.read_text(join(folder, f'{module}.py')) or ''}"
        entries = self.tree.entries(folder)
        named = [name for name in re.findall(r"""["']([\w.-]+)["']""", code) if entries.get(name) is Kind.DIRECTORY]
        site = "/".join(folder.split("/")[-3:])  # A folder may be a prefix of its own, as cmeel's is.
        for name in named if re.search(r"sys\.path\.|addsitedir", code) else ():
            self.add(inner if self.tree.is_dir(inner := join(folder, name, site)) else join(folder, name))
        self.has_hooks |= not named and (module in entries or bool(re.search(r"meta_path|sys\.path|addsitedir", code)))


def _site_folders(installation: Installation, prefix: str, site: str) -> list[str]:
    """The site folders of a prefix. The text of `site.py` shows how a distribution has changed the rule."""
    if installation.interpreter.platform == "win32":
        return [windows.below(installation.system.tree, prefix, "Lib/site-packages")]
    name = posixpath.basename(installation.library)
    if "dist-packages" in site:
        shared = ["lib/python3/dist-packages"] if name.startswith(("python3", "pypy3")) else []
        own = [f"lib/{name}/site-packages"] if installation.is_virtual else []
        below = [*own, f"local/lib/{name}/dist-packages", *shared, f"lib/{name}/dist-packages"]
    else:
        libs = dict.fromkeys((posixpath.basename(posixpath.dirname(installation.library)), "lib"))
        local = ["local/"] if "RPM_BUILD_ROOT" in site and prefix == "/usr" else []
        below = [f"{start}{lib}/{name}/site-packages" for start in (*local, "") for lib in libs]
    # A venv's lib64 is a link to its lib, which is the name that people know.
    is_alias = installation.system.tree.entries(prefix).get("lib64") is Kind.LINK
    folders = [join(prefix, path) for path in below if not (is_alias and path.startswith("lib64/"))]
    # Homebrew keeps packages outside the keg, so that they outlive an upgrade. Apple's Python has a folder in /Library.
    if keg := re.match(r"(.*)/(?:Cellar|opt)/python[^/]*/.*Python\.framework/", prefix):
        return [f"{keg[1]}/lib/{name}/site-packages", *folders]
    if "/Python3.framework/" in prefix:
        return [*folders, f"/Library/Python/{name.removeprefix('python')}/site-packages"]
    return folders


def _user_site(installation: Installation) -> str | None:
    system = installation.system
    if system.variables.get("PYTHONNOUSERSITE", "") not in ("", "0"):
        return None
    if installation.interpreter.platform == "win32":
        return windows.user_site(system, installation.interpreter, installation.base_prefix)
    name = posixpath.basename(installation.library)
    if base := system.variables.get("PYTHONUSERBASE"):
        return join(system.absolute(base), "lib", name, "site-packages")
    home = system.variables.get("HOME")
    if home and re.search(r"/Python3?\.framework/", installation.base_prefix):
        return join("/", home, "Library/Python", name.removeprefix("python"), "lib/python/site-packages")
    return join("/", home, ".local/lib", name, "site-packages") if home else None


def _add_outdated_sites(path: SearchPath, installation: Installation) -> None:
    """Add a venv's packages that were installed for another Python version, and note that it cannot see them."""
    lib = join(installation.prefix, "lib")
    for name in sorted(path.tree.entries(lib)):
        if LIBRARY_NAME.match(name) and path.tree.is_dir(folder := join(lib, name, "site-packages")):
            now = posixpath.basename(installation.library)
            reason = f"the environment was made for {name}, but its interpreter is now {now} and does not look here"
            path.skipped.append(Skipped(file=folder, reason=reason, blocking=True))
            path.add_site(folder)


def extend_search_path(path: SearchPath, installation: Installation) -> None:
    """Append an interpreter's own folders."""
    path.seen.update(map(path.tree.resolve, installation.interpreter.stdlib))
    is_windows = installation.interpreter.platform == "win32"
    fixed = windows.fixed_path(path.tree, installation.base_prefix) if is_windows else None
    for folder in fixed.folders if fixed else installation.system.python_path():
        path.add(folder)
    if fixed and not fixed.runs_site:
        return
    site = path.tree.read_text(f"{installation.library}/site.py") or ""
    folders = []
    if installation.is_virtual:
        folders += _site_folders(installation, installation.prefix, site)
        if not any(map(path.tree.is_dir, folders)):
            _add_outdated_sites(path, installation)
    if installation.sees_base:
        folders += filter(None, [_user_site(installation)])
        folders += _site_folders(installation, installation.base_prefix, site)
    for folder in folders:
        path.add_site(folder)
