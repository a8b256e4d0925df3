"""What published builds need, for `explain`, which has no binary to read. A hint is `likely` at most.

Source: general knowledge of each project's release notes and build scripts (December 2026).
"""

import re
from typing import NamedTuple

from willrun._model.gpu import GpuTarget
from willrun._model.versions import numbers

Version = tuple[int, ...]

_TENSORFLOW = "(tensorflow|tf-nightly)(-cpu|-gpu|-intel)?|keras"
# The CUDA version of the default Linux wheel, from each release on.
_DEFAULT_CUDA = {
    "torch": {
        "1.0": "9.0", "1.2": "10.0", "1.3": "10.1", "1.5": "10.2", "1.13": "11.7", "2.1": "12.1", "2.5": "12.4",
        "2.7": "12.6", "2.8": "12.8", "2.11": "13.0",
    },
    _TENSORFLOW: {
        "0.12": "8.0", "1.5": "9.0", "1.13": "10.0", "2.1": "10.1", "2.4": "11.0", "2.5": "11.2", "2.12": "11.8",
        "2.15": "12.2", "2.16": "12.3", "2.18": "12.5",
    },
}  # fmt: skip
# From a CUDA version and a release on, the machine code in the wheels. The last row that applies wins.
_TARGETS = {
    "torch": (
        ("9.0", "0", (35, 50, 60, 70)),
        ("9.0", "1.3.1", (37, 50, 60, 70)),
        ("10.0", "0", (35, 50, 60, 70, 75)),
        ("10.0", "1.3.1", (37, 50, 60, 70, 75)),
        ("11.0", "0", (37, 50, 60, 70, 75, 80)),
        ("11.1", "0", (37, 50, 60, 70, 75, 80, 86)),
        ("11.8", "0", (37, 50, 60, 70, 75, 80, 86, 90)),
        ("12.0", "0", (50, 60, 70, 75, 80, 86, 90)),
        ("12.8", "0", (75, 80, 86, 90, 100, 120)),
        ("12.8", "2.8", (70, 75, 80, 86, 90, 100, 120)),
        ("13.0", "0", (75, 80, 86, 90, 100, 120)),
    ),
}


class CpuHint(NamedTuple):
    """A CPU feature that a package's x86-64 wheels need."""

    packages: str
    feature: str
    since: str | None = None
    """The first release whose x86-64 wheels need it."""
    instead: str | None = None
    """A requirement that does without."""


_CPU = (
    CpuHint(_TENSORFLOW, "avx", "1.6", "{name}==1.5.0"),
    CpuHint("jax(lib)?", "avx"),
    CpuHint("paddlepaddle(-gpu)?", "avx"),
    CpuHint("polars", "avx2", None, "polars-lts-cpu"),
    CpuHint("llama-cpp(-python)?", "avx2"),
)


def cpu_hint(package: str) -> CpuHint | None:
    """What the package's wheels are known to need of the CPU."""
    return next((hint for hint in _CPU if re.fullmatch(hint.packages, package)), None)


def default_cuda(package: str, version: str | None) -> Version:
    """The CUDA version of a release's default Linux wheel; empty if it is not known."""
    table = next((table for names, table in _DEFAULT_CUDA.items() if re.fullmatch(names, package)), {})
    reached = [cuda for first, cuda in table.items() if numbers(first) <= numbers(version or "")]
    return numbers(reached[-1]) if reached else ()


def wheel_targets(package: str, version: str | None, cuda: Version) -> frozenset[GpuTarget]:
    """The GPU targets in a release's wheel for one CUDA version. With no release, those of the latest."""
    rows = [
        targets
        for first_cuda, first, targets in _TARGETS.get(package, ())
        if numbers(first_cuda) <= cuda and (not version or numbers(first) <= numbers(version))
    ]
    return frozenset(GpuTarget("sass", number) for number in rows[-1]) if rows and len(cuda) > 1 else frozenset()
