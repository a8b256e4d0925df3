"""The CPU as the operating system lists it, for hosts where CPUID cannot be executed."""

import re
from dataclasses import replace

from willrun._knowledge.cpus.arm import ARM_FEATURES, arm_cpu, arm_rows, core_named
from willrun._knowledge.cpus.features import feature_named, without
from willrun._knowledge.cpus.names import identify
from willrun._machine.cpu.cpuid import UNNAMED_HYPERVISOR
from willrun._model.machine import Cpu


def cpu_from_cpuinfo(text: str, arch: str | None) -> Cpu:
    """Read Linux's /proc/cpuinfo. A feature counts only if every core has it, since threads move."""
    fields = _fields(text)
    first = dict(reversed(fields))
    lists = [frozenset(value.split()) for key, value in fields if key in ("flags", "features")]
    name = first.get("model name") or first.get("cpu") or None
    if not lists:
        return Cpu(arch=arch, name=name)
    flags = frozenset.intersection(*lists)
    if arch not in ("x86_64", "x86"):
        # Under qemu-user the list may be that of an x86 host.
        return Cpu(arch=arch) if "sse2" in flags else Cpu(arch=arch, features=flags, name=name)
    if "fpu" not in flags:
        return Cpu(arch=arch)
    return _x86(arch, flags, name, first.get("vendor_id"), first.get("cpu family"), first.get("model"))


def cpu_from_sysctl(text: str, arch: str | None) -> Cpu:
    """Read the output of macOS's `sysctl machdep.cpu hw.optional`."""
    fields = {key.removeprefix("machdep.cpu."): value for key, value in _fields(text)}
    name = fields.get("brand_string")
    if arch == "aarch64":
        return _apple_silicon(fields, name)
    flags = " ".join(fields.get(key, "") for key in ("features", "leaf7_features", "extfeatures")).lower().split()
    if arch != "x86_64" or not flags:
        return Cpu(arch=arch, name=name)
    return _x86(arch, frozenset(flags), name, fields.get("vendor"), fields.get("family"), fields.get("model"))


def cores_listed(cpuinfo: str) -> str | None:
    """The kinds of core in /proc/cpuinfo, which gives only their numbers."""
    parts = re.findall(r"CPU implementer\s*: (0x[\da-f]+)\n(?:.+\n){0,3}?CPU part\s*: (0x[\da-f]+)", cpuinfo)
    names = (core_named(int(implementer, 16), int(part, 16)) for implementer, part in dict.fromkeys(parts))
    return " and ".join(filter(None, names)) or None


def _apple_silicon(fields: dict[str, str], name: str | None) -> Cpu:
    present = {key.rpartition(".")[2] for key, value in fields.items() if value == "1"}
    listed = {key for key, feature in ARM_FEATURES.items() if present.intersection(feature.sysctl.split())}
    # macOS 11 lists only some of what every such Mac has.
    return arm_cpu(listed | arm_rows()["m1"].features, name) if listed else Cpu(arch="aarch64", name=name)


def _fields(text: str) -> list[tuple[str, str]]:
    pairs = (line.partition(":") for line in text.splitlines())
    return [(key.strip().lower(), " ".join(value.split())) for key, colon, value in pairs if colon]


def _x86(
    arch: str, flags: frozenset[str], name: str | None, vendor: str | None, family: str | None, model: str | None
) -> Cpu:
    listed = {feature for flag in flags if (feature := feature_named(flag))}
    features = without(listed, {"avx", "avx512f", "amx_tile"} - listed)
    hypervisor = UNNAMED_HYPERVISOR if flags & {"hypervisor", "vmm"} else None
    if arch == "x86":
        return Cpu(arch=arch, features=features, name=name, hypervisor=hypervisor)
    return replace(identify(features, name, vendor or "", _number(family), _number(model)), hypervisor=hypervisor)


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0
