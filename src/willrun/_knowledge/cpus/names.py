"""CPUs by name, and what to say about a set of features."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from willrun._knowledge.cpus.arm import (
    ARM_FEATURES,
    arm_qemu_model,
    arm_rows,
    is_switched_on,
    lookup_arm,
    oldest_arm_with,
)
from willrun._knowledge.cpus.features import X86_FEATURES, feature_label, feature_named, without
from willrun._knowledge.cpus.retail import retail_recipe
from willrun._knowledge.cpus.tables import Generation, QemuModel, families, features_of_recipe, generations, qemu_models
from willrun._model.errors import WillrunError
from willrun._model.machine import Cpu

__all__ = ["feature_label", "identify", "is_arm", "level_needed", "level_of", "lookup_cpu", "oldest_with", "qemu_model"]

_MAX_NAME = 1000
_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")
# Code for these uses no vendor's own instructions, so they suit any CPU that has their features.
_PORTABLE = ("x86-64-v4", "haswell", "x86-64-v3", "sandybridge", "westmere", "nehalem", "conroe", "nocona", "x86-64")
_INTEL_LINE = """nocona conroe penryn nehalem westmere sandybridge ivybridge haswell broadwell knl skylake-avx512
    cascadelake icelake cooperlake tigerlake alderlake sapphirerapids""".split()  # noqa: SIM905
_AMD_LINE = "k8-sse3 k8-rev-f k10 bulldozer piledriver excavator zen zen3 zen4 zen5 zen6".split()  # noqa: SIM905
# Flags that often follow a QEMU model and change no instruction that willrun tracks.
_OTHER_QEMU_FLAGS = (
    r"(hv|kvm|vmx|svm|amd|virt|xsave|pdpe|spec|md|arch|tsc|l3|host)(?!\d\d$)[-_\w]*|check|enforce|migratable|hidden|hypervisor"
    r"|pcid|invpcid|ssbd|ibpb|ibrs|stibp|sep|nx|hle|rtm|invtsc|topoext|x2apic|rdtscp|fsgsbase|erms|smep|smap|monitor"
    r"|pku|mpx|umip|clwb|clflushopt|3dnowprefetch|3dnowext|vendor|level|family|model|stepping|pmu|phys-bits"
)


def lookup_cpu(text: str) -> Cpu:
    """The CPU that a generation, level, QEMU model or retail name stands for, with any `,+avx,-avx2` applied."""
    if len(text) > _MAX_NAME:
        raise WillrunError(f"unknown CPU {text[:40]!r}...: the name is too long")
    text = re.sub(r"(?i)^(?:model name ?: ?|\d ?x (?=\D))", "", " ".join(text.split()))  # As lscpu and people write it.
    if arm := lookup_arm(text):
        return arm
    # Brand strings hold commas too, but in parentheses or before a phrase.
    name, *modifiers = re.split(r" ?[,;] ?(?![^()]*\))(?=[+-]|[\w.-]+(?:[=,]|$))", text)
    cpu, generation = _cpu_named(name)
    if not modifiers or cpu.features is None:
        return cpu
    features = _apply_modifiers(cpu.features, modifiers)
    return replace(cpu, name=text, features=features, march=_march(features, generation))


def _key(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9+]+", text.lower()))


def _compact_name(text: str) -> str:
    return re.sub(r"^(intel|amd) | ", "", _key(text))


@cache
def _generation_names() -> dict[str, Generation]:
    names: dict[str, Generation] = {}
    for row in generations().values():
        if row.march:
            for name in (row.id, row.label, *row.aliases):
                names.setdefault(_key(name), row)
    return names


def _cpu_named(name: str) -> tuple[Cpu, Generation | None]:
    # A name that is both a generation and a QEMU model means the real chip.
    row = _generation_names().get(_key(name))
    if row is None and (model := _qemu_named(name)):
        shown = model.name if _key(name) == _key(model.name) else name
        return _cpu(shown, model.features, model.generation), model.generation
    # Retail names come before spacing is ignored: "Core i7" is too vague, while GCC's "corei7" is Nehalem.
    if row is None and (recipe := retail_recipe(name)):
        row = generations()[recipe.split()[0]]
        return _cpu(name, features_of_recipe(recipe, generations()), row), row
    if row is None:
        wanted = _compact_name(name)
        row = next((row for key, row in _generation_names().items() if key.replace(" ", "") == wanted), None)
    if row is None:
        raise WillrunError(_unknown_cpu_message(name))
    return _cpu(row.label, row.features, row), row


def _cpu(name: str, features: frozenset[str], row: Generation | None) -> Cpu:
    return Cpu(
        arch=row.arch if row else "x86_64",
        features=features,
        name=name,
        generation=row.label if row and row.id not in _LEVELS else None,
        march=_march(features, row),
    )


def _qemu_named(name: str) -> QemuModel | None:
    key = re.sub(r" (no ?tsx|ibrs( update)?|(with )?ibpb|no mpx|version \d+(?: \d+)*\+?)", "", _key(name))
    unversioned = re.sub(r" v\d+(?= processor$|$)", "", key)
    for wanted in (key, unversioned):
        for model in qemu_models():
            if any(_key(known) == wanted for known in (model.name, *model.brands)):
                return model
    return None


def _unknown_cpu_message(name: str) -> str:
    from difflib import get_close_matches

    if _key(name) in ("host", "native", "max", "host passthrough", "host model"):
        return f"{name!r} stands for whatever CPU the host has: name that CPU, or run `willrun machine` there"
    known = {_compact_name(family.example): family.example for family in families()}
    known |= {_compact_name(model.name): model.name for model in qemu_models()}
    known |= {_compact_name(key): row.id for key, row in _generation_names().items()}
    known |= {_compact_name(row.id): row.id for row in arm_rows().values()}
    close = dict.fromkeys(known[key] for key in get_close_matches(_compact_name(name), known, n=3, cutoff=0.7))
    if close:
        return f"unknown CPU {name!r}: did you mean {' or '.join(map(repr, close))}?"
    return (
        f"unknown CPU {name!r}: give an x86 generation ('westmere'), a level ('x86-64-v2'), a QEMU model ('kvm64'), "
        "a retail name ('Celeron N5105') or an ARM core or board ('cortex-a72', 'Raspberry Pi 4')"
    )


def _apply_modifiers(features: frozenset[str], modifiers: list[str]) -> frozenset[str]:
    added: set[str] = set()
    removed: set[str] = set()
    for modifier in modifiers:
        flag, _, value = modifier.lower().removeprefix("flags=").partition("=")
        minus, flag = flag.startswith("-"), flag.lstrip("+-")
        if feature := feature_named(flag):
            (added if is_switched_on(modifier, value) and not minus else removed).add(feature)
        elif flag == "xsave" and (minus or not is_switched_on(modifier, value)):
            removed.add("avx")  # Without XSAVE the operating system cannot enable the AVX registers.
        elif not re.fullmatch(_OTHER_QEMU_FLAGS, flag):
            raise WillrunError(
                f"unknown CPU feature {flag!r}: name one CPU, and write features like ',+avx,-avx2,+sse4.1,+avx512f'"
            )
    return without(features | added, removed)


def _march(features: frozenset[str], own: Generation | None) -> str | None:
    if own and own.arch != "x86_64":
        return own.march
    rows = [own, *(generations()[key] for key in _PORTABLE)]
    fitting = [row for row in rows if row and row.march and row.features <= features]
    return max(fitting, key=lambda row: len(row.features)).march if fitting else None


def identify(features: frozenset[str], brand: str | None, vendor: str, family: int, model: int) -> Cpu:
    """Name the generation and the `-march` of an x86-64 CPU that was probed."""
    letter = {"GenuineIntel": "i", "AuthenticAMD": "a"}.get(vendor)
    rows = [row for row in generations().values() if _has_signature(row, f"{letter}:{family:x}", model)]
    row = min(rows, key=lambda row: len(row.features ^ features), default=None)
    # QEMU's generic models borrow the family and model numbers of unrelated chips.
    if brand and (emulated := _qemu_named(brand)):
        row = (row or emulated.generation) if emulated.generation else None
    return replace(_cpu("", features, row), name=brand)


def _has_signature(row: Generation, family: str, model: int) -> bool:
    for signature in row.signatures:
        prefix, _, spans = signature.rpartition(":")
        if prefix == family:
            bounds = (span.split("-") for span in spans.split(","))
            return any(int(span[0], 16) <= model <= int(span[-1], 16) for span in bounds)
    return False


def level_of(features: Iterable[str]) -> str:
    """The highest x86-64 level that a CPU with these features meets."""
    have = generations()["x86-64"].features.union(features)
    return next(level for level in reversed(_LEVELS) if generations()[level].features <= have)


def level_needed(features: Iterable[str]) -> str | None:
    """The lowest x86-64 level that has all of these features; `None` if one of them is in no level."""
    wanted = frozenset(features)
    return next((level for level in _LEVELS if wanted <= generations()[level].features), None)


def is_arm(features: Iterable[str], arch: str | None) -> bool:
    """Whether these are ARM's features. Where the architecture is not known, their names tell."""
    return arch == "aarch64" or any(name in ARM_FEATURES and name not in X86_FEATURES for name in features)


