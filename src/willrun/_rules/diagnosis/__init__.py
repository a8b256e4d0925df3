"""From a log's symptoms and facts to findings, by the rules and tables of `check`."""

from dataclasses import replace
from importlib import import_module

from willrun._knowledge.cuda.errors import symptom_of_error
from willrun._logs.log import Log
from willrun._logs.symptoms import Symptom, find_symptoms
from willrun._model.findings import Finding
from willrun._model.logs import LogFacts
from willrun._rules.diagnosis.case import Case, Claim, Reasoner, grouped
from willrun._rules.diagnosis.folding import findings_of
from willrun._rules.diagnosis.survival import tempered

# Each reasoner sees all of its symptoms together. It is named, not imported, since a log needs few of them.
_REASONERS = {
    "cpu.illegal_instruction": "sigill isa-missing",
    "cpu.dll_initialisation": "dll-init",
    "cpu.sudden_death": "sudden-death",
    "cpu.foreign": "foreign",
    "cpu.not_win32": "not-win32",
    "cpu.wheel_refused": "wheel-refused",
    "gpu.no_kernel": "no-kernel gpu-too-old gpu-too-new gpu-jit unsupported-sm old-gpu-warning bad-image ptx-failed",
    "gpu.capability_range": "capability-range",
    "gpu.ptx_too_new": "ptx-too-new",
    "gpu.rocm": "rocm-no-code",
    "gpu.cpu_build": "cpu-build",
    "gpu.refused_target": "compiler-refuses-target",
    "gpu.host_compiler": "host-compiler",
    "driver.too_old": "driver-insufficient driver-old",
    "driver.mismatch": "driver-mismatch driver-compat",
    "driver.unavailable": "driver-stub driver-down container-without-gpu fabric-down no-device cuda-unknown",
    "driver.unseen": "gpu-unseen gpu-listed-unseen gpu-asked",
    "driver.handle_failed": "handle-failed",
    "libraries.absent": "library-absent",
    "libraries.old_versions": "symbol-version",
    "libraries.no_interpreter": "no-interpreter",
    "symbols.undefined": "symbol",
    "direct.numpy": "numpy",
    "direct.not_ours": "harmless no-gpu-is-fine bug",
}
_BY_KIND = {kind: name for name, kinds in _REASONERS.items() for kind in kinds.split()}


def judge_log(log: Log, facts: LogFacts) -> list[Finding]:
    case = Case(log, facts, find_symptoms(log))
    case = replace(case, symptoms=[named for symptom in case.symptoms if (named := _named(symptom, case))])
    claims: list[Claim] = []
    for name, symptoms in grouped(case.symptoms, lambda s: _BY_KIND.get(s.kind, "direct.direct")).items():
        module, _, function = name.partition(".")
        reasoner: Reasoner = getattr(import_module(f"{__name__}.{module}"), function)
        claims += (tempered(claim, case) for claim in reasoner(symptoms, case))
    return findings_of(claims, case)


def _named(symptom: Symptom, case: Case) -> Symptom | None:
    """A bare error number, as the symptom that its message would have been."""
    if symptom.kind != "cuda-number":
        return symptom
    kind = symptom_of_error(int(symptom["number"]), case.runtime)
    return replace(symptom, kind=kind) if kind else None
