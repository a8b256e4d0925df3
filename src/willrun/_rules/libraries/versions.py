"""A library that is found, but is older than the one that a file was built against."""

from collections.abc import Sequence

from willrun._knowledge.toolchains import gcc_of, glibc_release, is_cxx_runtime_version
from willrun._model import causes
from willrun._model.causes import Cause
from willrun._model.faults import MissingVersions
from willrun._model.findings import Finding, Fix, Subjects
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._rules.libraries import advice
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.wording import Explanation, finding, found_at, load_failure

_Need = tuple[str, MissingVersions, Use]
"""One symbol version, with the fault that it is part of."""


def judge_versions(faults: Sequence[tuple[MissingVersions, Use]], context: RuleContext) -> list[Finding]:
    """One finding for each cause among the symbol versions that one package misses."""
    groups: dict[Cause, list[_Need]] = {}
    for fault, use in faults:
        for version in fault.versions:
            groups.setdefault(version_cause(version, fault.provider.name), []).append((version, fault, use))
    return [_finding(cause, needs, context) for cause, needs in groups.items()]


def judge_dll_start() -> Finding:
    """A DLL whose start-up code crashes, where nothing points to the CPU."""
    summary = "A DLL crashed while it started. An old Visual C++ runtime, or a CPU without AVX, can cause that."
    fixes = [advice.NEWER_VISUAL_RUNTIME]
    return finding(causes.LIBRARY_VERSION_MISMATCH, Use.unknown(), summary, fixes=fixes, confidence="possible")


def version_cause(version: str, library: str) -> Cause:
    """The cause that a missing symbol version points to."""
    if glibc_release(version):
        return causes.GLIBC_TOO_OLD
    if is_cxx_runtime_version(version):
        return causes.LIBSTDCXX_TOO_OLD
    is_cuda = is_cuda_library(library) or is_cuda_library(version)  # NVIDIA names versions after its libraries.
    return causes.CUDA_LIBRARY_MISMATCH if is_cuda else causes.LIBRARY_VERSION_MISMATCH


def _height(need: _Need) -> tuple[bool, tuple[int, ...]]:
    version = need[0]
    return version.startswith("GLIBC"), glibc_release(version) or numbers(version)


def _finding(cause: Cause, needs: Sequence[_Need], context: RuleContext) -> Finding:
    """The loader names the first version that it misses. The highest is the one that matters."""
    version, fault, use = max(needs, key=_height)
    provider, library = fault.provider, fault.provider.name or "a library"
    family = version.rstrip("0123456789.")
    newest = max((name for name in provider.versions if name.rstrip("0123456789.") == family), key=numbers, default="")
    facts = [] if context.from_log else [f"{fault.file.base} needs {version} from {library}."]
    if provider.ref is not None:
        has = f"up to {newest}" if newest else "no such version"
        facts.append(f"The loader takes {found_at(provider)}, which has {has}.")
    fixes = []
    if fault.hidden is not None:
        facts.append(f"That copy hides {found_at(fault.hidden)}, which is new enough.")
        fixes = advice.hidden_copy_fixes(provider, fault.hidden, context)
    if cause == causes.GLIBC_TOO_OLD:
        reason, more_fixes = _old_glibc(version, newest if fault.hidden else "", use, context)
    elif cause == causes.LIBSTDCXX_TOO_OLD:
        reason = _old_cxx_runtime(provider.name or "C++ runtime", version, newest)
        more_fixes = advice.libstdcxx_fixes(provider.ref, gcc_of(version), use.package, context)
    else:
        reason = f"it needs another version of {library} ({version}) than the one that loads"
        more_fixes = advice.other_version_fixes(provider.name or "library", use.package, provider.ref)
    libraries = dict.fromkeys(each.provider.name.rpartition("/")[2] for _, each, _ in needs if each.provider.name)
    holders = (provider.ref.package.name,) if provider.ref and provider.ref.package else ()
    return load_failure(
        Explanation(cause, reason, fixes + more_fixes),
        use,
        facts,
        symptom=f'"version `{fault.versions[0]}\' not found"',
        subjects=Subjects(libraries=tuple(libraries), packages=holders, built_for=(version,)),
    )


def _old_glibc(version: str, hiding: str, use: Use, context: RuleContext) -> tuple[str, list[Fix]]:
    """`hiding` is the newest version in a copy that hides a better one."""
    needed = dotted(glibc_release(version))
    has = dotted(numbers(hiding)) or context.machine.system.libc_version
    if context.from_log and numbers(has or "") >= numbers(needed):
        fix = Fix("Run it outside the snap, container or library path that brings the old glibc.")
        return f"it needs glibc {needed}. The system has {has}, so an older copy was loaded instead", [fix]
    reason = f"it needs glibc {needed}, and this system has {has or 'an older one'}"
    return reason, advice.glibc_fixes(use.package, needed, context)


def _old_cxx_runtime(library: str, version: str, newest: str) -> str:
    if (gcc := gcc_of(version)) is None:
        return f"it needs a newer {library} ({version}) than the one that loads"
    has = f"from GCC {gcc_of(newest)}" if gcc_of(newest) else "older"
    return f"it needs a {library} from GCC {gcc} or later ({version}), and the one that loads is {has}"
