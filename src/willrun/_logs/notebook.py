"""The text of a Jupyter notebook, numbered by the lines of its file, as `grep -n` or an editor would show it.

The JSON is scanned and not parsed, which gives each string's line and also reads a notebook that is cut short.
"""

import json
import re
from collections.abc import Iterator

_TOKEN = re.compile(r'("(?:[^"\\\n]++|\\.)*+)(?:"(\s*:)?)?|[{}\n]')
_TEXT_KEYS = frozenset({"source", "input", "text", "text/plain", "text/markdown", "traceback"})
_IGNORED_PARENTS = frozenset({"metadata", "attachments"})


def notebook_lines(text: str) -> list[tuple[int, str]]:
    """Source, Markdown, outputs and tracebacks, without images or widgets' state."""
    return [(number, line) for number, string in _strings(text) for line in _lines(string)]


def _lines(text: str) -> list[str]:
    """As an editor counts them: a lone carriage return ends one only in a text that has no newlines."""
    separator = "\n" if "\n" in text else "\r"
    return text.removesuffix(separator).split(separator)


def _strings(text: str) -> Iterator[tuple[int, str]]:
    number = 1
    keys = [""]  # the latest key of each open object
    error: dict[str, tuple[int, str]] = {}
    for token in _TOKEN.finditer(text):
        if token[0] == "\n":
            number += 1
        elif token[0] == "{":
            keys.append("")
        elif token[0] == "}":
            if error:
                yield from _error_line(error)
                error = {}
            if len(keys) > 1:
                keys.pop()
        elif token[2]:
            keys[-1] = token[1][1:]
            number += token[2].count("\n")
        elif _IGNORED_PARENTS.isdisjoint(keys[:6]):
            if keys[-1] in ("ename", "evalue", "traceback"):
                error[keys[-1]] = number, _value(token[1])
            if keys[-1] in _TEXT_KEYS:
                yield number, _value(token[1])
            elif keys[-1] == "cell_type":
                # A blank line, so that one cell is never read as the continuation of another.
                yield number, ""
    yield from _error_line(error)


def _error_line(error: dict[str, tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """An error's name and value, unless its traceback ends with them."""
    if "evalue" in error:
        name, value = error.get("ename", (0, "Error"))[1], error["evalue"][1]
        if value.strip().partition("\n")[0] not in error.get("traceback", (0, ""))[1]:
            yield max(number for number, _ in error.values()), f"{name}: {value}"


def _value(opened: str) -> str:
    try:
        return str(json.loads(opened + '"', strict=False))
    except ValueError:
        return opened[1:]
