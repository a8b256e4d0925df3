"""Points from `check` to `willrun fix`, with the same target and machine."""

from collections.abc import Sequence
from dataclasses import fields, replace

from willrun._model.findings import Finding
from willrun._model.options import Options
from willrun._remedy.searching import search_can_help, search_fix
from willrun._report.shells import run, user_shell

_FLAGS = {"imports": "--import", "requirements": "-r"}


def _shown(word: str) -> str:
    """An address may hold a password."""
    return "ADDRESS" if "://" in word else word


def pointing_to_fix(findings: Sequence[Finding], specs: Sequence[str], options: Options) -> tuple[Finding, ...]:
    words = ["willrun", "fix"]
    for name in (field.name for field in fields(options) if field.name != "machines"):
        value = getattr(options, name)
        for each in [value] if isinstance(value, str) else value if isinstance(value, list | tuple) else ():
            words += [_FLAGS.get(name, "--" + name.replace("_", "-")), _shown(each)]
    shown = list(map(_shown, specs))
    words += ["--", *shown] if any(spec.startswith("-") for spec in shown) else shown
    first = search_fix(run(words, user_shell(options.variables)))
    return tuple(replace(found, fixes=(first, *found.fixes)) if search_can_help(found) else found for found in findings)
