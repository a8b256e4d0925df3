"""Where a Windows Python keeps things. Its files may lie on any host: a copied folder, or a mounted drive."""

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from willrun._model.environment import Interpreter
from willrun._target.system import System, join
from willrun._tree import Tree
from willrun._tree.drives import WINDOWS, from_windows, is_on_volume
from willrun._tree.paths import is_overlong

MAX_PTH_LINES = 10_000
_RUNTIME = re.compile(r"python(\d)(\d+)(t?)\.dll", re.IGNORECASE)
_PLATFORM_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64", "i686": "win32"}
_USER_SITE_TAGS = {"i686": "-32", "aarch64": "-arm64"}
_STORE = re.compile(r"/WindowsApps/(PythonSoftwareFoundation\.Python\.[\d.]+)_[^/]*_(\w+)$")


class FixedPath(NamedTuple):
    """What a `._pth` file sets: folders that replace the usual ones, and whether `site` runs."""

    folders: list[str]
    runs_site: bool


def below(tree: Tree, folder: str, path: str) -> str:
    """A relative path under a folder, whatever the case of its names."""
    for name in path.split("/"):
        if name not in ("", ".", "..") and name not in (names := tree.entries(folder)):
            name = next((other for other in sorted(names) if other.lower() == name.lower()), name)
        folder = join(folder, name)
    return folder


def written_path(tree: Tree, folder: str, text: str) -> str:
    """The tree's path for one that is written in a file in `folder`, perhaps in Windows form."""
    path = from_windows(text)
    if path == text or (not WINDOWS and tree.stat(join(folder, text))):
        return join(folder, text)
    if not is_on_volume(path):
        return below(tree, folder, path) if not path.startswith("/") else path
    if WINDOWS:
        return join(path)
    # On another host the drive may be mounted above the file, as WSL mounts C: at /mnt/c.
    rest = path.split("/", 4 if path.startswith("/UNC:") else 2)[-1]
    while True:
        if tree.stat(found := below(tree, folder, rest)):
            return found
        if folder == "/":
            return join(path)
        folder = posixpath.dirname(folder)


def home_of(tree: Tree, program: str, config: Mapping[str, str]) -> str | None:
    """The folder with the interpreter's DLL. A venv's `python.exe` only starts the one there."""
    folder = posixpath.dirname(program)
    home = written_path(tree, folder, config["home"]) if config.get("home") else folder
    return home if _runtimes(tree, home) or tree.is_file(below(tree, home, "Lib/os.py")) else None


def _runtimes(tree: Tree, home: str) -> list[tuple[int, ...]]:
    return sorted({(int(dll[1]), int(dll[2])) for dll in map(_RUNTIME.fullmatch, tree.entries(home)) if dll})


def _version(tree: Tree, home: str | None, config: Mapping[str, str]) -> tuple[int, ...] | None:
    header = tree.read_text(below(tree, home, "include/patchlevel.h")) if home else None
    exact = re.search(r'PY_VERSION\s+"(\d{1,9})\.(\d{1,9})\.(\d{1,9})', header or "")
    stated = exact or re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", config.get("version", ""))
    version = tuple(int(part) for part in stated.groups() if part) if stated else None
    runtimes = _runtimes(tree, home) if home else []
    return runtimes[-1] if runtimes and (version or ())[:2] not in runtimes else version


def describe(
    tree: Tree, entry: str, arch: str | None, venv: str | None, home: str | None, config: Mapping[str, str]
) -> Interpreter | None:
    """The interpreter that these files show. `home` is None for a venv whose base Python is gone."""
    version = _version(tree, home, config)
    if version is None:
        return None
    names = (entry, config.get("executable", ""), config.get("base-executable", ""))
    threaded = any(re.search(r"(?i)\dt\.exe$", name) for name in names)
    if home:
        threaded |= {dll[3] for dll in map(_RUNTIME.fullmatch, tree.entries(home)) if dll} == {"t"}
    tagged = f".cp{version[0]}{version[1]}{'t' * threaded}-{_PLATFORM_TAGS.get(arch or '', 'win_amd64')}.pyd"
    real = below(tree, home, "python.exe") if home and venv else entry
    has_library = home and tree.is_file(below(tree, home, "Lib/os.py"))
    return Interpreter(
        executable=tree.resolve(real if tree.is_file(real) else entry),
        version=version,
        suffixes=(tagged, ".pyd") if version >= (3, 5) else (".pyd",),
        platform="win32",
        arch=arch,
        prefix=venv or home,
        entry=entry,
        stdlib=tuple(below(tree, home, name) for name in ("DLLs", "Lib")) if home and has_library else (),
    )


def fixed_path(tree: Tree, home: str) -> FixedPath | None:
    """What the embeddable build's `._pth` file sets."""
    names = sorted(name for name in tree.entries(home) if re.fullmatch(r"(?i)python\d*\._pth", name))
    if not names:
        return None
    lines = [line.partition("#")[0].strip() for line in (tree.read_text(join(home, names[-1])) or "").splitlines()]
    own = re.compile(r"(?i)import .*|python\d+\.zip|\.?")
    listed = [line for line in lines[:MAX_PTH_LINES] if not (own.fullmatch(line) or is_overlong(line))]
    return FixedPath([written_path(tree, home, line) for line in listed], "import site" in lines)


def user_site(system: System, interpreter: Interpreter, home: str) -> str | None:
    """The folder that `pip install --user` writes to."""
    variables = system.variables
    name = "Python{}{}".format(*interpreter.version or ("", ""))
    if interpreter.version and interpreter.version >= (3, 10):
        name += "t" * ("t-" in interpreter.suffixes[0]) + _USER_SITE_TAGS.get(interpreter.arch or "", "")
    if base := variables.get("PYTHONUSERBASE"):
        base = system.absolute(base)
    elif (store := _STORE.search(home)) and (local := variables.get("LOCALAPPDATA")):
        base = join(system.absolute(local), "Packages", f"{store[1]}_{store[2]}", "LocalCache/local-packages")
    elif roaming := variables.get("APPDATA"):
        base = join(system.absolute(roaming), "Python")
    return join(base, name, "site-packages") if base else None
