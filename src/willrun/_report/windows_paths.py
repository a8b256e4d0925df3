"""Results as a Windows user reads and types them."""

import re
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from os import environ
from typing import Any, TypeVar, cast

from willrun._model.findings import Fix
from willrun._model.fixing import FixReport
from willrun._report.shells import Shell, translate, user_shell
from willrun._tree.drives import with_drives

_T = TypeVar("_T")
_PATH_IN_COMMAND = re.compile(r"""(['"])(?:[A-Z]:|/)/.*?\1|(?<![^\s=])(?:[A-Z]:|/)/\S*""")


def for_host(result: _T) -> _T:
    return for_windows(result, environ) if sys.platform == "win32" else result


def for_windows(result: _T, variables: Mapping[str, str]) -> _T:
    """With drive letters in place of tree paths, and with commands for the user's shell."""
    shell = None if isinstance(result, FixReport) else user_shell(variables, "win32")  # `fix` has chosen its own.
    return cast(_T, _respelled(result, shell, variables))


def _respelled(value: Any, shell: Shell | None, variables: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return with_drives(value) if ":" in value else value
    if type(value) in (tuple, list):
        return type(value)(_respelled(item, shell, variables) for item in value)
    if not is_dataclass(value) or isinstance(value, type):
        return value
    parts = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    value = replace(value, **{name: _respelled(part, shell, variables) for name, part in parts.items()})
    if isinstance(value, Fix) and value.command and shell and shell != "posix":
        # The pointer to `willrun fix` repeats the user's own words, already quoted.
        line = value.command if value.command.startswith("willrun ") else translate(value.command, shell, variables)
        return replace(value, command=_PATH_IN_COMMAND.sub(lambda found: found[0].replace("/", "\\"), line))
    return value
