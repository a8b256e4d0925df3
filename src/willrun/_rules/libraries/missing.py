"""A library that the loader or the linker cannot find."""

import re
from collections.abc import Sequence

from willrun._knowledge.cuda.libraries import is_driver_library, toolkit_part
from willrun._knowledge.libraries import lookup_library, may_ship
from willrun._knowledge.windows import visual_runtime
from willrun._model import causes
from willrun._model.causes import Cause
from willrun._model.environment import Package
from willrun._model.faults import Look, MissingLibrary, UnknownLibrary
from willrun._model.findings import Finding, Subjects
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import numbers
from willrun._rules.driver.rule import explain_missing_driver_library
from willrun._rules.libraries import advice
from willrun._rules.libraries.cuda import (
    explain_cuda,
    framework_without_cuda,
    is_cuda_library,
    needed_release,
    toolkit_fixes,
)
from willrun._rules.platform.rule import old_system, other_libc, other_python, platform_name
from willrun._rules.wording import Explanation, error_or_own_message, finding, listing, load_failure, owner

_MUSL, _GLIBC = ("libc.musl-", "ld-musl-"), ("ld-linux", "libc.so.6", "libresolv.so")
_PYTHON = re.compile(r"(?:lib)?python(\d)\.?(\d+)")
_MAX_EXPLAINED = 3
_SYMPTOMS: dict[str | None, str] = {"windows": "DLL load failed", "macos": "Library not loaded: {}"}


def judge_missing(faults: Sequence[tuple[MissingLibrary, Use]], context: RuleContext) -> list[Finding]:
    """One finding for each cause among the libraries that one package misses."""
    groups: dict[Cause | None, dict[str, tuple[MissingLibrary, Use]]] = {}
    for fault, use in faults:
        cause = None if is_left_to_dependencies(fault, use, context) else missing_cause(fault, context)
        groups.setdefault(cause, {}).setdefault(fault.name, (fault, use))
    return [_finding(cause, list(group.values()), context) for cause, group in groups.items()]


def judge_visual_runtime(fault: UnknownLibrary, use: Use) -> Finding:
    """A DLL of the Visual C++ runtime, on a Windows machine that is only named."""
    runtime = f"the Visual C++ {visual_runtime(fault.name)} runtime ({fault.name})"
    return finding(
        causes.LIBRARY_MISSING,
        use,
        f"{owner(use.file)} needs {runtime}, which most machines have and a fresh Windows lacks.",
        fixes=[advice.visual_runtime_fix(fault.name)],
        symptom='"DLL load failed" without it',
        severity="note",
        confidence="possible",
        subjects=Subjects(libraries=(fault.name,)),
    )


def is_left_to_dependencies(fault: MissingLibrary, use: Use, context: RuleContext) -> bool:
    """Whether a wheel that is judged alone may get this library from a package that it depends on."""
    package = use.package
    if package is None or fault.name.startswith(_MUSL + _GLIBC):
        return False
    absent = [name.lower() for name in context.out_of_sight(package)]
    if is_cuda_library(fault.name):
        return any(name.startswith(("nvidia", "cuda", "torch", "tensorrt")) for name in absent)
    return any(may_ship(name, fault.name, package.name) or _looks_in(name, fault, package) for name in absent)


def _looks_in(dependency: str, fault: MissingLibrary, package: Package) -> bool:
    """Whether the file's own search path leads out of its package, into a folder that may be the dependency's."""
    folders = (look.folder.lower() for look in fault.looked if look.source in ("RPATH", "RUNPATH"))
    places = [folder.rpartition("../")[2] for folder in folders if "../" in folder]
    own = tuple(re.split(r"[-_.]", name.lower())[0] for name in (package.name, *package.modules))
    if lookup_library(fault.name) is None and not all(place.startswith(own) for place in places):
        return True
    return any(place.startswith(re.split(r"[-_.]", dependency)[0]) for place in places)


