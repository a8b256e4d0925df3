"""A driver that is too old, broken or absent. CUDA's errors say little here, so the versions decide."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._knowledge.cuda.ranges import cards
from willrun._logs.symptoms import Symptom
from willrun._model.findings import Fix
from willrun._model.gpu import Driver, DriverState
from willrun._model.versions import cuda_number, dotted, numbers
from willrun._rules.diagnosis.case import Case, Claim, adopt, settle, value
from willrun._rules.diagnosis.gpu import cpu_build
from willrun._rules.driver.advice import broken_driver_fixes, install_driver_fix, newer_driver_fixes
from willrun._rules.driver.rule import floor_for, judge_driver, shortfall, too_old_for
from willrun._rules.gpu.wording import card_limits

_WHICH = settle("the driver's state and version", "willrun machine")
_STATES: dict[str, tuple[DriverState, str]] = {
    "driver-stub": ("stub", "the libcuda that loads is the toolkit's stub, not the driver"),
    "container-without-gpu": ("no-library", "the container runtime cannot hand it over"),
    "fabric-down": ("failed", "NVIDIA's fabric manager is not running"),
    "driver-down": ("no-module", "the NVIDIA driver is not installed, or not loaded"),
    "no-device": ("no-module", "the driver is not loaded, or shows this process no device"),
    "cuda-unknown": ("failed", "the driver does not start"),
}
_FIRST_FIXES = {
    "container-without-gpu": Fix(summary="Install the NVIDIA Container Toolkit on the host, and restart Docker."),
    "fabric-down": Fix(
        summary="Start the fabric manager, of the driver's own version.",
        command="sudo systemctl enable --now nvidia-fabricmanager",
    ),
    "no-device": Fix(summary="Check CUDA_VISIBLE_DEVICES, and that the container or job was given a GPU."),
    "cuda-unknown": Fix(
        summary="After a suspend or an upgrade, reload the module, or reboot.",
        command="sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm",
    ),
}


def _by_versions(symptoms: Sequence[Symptom], case: Case) -> Claim | None:
    machine, driver, runtime = case.machine, case.machine.driver, numbers(value(symptoms, "cuda")) or case.runtime
    if reported := value(symptoms, "reported"):
        driver = replace(driver or Driver(), cuda=cuda_number(int(reported)))
        machine = replace(machine, driver=driver)
    if driver is None or not too_old_for(runtime, driver):
        return None
    name = case.suspect.name if case.suspect and case.suspect.cuda else None
    return Claim(
        "driver-too-old",
        f"The NVIDIA driver is too old: CUDA {dotted(runtime)} {shortfall(runtime, driver)}.",
        symptoms,
        newer_driver_fixes(floor_for(runtime, driver), name, None, machine),
        [line for gpu in dict.fromkeys(cards(machine)) for line in card_limits(gpu)],
        used=("driver", "cuda", "gpu", name or ""),
    )


def too_old(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    if claim := _by_versions(symptoms, case):
        yield claim
        return
    driver, stated = case.machine.driver, any(symptom.kind != "driver-insufficient" for symptom in symptoms)
    if not stated and (case.machine.gpus == () or (driver and driver.state not in ("working", "mismatch"))):
        yield from unavailable(symptoms, case)
        return
    reported = int(value(symptoms, "reported") or 0)
    limit = f": it stops at CUDA {cuda_number(reported)}" if reported else ""
    reasons = [] if stated else ["CUDA says the same when there is no driver, as in a container without --gpus."]
    if not stated and driver and driver.version and case.runtime:
        reasons.append(f"Driver {driver.version} would do for CUDA {dotted(case.runtime)}: one of them is not in use.")
    fixes = [
        Fix(summary="Upgrade the NVIDIA driver.") if not cards(case.machine) else install_driver_fix(case.machine),
        Fix(summary="Or use a build for the CUDA version that nvidia-smi shows, or an older one."),
        _WHICH,
    ]
    summary = f"The NVIDIA driver is older than the program's CUDA{limit}."
    yield Claim("driver-too-old", summary, symptoms, fixes, reasons, "certain" if stated else "likely")


def mismatch(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    kernel, user = value(symptoms, "kernel"), value(symptoms, "user")
    versions = f": the library is {user}, and the module {kernel}" if kernel else ""
    compat = any(symptom.kind == "driver-compat" for symptom in symptoms)
    fixes = broken_driver_fixes(Driver(state="mismatch"), case.machine)
    container = broken_driver_fixes(Driver(state="mismatch", compat=True), case.machine)
    summary = f"The NVIDIA driver's library and its kernel module are of different releases{versions}."
    reasons = ["A container image may bring a libcuda of its own, in a `compat` folder."]
    fixes = [*container, *fixes] if compat else [*fixes, *container]
    yield Claim("driver-library-mismatch", summary, symptoms, fixes, reasons)


def unavailable(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    kinds = {symptom.kind for symptom in symptoms}
    vague = kinds <= {"no-device", "cuda-unknown"}
    if vague and (claim := _by_versions(symptoms, case)):
        yield claim
        return
    for found in judge_driver(case.machine) if vague else ():
        yield replace(adopt(found, symptoms, case, "driver", "gpu"), package=None)
        return
    kind = next((kind for kind in _STATES if kind in kinds), "driver-down")
    state, why = _STATES[kind]
    fixes = broken_driver_fixes(Driver(state=state), case.machine) if kind != "fabric-down" else []
    fixes = [*filter(None, [_FIRST_FIXES.get(kind)]), *fixes, _WHICH]
    claim = Claim("driver-unavailable", f"CUDA cannot use the GPU: {why}.", symptoms, fixes)
    if case.has("no-gpu-is-fine") and not cards(case.machine) and kinds <= {"no-device", "cuda-unknown"}:
        claim = replace(claim, severity="note", reasons=["On a machine without an NVIDIA GPU, this is harmless."])
    yield replace(claim, confidence="likely") if vague else claim


def _answered_no(symptom: Symptom, case: Case) -> bool:
    """Whether the call was typed at a prompt, and what it printed shows no GPU."""
    return bool(re.search(r"\)\n+(?:out\[\d+\]: )?(?:false|\[\])$", case.near(symptom, 0, 2), re.MULTILINE))


def unseen(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    """A framework sees no GPU and gives no reason. Its build and the driver's version may."""
    shown = [symptom for symptom in symptoms if symptom.kind != "gpu-asked" or _answered_no(symptom, case)]
    # Reports of every kind list this among the details of the machine, GPU or not.
    listed = all(symptom.kind == "gpu-listed-unseen" for symptom in shown)
    if not shown or (listed and not cards(case.machine)):
        return
    if case.suspect and case.suspect.cuda == "cpu":
        claim = replace(next(cpu_build(shown, case)), used=(case.suspect.name,))
    else:
        claim = _by_versions(shown, case) or Claim(
            "driver-unavailable",
            f"{case.name} sees no GPU. The driver may be absent or too old, or the build may be for the CPU only.",
            shown,
            [settle("which it is"), _FIRST_FIXES["no-device"]],
            confidence="possible",
            severity="warning",
        )
    yield replace(claim, weak=True, severity="warning" if listed else claim.severity)


def handle_failed(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    """cuBLAS and cuDNN fail to start for any fault beneath them. With no sign of one, it is usually memory."""
    yield _by_versions(symptoms, case) or Claim(
        "out-of-memory",
        "cuDNN or cuBLAS could not start. Most often the GPU's memory is already taken.",
        symptoms,
        [
            Fix(summary="Stop other processes on the GPU, or use smaller batches.", command="nvidia-smi"),
            Fix(summary="Stop TensorFlow taking it all at once.", command="export TF_FORCE_GPU_ALLOW_GROWTH=true"),
            settle("whether the CUDA libraries are at fault instead"),
        ],
        confidence="possible",
        weak=True,
    )
