"""What real imports do to findings. An import settles only what it tested."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from willrun._model.environment import Package
from willrun._model.findings import Finding, Skipped
from willrun._model.trials import Claim, Trial

CPU_CAUSES = frozenset({"cpu-isa-missing", "cpu-arch-mismatch"})
LIBC_CAUSES = frozenset({"glibc-too-old", "libc-musl-mismatch", "exec-stack-refused"})
SYSTEM_CAUSES = LIBC_CAUSES | {
    "library-missing",
    "library-version-mismatch",
    "libstdcxx-too-old",
    "cxx-abi-mismatch",
    "openmp-duplicate",
}
IMPORT_CAUSES = CPU_CAUSES | SYSTEM_CAUSES | {"numpy-abi-mismatch", "python-abi-mismatch", "file-damaged"}
"""Those that an import can show. The rest concern GPUs, drivers and toolkits."""
_ALSO_LATER = frozenset({"openmp-duplicate", "file-damaged"})
"""A second runtime aborts at its first parallel region, and changed bytes matter when they are reached."""
_NEVER_MAPPED = LIBC_CAUSES | {"library-missing", "libstdcxx-too-old", "cpu-isa-missing"}
"""A file that is in memory after the import cannot have these as it loads. A symbol, though, may be bound lazily."""
_ABSENT = re.compile(r"(?:No module named|cannot import name) '?(?:\w+\.)*(\w+)")
_LIBRARY = re.compile(r"[\w.+-]+\.so(?:\.\d+)*")


@dataclass(frozen=True, kw_only=True)
class VerificationHost:
    """Where the imports ran."""

    where: str
    """As a sentence says it: "here", "under qemu as Westmere"."""
    unreal: frozenset[str] = frozenset()
    """Causes that depend on a part of the machine that was only named."""
    real_gpus: bool = True

    def shows(self, finding: Finding) -> bool:
        return finding.cause not in self.unreal if finding.cause in IMPORT_CAUSES else self.real_gpus


def settle(
    claims: Sequence[tuple[Finding, Claim]],
    trials: Sequence[Trial],
    owners: Mapping[str, Package],
    host: VerificationHost,
) -> tuple[list[Finding], list[Skipped]]:
    """The findings that stand, and the imports that told nothing.

    `owners` gives for a module the package to blame where a failure names none.
    """
    findings = [finding for finding, _ in claims]
    confirmed: set[int] = set()
    added: dict[object, Finding] = {}
    unclear = []
    for trial in (trial for trial in trials if trial.result != "imported"):
        seen = next(filter(host.shows, trial.findings), None)
        index = _match(claims, trial, seen, host)
        if index is not None:
            if index not in confirmed:
                findings[index] = _confirmed(findings[index], trial, seen, host)
            confirmed.add(index)
        elif seen is not None:
            if seen.package is None and (owner := owners.get(trial.module)):
                seen = replace(seen, package=owner.name, version=owner.version)
            evidence = (_witness(trial, host), *seen.evidence)
            added.setdefault((seen.cause, seen.package), replace(seen, evidence=evidence))
        else:
            unclear.append(Skipped(file=f"import {trial.module}", reason=_doubt(trial, host), blocking=True))
    by_module = {trial.module: trial for trial in trials}
    standing = [
        finding if index in confirmed else _after_success(finding, claims[index][1], by_module, host)
        for index, finding in enumerate(findings)
    ]
    return [*added.values(), *(finding for finding in standing if finding)], unclear


def _match(
    claims: Sequence[tuple[Finding, Claim]], trial: Trial, seen: Finding | None, host: VerificationHost
) -> int | None:
    """The finding that predicted this failure."""
    named = set(_LIBRARY.findall(trial.detail)) if trial.result == "failed" else set()
    scores = {}
    for index, (finding, claim) in enumerate(claims):
        if not host.shows(finding):
            continue
        expected = trial.module in (*claim.modules, *claim.dependents)
        same = seen is not None and seen.cause == finding.cause
        if seen is not None and seen.cause == "cpu-isa-missing" and seen.file and trial.result == "crashed":
            fits = same and (seen.file in (finding.file, claim.path) or (seen.package or "") == finding.package)
        elif finding.cause == "cpu-isa-missing":
            fits = same and expected
        elif finding.cause == "file-damaged" and claim.path in trial.loaded:
            fits = True
        elif finding.cause == "python-abi-mismatch" and (absent := _ABSENT.search(trial.detail)):
            # Python does not see a module whose suffix is another version's.
            fits = expected and (finding.file or "").rpartition("/")[2].startswith(f"{absent[1]}.")
        else:
            # The loader's words fit several causes, and the files tell which.
            mentioned = named & set(
                _LIBRARY.findall(" ".join((finding.summary, finding.file or "", *finding.evidence)))
            )
            fits = expected and bool((same and (mentioned or not named)) or (mentioned and claim.fatal))
        if fits:
            scores[index] = (same, finding.severity == "error")
    return max(scores, key=scores.__getitem__, default=None)


def _witness(trial: Trial, host: VerificationHost) -> str:
    ending = "crashed." if trial.result == "crashed" else f"failed: {trial.detail}"
    return f"Verified: `import {trial.module}` was run {host.where}, and {ending}"


def _confirmed(finding: Finding, trial: Trial, seen: Finding | None, host: VerificationHost) -> Finding:
    witness = _witness(trial, host)
    if seen is not None and finding.severity != "error":  # Its words expected the import to survive.
        finding = replace(finding, summary=seen.summary, file=seen.file or finding.file, evidence=())
    ref = seen.evidence if seen and trial.result == "crashed" else ()
    return replace(finding, severity="error", confidence="certain", evidence=(witness, *ref, *finding.evidence))


def _doubt(trial: Trial, host: VerificationHost) -> str:
    if trial.result == "timed out":
        return f"{trial.detail} {host.where}; a longer --timeout may settle it"
    if trial.findings:
        return f"it failed {host.where} over a part of this machine that is not the one named: {trial.detail}"
    return f"it {trial.result} {host.where}, and nothing shows a compatibility problem: {trial.detail}"


def _after_success(
    finding: Finding, claim: Claim, trials: Mapping[str, Trial], host: VerificationHost
) -> Finding | None:
    tried = [trials[module] for module in claim.modules if module in trials]
    if not tried or any(trial.result != "imported" for trial in tried):
        return finding
    if finding.cause not in IMPORT_CAUSES or not host.shows(finding):
        return finding
    mapped = any(claim.path in trial.loaded for trial in tried)
    at_import = claim.at_import and finding.cause not in _ALSO_LATER
    if at_import and (claim.fatal or (mapped and finding.cause in _NEVER_MAPPED)):
        return None
    rest = "the fault shows only when the code is used" if mapped else "it does not load this file"
    works = f"`import {tried[0].module}` works {host.where}" + (f": {rest}." if claim.path and tried[0].loaded else ".")
    return replace(finding, evidence=(*finding.evidence, works))
