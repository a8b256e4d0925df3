"""Ways out of a missing CPU feature."""

import re
from collections.abc import Sequence

from willrun._knowledge.cpus.features import feature_label
from willrun._knowledge.cpus.names import is_arm, level_needed, level_of, oldest_with
from willrun._model.environment import Package
from willrun._model.findings import Fix
from willrun._model.machine import Cpu
from willrun._model.needs import Language
from willrun._model.usage import RuleContext
from willrun._rules.installing import variable_fix
from willrun._rules.wording import installable, listing

_MARCH = re.compile(r"[\w.+-]+")
"""A profile may come from a stranger, and this value of it goes into a command."""
_RETIRED = frozenset({"xop", "fma4", "avx512er", "avx512pf"})
"""No host of today has these, so no virtual machine hides them."""
_IF_GUEST = Fix('In a virtual machine, set the CPU type to "host": the default one hides AVX and more.')
_BUILD_THERE = Fix("Build it from source on that machine, with -march=native at most.")


def cpu_fixes(
    features: Sequence[str],
    package: Package | None,
    context: RuleContext,
    language: Language | None = None,
    *,
    on_this_cpu: bool = True,
) -> list[Fix]:
    """Fixes for code that needs these features. Unless `on_this_cpu`, it failed on another CPU than the context's."""
    cpu = context.machine.cpu if on_this_cpu else Cpu()
    if not features:
        return _fixes_for_unknown_features(cpu, package) if context.from_log else []
    arm = is_arm(features, cpu.arch)
    labels = [feature_label(feature, cpu.arch) for feature in features[:4]]
    needed, any_of_them = listing(labels), listing(labels, joint="or")
    package, fixes = installable(package), []
    if _RETIRED.isdisjoint(features) and cpu.hypervisor:
        fixes.append(_guest_fix(needed, None if arm else level_needed(features)))
    if package:
        fixes.append(
            Fix(f"Install a release or build of {package.name} that does not need {any_of_them}.", is_vague=True)
        )
    what = f"{package.name} from source" if package else "it again"
    if language and not arm and cpu.features is not None:
        fixes.append(_rebuild_fix(language, what, level_of(cpu.features)))
    elif cpu.march and _MARCH.fullmatch(cpu.march):
        flag = f"-march={cpu.march}"
        summary = (
            f"Build {what} with {flag} (Bazel: --copt={flag}; Rust: -C target-cpu={'generic' if arm else cpu.march}). "
            f"Leave out -march=native and any flag that turns on {any_of_them}."
        )
        fixes.append(variable_fix(summary, CFLAGS=flag, CXXFLAGS=flag))
    elif context.from_log:
        fixes.append(_BUILD_THERE)
    return [*fixes, Fix(f"Use a CPU with {needed}: {oldest_with(features, cpu.arch)}.")]


def _guest_fix(needed: str, level: str | None) -> Fix:
    model = f", or to {level} or later" if level else ""
    return Fix(
        f"This is a virtual machine, which may hide {needed} although its host has it. Set the guest's CPU type to "
        f'"host" (Proxmox: Hardware, Processors; QEMU: -cpu host; libvirt: host-passthrough){model}, then power it '
        "off and on."
    )


def _rebuild_fix(language: Language, what: str, level: str) -> Fix:
    if language == "go":
        version = "v1" if level == "x86-64" else level.rpartition("-")[2]
        return variable_fix(f"Build {what} with GOAMD64={version}.", GOAMD64=version)
    summary = f"Build {what} for {level}. Leave out target-cpu=native and target-feature, also in .cargo/config.toml."
    return variable_fix(summary, RUSTFLAGS=f"-C target-cpu={level}")


def _fixes_for_unknown_features(cpu: Cpu, package: Package | None) -> list[Fix]:
    if cpu.arch not in ("aarch64", "arm"):
        guest = [_guest_fix("CPU features", None)] if cpu.hypervisor else []
        name = package.name if package else "it"
        older = Fix(f"Try an older release of {name}, or a build for CPUs without AVX and AVX2.", is_vague=True)
        return [*guest, older, _BUILD_THERE, *[_IF_GUEST] * (cpu.hypervisor is None)]
    return [
        Fix(f"Try another release, or build it from source with -march={cpu.march or 'native'}."),
        variable_fix("If it is NumPy's OpenBLAS, name the core.", OPENBLAS_CORETYPE="ARMV8"),
    ]
