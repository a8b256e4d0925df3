"""Asking a local interpreter about itself, for the cases that its files do not settle."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from willrun._model.errors import WillrunError
from willrun._tree.drives import native_path, tree_path

TIMEOUT = 15.0
_MARK = "willrun-probe"
# Runs on 2.7 and later, and imports only what is built in.
_SCRIPT = f"""
import sys
del sys.path[0]
environ = __import__("nt" if sys.platform == "win32" else "posix").environ
if sys.version_info[0] > 2:
    import _imp
    suffixes = _imp.extension_suffixes()
    raw = lambda text: text if isinstance(text, bytes) else text.encode(sys.getfilesystemencoding(), "surrogateescape")
    out = sys.stdout.buffer
else:
    import imp
    suffixes = [row[0] for row in imp.get_suffixes() if row[2] == imp.C_EXTENSION]
    raw, out = str, sys.stdout
fields = ["{_MARK}", sys.executable or "", "%d.%d.%d" % tuple(sys.version_info[:3]), " ".join(suffixes), sys.prefix]
fields += [raw(name) + b"=" + raw(value) for name, value in environ.items()]
out.write(b"\\0".join([raw(field) for field in fields] + [b""]))
"""


class Answer(NamedTuple):
    """What an interpreter reports about itself."""

    executable: str
    version: tuple[int, ...]
    suffixes: tuple[str, ...]
    prefix: str
    variables: dict[str, str]
    """The variables that Python or the loader would read, as a wrapper script leaves them."""


def _run(command: list[str], environment: Mapping[str, str], output: IO[bytes]) -> None:
    """Wait for a program. If it takes too long or the wait is interrupted, it is killed with all that it started."""
    import signal
    import subprocess

    with ExitStack() as starting:
        if hasattr(signal, "pthread_sigmask"):  # An interrupt inside Popen would lose hold of the child.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
            starting.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        ) as child:
            try:
                starting.close()
                child.wait(TIMEOUT)
            except BaseException:
                with suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
                raise


def ask(program: str, variables: Mapping[str, str]) -> Answer:
    """Ask an interpreter about itself. It starts without `site`, so no `.pth` file or package runs."""
    import subprocess
    import tempfile

    from willrun._tree.writing import scratch_folder

    environment = {name: value for name, value in variables.items() if name not in ("LD_PRELOAD", "LD_AUDIT")}
    try:
        # A script in a folder of its own, since `-c` puts the current folder on the path. That folder must stay
        # current, because version managers choose by it. Output goes to a file, which a stray child cannot hold open.
        with scratch_folder() as folder, tempfile.TemporaryFile() as output:
            script = os.path.join(folder, "probe.py")
            with open(script, "w") as file:
                file.write(_SCRIPT)
            _run([native_path(program), "-E", "-s", "-S", "-B", script], environment, output)
            output.seek(0)
            text = os.fsdecode(output.read(4 << 20))
    except subprocess.TimeoutExpired as error:
        raise WillrunError(f"{program}: did not answer as a Python interpreter in {TIMEOUT:g} seconds") from error
    except OSError as error:
        raise WillrunError(f"{program}: could not be started ({error.strerror})") from error
    fields = text.partition(_MARK + "\0")[2].split("\0")[:-1]
    if len(fields) < 4 or not fields[0]:
        said = text.strip().partition("\n")[0][:160]
        detail = f" (it said: {said})" if said and said.isprintable() else ""
        raise WillrunError(f"{program}: not a working Python interpreter{detail}")
    executable, version, suffixes, prefix, *rest = fields
    settings = dict(item.partition("=")[::2] for item in rest if item.startswith(("PYTHON", "LD_", "DYLD_", "GLIBC_")))
    numbers = tuple(map(int, version.split(".")))
    return Answer(tree_path(executable), numbers, tuple(suffixes.split()), tree_path(prefix), settings)
