"""Kernelspecs, written and found without Jupyter."""

import json
import os
import re
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from willrun._crash.emulator import require_qemu
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._model.errors import WillrunError
from willrun._model.machine import Machine
from willrun._model.usage import RuleContext
from willrun._report.commands import command_of
from willrun._rules.installing import install_fix
from willrun._target.base import Target
from willrun._target.local import open_targets
from willrun._tree.inputs import read_input
from willrun._tree.writing import replacing

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*")
_GENERIC_NAMES = (".venv", "venv", ".env", "env")
_MIN_PYTHON = (3, 6)


class Installed(NamedTuple):
    """A kernelspec that was written, with the title that Jupyter shows for it."""

    folder: Path
    title: str


def kernels_folder(prefix: str | None) -> Path:
    """The folder of kernelspecs, as `jupyter_core.paths` would find it."""
    if prefix is not None:
        return Path(os.path.abspath(prefix), "share", "jupyter", "kernels")
    variables = os.environ
    if variables.get("JUPYTER_DATA_DIR"):
        data = Path(variables["JUPYTER_DATA_DIR"])
    elif variables.get("JUPYTER_PLATFORM_DIRS", "no").lower() not in ("no", "n", "false", "off", "0", "0.0"):
        from platformdirs import user_data_path

        data = user_data_path("jupyter" if sys.platform == "linux" else "Jupyter", appauthor=False)
    elif sys.platform == "darwin":
        data = _home() / "Library" / "Jupyter"
    elif sys.platform == "win32":
        config = Path(variables.get("JUPYTER_CONFIG_DIR") or _home() / ".jupyter")
        data = Path(variables["APPDATA"], "jupyter") if variables.get("APPDATA") else config / "data"
    else:
        data = Path(variables.get("XDG_DATA_HOME") or _home() / ".local" / "share", "jupyter")
    return data.absolute() / "kernels"


def _home() -> Path:
    try:
        return Path.home()
    except RuntimeError:  # Containers often run as a user that has no account.
        raise WillrunError("this user has no home folder; set HOME, or use --prefix") from None


def install(python: str | None, name: str | None, cpu: str | None, prefix: str | None) -> Installed:
    """Write a kernelspec that runs an environment's ipykernel under the supervisor."""
    target, entry = _environment(python)
    _require_ipykernel(target, entry)
    if cpu is not None:
        require_qemu(lookup_cpu(cpu))
    home = Path(target.imports.interpreter.prefix or entry)
    label = (home.parent.name if home.name in _GENERIC_NAMES else home.name) + (f" on {cpu}" if cpu else "")
    mark, kernels = {"python": entry, "cpu": cpu}, kernels_folder(prefix)
    folder = _free_folder(kernels, label, mark) if name is None else kernels / _checked_name(name)
    if os.path.lexists(folder / "kernel.json") and _mark(folder) is None:
        raise WillrunError(f"{folder} is a kernel that willrun did not install; choose another --name")
    # -P keeps the notebook's folder, which may hold any module, off the supervisor's import path.
    start = [sys.executable, "-P", "-m", "willrun", "jupyter", "kernel", *(("--cpu", cpu) if cpu else ())]
    title = f"{name or label} (willrun)"
    spec = {
        "argv": [*start, entry, "{connection_file}"],
        "display_name": title,
        "language": "python",
        "env": {key: value for key, value in target.imports.variables.items() if os.environ.get(key) != value},
        "metadata": {"debugger": _has(target, "debugpy"), "willrun": mark},
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / "kernel.json") as file:
            file.write(json.dumps(spec, indent=1).encode() + b"\n")
    except OSError as error:
        raise WillrunError(f"cannot write {folder}: {error.strerror}") from error
    return Installed(folder, title)


def remove(python: str | None, name: str | None, prefix: str | None) -> list[Path]:
    """Remove the kernel of this name, or else all of the environment's. Only `kernel.json` is willrun's to delete."""
    kernels = kernels_folder(prefix)
    ours = {path.parent: mark for path in sorted(kernels.glob("*/kernel.json")) if (mark := _mark(path.parent))}
    if name is not None:
        named = kernels / _checked_name(name)
        if named not in ours and os.path.lexists(named / "kernel.json"):
            raise WillrunError(f"{named} is a kernel that willrun did not install, so it stays")
        chosen, what = [named] if named in ours else [], f"named {name}"
    else:
        entry = _environment(python)[1]
        chosen = [folder for folder, mark in ours.items() if Path(str(mark.get("python"))).parent == Path(entry).parent]
        what = f"for {entry}"
    if not chosen:
        others = f"; --name takes {', '.join(folder.name for folder in ours)}" if ours else ""
        raise WillrunError(f"{kernels} has no kernel of willrun's {what}{others}")
    for folder in chosen:
        try:
            (folder / "kernel.json").unlink()
        except OSError as error:
            raise WillrunError(f"cannot remove {folder}: {error.strerror}") from error
        with suppress(OSError):
            folder.rmdir()
    return chosen


def _environment(python: str | None) -> tuple[Target, str]:
    (target,) = open_targets([], python=python, root=None, variables=os.environ)
    target.tree.close()
    if target.imports.interpreter.entry is None:
        raise WillrunError(f"{target.label} has no Python interpreter; name one with --python")
    return target, target.imports.interpreter.entry


def _has(target: Target, module: str) -> bool:
    return any(module in package.modules for package in target.packages)


def _require_ipykernel(target: Target, entry: str) -> None:
    interpreter = target.imports.interpreter
    if interpreter.version and interpreter.version < _MIN_PYTHON:
        raise WillrunError(f"{entry} is older than Python 3.6, which a supervised kernel needs")
    if not _has(target, "ipykernel"):
        context = RuleContext(machine=Machine(), interpreter=interpreter, manager=target.manager)
        command = command_of(install_fix("", context, "ipykernel"))
        raise WillrunError(f"{target.label} has no ipykernel, which runs a notebook's cells. Install it: {command}")


def _checked_name(name: str) -> str:
    """The name in lower case, since Jupyter ignores case. Raises WillrunError if it cannot name a kernel."""
    if not _NAME.fullmatch(name.lower()):
        raise WillrunError(f"{name!r} cannot name a kernel: use letters, digits and, after the first, '.', '_' or '-'")
    return name.lower()


def _free_folder(kernels: Path, label: str, mark: dict[str, Any]) -> Path:
    """A folder that is unused or already this kernel's. Two environments may have the same name."""
    stem = re.sub(r"[^a-z0-9._]+", "-", f"willrun {label}".lower()).rstrip("-")
    folders = (kernels / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(folder for folder in folders if not os.path.lexists(folder / "kernel.json") or _mark(folder) == mark)


def _mark(folder: Path) -> dict[str, Any] | None:
    """What willrun wrote into a kernelspec of its own."""
    try:
        mark = json.loads(read_input(str(folder / "kernel.json"), 1 << 20, pipes=False))["metadata"]["willrun"]
    except (WillrunError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return mark if isinstance(mark, dict) and mark else None
