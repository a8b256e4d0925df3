"""Results as a Windows user reads and types them."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from os import environ
from typing import Any, TypeVar, cast

from willrun._model.findings import Fix
from willrun._model.fixing import FixReport
from willrun._model.steps import Shell, user_shell
from willrun._tree.drives import with_drives

_T = TypeVar("_T")
_PATH = re.compile(r"(?:[A-Z]:|/)/")


def for_host(result: _T) -> _T:
    """A result as this host's user reads it."""
    return for_windows(result, environ) if sys.platform == "win32" else result


def for_windows(result: _T, variables: Mapping[str, str]) -> _T:
    """A result with drive letters in place of tree paths, and with commands for the user's shell."""
    shell = None if isinstance(result, FixReport) else user_shell(variables, "win32")  # `fix` has chosen its own.

    def convert(value: Any) -> Any:
        if isinstance(value, str):
            return with_drives(value) if ":" in value else value
        value = _mapped(value, convert)
        return _for_shell(value, shell, variables) if isinstance(value, Fix) and shell else value

    return cast(_T, convert(result))


def _for_shell(fix: Fix, shell: Shell, variables: Mapping[str, str]) -> Fix:
    if shell == "posix" or fix.dialect == "dockerfile":  # A Dockerfile is the same on every system.
        return fix
    fix = fix.written_for(shell, variables)
    return replace(fix, steps=_with_backslashes(fix.steps))


def _with_backslashes(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace("/", "\\") if _PATH.match(value) else value
    return _mapped(value, _with_backslashes)


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A tuple, list or dataclass with each of its parts converted. Other values stay as they are."""
    if type(value) in (tuple, list):
        return type(value)(map(convert, value))
    if not is_dataclass(value) or isinstance(value, type):
        return value
    return replace(value, **{field.name: convert(getattr(value, field.name)) for field in fields(value) if field.init})
