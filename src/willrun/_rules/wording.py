"""Phrases that several rules use."""

from collections.abc import Iterable, Sequence

from willrun._model.faults import Provider
from willrun._model.findings import Confidence, Finding, Fix, Severity
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, Use


def listing(items: Iterable[str], *, most: int = 4, joint: str = "and") -> str:
    """ "a", "a and b", "a, b, c, d and 3 more"."""
    names = list(dict.fromkeys(items))
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return f"{', '.join(names[:-1])} {joint} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def shortened(text: str, most: int = 160) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def owner(ref: FileRef) -> str:
    """ "torch 2.13.0", or the file itself where no package owns it."""
    package = ref.package
    return package.label if package else ref.name


def found_at(provider: Provider) -> str:
    """A library's path, and the setting that led the loader there."""
    look = provider.look
    path = provider.ref.path if provider.ref else provider.name
    if look is None or look.source in ("cache", "default", "path", "profile"):
        return path
    return f"{path} (through {f'the {look.source} of {look.owner}' if look.owner else look.source})"


def subject(use: Use) -> str:
    """Who fails, at the start of a summary."""
    name = owner(use.file if use.file.package else use.root)
    return name if use.package is None or use.severity(catchable=False) == "error" else f"Part of {name}"


def outcome(use: Use, verb: str = "will not load") -> str:
    """ "torch 2.13.0 will not load", or "Part of torch 2.13.0 will not load" when the import survives."""
    name = subject(use)
    return f"Part of {name} {verb}" if use.reach is Reach.GUARDED and use.package else f"{name} {verb}"


def why_loaded(use: Use) -> list[str]:
    """A sentence on how the file comes to be loaded, where there is something to say."""
    site = f" ({use.site})" if use.site else ""
    through = f" through {use.root.base}" if use.root != use.file and not use.root.base.endswith(".py") else ""
    if use.module is None:
        if use.reach is Reach.REQUIRED:
            return [f"{use.root.base} needs {use.file.base}."] if through else []
        return [f"Importing the package does not load {use.file.base}; only code that asks for it{through} does."]
    sentence = {
        Reach.REQUIRED: "`import {}` loads {}{}{}.",
        Reach.GUARDED: "`import {}` tries to load {}{}{} inside a `try` block.",
    }.get(use.reach, "`import {}` may load {}{}{}, depending on a condition that only running it settles.")
    return [sentence.format(use.module, use.file.base, through, site)]


def is_symptom(sentence: str) -> bool:
    """Whether a piece of evidence says how the failure would look, which someone who has seen it need not be told."""
    return sentence.startswith("You would see")


def is_quote(sentence: str) -> bool:
    """Whether a piece of evidence is a line of a log."""
    return sentence.startswith("line ")


def finding(
    cause: str,
    use: Use,
    summary: str,
    evidence: Sequence[str],
    fixes: Sequence[Fix] = (),
    *,
    severity: Severity | None = None,
    confidence: Confidence = "certain",
    details: Sequence[str] = (),
) -> Finding:
    package = use.package
    return Finding(
        cause=cause,
        severity=severity or use.severity(),
        confidence=confidence,
        package=package.name if package else None,
        version=package.version if package else None,
        file=use.file.name,
        summary=summary,
        evidence=tuple(evidence),
        fixes=tuple(fixes),
        details=tuple(details),
    )
