"""Takes credentials, home folders and user names out of text that is meant for the public."""

import getpass
import os
import re
from collections.abc import Collection
from contextlib import suppress

from willrun._model.credentials import hide_credentials

_LETTER = r"""[^\s/\\:;,'"`<>|*?()\[\]]"""
_NAME = rf"{_LETTER}+(?:'{_LETTER}+(?=[/\\]))?(?<!\.)"
_HOMES = re.compile(
    # Only Windows has spaces in these names, and only a further separator shows where such a name ends.
    rf"(?i:(?:\b[a-z]:|/mnt/[a-z]|/cygdrive/[a-z]|(?<!\w)/[a-z])[/\\]+(?:Users|Documents and Settings)|\\Users)"
    rf"[/\\]+(?P<windows>{_NAME}(?:\.? {_NAME}){{1,3}}(?=[/\\'\"])|{_NAME})"
    rf"|(?P<slash>/|\\)(?:home\d*|homes|Users)(?P=slash)+(?P<unix>{_NAME})"
)
# These accounts name no person, and as words they mean something else in a report.
_NOBODY = {
    "root", "user", "users", "admin", "administrator", "public", "shared", "default", "runner", "ubuntu", "debian",
    "centos", "fedora", "docker", "conda", "python", "build", "builder", "test", "app", "dev", "lib", "local", "linux",
    "nvidia", "cuda", "jupyter", "willrun",
}  # fmt: skip
_MIN_WORD = 5
"""A shorter name, such as Will or Max, is likely to be an ordinary word too, so it goes only where names stand."""


class Redactor:
    """Hides credentials, and replaces home folders with `~`, and user names with `USER`."""

    def __init__(self, everything: str, keep: Collection[str] = ()) -> None:
        """Names that `everything` has in a home folder go wherever they stand, except for the words in `keep`."""
        home = os.path.expanduser("~")
        homes = {path.rstrip("/\\") for path in (home, os.path.realpath(home))} - {"", "~"}
        spellings = [r"[/\\]+".join(map(re.escape, re.split(r"[/\\]", path))) for path in sorted(homes, key=len)]
        self._home = re.compile(rf"(?:(?<![\w.~-])|(?<=-[IL]))(?:{'|'.join([*spellings[::-1], '/root'])})(?!\.?[\w-])")
        names = {found["windows"] or found["unix"] for found in _HOMES.finditer(everything)}
        names |= {os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")}
        with suppress(KeyError, OSError, ImportError):
            names.add(getpass.getuser())
        names = {name.lower() for name in names if re.search(r"\w", name)} - _NOBODY - {word.lower() for word in keep}
        patterns = [_pattern(name) for name in sorted(names, key=len, reverse=True)]
        self._names = re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)

    def __call__(self, text: str) -> str:
        return self._names.sub("USER", _HOMES.sub(_without_name, self._home.sub("~", hide_credentials(text))))


def _without_name(found: re.Match[str]) -> str:
    before = found.string[max(found.start() - 2, 0) : found.start()]
    inside_path = found["unix"] and re.search(r"[\w.]$", before) and before not in ("-I", "-L")
    return found[0][: -len(found["unix"])] + "USER" if inside_path else "~"


def _pattern(name: str) -> str:
    word, start, end = re.escape(name), r"(?<![^\W_])", r"(?![^\W_])"
    if len(name) >= _MIN_WORD or not name.isalpha():
        return f"{start}{word}{end}"
    return rf"(?:(?<=[/\\=~_'\"(-])|(?<=user ))(?<!--){word}{end}|{start}{word}(?=[@/\\])"
