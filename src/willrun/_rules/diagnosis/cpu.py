"""Illegal instructions, and files for another processor."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._knowledge.cpus.names import feature_label
from willrun._knowledge.release_hints import CpuHint, cpu_hint
from willrun._logs.symptoms import Symptom
from willrun._model.findings import Confidence, Fix
from willrun._model.logs import Mention
from willrun._model.versions import dotted, numbers
from willrun._remedy.commands import install_fix
from willrun._rules.cpu.advice import cpu_fixes
from willrun._rules.cpu.rule import cpu_name
from willrun._rules.diagnosis.case import Case, Claim, as_package, settle, value

# What builds commonly assume, oldest first.
_LADDER = ("sse4_1", "sse4_2", "avx", "avx2", "avx512f")
_WHICH = settle("which file needs which instructions")
_ARM = ("aarch64", "arm")


def _hinted(case: Case) -> tuple[Mention | None, CpuHint | None]:
    packages = sorted(case.facts.packages, key=lambda package: not package.in_traceback)
    for package in packages:
        hint = cpu_hint(package.name)
        if hint and not (hint.since and package.version and numbers(package.version) < numbers(hint.since)):
            return package, hint
    return next(iter(packages), None), None


def illegal_instruction(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    cpu, (mention, hint) = case.machine.cpu, _hinted(case)
    named = value(symptoms, "feature").lower().rstrip(".").replace(".", "_").replace("avx-", "avx")
    if (cpu.arch or "").startswith(_ARM):
        yield _on_arm(symptoms, case, named)
        return
    package = as_package(mention)
    name = package.label if package else "The program"
    lacking = [feature for feature in _LADDER if case.lacks(feature)]
    usual = hint.feature if hint else "avx"
    stated = any(symptom.kind == "isa-missing" for symptom in symptoms)
    if named in _LADDER or named in ("fma", "f16c"):
        feature = named
    elif cpu.features is None and not lacking:
        feature = hint.feature if hint and not named and case.lacks(hint.feature) is None else ""
    else:
        feature = usual if usual in lacking else next(iter(lacking), "")
    label = feature_label(feature) if feature else named.replace("_", ".")
    confidence: Confidence = "certain" if stated or "avx" in lacking else "likely"
    has_release = bool(hint and hint.instead and hint.feature == feature)
    reasons, fixes = [], cpu_fixes([feature], cpu, package, has_release=has_release) if feature else []
    if stated or ("avx" in lacking and hint):
        summary = f"{name} needs {label or 'newer instructions'}, and {cpu_name(cpu)} has none."
        if feature not in lacking and not feature.startswith(("avx", "sse")):
            summary = f"{name} needs instructions that {cpu_name(cpu)} lacks{f': {label}' if label else ''}."
    elif lacking:
        summary = f"{name} ran an instruction that {cpu_name(cpu)} lacks: it has no {label}, which many builds need."
    else:
        guess = f", probably {label}" if label else ""
        summary = f"{name} ran an instruction that the CPU does not have{guess}."
    if not stated and lacking in ([], ["avx512f"]) and case.lacks("avx2") is False:
        reasons.append("This CPU has AVX2, so a virtual machine that hides it, or a deliberate trap, is possible too.")
    elif not stated and not lacking:
        reasons.append("The text does not say what the CPU can do. --cpu NAME would settle it.")
    if hint and package and hint.feature == feature:
        since = f" from {hint.since} on" if hint.since else ""
        reasons.append(f"The published x86-64 builds of {package.name} need {label}{since}.")
        if hint.instead:
            pin = hint.instead.format(name=package.name if package.name.endswith("-gpu") else "tensorflow")
            old = " It has wheels for Python 3.6 and older only." if hint.since else ""
            older = install_fix(f"Install {pin}, which does not need {label}.{old}", case.context, pin)
            fixes.insert(len(fixes) if old and (case.facts.python or ()) >= (3, 7) else bool(cpu.hypervisor), older)
    if not cpu.march:
        fixes.insert(
            max(len(fixes) - 1, 0), Fix(summary="Build it from source on that machine, with -march=native at most.")
        )
    fixes += [] if confidence == "certain" and feature else [_WHICH]
    used = ("cpu", *([package.name] if package else []))
    yield Claim("cpu-isa-missing", summary, symptoms, fixes, reasons, confidence, used=used, package=package)


def _on_arm(symptoms: Sequence[Symptom], case: Case, named: str) -> Claim:
    cpu = case.machine.cpu
    if named.startswith(("avx", "sse")) or case.machine.system.os == "macos" or "apple" in (cpu.name or "").lower():
        return Claim(
            "cpu-arch-mismatch",
            f"{case.name} is an x86-64 build, run under emulation on {cpu_name(cpu)}, which is an ARM processor.",
            symptoms,
            [
                Fix(summary="Install an arm64 Python, or use an arm64 image, and install the packages again in it."),
                settle("what this Python is built for", 'python -c "import platform; print(platform.machine())"'),
            ],
            ["Rosetta and QEMU often offer no AVX, which many x86-64 builds need."],
            "likely",
            used=("cpu",),
            package=case.package,
        )
    return Claim(
        "cpu-isa-missing",
        f"{case.name} ran an ARM instruction that {cpu_name(cpu)} does not have.",
        symptoms,
        [
            Fix(summary=f"Try another release, or build it from source with -march={cpu.march or 'native'}."),
            Fix(summary="If it is NumPy's OpenBLAS, name the core.", command="export OPENBLAS_CORETYPE=ARMV8"),
        ],
        ["Builds for later ARM cores use atomics (LSE), dot products or SVE, which older ones lack."],
        "likely",
        used=("cpu",),
        package=case.package,
    )


def dll_initialisation(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    """Windows reports any crash in a DLL's start-up code this way, an illegal instruction among them."""
    _, hint = _hinted(case)
    lacks = case.lacks(hint.feature if hint else "avx")
    runtime = Fix(summary="Install the latest Microsoft Visual C++ Redistributable: an old msvcp140.dll does this.")
    if lacks or (hint and lacks is None):
        for claim in illegal_instruction(symptoms, case):
            yield replace(claim, confidence="likely", fixes=[*claim.fixes, runtime])
    else:
        summary = "A DLL crashed while it started. An old Visual C++ runtime, or a CPU without AVX, does that."
        yield Claim("library-version-mismatch", summary, symptoms, [runtime, _WHICH], confidence="possible", weak=True)


