"""JSON, TOML and requirement strings from outside. Each function raises only ValueError, with one line."""

import re
from itertools import accumulate
from typing import Any

MAX_NESTING = 64
"""Parts of a dotted TOML key, and brackets within brackets in a requirement or a marker."""
MAX_REQUIREMENT = 256 << 10
"""Characters. The markers that uv writes for conflicting extras run to many thousands."""
MAX_WORD = 8192
"""Characters of a name, an address or a list of versions. Signed addresses reach 2,000."""
_MAX_DIGITS = 1000

_KEY_PART = r"""(?:[A-Za-z0-9_-]++|"(?:[^"\\\n]++|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = rf"\.(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{MAX_NESTING - 1}}}"


def parse_json(text: str) -> Any:
    """The value in a JSON text."""
    import json

    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON (line {error.lineno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError:
        raise ValueError("it holds a number that is too long") from None


def parse_toml(text: str) -> dict[str, Any]:
    """The tables in a TOML text."""
    import tomllib

    # The time and memory that tomllib takes grow with the square of a key's parts.
    if re.search(_DEEP_KEY, text):
        raise ValueError(f"a key is nested past the limit of {MAX_NESTING} levels")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError:
        raise ValueError("it holds a number that is too long") from None


def within_limits(text: str) -> str:
    """A requirement, marker or version that `packaging`, which recurses and converts digits, can be given."""
    if not isinstance(text, str):
        raise ValueError("a value has the wrong type")
    if len(text) <= MAX_NESTING:
        return text
    if len(text) > MAX_REQUIREMENT:
        raise ValueError(f"a requirement is past the limit of {MAX_REQUIREMENT:,} characters")
    if len(text) > MAX_WORD and max(map(len, text.split()), default=0) > MAX_WORD:
        raise ValueError(f"a name or address is past the limit of {MAX_WORD:,} characters")
    if len(text) > _MAX_DIGITS and max(map(len, re.findall(r"\d+", text)), default=0) > _MAX_DIGITS:
        raise ValueError(f"a number is past the limit of {_MAX_DIGITS:,} digits")
    if text.count("(") > MAX_NESTING:
        marks = re.findall(r"""'[^']*'|"[^"]*"|([()])""", text)
        if max(accumulate((mark == "(") - (mark == ")") for mark in marks)) > MAX_NESTING:
            raise ValueError(f"brackets are nested past the limit of {MAX_NESTING} levels")
    return text