def oldest_with(features: Iterable[str], arch: str | None = None) -> str:
    """A phrase that names the first Intel and AMD generations with all of these features, and the exceptions."""
    wanted = frozenset(features)
    if is_arm(wanted, arch):
        return oldest_arm_with(wanted)
    known = generations()
    if wanted <= known["x86-64"].features:
        return "any x86-64 CPU"
    intel, amd = ([key for key in line if wanted <= known[key].features] for line in (_INTEL_LINE, _AMD_LINE))
    # Xeon Phi came first with AVX-512, but is advice only where nothing else will do.
    intel = [key for key in intel if key != "knl"] or intel
    lasting, parts = [], []
    for having, line in ((intel, _INTEL_LINE), (amd, _AMD_LINE)):
        if line[-1] in having:
            lasting.append(_with_year(having[0]))
        elif having:
            parts.append(_with_year(having[0]) + (f" to {_with_year(having[-1])}" if len(having) > 1 else " only"))
    if lasting:
        parts.insert(0, ", ".join(lasting) + " or later")
    phrase = ", or ".join(parts)
    if not phrase:
        return "no known CPU"
    if _INTEL_LINE[-1] in intel:
        if not wanted <= known["alderlake"].features:
            return f"{phrase}, but among Intel's recent CPUs only Xeons"
        if not wanted <= known["tremont"].features | known["skylake-pentium"].features:
            return f"{phrase}, except most Pentiums, Celerons and Atoms"
    return phrase