def sudden_death(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    if case.lacks("avx") and not case.lacks("sse2") and _hinted(case)[1]:
        for claim in illegal_instruction(symptoms, case):
            yield replace(claim, confidence="likely", weak=True)
    else:
        fix = Fix(summary="Run the same code in a terminal, which shows the signal, and explain that output.")
        summary = "The kernel died, and the text does not say how."
        yield Claim("unexplained-crash", summary, symptoms, [fix], severity="note", weak=True)


def foreign(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    has, needs = value(symptoms, "has"), value(symptoms, "needs")
    summary = "A file is built for another processor, word size or operating system than what loads it."
    if has and needs:
        summary = f"A library is built for {has}, and the process that loads it is {needs}."
    fixes = [
        Fix(summary="Install the interpreter and every package, or the image, for one architecture: the machine's."),
        settle("which files differ"),
    ]
    # A script without a `#!` line gives the same error.
    sure = any("format error" not in symptom.text.lower() for symptom in symptoms)
    yield Claim("cpu-arch-mismatch", summary, symptoms, fixes, confidence="certain" if sure else "likely")


def not_win32(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    if re.search(r"createprocess|_execute_child", case.near(symptoms[0], 4, 0)):
        summary = "Windows was asked to start a script or other data. That is not a compatibility problem."
        yield Claim("not-compatibility", summary, symptoms, confidence="likely", severity="note")
    else:
        yield from (replace(claim, confidence="likely") for claim in foreign(symptoms, case))


def wheel_refused(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    wheel, machine, python = value(symptoms, "wheel"), case.machine, (case.facts.python or ())[:2]
    tag, glibc = re.search(r"-cp(\d)(\d+)-(\w+)-", wheel), re.search(r"manylinux_(2)_(\d+)", wheel)
    platform = wheel.rpartition("-")[2]
    arch = next(
        (a for a, p in (("aarch64", "aarch64|arm64"), ("x86_64", "x86_64|amd64")) if re.search(p, platform)), ""
    )
    system = next((s for s, p in (("linux", "linux"), ("macos", "macosx"), ("windows", "win")) if p in platform), "")
    built = (int(tag[1]), int(tag[2])) if tag else ()
    cause, why = "python-abi-mismatch", ""
    if tag and python and (python < built if tag[3] == "abi3" else python != built):
        why = f"it is for Python {dotted(built)}, and this is {dotted(python)}"
    elif (arch and machine.cpu.arch not in (None, arch)) or (system and machine.system.os not in (None, system)):
        cause, why = "cpu-arch-mismatch", "it is for another processor or operating system"
    elif "manylinux" in platform and machine.system.libc == "musl":
        cause, why = "libc-musl-mismatch", "it is for glibc, and this system has musl"
    elif glibc and () < numbers(machine.system.libc_version or "") < (2, int(glibc[2])):
        cause, why = "glibc-too-old", f"it needs glibc 2.{glibc[2]}"
    elif python and built == python:
        cause = "os-too-old" if system == "macos" and arch == machine.cpu.arch else "cpu-arch-mismatch"
    yield Claim(
        cause,
        f"{wheel or 'The wheel'} does not suit this Python: {why or 'its tags name another version or platform'}.",
        symptoms,
        [Fix(summary="Choose a wheel with one of the tags that this lists.", command="python -m pip debug --verbose")],
        confidence="certain" if why else "possible",
        used=("cpu", "os", "glibc"),
    )
