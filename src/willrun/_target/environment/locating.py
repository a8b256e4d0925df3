"""Finding the interpreter that the user means: by default, in a prefix, or behind a script."""

import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from willrun._model.errors import WillrunError
from willrun._target.barriers import why_unreachable, why_unreadable
from willrun._target.environment import probe
from willrun._target.native import identify, peek
from willrun._target.system import System, host_path, is_below, is_prefix, join
from willrun._tree import Tree
from willrun._tree.base import MAX_LINKS
from willrun._tree.drives import WINDOWS, tree_path

PYTHON_NAME = re.compile(
    r"(?:platform-)?(?:python|pypy)(?:(\d)(?:\.(\d+))?)?([dmtu]*)(?:-dbg|-intel64)?(?:\.exe)?$", re.IGNORECASE
)
_PROGRAMS = ("bin/python", "bin/python3", "bin/python2", "bin/pypy3", "Scripts/python.exe", "python.exe")
_EXEC = re.compile(r"""^\s*exec\s+["']?(/[^\s"'$]+)["']?\s""", re.MULTILINE)


def has_python_name(path: str) -> bool:
    """Whether a file is named like an interpreter, such as `python3.11` or `pypy3`."""
    return PYTHON_NAME.match(posixpath.basename(path)) is not None


def is_environment(tree: Tree, folder: str) -> bool:
    """Whether a folder is a venv, a conda prefix or an installed Python."""
    names = tree.entries(folder)
    if is_prefix(names):
        return True
    if "python.exe" in names:
        return "Lib" in names or any(re.fullmatch(r"python\d+\.dll", name) for name in names)
    return (
        "bin" in names
        and any(tree.is_file(join(folder, name)) for name in _PROGRAMS)
        and any(has_python_name(name) for lib in ("lib", "lib64") for name in tree.entries(join(folder, lib)))
    )


def interpreter_in(system: System, prefix: str) -> str | None:
    """A prefix's interpreter. A dangling link is returned if there is nothing better."""
    versioned = sorted(name for name in system.tree.entries(join(prefix, "bin")) if has_python_name(name))
    paths = [join(prefix, name) for name in (*_PROGRAMS, *(f"bin/{name}" for name in versioned))]
    return next(filter(system.tree.is_file, paths), None) or next(filter(system.exists, paths), None)


def _is_own_tool(tree: Tree, prefix: str) -> bool:
    """Whether this environment exists only to run willrun, as those of pipx, `uv tool` and uvx do."""
    prefix = tree.resolve(prefix)
    if prefix != tree.resolve(tree_path(sys.prefix)):
        return False
    if tree.entries(prefix).keys() & {"pipx_metadata.json", "uv-receipt.toml"}:
        return True
    # uvx keeps its environments in uv's cache, whose folders carry a format version.
    return re.search(r"/(?:archive|environments|builds)-v\d+/", prefix) is not None


def default_python(system: System) -> str:
    """The interpreter, or the prefix, that is meant when none is named."""
    for candidate in _root_defaults(system) if system.roots else _host_defaults(system):
        return candidate
    where = f"in {system.roots[0]}" if system.roots else "(none is active, there is no .venv, and no python is on PATH)"
    raise WillrunError(f"found no Python environment {where}; name a target or use --python")


def _host_defaults(system: System) -> Iterator[str]:
    tree = system.tree
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (value := system.variables.get(name)) and not _is_own_tool(tree, prefix := host_path(value)):
            if not tree.is_dir(prefix):
                reason = why_unreachable(tree, prefix)
                fault = f"cannot be reached: {reason}" if reason else "is not a folder"
                raise WillrunError(f"{name} names {value}, which {fault}")
            yield prefix
    # If `.venv` is there but closed, a verdict on the next best Python would be one on the wrong environment.
    with suppress(WillrunError):  # The current folder may have been deleted.
        here = host_path(".")
        prefix = join(here, ".venv")
        if is_environment(tree, prefix) or (".venv" in tree.entries(here) and tree.listing_error(prefix)):
            yield prefix
    # The folder that comes first on PATH wins: an active `python3` must not lose to the system's `python`.
    order = [host_path(entry) for entry in system.search_folders()]
    found = [*system.programs("python"), *system.programs("python3")]
    order += map(posixpath.dirname, found)
    for path in sorted(found, key=lambda path: order.index(posixpath.dirname(path))):
        if not _is_own_tool(tree, join(path, "../..")):
            yield path


