"""Ways out of a missing CPU feature."""

import re
from collections.abc import Sequence

from willrun._knowledge.cpus.names import feature_label, is_arm, level_needed, oldest_with
from willrun._model.environment import Package
from willrun._model.findings import Fix
from willrun._model.machine import Cpu

_MARCH = re.compile(r"[\w.+-]+")
"""A profile may come from a stranger, and this value of it goes into a command."""
_RETIRED = frozenset({"xop", "fma4", "avx512er", "avx512pf"})
"""No host of today has these, so no virtual machine hides them."""


def cpu_fixes(features: Sequence[str], cpu: Cpu, package: Package | None, *, has_release: bool = False) -> list[Fix]:
    """`has_release` says that the caller names a release to install, so none need be looked for."""
    arm = is_arm(features, cpu.arch)
    needed = ", ".join(feature_label(feature, cpu.arch) for feature in features[:4])
    fixes = []
    if _RETIRED.isdisjoint(features) and cpu.hypervisor:
        level = None if arm else level_needed(features)
        model = f", or to {level} or later" if level else ""
        fixes.append(
            Fix(
                summary=f"This is a virtual machine, which may hide {needed} although its host has it. Set the guest's "
                f'CPU type to "host" (QEMU: -cpu host; libvirt: host-passthrough){model}, then power it off and on.'
            )
        )
    if package is not None and not has_release:
        fixes.append(Fix(summary=f"Install a release or build of {package.name} that does not need {needed}."))
    if cpu.march and _MARCH.fullmatch(cpu.march):
        what = f"{package.name} from source" if package else "it again"
        rust = "generic" if arm else cpu.march
        fixes.append(
            Fix(
                summary=f"Build {what} with -march={cpu.march} (Bazel: --copt=-march={cpu.march}; Rust: -C "
                f"target-cpu={rust}). Leave out -march=native and any flag that turns on {needed}.",
                command=f'export CFLAGS="-march={cpu.march}" CXXFLAGS="-march={cpu.march}"',
            )
        )
    fixes.append(Fix(summary=f"Use a CPU with {needed}: {oldest_with(features, cpu.arch)}."))
    return fixes
