"""Libraries that are absent, or older than what asks for them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._knowledge.cuda.libraries import cuda_release_of, is_driver_library, toolkit_part
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.toolchains import gcc_of, glibc_release
from willrun._logs.symptoms import Symptom
from willrun._model.faults import MissingLibrary, Provider
from willrun._model.findings import Fix
from willrun._model.usage import FileRef
from willrun._model.versions import dotted, numbers
from willrun._remedy.cuda_libraries import driver_library_fixes, toolkit_library_fixes
from willrun._rules.diagnosis.case import Case, Claim, as_package, grouped, settle, value
from willrun._rules.diagnosis.direct import direct_claim
from willrun._rules.libraries import advice as remedy
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.libraries.versions import version_cause
from willrun._rules.wording import listing

_OPTIONAL = re.compile(
    r"warn(?:ing)?\b|ld_preload cannot be preloaded|\(ignored\)|\bnccl info\b|falling back to", re.IGNORECASE
)
_DEBUG_TRACEBACK = re.compile(r"\bdebug\b.*\bfailed\b.*\ntraceback \(most recent(?![\s\S]*\ntraceback \(most)")
_REFUSALS = ("foreign", "other-version", "old-os", "damaged")


def only_warned(symptoms: Sequence[Symptom]) -> bool:
    """Whether the program caught the failure and went on."""
    return all(_OPTIONAL.search(symptom.lines[0].text[:400]) for symptom in symptoms)


def _only_probed(symptom: Symptom, case: Case) -> bool:
    """Whether it ends a traceback that was caught, and logged for debugging."""
    above = case.log.around(symptom.lines[0], 30, 0)
    return bool(_DEBUG_TRACEBACK.search("\n".join(line.text[:200].lower() for line in above)))


def _was_refused(symptom: Symptom, case: Case) -> bool:
    """dyld says "not loaded" also of a library that it found, and gives the reason below."""
    return symptom.text.lower().startswith("library not loaded") and any(
        other.kind in _REFUSALS and 0 <= other.lines[0].number - symptom.lines[0].number <= 4 for other in case.symptoms
    )


def _name(symptom: Symptom) -> str:
    return symptom["library"] or (f"lib{symptom['stem']}.so" if symptom["stem"] else "")


def _cuda_release(name: str) -> str | None:
    """Windows spells libcudart.so.10.1 as cudart64_101.dll, and macOS as libcudart.10.1.dylib."""
    if found := re.fullmatch(r"(\w+?)(?:64|32)_(\d+)(?:_\d)?\.dll", name):
        digits = found[2]
        version = digits if len(digits) == 2 and digits[0] == "1" else f"{digits[:-1]}.{digits[-1]}"
        name = f"lib{found[1]}.so.{version}"
    return cuda_release_of(re.sub(r"\.([\d.]+)\.dylib", r".so.\1", name))


def _cause(symptom: Symptom, case: Case) -> str:
    name = _name(symptom)
    if re.match(r"(?:libc|ld)[.-]musl", name) or (
        symptom["loader"] == "musl" and re.match(r"ld-linux|libresolv", name)
    ):
        return "libc-musl-mismatch"
    if is_driver_library(name.lower()) and not symptom["stem"]:
        return "driver-unavailable"
    if name.lower().startswith("api-ms-win-core"):
        return "os-too-old"
    python = re.match(r"(?:lib)?python(\d)\.?(\d+)", name)
    if python and case.facts.python and case.facts.python[:2] != (int(python[1]), int(python[2])):
        return "python-abi-mismatch"
    if not toolkit_part(name):
        return "cuda-library-mismatch" if is_cuda_library(name) and not symptom["stem"] else "library-missing"
    wanted, has = numbers(_cuda_release(name) or ""), case.toolkit or case.runtime
    return "cuda-library-mismatch" if wanted and wanted != has[: len(wanted)] else "library-missing"


def absent(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    missing = [symptom for symptom in symptoms if not _was_refused(symptom, case)]
    for cause, group in grouped(missing, lambda symptom: _cause(symptom, case)).items():
        claim = _absent(cause, group, case)
        tried = {symptom.lines[0].number for symptom in group if symptom["tried"]}
        if all(symptom.lines[0].number in tried for symptom in group):
            wanted = cards(case.machine) or case.has("gpu-libraries-absent") or not case.has("no-gpu-is-fine")
            reason = "The program goes on without the GPU." + (" If there is none, this is harmless." * (not wanted))
            claim = replace(claim, severity="warning" if wanted else "note", reasons=[*claim.reasons, reason])
        elif all(only_warned([symptom]) or _only_probed(symptom, case) for symptom in group):
            claim = replace(claim, severity="warning")
        yield claim


def _absent(cause: str, symptoms: Sequence[Symptom], case: Case) -> Claim:
    names = list(dict.fromkeys(filter(None, map(_name, symptoms))))
    faults = [MissingLibrary(file=FileRef("", ""), name=name) for name in names]
    what, package = listing(names, most=2) or "a shared library", case.package
    if cause in ("libc-musl-mismatch", "os-too-old", "python-abi-mismatch"):
        kind = {"libc-musl-mismatch": "musl", "os-too-old": "old-os"}.get(cause, "other-python")
        return direct_claim(kind, symptoms)
    if cause == "driver-unavailable":
        summary = f"The NVIDIA driver's {what} cannot be found: there is no driver, or the container was given no GPU."
        return Claim(cause, summary, symptoms, driver_library_fixes(package))
    release = max(filter(None, map(_cuda_release, names)), key=len, default=None)
    parts = [fault for fault in faults if toolkit_part(fault.name)]
    windows = any(name.lower().endswith((".dll", ".pyd")) for name in names)
    if cause == "cuda-library-mismatch" and not parts:
        summary = f"An extension needs {what}, which only another CUDA build of its framework has."
        fix = Fix(summary="Install the framework and its extensions together, all for one CUDA version or all for CPU.")
        return Claim(cause, summary, symptoms, [fix, settle("which packages disagree")], confidence="likely")
    if parts and windows:
        libraries = f"the CUDA {release} libraries" if release else what
        fixes = [Fix(summary=f"Install {libraries}, and add their `bin` folder to PATH.")]
    elif parts:
        fixes = toolkit_library_fixes(parts, release, package, case.context)
    elif windows:
        fixes = [Fix(summary=f"Install what provides {what}; most often, the Microsoft Visual C++ Redistributable.")]
    elif not names or case.machine.system.os == "macos" or names[0].endswith(".dylib"):
        fixes = [Fix(summary=f"Install {what}, or reinstall the package that needs it."), settle("where it is sought")]
    else:
        user = as_package(next((p for p in case.facts.packages if p.in_traceback), None))
        fixes = remedy.missing_library_fixes(faults, user, case.context)
    if cause == "library-missing":
        summary = f"{what if names else 'A shared library'} cannot be found."
        if any("dependencies" in case.near(symptom, 0, 0) for symptom in symptoms[:1]):
            summary = f"{what}, or a library that it needs, cannot be found."
        return Claim(cause, summary, symptoms, fixes, file=next(iter(names), None), used=("cuda",) if parts else ())
    has = case.toolkit or case.runtime
    here = f"the CUDA here is {dotted(has)}" if has else "that release's libraries are not there"
    fixes.insert(0, Fix(summary="Install a build for the CUDA version that is there."))
    summary = f"Something is built for CUDA {release}, since it needs {what}, and {here}."
    return Claim(cause, summary, symptoms, fixes, (), "certain" if has else "likely", used=("cuda",), file=names[0])


def _version(symptom: Symptom) -> str:
    return f"GLIBC_{symptom['glibc']}" if symptom["glibc"] else symptom["version"]


def old_versions(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    for cause, group in grouped(symptoms, lambda s: version_cause(_version(s), s["library"])).items():
        version = max(map(_version, group), key=lambda v: (v.startswith("GLIBC"), glibc_release(v) or numbers(v)))
        library, gcc = value(group, "library") or "a library", gcc_of(version)
        asker = re.search(r"required by \S{0,400}?([\w.+-]{1,120})\)", group[0].lines[-1].text[:4000])
        who = asker[1] if asker else "The program"
        if cause == "glibc-too-old":
            needed, has = dotted(glibc_release(version)), case.machine.system.libc_version
            summary = f"{who} needs glibc {needed}, and this system has {has or 'an older one'}."
            fixes = remedy.glibc_fixes(None, needed, case.context)
            if numbers(has or "") >= numbers(needed):
                summary = f"{who} needs glibc {needed}. The system has {has}, so an older copy was loaded instead."
                fixes = [Fix(summary="Run it outside the snap, container or library path that brings the old glibc.")]
        elif cause == "libstdcxx-too-old":
            source = f"from GCC {gcc} or later" if gcc else "that is newer"
            summary = f"{who} needs a C++ runtime {source} ({version}), and the one that loads is older."
            fixes = remedy.libstdcxx_fixes(Provider(name=library, ref=None), gcc, None, case.context)
        else:
            summary = f"{who} needs another version of {library} ({version}) than the one that loads."
            fixes = [*remedy.other_version_fixes(library, None, None, case.context), settle("which copy loads")]
        used = ("glibc",) if cause == "glibc-too-old" else ()
        yield Claim(cause, summary, group, fixes, used=used, file=asker[1] if asker else None)


def no_interpreter(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    """A program that is there and "not found" asks for a loader that is not."""
    if case.machine.system.libc == "musl" or case.machine.system.distribution == "alpine":
        yield replace(direct_claim("musl", symptoms), confidence="likely", used=("os",))
