"""Faults that the program itself only warned of, and then went on."""

import re
from dataclasses import replace

from willrun._knowledge.cuda.ranges import cards
from willrun._rules.diagnosis.case import Case, Claim

_WENT_ON = re.compile(
    r"""[Ww]arning:|\bWARN(?:ING)?\b|\blevel=INFO\b|skipping\ incompatible|of\ pinned\ memory
    |failed\ call\ to\ cuInit|does\ not\ appear\ to\ be\ running""",
    re.VERBOSE,
)
_SURVIVABLE = ("cpu-arch-mismatch", "openmp-duplicate", "out-of-memory")
_WITHOUT_THE_GPU = ("driver-unavailable", "gpu-build-missing")


def tempered(claim: Claim, case: Case) -> Claim:
    """Going on without the GPU is still an error where the text shows that there is one."""
    survivable = claim.cause in _SURVIVABLE or (claim.cause in _WITHOUT_THE_GPU and not cards(case.machine))
    if claim.severity != "error" or not survivable:
        return claim
    warned = all(_WENT_ON.search(symptom.lines[0].text[:400]) for symptom in claim.symptoms)
    return replace(claim, severity="warning") if warned else claim
