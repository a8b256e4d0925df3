"""Symptoms that name their cause, so that only the wording and the ways out remain."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from willrun._logs.symptoms import Symptom
from willrun._model.findings import Confidence, Fix, Severity
from willrun._model.versions import numbers
from willrun._remedy.numpy_abi import numpy_too_new_fixes, numpy_too_old_fixes
from willrun._rules.diagnosis.case import Case, Claim, grouped, settle, value


class _Row(NamedTuple):
    cause: str
    summary: str
    fixes: tuple[Fix, ...]
    confidence: Confidence = "certain"
    weak: bool = False
    severity: Severity = "error"


def _fix(summary: str, command: str | None = None) -> Fix:
    return Fix(summary=summary, command=command)


_WHICH = settle("which package it is")
_LESS_MEMORY = (_fix("Use smaller batches or a smaller model, stop other processes, or raise the memory limit."),)
_SMALL_PAGES = _fix(
    "If this prints more than 4096, a kernel with 4 KB pages helps (Raspberry Pi: kernel=kernel8.img in config.txt).",
    "getconf PAGESIZE",
)
# An allocator that backs off says so, or logs the attempt at glog's level I.
_RETRIED = re.compile(r"(?i:\b(?:retrying|trying (?:again|batch)|halving|falling back))|(?:^|: )I\d{0,4} .*\.cc:\d+\]")
ROWS = {
    "cuda-mismatch": _Row(
        "cuda-library-mismatch",
        "The CUDA or cuDNN that is found is not the release that the program was built for.",
        (_fix("Install the release that it asks for, first on the search path, or a build for this one."), _WHICH),
    ),
    "gpu-libraries-absent": _Row(
        "library-missing",
        "Parts of CUDA or cuDNN cannot be found, so the GPU is not used.",
        (_fix("Install the CUDA and cuDNN releases that it is built for, and put them on the search path."), _WHICH),
        "likely",
        weak=True,
        severity="warning",
    ),
    "dll-absent": _Row(
        "library-missing",
        "A library cannot be loaded, because it, or one that it needs, is missing. The loader does not say which.",
        (
            _fix("On Windows, install the Microsoft Visual C++ Redistributable; for a GPU build, its CUDA and cuDNN."),
            _fix("From Python 3.8 on, PATH is not searched for DLLs: name their folder with os.add_dll_directory."),
        ),
        "likely",
        weak=True,
    ),
    "other-version": _Row(
        "library-version-mismatch",
        "One part is built for another version of a library than the one that is installed.",
        (_fix("Install the two together, in releases that are made for each other, or rebuild the add-on."), _WHICH),
        "likely",
    ),
    "string-abi": _Row(
        "cxx-abi-mismatch",
        "Parts of the program are compiled for different C++ runtimes.",
        (_fix("Build every part with the same compiler and runtime settings."),),
        "likely",
        weak=True,
    ),
    "old-compiler": _Row(
        "toolkit-host-compiler",
        "The host's C++ compiler is older than the framework's headers accept.",
        (_fix("Install the compiler release that the message asks for, and name it in CC and CXX."),),
    ),
    "musl": _Row(
        "libc-musl-mismatch",
        "A file is built for another C library: glibc and musl (Alpine) builds do not mix.",
        (
            _fix("Install it again on the system that runs it, so that the installer picks the right build."),
            _fix("If it has no musl build, use an image with glibc, such as Debian's slim one."),
        ),
    ),
    "old-os": _Row(
        "os-too-old",
        "A file is built for a later release of the operating system.",
        (
            _fix("Install an older release of the package, or build it from source on this system."),
            _fix("Or upgrade the operating system."),
        ),
    ),
    "exec-stack": _Row(
        "exec-stack-refused",
        "A library asks for an executable stack, which glibc refuses from 2.41 on, as do SELinux and WSL 1.",
        (
            _fix("Upgrade the package: most projects have removed the mark."),
            _fix("Or remove the mark from the file, with `patchelf --clear-execstack FILE`."),
            _fix("Or let glibc allow it.", "export GLIBC_TUNABLES=glibc.rtld.execstack=2"),
        ),
    ),
    "static-tls": _Row(
        "static-tls",
        "A library was loaded too late: the loader's room for static thread-local storage was used up.",
        (
            _fix("Import the failing package first, or name the library in LD_PRELOAD."),
            _fix("With glibc 2.32 or later, add room.", "export GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384"),
        ),
    ),
    "openmp": _Row(
        "openmp-duplicate",
        "Two OpenMP runtimes are loaded into one process.",
        (
            _fix("Install the packages from one source, such as conda-forge, where they share one runtime."),
            _WHICH,
            _fix("As a last resort, turn the test off. Results may then be wrong.", "export KMP_DUPLICATE_LIB_OK=TRUE"),
        ),
    ),
    "damaged": _Row(
        "file-damaged",
        "A library is cut short or is no library: a broken download or link, a Git LFS pointer, or another system's.",
        (
            _fix("Install it again on that machine, without the installer's cache. Check that the disk has room."),
            _WHICH,
        ),
        "likely",
    ),
    "other-python": _Row(
        "python-abi-mismatch",
        "An extension module is built for another Python than the one that imports it.",
        (_fix("Install or build it again with this interpreter, and check PYTHONPATH for another's packages."), _WHICH),
    ),
    "out-of-memory": _Row(
        "out-of-memory", "The program ran out of memory. That is no fault of the build or the machine.", _LESS_MEMORY
    ),
    "shared-memory": _Row(
        "out-of-memory",
        "The workers ran out of shared memory. A container gets only 64 MB of it unless told otherwise.",
        (_fix("Give /dev/shm more room (Docker: --shm-size=8g or --ipc=host), or use fewer workers."),),
        "likely",
    ),
    "unmappable": _Row(
        "library-missing",
        "A library is there but cannot be mapped: its file system forbids running code, or memory is limited.",
        (
            _fix("If it is on a `noexec` mount, move it; if it is unpacked there, set TMPDIR.", "findmnt -O noexec"),
            _fix("Otherwise raise the limit on address space, or the job's memory.", "ulimit -v"),
        ),
        "likely",
    ),
    "page-size": _Row(
        "cpu-arch-mismatch",
        "A library is built for smaller memory pages than this kernel's, as on a Raspberry Pi 5 or an ARM server.",
        (_fix("Upgrade the package, or build it from source on that machine."), _SMALL_PAGES),
    ),
    "killed": _Row(
        "out-of-memory",
        "The process was killed from outside, most often for using too much memory.",
        (*_LESS_MEMORY, settle("whether the kernel did it", "sudo dmesg | grep -i 'killed process'")),
        "likely",
    ),
    "crash": _Row(
        "unexplained-crash",
        "The program crashed on a bad memory access. Nothing in the text ties that to compatibility.",
        (settle("whether its libraries suit each other"),),
        weak=True,
        severity="note",
    ),
}
_NOT_OURS = {
    "cpu": "A notice that the build could be faster on this CPU is harmless",
    "optional": "A warning about an optional part is harmless unless you use that part",
    "noise": "This warning is harmless",
    "kernel": "A GPU kernel failed on its data, as with an index out of range",
    "argument": "A call was given arguments that it does not accept",
    "module": "A Python module is not installed, or not on the path",
}


def direct_claim(kind: str, symptoms: Sequence[Symptom]) -> Claim:
    row = ROWS[kind]
    claim = Claim(row.cause, row.summary, symptoms, row.fixes, (), row.confidence, row.severity, weak=row.weak)
    if needs := value(symptoms, "needs"):
        claim = replace(claim, summary=f"A file is built for {needs}, and this system is older.", used=("os",))
    if kind == "out-of-memory" and all(_RETRIED.search(symptom.lines[0].text[:400]) for symptom in symptoms):
        claim = replace(claim, severity="warning", summary="An allocation failed, and the program tried another way.")
    if kind == "damaged" and any("load command a" in symptom.text for symptom in symptoms):
        reason = "A sound library gives this too, where the kernel's memory pages are larger than it is built for."
        claim = replace(claim, reasons=[reason], fixes=[*claim.fixes, _SMALL_PAGES])
    if value(symptoms, "first"):
        first, second = value(symptoms, "first"), value(symptoms, "second")
        pair = f"two copies of {first}" if first == second else f"{first} and {second}"
        claim = replace(claim, summary=f"Two OpenMP runtimes are loaded into one process: {pair}.")
    if user := value(symptoms, "user"):
        claim = replace(
            claim, summary=f"{user} is built for another torch than the installed one.", used=(user, "torch")
        )
    return _doubted(replace(claim, file=value(symptoms, "library") or None))


def _doubted(claim: Claim) -> Claim:
    if all(symptom["doubt"] for symptom in claim.symptoms):
        return replace(claim, confidence="possible", severity="warning", weak=True)
    return claim


def direct(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    for kind, group in grouped(symptoms, lambda symptom: symptom.kind).items():
        yield direct_claim(kind, group)


def not_ours(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    for about, group in grouped(symptoms, lambda symptom: symptom["about"] or "noise").items():
        summary = f"{_NOT_OURS[about]}. It is not a compatibility problem."
        yield Claim("not-compatibility", summary, group, confidence="likely", severity="note")


def numpy(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    mention, newer = case.mention("numpy"), value(symptoms, "newer")
    sizes = (value(symptoms, "expected"), value(symptoms, "got"))
    # NumPy 2 made the public dtype structure smaller. Other structures have only grown.
    if not newer and sizes[0]:
        newer = "numpy" if sizes == ("96", "88") else "module"
    elif not newer and mention and numbers(mention.version or "") >= (2,):
        newer = "numpy"
    has = f"NumPy {mention.version}" if mention and mention.version else "the installed one"
    if newer == "numpy":
        summary = (
            f"A module is built for NumPy 1, and {has if mention and mention.version else 'NumPy 2'} is installed."
        )
        fixes = [
            Fix(summary="Upgrade the package that fails to import."),
            *numpy_too_new_fixes(None, "<2", case.context),
        ]
    else:
        summary = f"A module is built for {'a later' if newer else 'another'} NumPy than {has}."
        fixes = numpy_too_old_fixes("", case.context)
    yield _doubted(Claim("numpy-abi-mismatch", summary, symptoms, [*fixes, _WHICH], used=("numpy",)))
