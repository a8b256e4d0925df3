"""Reads the driver's errors from a log. CUDA's messages say little here, so the versions decide where they can."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._knowledge.cuda.ranges import cards
from willrun._logs.parsed import ParsedLog, Readers, first_value
from willrun._logs.symptoms import Symptom
from willrun._model.findings import Finding
from willrun._model.gpu import Driver
from willrun._model.steps import Run
from willrun._model.usage import Use
from willrun._model.versions import cuda_number, dotted, numbers
from willrun._rules.driver.advice import DriverFault, mismatch_fixes
from willrun._rules.driver.amd import judge_amd_driver
from willrun._rules.driver.rule import (
    OldDriver,
    judge_absent_gpu,
    judge_broken_driver,
    judge_driver,
    judge_old_driver,
    too_old_for,
)
from willrun._rules.gpu.use_log import absent_build, older_than_card, with_build_advice
from willrun._rules.installing import CHECK_GPU_USE, ask_fix
from willrun._rules.runtime.rule import judge_out_of_memory

_WHICH_DRIVER = ask_fix("the driver's state and version", Run(("willrun", "machine")))
_ANSWERED_NO = re.compile(r"\)\n+(?:out\[\d+\]: )?(?:false|\[\])$", re.MULTILINE)
"""A call that was typed at a prompt, and whose result shows no GPU."""
_FAULTS: dict[str, DriverFault] = {
    "needs-open-module": "needs-open",
    "needs-proprietary-module": "needs-proprietary",
    "driver-stub": "stub",
    "container-without-gpu": "not-passed",
    "fabric-down": "no-fabric",
    "driver-down": "not-loaded",
    "no-device": "no-device",
    "cuda-unknown": "unknown-error",
}
"""The fault that each kind of symptom shows, the most telling first."""


def _reported_cuda(symptoms: Sequence[Symptom]) -> str | None:
    """The CUDA version at which the driver stops, if the error says."""
    number = first_value(symptoms, "reported")
    return cuda_number(int(number)) if number else None


def _by_versions(symptoms: Sequence[Symptom], log: ParsedLog) -> Finding | None:
    """A finding if the versions in the text show the driver to be too old."""
    driver, runtime = log.machine.driver, numbers(first_value(symptoms, "cuda")) or log.runtime
    if reported := _reported_cuda(symptoms):
        driver = replace(driver or Driver(), cuda=reported)
    if not too_old_for(runtime, driver):
        return None
    name = log.suspect.name if log.suspect and log.suspect.cuda else None
    fault = OldDriver(use=Use.unknown(), runtime=runtime, replaceable=name)
    found = judge_old_driver(fault, replace(log.machine, driver=driver))
    return log.cite(found, symptoms, used=("driver", "cuda", "gpu", name))


def _too_old(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    if found := _by_versions(symptoms, log):
        yield found
        return
    driver, is_stated = log.machine.driver or Driver(), any(s.kind != "driver-insufficient" for s in symptoms)
    if not is_stated and (log.machine.gpus == () or driver.state not in ("working", "mismatch")):
        yield from _unavailable(symptoms, log)
        return
    # No version in the text bears the error out, so only the error's own word on the driver counts.
    machine = replace(log.machine, driver=Driver(numbering=driver.numbering, cuda=_reported_cuda(symptoms) or None))
    found = judge_old_driver(OldDriver(use=Use.unknown(), replaceable="the program"), machine)
    if not is_stated:
        found = found.with_facts("CUDA says the same when there is no driver, as in a container without --gpus.")
        if driver.version and log.runtime:
            fact = f"Driver {driver.version} would do for CUDA {dotted(log.runtime)}: one of them is not in use."
            found = found.with_facts(fact)
    yield log.cite(found, symptoms, _WHICH_DRIVER, confidence="certain" if is_stated else "likely")


def _mismatch(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    """A message hardly tells a forward-compatibility copy from an upgrade, so the fixes for both are given."""
    compat = any(symptom.kind == "driver-compat" for symptom in symptoms)
    driver = Driver(
        version=first_value(symptoms, "user"), kernel_version=first_value(symptoms, "kernel"), compat=compat
    )
    found = judge_broken_driver("mismatch", driver, log.machine)
    found = found.with_facts("A container image may bring a libcuda of its own, in a `compat` folder.")
    yield log.cite(found, symptoms, *mismatch_fixes(compat=not compat))


def _unavailable(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    kinds = {symptom.kind for symptom in symptoms}
    if kinds == {"no-device"} and _is_about_amd(log):
        yield from _no_amd_device(symptoms, log)
        return
    fault: DriverFault = next((fault for kind, fault in _FAULTS.items() if kind in kinds), "not-loaded")
    found = log.cite(judge_broken_driver(fault, Driver(), log.machine), symptoms, _WHICH_DRIVER)
    if not kinds <= {"no-device", "cuda-unknown"}:
        yield found
    elif too_old := _by_versions(symptoms, log):
        yield too_old
    elif conflicts := judge_driver(log.machine):
        yield log.cite(conflicts[0], symptoms, used=("driver", "gpu"))
    elif log.has("no-gpu-is-fine") and not cards(log.machine):
        found = found.with_facts("On a machine without an NVIDIA GPU, this is harmless.")
        yield replace(found, severity="note", confidence="likely")
    else:
        yield replace(found, confidence="likely")


def _is_about_amd(log: ParsedLog) -> bool:
    has_amd = bool(cards(log.machine, "amd")) or log.has("no-amd-device") or log.has("kfd-forbidden")
    return has_amd and not cards(log.machine)


def _no_amd_device(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    forbidden = log.has("kfd-forbidden")
    found = judge_amd_driver(log.machine, forbidden=forbidden)
    yield log.cite(found, symptoms, _WHICH_DRIVER, confidence="certain" if forbidden else "likely")


def _unseen(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    """A framework sees no GPU and gives no reason. Its build and the driver's version may."""
    shown = [s for s in symptoms if s.kind != "gpu-asked" or _ANSWERED_NO.search(log.near(s, 0, 2))]
    # Reports of every kind list this among the details of the machine, GPU or not.
    is_listed = all(symptom.kind == "gpu-listed-unseen" for symptom in shown)
    if not shown or (is_listed and not cards(log.machine)):
        return
    if log.suspect and log.suspect.cuda == "cpu":
        found = absent_build(log.package, log)
        found = log.cite(found, shown, used=(log.suspect.name,))
    elif log.machine.gpus == ():
        found = log.cite(judge_absent_gpu(), shown, severity="warning", confidence="likely")
    elif too_old := _by_versions(shown, log):
        found = too_old
    else:
        if _is_about_amd(log):
            found = judge_amd_driver(log.machine, forbidden=False)
        else:
            found = judge_broken_driver("unseen", Driver(), log.machine)
        found = with_build_advice(found, log)
        ask = ask_fix("which it is", CHECK_GPU_USE)
        found = log.cite(found, shown, ask, severity="warning", confidence="possible")
    yield replace(found, vague=True, severity="warning" if is_listed else found.severity)


def _handle_failed(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    """cuBLAS and cuDNN fail to start for any fault beneath them. With no sign of one, it is usually memory."""
    memory = judge_out_of_memory("GPU library", Use.unknown())
    yield (
        _by_versions(symptoms, log)
        or older_than_card(symptoms, log)
        or log.cite(memory, symptoms, confidence="possible", vague=True)
    )


READERS: Readers = {
    _too_old: "driver-insufficient driver-old",
    _mismatch: "driver-mismatch driver-compat",
    _unavailable: " ".join(_FAULTS),
    _no_amd_device: "no-amd-device kfd-forbidden",
    _unseen: "gpu-unseen gpu-listed-unseen gpu-asked",
    _handle_failed: "handle-failed",
}
