"""A script or a notebook as a target: what it imports, in the environment that would run it."""

import json
import posixpath
import re
from dataclasses import replace

from willrun._model.documents import parse_json
from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.text import decode_text
from willrun._target.base import Script, Target
from willrun._target.environment.installation import Installation, read_installation
from willrun._target.environment.locating import default_python, has_python_name, interpreter_in, is_environment
from willrun._target.environment.opening import EnvironmentTarget, open_environment
from willrun._target.environment.search_path import SearchPath
from willrun._target.system import System, join

MAX_NOTEBOOK = 256 << 20
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")
_MAGIC = re.compile(r"^(\s*)(?:[\w, ]+=\s*)?[%!][\w%!./]")
_IMPORTING_MAGIC = re.compile(r"(?m)^( *)%(?:load_ext +(?!autoreload|storemagic)|(?=matplotlib\b))([A-Za-z][\w.]*).*")
_INSTALLS = re.compile(r"(?m)^\s*[%!].*\b(?:pip3?|conda|mamba|uv)\b.* (?:install|add)\b|^\s*%(?:run|cd)\b")
_KERNEL_FOLDERS = (".local/share/jupyter/kernels", "Library/Jupyter/kernels")


class ScriptTarget(EnvironmentTarget):
    """An environment, as far as one script imports from it."""

    @property
    def description(self) -> str:
        interpreter = self.imports.interpreter
        return f"what {self.label} imports, with {interpreter.entry or interpreter.executable}"


def is_script(path: str, head: bytes) -> bool:
    """Whether a file is Python source or a notebook."""
    return path.lower().endswith((".py", ".pyw", ".ipynb")) or re.match(rb"#!.*\bpython", head) is not None


def open_script(system: System, path: str, installation: Installation | None) -> Target:
    """Raises WillrunError if it cannot be read, or brings dependencies of its own."""
    try:
        text = decode_text(system.tree.read_bytes(path, MAX_NOTEBOOK))
    except UnreadableError as error:
        raise WillrunError(f"{path}: {error.reason}") from None
    script, python, installs = Script(path), None, False
    if path.lower().endswith(".ipynb"):
        source, kernel = read_notebook(path, text)
        script, python = Script(path, _without_magics(source)), _kernel_python(system, kernel)
        installs = _INSTALLS.search(source) is not None
    elif installation is None and re.search(r"(?m)^# /// script\s*$", text):
        raise WillrunError(
            f"{path}: it lists dependencies of its own, for `uv run`; name an environment with --python, "
            "or check them with `uv export --script FILE > requirements.txt` and -r requirements.txt"
        )
    elif named := re.match(r"#! *(/\S+)", text):
        python = named[1] if has_python_name(named[1]) else None
    search = SearchPath(system.tree)
    search.add(posixpath.dirname(system.tree.resolve(path)))
    environment = open_environment(installation or _find_installation(system, path, python), search)
    imports = replace(environment.imports, script=script, has_hooks=environment.imports.has_hooks or installs)
    return ScriptTarget.from_target(environment, label=path, imports=imports)


def _find_installation(system: System, path: str, named: str | None) -> Installation:
    """The interpreter that the file names; else the active one, the nearest `.venv` above it, or the default one."""
    place = named if named and system.tree.is_file(named) else None
    is_active = any(system.variables.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    while place is None and path != "/":
        path = posixpath.dirname(path)
        place = venv if is_environment(system.tree, venv := join(path, ".venv")) else None
        if place and is_active:
            place = default_python(system)
    place = place or default_python(system)
    entry = interpreter_in(system, place) if system.tree.is_dir(place) else place
    if entry is None:
        raise WillrunError(f"{place}: a folder with no Python interpreter in it")
    return read_installation(system, entry)


def read_notebook(path: str, text: str) -> tuple[str, str]:
    """The code cells as one text, each at the line where the file has it, and the kernel's name."""
    lines: list[str] = []
    at = line = 0
    try:
        notebook = parse_json(text)
        kernel = notebook.get("metadata", {}).get("kernelspec", {})
        if (language := kernel.get("language", "python")).lower() != "python":
            raise WillrunError(f"{path}: its kernel runs {language}, and only Python's imports are judged")
        for cell in notebook["cells"]:
            source = "".join(cell["source"])
            is_python = not source.lstrip().startswith("%%") or source.lstrip().startswith(_PYTHON_CELL_MAGICS)
            if cell["cell_type"] == "code" and source and is_python:
                if (found := text.find(json.dumps(cell["source"][0], ensure_ascii=False), at)) >= 0:
                    at, line = found, line + text.count("\n", at, found)
                lines += [*[""] * (line - len(lines)), *source.split("\n")]
        return "\n".join(lines), str(kernel.get("name", ""))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = str(error) if isinstance(error, ValueError) else "it has no list of cells"
        raise WillrunError(f"{path}: not a notebook: {reason}") from None


def _without_magics(source: str) -> str:
    lines = _IMPORTING_MAGIC.sub(r"\1import \2", source).split("\n")
    return "\n".join(f"{magic[1]}pass" if (magic := _MAGIC.match(line)) else line for line in lines)


def _kernel_python(system: System, name: str) -> str | None:
    """The interpreter of one of the user's registered kernels."""
    for folder in _KERNEL_FOLDERS if re.fullmatch(r"[\w.-]+", name) else ():
        text = system.tree.read_text(join("/", system.variables.get("HOME", "/"), folder, name, "kernel.json"))
        if pythons := list(filter(has_python_name, re.findall(r'"(/[^"]+)"', text or ""))):
            return str(pythons[-1])  # A supervisor's own interpreter comes before the kernel's.
    return None
