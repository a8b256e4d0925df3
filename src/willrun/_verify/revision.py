"""What real imports do to findings. An import settles only what it tested."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from willrun._logs.tracebacks import absent_modules, named_libraries
from willrun._model import causes
from willrun._model.environment import Package
from willrun._model.findings import Evidence, Finding, Skipped
from willrun._rules.matching import is_module
from willrun._verify.host import VerificationHost
from willrun._verify.values import Prediction, Trial


def settle(
    predictions: Sequence[tuple[Finding, Prediction]],
    trials: Sequence[Trial],
    owners: Mapping[str, Package],
    host: VerificationHost,
) -> tuple[list[Finding], list[Skipped]]:
    """The findings that stand, and the imports that told nothing.

    `owners` gives for a module the package to blame where a failure names none.
    """
    findings = [finding for finding, _ in predictions]
    confirmed: set[int] = set()
    added: dict[object, Finding] = {}
    unclear = []
    for trial in (trial for trial in trials if trial.result != "imported"):
        seen = next(filter(host.shows, trial.findings), None)
        index = _match(predictions, trial, seen, host)
        if index is not None:
            if index not in confirmed:
                findings[index] = _confirmed(findings[index], trial, seen, host)
            confirmed.add(index)
        elif seen is not None:
            if seen.package is None and (owner := owners.get(trial.module)):
                seen = replace(seen, package=owner.name, version=owner.version)
            added.setdefault((seen.cause, seen.package), seen.with_facts(_witness(trial, host), first=True))
        else:
            unclear.append(Skipped(file=f"import {trial.module}", reason=_doubt(trial, host), blocking=True))
    by_module = {trial.module: trial for trial in trials}
    standing = [
        finding if index in confirmed else _after_success(finding, predictions[index][1], by_module, host)
        for index, finding in enumerate(findings)
    ]
    return [*added.values(), *(finding for finding in standing if finding)], unclear


def _match(
    predictions: Sequence[tuple[Finding, Prediction]], trial: Trial, seen: Finding | None, host: VerificationHost
) -> int | None:
    """The position of the finding that predicted this failure."""
    scores = {
        index: (seen is not None and seen.cause == finding.cause, finding.severity == "error")
        for index, (finding, prediction) in enumerate(predictions)
        if host.shows(finding) and _came_true(finding, prediction, trial, seen)
    }
    return max(scores, key=scores.__getitem__, default=None)


def _came_true(finding: Finding, prediction: Prediction, trial: Trial, seen: Finding | None) -> bool:
    expected = trial.module in (*prediction.modules, *prediction.dependents)
    same_cause = seen is not None and seen.cause == finding.cause
    if seen is not None and seen.source == "crash" and seen.file:
        return same_cause and (seen.file in (finding.file, prediction.path) or (seen.package or "") == finding.package)
    if finding.cause == causes.CPU_ISA_MISSING:
        return same_cause and expected
    if finding.cause == causes.FILE_DAMAGED and prediction.path in trial.loaded:
        return True
    if finding.cause == causes.PYTHON_ABI_MISMATCH and (absent := absent_modules(trial.exception)):
        return expected and is_module(finding, absent)
    # The loader's words fit several causes, and the files tell which.
    named = named_libraries(trial.exception)
    if named & finding.file_names:
        return expected and (same_cause or prediction.fatal)
    return expected and same_cause and not named


def _witness(trial: Trial, host: VerificationHost) -> str:
    ending = "crashed." if trial.result == "crashed" else f"failed: {trial.detail}"
    return f"Verified: `import {trial.module}` was run {host.where}, and {ending}"


def _confirmed(finding: Finding, trial: Trial, seen: Finding | None, host: VerificationHost) -> Finding:
    if seen is not None and finding.severity != "error":  # Its words expected the import to survive.
        finding = replace(finding, summary=seen.summary, file=seen.file or finding.file, evidence=Evidence())
    crash_site = seen.evidence.facts if seen and trial.result == "crashed" else ()
    finding = finding.with_facts(_witness(trial, host), *crash_site, first=True)
    return replace(finding, severity="error", confidence="certain")


def _doubt(trial: Trial, host: VerificationHost) -> str:
    if trial.result == "timed out":
        return f"{trial.detail} {host.where}; a longer --timeout may settle it"
    if trial.findings:
        return f"it failed {host.where} over a part of this machine that is not the one named: {trial.detail}"
    return f"it {trial.result} {host.where}, and nothing shows a compatibility problem: {trial.detail}"


def _after_success(
    finding: Finding, prediction: Prediction, trials: Mapping[str, Trial], host: VerificationHost
) -> Finding | None:
    tried = [trials[module] for module in prediction.modules if module in trials]
    if not tried or any(trial.result != "imported" for trial in tried):
        return finding
    if not (finding.stops_import and host.shows(finding)):
        return finding
    mapped = any(prediction.path in trial.loaded for trial in tried)
    # A file that is in memory may still lack a symbol that is bound lazily.
    if prediction.at_import and (prediction.fatal or (mapped and finding.cause.when is not causes.When.IMPORT)):
        return None
    rest = "the fault shows only when the code is used" if mapped else "it does not load this file"
    works = f"`import {tried[0].module}` works {host.where}" + (
        f": {rest}." if prediction.path and tried[0].loaded else "."
    )
    return finding.with_facts(works)
