"""The programs that an image's Entrypoint and Cmd would start, as far as their text shows."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from willrun._target.native import identify, peek
from willrun._target.system import System
from willrun._tree.paths import is_overlong

_SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh"})
_PREFIXES = frozenset({"exec", "env", "nohup", "--"})
_ASSIGNMENT = re.compile(r"\w+=")
_EXEC_LINE = re.compile(r"(?m)^exec\s.*")
_MAX_SCRIPT = 1 << 16
_MAX_WORDS = 256
_MAX_SCRIPTS = 16


def locate(system: System, word: str) -> str | None:
    """The file that `execvp` would take."""
    if is_overlong(word):
        return None
    paths = [system.absolute(word)] if "/" in word else system.programs(word)
    return next(filter(system.tree.is_file, paths), None)


def _simple_commands(script: str) -> Iterator[list[str]]:
    """The commands of a shell line, up to one that changes where programs and libraries are found."""
    lexer = shlex.shlex(script[:_MAX_SCRIPT], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)[:_MAX_WORDS]
    except ValueError:
        return
    command: list[str] = []
    for word in (*words, ";"):
        if _changes_search(word) or (not command and word in ("cd", ".", "source")):
            return
        if word.strip(";&|()"):
            command.append(word)
        elif command:
            yield command
            command = []


def _changes_search(text: str) -> bool:
    return re.search(r"\b(?:PATH|LD_LIBRARY_PATH|LD_PRELOAD)=|\bldconfig\b", text) is not None


def _program_words(words: Sequence[str], *, in_shell: bool = False) -> Iterator[str]:
    """The first word, and those that a wrapper such as `env` or `tini --` hands over to."""
    expected = True
    for index, word in enumerate(words[:_MAX_WORDS]):
        if _changes_search(word):
            return
        if posixpath.basename(word) in _PREFIXES:
            expected = True
        elif expected and not (word.startswith("-") or _ASSIGNMENT.match(word)):
            yield word
            expected = False
            if posixpath.basename(word) in _SHELLS:
                rest = words[index + 1 :]
                flag = next((n for n, item in enumerate(rest[:-1]) if re.fullmatch(r"-[a-z]*c", item)), None)
                if flag is None:
                    yield from (f"./{item}" if "/" not in item else item for item in rest[:1])
                elif not in_shell:
                    for command in _simple_commands(rest[flag + 1]):
                        yield from _program_words(command, in_shell=True)
                return


def started_programs(system: System, entrypoint: Sequence[str], command: Sequence[str]) -> list[str]:
    """Native programs, in the order in which they are named. A script stands for its interpreter."""
    pending = [*_program_words([*entrypoint, *command]), *_program_words(command)]
    found: list[str] = []
    scripts: set[str] = set()
    while pending:
        path = locate(system, pending.pop(0))
        head = peek(system.tree, path, _MAX_SCRIPT) if path else b""
        if path and identify(head):
            found.append(path)
        elif path and head.startswith(b"#!") and path not in scripts and len(scripts) < _MAX_SCRIPTS:
            scripts.add(path)
            first, _, body = head[2:].decode("utf-8", "surrogateescape").partition("\n")
            named = list(_program_words(first.split()))
            if named and posixpath.basename(named[0]) in _SHELLS:
                # The script's own settings are not modelled, so a program that may rely on them is left alone.
                if _changes_search(body) or re.search(r"(?m)^[ \t]*(?:\.|source|cd)\s", body):
                    pending.clear()
                else:
                    lines = (words for line in _EXEC_LINE.findall(body)[:1] for words in _simple_commands(line))
                    named += (word for words in lines for word in _program_words(words))
            pending[:0] = named
    return list(dict.fromkeys(found))
