"""Phrases that several rules use, and the making of a finding."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from willrun._knowledge.import_quirks import QT_PLUGIN
from willrun._model.causes import Cause
from willrun._model.environment import Package
from willrun._model.faults import Provider
from willrun._model.findings import Confidence, Evidence, Finding, Fix, Severity, Subjects
from willrun._model.loads import SCRIPT, Reach
from willrun._model.machine import Cpu
from willrun._model.usage import FileRef, Use


class Explanation(NamedTuple):
    """What a rule makes of a file that will not load."""

    cause: Cause
    reason: str
    """The end of a summary, such as "it needs glibc 2.28"."""
    fixes: list[Fix]


def listing(items: Iterable[str], *, limit: int = 4, joint: str = "and") -> str:
    """Items in a sentence: "a", "a and b", or "a, b, c, d and 3 more"."""
    names = list(dict.fromkeys(items))
    if len(names) > limit + 1:
        names = [*names[:limit], f"{len(names) - limit} more"]
    return f"{', '.join(names[:-1])} {joint} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: int, noun: str) -> str:
    """A number with its noun, in the plural if need be."""
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def shortened(text: str, limit: int = 160) -> str:
    """A text that is cut to a length, with an ellipsis."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def owner(ref: FileRef) -> str:
    """A file's package, such as "torch 2.13.0". A file in none, or in a folder such as `_internal`, is named itself."""
    if ref.package is None or (ref.name and ref.package.name.startswith("_") and not installable(ref.package)):
        return ref.name or "The program"
    return ref.package.label


def installable(package: Package | None) -> Package | None:
    """The package, unless it is a mere folder of modules. An index's package of that name would be a stranger's."""
    is_folder = package and package.location and not (package.version or package.metadata)
    return None if is_folder else package


def found_at(provider: Provider) -> str:
    """A library's path, and the setting that led the loader there."""
    look = provider.look
    path = provider.ref.path if provider.ref else provider.name
    if look is None or look.source in ("cache", "default", "path", "profile"):
        return path
    return f"{path} (through {f'the {look.source} of {look.owner}' if look.owner else look.source})"


def name_or_it(package: Package | None) -> str:
    """A package's name, for advice that may not know it."""
    return package.name if package and installable(package) else "it"


def cpu_name(cpu: Cpu) -> str:
    """Such as "this CPU (Westmere)"."""
    name = cpu.name or cpu.generation
    return f"this CPU ({name})" if name else "this CPU"


def subject(use: Use) -> str:
    """Who fails, at the start of a summary."""
    ref = use.file if use.file.package else use.root
    if not (ref.package or ref.name):
        return "Part of the program"
    return owner(ref) if use.package is None or use.severity(catchable=False) == "error" else f"Part of {owner(ref)}"


def outcome(use: Use, verb: str = "will not load") -> str:
    """Such as "torch 2.13.0 will not load", or "Part of torch 2.13.0 will not load" when the import survives."""
    name = subject(use)
    return f"Part of {name} {verb}" if use.reach is Reach.GUARDED and use.package else f"{name} {verb}"


def error_or_own_message(error: str) -> str:
    """The symptom of an error that a package may catch and put in its own words."""
    return f'"{error}", or the package\'s own error message'


def importer(module: str | None) -> str:
    """What starts an import, at the start of a sentence."""
    # PyInstaller puts its `_internal` folder on the import path.
    return "The script" if module == SCRIPT else f"`import {str(module).removeprefix('_internal.')}`"


def why_loaded(use: Use) -> list[str]:
    """A sentence on how the file comes to be loaded, where there is something to say."""
    site = f" ({use.site})" if use.site else ""
    through = f" through {use.root.base}" if use.root != use.file and not use.root.base.endswith(".py") else ""
    if use.root.base == QT_PLUGIN:
        return [f"Qt loads its platform plugin {QT_PLUGIN} to open a window on X11. Without it, the program aborts."]
    if use.module is None:
        if use.reach is Reach.REQUIRED:
            return [f"{use.root.base} needs {use.file.base}."] if through else []
        return [f"Importing the package does not load {use.file.base}; only code that asks for it{through} does."]
    if use.file.base.endswith(".py"):
        return [f"{importer(use.module)} reaches {use.site or use.file.name}."]
    sentence = {
        Reach.REQUIRED: "{} loads {}{}{}.",
        Reach.GUARDED: "{} tries to load {}{}{} inside a `try` block.",
        Reach.LATER: "{} loads {}{}{}. The rest of the package works without it.",
    }.get(use.reach, "{} may load {}{}{}, depending on a condition that is known only at run time.")
    return [sentence.format(importer(use.module), use.file.base, through, site)]


def finding(
    cause: Cause,
    use: Use,
    summary: str,
    facts: Sequence[str] = (),
    fixes: Sequence[Fix] = (),
    *,
    symptom: str | None = None,
    severity: Severity | None = None,
    confidence: Confidence = "certain",
    details: Sequence[str] = (),
    subjects: Subjects | None = None,
) -> Finding:
    """A finding about a file and the package that is to blame for it, as far as they are known."""
    package = use.package
    return Finding(
        cause=cause,
        severity=severity or use.severity(),
        confidence=confidence,
        package=package.name if package else None,
        version=package.version if package else None,
        file=use.file.name or None,
        summary=summary,
        evidence=Evidence(tuple(facts), symptom, tuple(details)),
        subjects=subjects or Subjects(),
        fixes=tuple(fixes),
    )


def load_failure(
    explanation: Explanation,
    use: Use,
    facts: Sequence[str] = (),
    *,
    verb: str = "will not load",
    symptom: str | None = None,
    confidence: Confidence = "certain",
    details: Sequence[str] = (),
    subjects: Subjects | None = None,
) -> Finding:
    """A finding that says which file fails to load, why, and what makes the import load it."""
    cause, reason, fixes = explanation
    summary, facts = f"{outcome(use, verb)}: {reason}.", [*facts, *why_loaded(use)]
    return finding(
        cause, use, summary, facts, fixes, symptom=symptom, confidence=confidence, details=details, subjects=subjects
    )
