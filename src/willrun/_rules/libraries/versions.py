"""A library that is found, but is older than the one that a file was built against."""

from collections.abc import Sequence

from willrun._knowledge.toolchains import gcc_of, glibc_release, is_cxx_runtime_version
from willrun._model.faults import MissingVersions
from willrun._model.findings import Finding
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._rules.libraries.advice import glibc_fixes, hidden_copy_fixes, libstdcxx_fixes, other_version_fixes
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.wording import finding, found_at, outcome, why_loaded


def judge_versions(faults: Sequence[tuple[MissingVersions, Use]], context: RuleContext) -> list[Finding]:
    """The loader names the first version that it misses. The highest is the one that matters."""
    highest: dict[str, tuple[tuple[bool, tuple[int, ...]], str, MissingVersions, Use]] = {}
    for fault, use in faults:
        for version in fault.versions:
            cause = version_cause(version, fault.provider.name)
            rank = (version.startswith("GLIBC"), glibc_release(version) or numbers(version))
            if cause not in highest or rank > highest[cause][0]:
                highest[cause] = (rank, version, fault, use)
    return [_finding(cause, version, fault, use, context) for cause, (_, version, fault, use) in highest.items()]


def version_cause(version: str, library: str) -> str:
    if glibc_release(version):
        return "glibc-too-old"
    if is_cxx_runtime_version(version):
        return "libstdcxx-too-old"
    is_cuda = is_cuda_library(library) or is_cuda_library(version)  # NVIDIA names versions after its libraries.
    return "cuda-library-mismatch" if is_cuda else "library-version-mismatch"


def _finding(cause: str, version: str, fault: MissingVersions, use: Use, context: RuleContext) -> Finding:
    provider, family = fault.provider, version.rstrip("0123456789.")
    newest = max(
        (name for name in provider.versions if name.rstrip("0123456789.") == family), key=numbers, default=None
    )
    evidence = [f"{fault.file.base} needs {version} from {provider.name}."]
    if provider.ref is not None:
        evidence.append(
            f"The loader takes {found_at(provider)}, which has {f'up to {newest}' if newest else 'no such version'}."
        )
    if fault.hidden is not None:
        evidence.append(f"That copy hides {found_at(fault.hidden)}, which is new enough.")
    fixes = hidden_copy_fixes(provider, fault.hidden, context) if fault.hidden else []
    if cause == "glibc-too-old":
        needed = dotted(glibc_release(version))
        has = dotted(numbers(newest)) if fault.hidden and newest else context.machine.system.libc_version
        summary = f"it needs glibc {needed}, and this system has {has or 'an older one'}"
        fixes += glibc_fixes(use.package, needed, context)
    elif cause == "libstdcxx-too-old":
        gcc, has = gcc_of(version), gcc_of(newest) if newest else None
        summary = (
            f"it needs {provider.name} from GCC {gcc} or later ({version}), and the one that loads is "
            f"{f'from GCC {has}' if has else 'older'}"
            if gcc
            else f"it needs a newer {provider.name} ({version}) than the one that loads"
        )
        fixes += libstdcxx_fixes(provider, gcc, use.package, context)
    else:
        summary = f"it needs another version of {provider.name} ({version}) than the one that loads"
        fixes += other_version_fixes(provider.name, use.package, provider.ref, context)
    symptom = f'You would see "version `{fault.versions[0]}\' not found".'
    return finding(cause, use, f"{outcome(use)}: {summary}.", [*evidence, *why_loaded(use), symptom], fixes)
