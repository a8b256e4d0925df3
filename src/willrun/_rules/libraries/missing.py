"""A library that the loader cannot find."""

import re
from collections.abc import Sequence

from willrun._knowledge.libraries import lookup_library
from willrun._model.faults import Look, MissingLibrary
from willrun._model.findings import Finding, Fix, Severity
from willrun._model.usage import RuleContext, Use
from willrun._rules.libraries.advice import missing_library_fixes, other_version_fixes, rebuild_fixes
from willrun._rules.libraries.cuda import explain_cuda, is_cuda_library
from willrun._rules.platform.rule import built_for
from willrun._rules.wording import finding, listing, outcome, owner, why_loaded

_MUSL, _GLIBC = ("libc.musl-", "ld-musl-"), ("ld-linux", "libc.so.6")
_MAX_EXPLAINED = 3
_SYMPTOMS: dict[str | None, str] = {"windows": "DLL load failed", "macos": "Library not loaded: {}"}


def judge_missing(faults: Sequence[tuple[MissingLibrary, Use]], context: RuleContext) -> list[Finding]:
    """One finding for each cause among the libraries that one package misses."""
    groups: dict[tuple[str, Severity], dict[str, tuple[MissingLibrary, Use]]] = {}
    for fault, use in faults:
        supplied = _left_to_dependencies(fault, use, context)
        cause = "library-missing" if supplied else _cause(fault, context)
        groups.setdefault((cause, "note" if supplied else use.severity()), {}).setdefault(fault.name, (fault, use))
    return [_finding(*key, list(group.values()), context) for key, group in groups.items()]


def _left_to_dependencies(fault: MissingLibrary, use: Use, context: RuleContext) -> bool:
    """Whether a wheel that is judged alone may get this library from a package that it depends on."""
    package = use.package
    if package is None or fault.name.startswith(_MUSL + _GLIBC):
        return False
    absent = [name.lower() for name in context.out_of_sight(package)]
    if is_cuda_library(fault.name):
        return any(name.startswith(("nvidia", "cuda", "torch", "tensorrt")) for name in absent)
    stem = fault.name.removeprefix("lib").partition(".")[0].lower()
    return any(stem in name for name in absent) or (bool(absent) and lookup_library(fault.name) is None)


def _cause(fault: MissingLibrary, context: RuleContext) -> str:
    name, musl = fault.name.rpartition("/")[2], context.machine.system.libc == "musl"
    if name.startswith(_GLIBC if musl else _MUSL) or (name == "libc.so" and not musl):
        return "libc-musl-mismatch"
    bundled = fault.file.package and any(ref.package == fault.file.package for ref in fault.elsewhere)
    if is_cuda_library(name) and not bundled:
        return "cuda-library-mismatch"
    if re.fullmatch(r"python\d+t?\.dll", name.lower()):
        return "python-abi-mismatch"
    if name.startswith("libpython") and context.interpreter and (version := context.interpreter.version):
        other = name[9:10].isdigit() and not name.startswith(("libpython3.so", f"libpython{version[0]}.{version[1]}"))
        return "python-abi-mismatch" if other else "library-missing"
    if fault.foreign and not fault.elsewhere:
        return "cpu-arch-mismatch"
    # A copy that another wheel bundles under a name of its own is not a version that this one could have used.
    usable = [ref for ref in fault.relatives if ".libs/" not in ref.path]
    return "library-version-mismatch" if usable and not fault.elsewhere else "library-missing"


def _finding(
    cause: str, severity: Severity, group: Sequence[tuple[MissingLibrary, Use]], context: RuleContext
) -> Finding:
    faults = [fault for fault, _ in group]
    fault, use = group[0]
    names = listing((fault.name for fault in faults), most=2)
    symptom = _SYMPTOMS.get(context.machine.system.os, "{}: cannot open shared object file").format(fault.name)
    fixes: list[Fix] = []
    if severity != use.severity():
        summary = f"{owner(use.file)} needs {names}, which the packages that it depends on should supply."
        hint = Fix(summary="To check that, name an environment that has them with --python.")
        return finding(cause, use, summary, _sentences(faults), [hint], severity=severity, confidence="possible")
    if cause == "libc-musl-mismatch":
        wanted, here = ("glibc", "musl") if context.machine.system.libc == "musl" else ("musl (Alpine)", "glibc")
        summary, fixes = (
            f"it is built for {wanted}, and this system uses {here}",
            rebuild_fixes(use.package, context, here),
        )
    elif cause == "cuda-library-mismatch":
        summary, fixes = explain_cuda(faults, use, context)
    elif cause == "python-abi-mismatch":
        summary, fixes = f"it links {names}, of another Python", rebuild_fixes(use.package, context, "this Python")
    elif cause == "library-version-mismatch":
        present = fault.relatives[0]
        stem, _, wanted = fault.name.partition(".so.")
        has = present.base.partition(f"{stem}.so.")[2]
        holder = owner(present) if present.package else "this system"
        summary = f"it is built for {names}, but {holder} has {present.base}"
        # A library's number need not be its package's version: libffi 3.4 has libffi.so.8.
        if wanted and has and present.package and f"{present.package.version}.".startswith(f"{has}."):
            summary = f"it is built for {present.package.name} {wanted} ({fault.name}), but {holder} is installed"
        fixes = other_version_fixes(fault.name, use.package, present, context)
    else:
        known = lookup_library(fault.name) if len(faults) == 1 else None
        if cause == "cpu-arch-mismatch":
            summary = f"it needs {fault.name}, and the only copy is for {built_for(fault.foreign[0][1])}"
        else:
            state = (
                "the loader cannot find" if fault.elsewhere else f"{'is' if len(faults) == 1 else 'are'} not installed"
            )
            summary = f"it needs {names}{f' ({known.what})' if known else ''}, which {state}"
        fixes = missing_library_fixes(faults, use.package, context)
    return finding(
        cause,
        use,
        f"{outcome(use)}: {summary}.",
        [
            *_sentences(faults)[:_MAX_EXPLAINED],
            *why_loaded(use),
            f'You would see "{symptom}", unless the package hides it.',
        ],
        fixes,
        details=[*_sentences(faults)[_MAX_EXPLAINED:], *_trace(fault)],
    )


def _sentences(faults: Sequence[MissingLibrary]) -> list[str]:
    nowhere: dict[str, list[str]] = {}
    for fault in faults:
        if not (fault.elsewhere or fault.foreign or fault.relatives):
            nowhere.setdefault(fault.file.base, []).append(fault.name)
    return [
        *(_near_miss(fault) for fault in faults if fault.elsewhere or fault.foreign or fault.relatives),
        *(f"{file} needs {listing(names, most=12)}: not on the loader's path." for file, names in nowhere.items()),
    ]


def _near_miss(fault: MissingLibrary) -> str:
    needs = f"{fault.file.base} needs {fault.name}"
    if fault.elsewhere:
        return f"{needs}. It is at {fault.elsewhere[0].path}, where the loader does not look."
    if fault.foreign:
        return f"{needs}. {fault.foreign[0][0].path} is passed over: it is for {built_for(fault.foreign[0][1])}."
    return f"{needs}. There is only {listing((ref.name for ref in fault.relatives), most=2)}."


def _trace(fault: MissingLibrary) -> list[str]:
    def line(look: Look) -> str:
        if look.source == "profile":
            return "the libraries that the machine's profile lists"
        return f"{look.folder} ({look.source}{f' of {look.owner}' if look.owner else ''})"

    return [f"Looked for {fault.name} in {line(look)}" for look in dict.fromkeys(fault.looked)]
