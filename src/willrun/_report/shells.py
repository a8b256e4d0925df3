"""The syntax of each shell: quoting, variables and sequences."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from itertools import groupby

from willrun._model.steps import NEW_ENVIRONMENT, Shell

_PLAIN = re.compile(r"[\w+./:\\-][\w+=./:\\-]*", re.ASCII)
_ACTIVE_ENVIRONMENT = '"${VIRTUAL_ENV:-$CONDA_PREFIX}"'
_PIECE = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"]+)""")


def quote(word: str, shell: Shell) -> str:
    """A word as a shell must be given it."""
    if shell == "posix" and NEW_ENVIRONMENT in word:
        return _ACTIVE_ENVIRONMENT.join(part and shlex.quote(part) for part in word.split(NEW_ENVIRONMENT))
    if shell == "posix":
        return shlex.quote(word)
    if _PLAIN.fullmatch(word) and not (shell == "fish" and "\\" in word):
        return word
    if shell == "fish":
        return _fish_text(word)
    return _powershell_text(word) if shell == "powershell" else '"' + word.replace('"', '""') + '"'


def _fish_text(text: str) -> str:
    inside = text.replace("\\", "\\\\").replace("'", "\\'")
    pieces = (c if c.isprintable() else "'" + "".join(f"\\X{byte:02x}" for byte in _bytes(c)) + "'" for c in inside)
    return f"'{''.join(pieces)}'"


def _powershell_text(text: str) -> str:
    if text.isprintable():
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    inside = re.sub('[`$"\u201c-\u201e]', r"`\g<0>", text)
    return '"' + "".join(c if c.isprintable() or ord(c) > 0xFFFF else f"$([char]{ord(c)})" for c in inside) + '"'


def _bytes(text: str) -> bytes:
    """As a file name. Text from inside a file may have characters that no name can have in this locale."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def pasteable(command: str, encoding: str = "utf-8") -> str:
    """A POSIX command in which quoted characters that cannot be shown are written as `$'\\033'`."""

    def is_shown(text: str) -> bool:
        if text.isascii():
            return text.isprintable()
        # A shell passes on the terminal's bytes, which must be those of the name. Windows passes on characters.
        return text.isprintable() and (sys.platform == "win32" or text.encode(encoding, "replace") == _bytes(text))

    def spelled(piece: re.Match[str]) -> str:
        if not piece[1]:
            return piece[0]
        runs = ((shown, "".join(run)) for shown, run in groupby(piece[1], is_shown))
        return "".join(
            f"'{run}'" if shown else "$'" + "".join(f"\\{byte:03o}" for byte in _bytes(run)) + "'"
            for shown, run in runs
        )

    return command if is_shown(command) else _PIECE.sub(spelled, command)


def run(words: Sequence[str], shell: Shell) -> str:
    """The command that runs a program with its arguments."""
    line = " ".join(quote(word, shell) for word in words)
    return f"& {line}" if shell == "powershell" and line.startswith(("'", '"')) else line


def assign(name: str, value: str | None, shell: Shell) -> str:
    """The command that sets a variable, or unsets it with None."""
    if shell == "fish":
        return f"set -e {name}" if value is None else f"set -gx {name} {quote(value, shell)}"
    if shell == "powershell":
        return f"$env:{name} = {'$null' if value is None else _powershell_text(value)}"
    if shell == "cmd":
        return f'set "{name}={value or ""}"'
    return f"unset {name}" if value is None else f"export {name}={quote(value, shell)}"


def chain(lines: Iterable[str], shell: Shell) -> str:
    """One line, which stops at the first failure. Windows PowerShell has no `&&`."""
    first, *rest = lines
    if shell == "powershell" and rest:
        return f"{first}; if ($?) {{ {chain(rest, shell)} }}"
    return " && ".join([first, *rest])