def _with_year(key: str) -> str:
    return f"{generations()[key].label} ({generations()[key].year})"


def qemu_model(cpu: Cpu) -> str:
    """An argument for QEMU's `-cpu` with exactly this CPU's tracked features: the nearest model, then corrections."""
    if cpu.features and cpu.arch == "aarch64":
        return arm_qemu_model(cpu)
    if cpu.features is None or cpu.arch not in ("x86_64", None):
        raise WillrunError(
            f"cannot emulate {cpu.name or 'this CPU'}: it is not an x86-64 or ARM CPU with known features"
        )
    features = cpu.features.intersection(X86_FEATURES)

    def distance(model: QemuModel) -> tuple[bool, int, bool]:
        # Libraries dispatch on family and model too, so the CPU's own generation comes before closer features.
        label = model.generation.label if model.generation else None
        return (label is None or label != cpu.generation, len(model.features ^ features), model.name != cpu.name)

    base = min((model for model in qemu_models() if model.widely_available), key=distance)
    flags = [
        ("+" if name in features else "-") + (feature.qemu or name.replace("_", "-"))
        for name, feature in X86_FEATURES.items()
        if name in base.features ^ features
    ]
    if "+avx" in flags:
        flags.append("+xsave")
    return ",".join([base.name, *flags])