def missing_cause(fault: MissingLibrary, context: RuleContext) -> Cause:
    """The cause that a missing library's name and near misses point to."""
    name, on_musl = fault.name.rpartition("/")[2], context.machine.system.libc == "musl"
    if fault.linking:
        return causes.LIBRARY_MISSING
    if name.startswith(_GLIBC if on_musl else _MUSL) or (name == "libc.so" and not on_musl):
        return causes.LIBC_MUSL_MISMATCH
    if name.lower().startswith("api-ms-win-core"):
        return causes.OS_TOO_OLD
    if context.from_log and is_driver_library(name.lower()):
        return causes.DRIVER_UNAVAILABLE
    if is_cuda_library(name) and not _is_only_off_the_path(fault, context):
        return causes.CUDA_LIBRARY_MISMATCH
    if re.fullmatch(r"python\d+t?\.dll", name.lower()) and not context.from_log:
        return causes.PYTHON_ABI_MISMATCH  # The interpreter's own is always loaded.
    if context.python and (tag := _PYTHON.match(name)) and (int(tag[1]), int(tag[2])) != context.python:
        return causes.PYTHON_ABI_MISMATCH
    if fault.elsewhere or (context.python and name.startswith("libpython")):
        return causes.LIBRARY_MISSING
    if fault.foreign:
        return causes.CPU_ARCH_MISMATCH
    # A copy that another wheel bundles under a name of its own is not a version that this one could have used.
    has_other_version = any(".libs/" not in ref.path for ref in fault.relatives)
    return causes.LIBRARY_VERSION_MISMATCH if has_other_version else causes.LIBRARY_MISSING


def _is_only_off_the_path(fault: MissingLibrary, context: RuleContext) -> bool:
    """Whether a CUDA library is in the package that needs it, or is of no other release than the log shows."""
    if context.from_log and toolkit_part(fault.name):
        wanted = numbers(needed_release([fault.name]) or "")
        return wanted == context.cuda[: len(wanted)]
    return any(ref.package and ref.package == fault.file.package for ref in fault.elsewhere)


def _finding(cause: Cause | None, group: Sequence[tuple[MissingLibrary, Use]], context: RuleContext) -> Finding:
    """Without a cause, the libraries are left to dependencies."""
    faults = [fault for fault, _ in group]
    fault, use = group[0]
    facts = [] if context.from_log else missing_facts(faults)
    holders = [framework_without_cuda(faults, use), *(ref.package for each in faults for ref in each.relatives)]
    subjects = Subjects(
        libraries=tuple(each.name.rpartition("/")[2] for each in faults if each.name),
        packages=tuple(dict.fromkeys(package.name for package in holders if package)),
        built_for=("another C library",) if cause == causes.LIBC_MUSL_MISMATCH else (),
    )
    if cause is None:
        return finding(
            causes.LIBRARY_MISSING,
            use,
            f"{owner(use.file)} needs {_names(faults)}, which the packages that it depends on should supply.",
            facts,
            [advice.NAME_AN_ENVIRONMENT],
            severity="note",
            confidence="possible",
            subjects=subjects,
        )
    symptom = _SYMPTOMS.get(context.machine.system.os, "{}: cannot open shared object file").format(fault.name)
    return load_failure(
        _explain(cause, faults, use, context),
        use,
        facts[:_MAX_EXPLAINED],
        verb="will not link" if fault.linking else "will not load",
        symptom=error_or_own_message(symptom),
        details=[*facts[_MAX_EXPLAINED:], *looked_in(fault)],
        subjects=subjects,
    )


def _names(faults: Sequence[MissingLibrary]) -> str:
    return listing((fault.name for fault in faults if fault.name), limit=2) or "a shared library"


def described_names(faults: Sequence[MissingLibrary]) -> str:
    """The libraries' names. A lone one is followed by what it is, if that says more than its name."""
    names, known = _names(faults), lookup_library(faults[0].name) if len(faults) == 1 else None
    return f"{names} ({known.what})" if known and not names.startswith(known.what) else names


