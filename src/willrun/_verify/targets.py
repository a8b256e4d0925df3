"""Really imports the packages of one target."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._crash.confinement import Keepers
from willrun._machine.cpu.probe import probe_cpu
from willrun._model.causes import DEPENDENCY_MISSING
from willrun._model.errors import WillrunError
from willrun._model.findings import Fix, Report
from willrun._model.machine import Cpu, runs_on
from willrun._model.options import Options
from willrun._model.steps import Install, Installer, Remove
from willrun._rules.installing import installer_for
from willrun._rules.judging import affected_by
from willrun._target.base import Target
from willrun._target.opening import Progress
from willrun._target.system import is_below
from willrun._tree import HostTree
from willrun._tree.writing import scratch_folder
from willrun._verify.host import VerificationHost
from willrun._verify.predictions import Predictor
from willrun._verify.revision import settle
from willrun._verify.schedule import import_groups, import_in_one_program
from willrun._verify.trials import import_in_turn
from willrun._verify.values import Trial, Verification

_PIECE = 1 << 20
_MAX_FAILURES_IN_A_ROW = 4


def verify_target(
    options: Options,
    cpu: Cpu | None,
    host: VerificationHost,
    timeout: float,
    progress: Progress,
    analysis: Analysis,
    survey: Survey,
    report: Report,
    *,
    bytecode: str | None = None,
    brief: bool = False,
) -> Verification:
    """Import what the target offers, or what the user named, and revise its report by what happens.

    If `brief`, the submodules of mere dependencies are left out, and so is the rest of a package that keeps failing.
    """
    target, python = analysis.target, _python(analysis.target)
    # A script is not run. What it imports is.
    imports = (*options.imports, *(name for trace in survey.traces for name in trace.direct))
    predictor = Predictor(analysis, survey, imports)
    predictions = [(finding, predictor.predict(finding)) for finding in report.findings]
    given_up: set[str] = set()
    with _import_folders(target) as folders, Keepers() as keepers:
        variables = target.imports.variables
        importer = partial(import_in_turn, python, cpu, variables, timeout, folders, bytecode=bytecode, keepers=keepers)
        if survey.is_of_named_imports:
            trials = import_in_one_program(imports, importer, progress)
        elif brief:
            groups = predictor.top_imports(report)
            trials = import_groups(groups, (), importer, progress, max_failures=_MAX_FAILURES_IN_A_ROW)
            given_up = {module for group in groups for module in group} - {trial.module for trial in trials}
        else:
            suspects = predictor.suspects(predictions)
            trials = import_groups(predictor.public_imports(suspects), suspects, importer, progress)
        if target.files_are_packed:
            trials = [_in_wheel(trial, folders[0], target) for trial in trials]
    trials = [_with_installer(trial, installer_for(analysis.context)) for trial in trials]
    imported = [trial.module for trial in trials if trial.result == "imported"]
    failures = predictor.failures(trials, given_up)
    findings, unclear = settle(predictions, trials, failures, host, python)
    answered = {name for name, askers in predictor.source_doubts().items() if askers <= set(imported)}
    failed = {failure.trial.module for failure in failures if failure.essential} - unclear.keys()
    broken = {owner.name for module, owner in predictor.owners.items() if module in failed}
    blamed = {f.package for f in findings if f.severity == "error" or f.cause == DEPENDENCY_MISSING}
    revised = replace(
        report,
        findings=tuple(findings),
        skipped=(*(item for item in report.skipped if item.file not in answered), *unclear.values()),
        affected=tuple(sorted({*affected_by(survey, findings), *(broken - blamed)})),
        imported=tuple(imported),
    )
    return Verification(revised, trials, failures, predictor.owners)


def _with_installer(trial: Trial, installer: Installer) -> Trial:
    """Aim the advice at this environment. It was made from the output alone, for whichever Python is active."""

    def aimed(fix: Fix) -> Fix:
        steps = (replace(s, installer=installer) if isinstance(s, Install | Remove) else s for s in fix.steps)
        return replace(fix, steps=tuple(steps))

    findings = (replace(found, fixes=tuple(map(aimed, found.fixes))) for found in trial.findings)
    return replace(trial, findings=tuple(findings))


def _python(target: Target) -> str:
    """The interpreter to run, or an error that says why there is none."""
    interpreter = target.imports.interpreter
    if reason := target.why_not_importable():
        raise WillrunError(f"{target.label}: {reason}")
    assert interpreter.executable is not None
    host = HostTree()
    for path in (interpreter.executable, *filter(None, [target.named_folder])):
        if target.tree.stat(path) != host.stat(path):
            raise WillrunError(f"{path}: --verify cannot run what is inside --root; run willrun in that system instead")
    arch = probe_cpu().arch
    if interpreter.cpu_arch and arch and not runs_on(interpreter.cpu_arch, arch):
        raise WillrunError(f"{interpreter.executable}: --verify cannot run a Python for {interpreter.arch} on {arch}")
    entry = interpreter.entry or interpreter.executable
    # A wrapper would start the real one with exec, which leaves the emulator.
    return interpreter.executable if host.head(entry, 2) == b"#!" else entry


@contextmanager
def _import_folders(target: Target) -> Iterator[list[str]]:
    """What to put before the interpreter's own path. A wheel is unpacked as an installer would lay it out."""
    if not target.files_are_packed:
        locations = {package.location for package in target.packages}
        own = [folder for folder in target.imports.folders if folder in locations or is_below(folder, target.label)]
        yield own if target.named_folder else []
        return
    wheel = target.packages[0].location
    with scratch_folder() as scratch:
        try:
            for path in target.tree.walk(wheel):
                copy = os.path.join(scratch, os.path.relpath(path, wheel))
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                with target.tree.open(path) as blob, open(copy, "wb") as file:
                    file.writelines(blob.read(at, _PIECE) for at in range(0, blob.size, _PIECE))
                os.chmod(copy, 0o700)
        except OSError as error:
            raise WillrunError(f"cannot unpack {target.label} in {scratch}: {error.strerror}") from error
        yield [os.path.realpath(scratch)]


def _in_wheel(trial: Trial, scratch: str, target: Target) -> Trial:
    """Name files as they are in the wheel, since the unpacked copy will be gone."""

    def moved(text: str) -> str:
        return text.replace(scratch, target.tree.resolve(target.packages[0].location))

    findings = tuple(
        replace(f, summary=moved(f.summary), evidence=replace(f.evidence, facts=tuple(map(moved, f.evidence.facts))))
        for f in trial.findings
    )
    return replace(trial, detail=moved(trial.detail), loaded=frozenset(map(moved, trial.loaded)), findings=findings)
