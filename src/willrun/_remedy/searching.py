"""Which causes another release or build can mend, and the advice that points to the search."""

from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.other_builds import Reason
from willrun._model.findings import Finding, Fix
from willrun._model.machine import Machine

GPU_CAUSES = frozenset(
    {"gpu-arch-too-old", "gpu-arch-too-new", "gpu-arch-not-built", "gpu-ptx-too-new", "driver-too-old"}
)
OWN_CAUSES = GPU_CAUSES | {
    *("cpu-isa-missing", "rocm-arch-not-built", "glibc-too-old", "libstdcxx-too-old", "os-too-old"),
    *("exec-stack-refused", "static-tls"),
}
"""Faults that a wheel shows on its own, whatever is installed with it."""
PAIR_CAUSES = frozenset({"numpy-abi-mismatch", "library-version-mismatch", "cxx-abi-mismatch", "cuda-library-mismatch"})
"""Faults between two packages."""
COPY_CAUSES = frozenset({"file-damaged", "python-abi-mismatch", "cpu-arch-mismatch", "libc-musl-mismatch"})
"""Faults of the installed copy, which the index's wheel of the same release may not have."""


def search_can_help(finding: Finding) -> bool:
    """Where the first advice is a variable, that is less trouble than any other release."""
    is_setting = any((fix.command or "").startswith(("export ", "unset ")) for fix in finding.fixes[:1])
    is_error = finding.severity == "error" and finding.package is not None and finding.version is not None
    return is_error and finding.cause in OWN_CAUSES | PAIR_CAUSES and not is_setting


def search_fix(command: str) -> Fix:
    return Fix(
        summary="Find a release or build that runs. This downloads wheels, and changes nothing.", command=command
    )


def reasons_for(cause: str, machine: Machine) -> list[Reason]:
    """Which rows of the table of other builds bear on a cause."""
    if cause == "cuda-library-mismatch":
        return ["cuda"] if cards(machine) else ["no-gpu"]
    if cause in GPU_CAUSES:
        return ["cuda"]
    return ["cpu"] if cause == "cpu-isa-missing" else ["library"] if cause == "library-missing" else []