def asker_name(fault: MissingLibrary) -> str:
    """The file that needs a library. Python files keep their folders, as `__init__.py` alone says nothing."""
    return fault.file.name if fault.file.base.endswith(".py") else fault.file.base


def _explain(cause: Cause, faults: Sequence[MissingLibrary], use: Use, context: RuleContext) -> Explanation:
    fault, names = faults[0], _names(faults)
    match cause:
        case causes.LIBC_MUSL_MISMATCH:
            return other_libc(use, context, on_musl=context.machine.system.libc == "musl")
        case causes.OS_TOO_OLD:
            return old_system(use, context)
        case causes.PYTHON_ABI_MISMATCH:
            return other_python(use, context, sign=f"links {names}")
        case causes.CUDA_LIBRARY_MISMATCH:
            return explain_cuda(faults, use, context)
        case causes.DRIVER_UNAVAILABLE:
            return explain_missing_driver_library([each.name for each in faults], Use.unknown(context.suspect))
        case causes.LIBRARY_VERSION_MISMATCH:
            fixes = advice.other_version_fixes(fault.name, use.package, fault.relatives[0])
            return Explanation(cause, _other_version(fault, names), fixes)
    if context.from_log and (toolkit := [each for each in faults if toolkit_part(each.name)]):
        fixes = toolkit_fixes(toolkit, use, context)
    else:
        fixes = advice.missing_library_fixes(faults, use.package or context.suspect, context)
    if cause == causes.CPU_ARCH_MISMATCH:
        built = platform_name(fault.foreign[0][1])
        return Explanation(cause, f"it needs {fault.name}, and the only copy is for {built}", fixes)
    names = described_names(faults)
    if fault.elsewhere or context.from_log:
        state = f"the {'linker' if fault.linking else 'loader'} cannot find"
    else:
        state = "is not installed" if len(faults) == 1 else "are not installed"
    return Explanation(cause, f"it needs {names}, which {state}", fixes)


def _other_version(fault: MissingLibrary, names: str) -> str:
    present = fault.relatives[0]
    stem, _, wanted = fault.name.partition(".so.")
    has = present.base.partition(f"{stem}.so.")[2]
    # A library's number need not be its package's version: libffi 3.4 has libffi.so.8.
    if wanted and has and present.package and f"{present.package.version}.".startswith(f"{has}."):
        return f"it is built for {present.package.name} {wanted} ({fault.name}), but {owner(present)} is installed"
    return f"it is built for {names}, but {owner(present) if present.package else 'this system'} has {present.base}"


def missing_facts(faults: Sequence[MissingLibrary]) -> list[str]:
    """Sentences on which file needs each library, and on the copies that will not do."""
    nowhere: dict[str, list[str]] = {}
    for fault in faults:
        if not fault.has_near_miss:
            nowhere.setdefault(asker_name(fault), []).append(fault.name)
    return [
        *(_near_miss(fault) for fault in faults if fault.has_near_miss),
        *(f"{file} needs {listing(names, limit=12)}, which cannot be found." for file, names in nowhere.items()),
    ]


def _near_miss(fault: MissingLibrary) -> str:
    needs = f"{asker_name(fault)} needs {fault.name}"
    if fault.elsewhere:
        return f"{needs}. It is at {fault.elsewhere[0].path}, where the loader does not look."
    if fault.foreign:
        return f"{needs}. {fault.foreign[0][0].path} cannot be used: it is for {platform_name(fault.foreign[0][1])}."
    return f"{needs}. There is only {listing((ref.name for ref in fault.relatives), limit=2)}."


def looked_in(fault: MissingLibrary) -> list[str]:
    """A line for each place where the loader looked."""

    def line(look: Look) -> str:
        if look.source == "profile":
            return "the libraries that the machine is known to have"
        return f"{look.folder} ({look.source}{f' of {look.owner}' if look.owner else ''})"

    return [f"Looked for {fault.name} in {line(look)}" for look in dict.fromkeys(fault.looked)]
