"""Reads from a log that a module was built for another NumPy, and which of the two is the newer."""

from collections.abc import Iterator, Sequence

from willrun._knowledge.numpy_abi import NumpyBuild
from willrun._logs.parsed import ParsedLog, Readers, first_value
from willrun._logs.symptoms import Symptom
from willrun._model.findings import Finding
from willrun._model.usage import Use
from willrun._model.versions import numbers
from willrun._rules.installing import ask_fix
from willrun._rules.numpy.rule import BuildMismatch, judge_build


def _is_too_old(symptoms: Sequence[Symptom], installed: str | None) -> bool | None:
    if newer := first_value(symptoms, "newer"):
        return newer != "numpy"
    if expected := first_value(symptoms, "expected"):
        # NumPy 2 made the public dtype structure smaller. Other structures have only grown.
        return (expected, first_value(symptoms, "got")) != ("96", "88")
    return False if numbers(installed or "") >= (2,) else None


def _mismatch(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    installed = next((package.version for package in log.facts.packages if package.name == "numpy"), None)
    too_old, build = _is_too_old(symptoms, installed), None
    if too_old is False:
        installed, build = installed or "2", NumpyBuild(major=1, check="import_array")
    found = judge_build(
        BuildMismatch(use=Use.unknown(), installed=installed, too_old=too_old, build=build), log.context
    )
    yield log.cite(found, symptoms, ask_fix("which package it is"), used=("numpy",))


READERS: Readers = {_mismatch: "numpy"}