def _root_defaults(system: System) -> Iterator[str]:
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (prefix := system.strip_root(system.variables.get(name, ""))) and is_environment(system.tree, prefix):
            yield prefix
    yield from system.programs("python3")
    yield from system.programs("python")
    yield from filter(None, (interpreter_in(system, prefix) for prefix in ("/usr/local", "/usr")))


def link_chain(tree: Tree, path: str) -> list[str]:
    """The path and each link that it leads through, as they are spelled."""
    chain = [path]
    while len(chain) < MAX_LINKS:
        folder, name = posixpath.split(chain[-1])
        target = tree.link_target(join(tree.resolve(folder), name))
        if target is None:
            break
        chain.append(join(tree.resolve(folder), target))
    return chain


def unwrap(system: System, path: str) -> tuple[System, str]:
    """Go through shims and wrapper scripts to the program that they start, with the variables that they set."""
    tree = system.tree
    for _ in range(8):
        if reason := why_unreachable(tree, path):
            raise WillrunError(f"{path}: {reason}")
        if tree.stat(path) is None:
            where = f" in {system.roots[0]}" if system.roots else ""
            raise WillrunError(f"{path}: a link to {link_chain(tree, path)[-1]}, which does not exist{where}")
        if WINDOWS and tree.is_host and _is_windows_launcher(tree, path):
            answer = probe.ask(path, system.variables)
            # The Microsoft Store's Python gives its alias as its own path.
            is_alias = _is_windows_launcher(tree, answer.executable)
            return system, join(answer.prefix, "python.exe") if is_alias else answer.executable
        head = tree.head(path, 1024)
        if identify(head):
            _require_readable_config(tree, path)
            return system, path
        # A Python script, such as `pip`, would run package code.
        is_script = head.startswith(b"#!") and not re.search(rb"python|pypy", head.partition(b"\n")[0])
        text = peek(tree, path, 1 << 16).decode("utf-8", "surrogateescape") if is_script else ""
        if not is_script or "'''exec'" in text or not (has_python_name(path) or re.search("(?i)python|pypy", text)):
            break
        if tree.is_host:
            answer = probe.ask(path, system.variables)
            return replace(system, variables={**system.variables, **answer.variables}), answer.executable
        started = _read_script(system, path, text)
        if started is None:
            raise WillrunError(
                f"{path}: a script, and nothing in another root is run; name the interpreter that it starts"
            )
        path = started
    raise WillrunError(f"{path}: not a Python interpreter")


def _require_readable_config(tree: Tree, program: str) -> None:
    """Without its `pyvenv.cfg`, a venv would be taken for the Python that it was made from."""
    for folder in (join(program, ".."), join(program, "../..")):
        if "pyvenv.cfg" in tree.entries(folder) and (reason := why_unreadable(tree, join(folder, "pyvenv.cfg"))):
            raise WillrunError(f"{join(folder, 'pyvenv.cfg')}: {reason}")


def _is_windows_launcher(tree: Tree, path: str) -> bool:
    """Whether it is `py`, a version manager's batch file or shim, or one of the Microsoft Store's empty aliases."""
    folder, name = posixpath.split(path)
    stem, suffix = posixpath.splitext(name.lower())
    if stem == "py" or not has_python_name(stem):
        return stem == "py"
    stat = tree.stat(path)
    is_alias = stat is not None and not stat.size and "/windowsapps/" in path.lower()
    return is_alias or suffix in (".bat", ".cmd") or tree.is_file(join(folder, f"{stem}.shim"))


def _read_script(system: System, path: str, text: str) -> str | None:
    """What a pyenv shim or a plain `exec` wrapper starts, as far as its text shows."""
    if (home := re.search(r'PYENV_ROOT="(/[^"]+)"', text)) and is_below(path, join(home[1], "shims")):
        chosen = system.variables.get("PYENV_VERSION") or system.tree.read_text(join(home[1], "version")) or ""
        program = posixpath.basename(path)
        paths = [join(home[1], "versions", name, "bin", program) for name in re.split(r"[:\s]+", chosen)]
    else:
        paths = _EXEC.findall(text)
    return next(filter(system.tree.is_file, paths), None)
