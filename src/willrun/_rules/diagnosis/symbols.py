"""Undefined symbols, classed by their names: a log has no library to compare them with."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._binary.demangle import demangle
from willrun._knowledge.marker_symbols import needs_string_abi, release_named_by
from willrun._logs.symptoms import Symptom
from willrun._model.faults import Provider, is_python_symbol
from willrun._model.findings import Fix
from willrun._remedy.symbols import rebuild_tree_fixes
from willrun._rules.diagnosis.case import Case, Claim, grouped, settle, value
from willrun._rules.diagnosis.direct import direct_claim
from willrun._rules.diagnosis.libraries import only_warned
from willrun._rules.libraries.advice import glibc_fixes, libstdcxx_fixes
from willrun._rules.libraries.symbols import GLIBC_ONLY, NVIDIA_SYMBOL
from willrun._rules.libraries.versions import version_cause
from willrun._rules.wording import listing, shortened

_OWNERS = {
    "cv": "OpenCV", "at": "PyTorch", "c10": "PyTorch", "c10d": "PyTorch", "torch": "PyTorch", "caffe2": "PyTorch",
    "tensorflow": "TensorFlow", "tsl": "TensorFlow", "google": "protobuf, glog or gflags", "boost": "Boost",
    "absl": "Abseil", "arrow": "Arrow", "leveldb": "LevelDB", "H5": "HDF5", "nvinfer1": "TensorRT", "tbb": "oneTBB",
    "fst": "OpenFst", "caffe": "Caffe", "YAML": "yaml-cpp", "gflags": "gflags",
}  # fmt: skip
_NEW_STRING = re.compile(r"__cxx11|abi:cxx11|B5cxx11")
_OLD_STRING = re.compile(r"std::(?:basic_)?string\b")
_DRIVER_CALL = re.compile(r"cu[A-Z]|nvml[A-Z]")
_MACOS_OWN = re.compile(r"expected in:[^\n]{0,60}?(?:/usr/lib/lib(?:system|c\+\+|objc)|/system/library/)")
_BY_KIND = {"python-abi-mismatch": "other-python", "libc-musl-mismatch": "musl", "os-too-old": "old-os"}


def _readable(symptom: Symptom) -> str:
    return demangle(symptom["symbol"].strip().partition("@@")[0])


def _namespace(readable: str) -> str:
    found = re.search(r"\b(\w++)::", readable.partition("(")[0])
    return found[1] if found else ""


def _has_string(readable: str) -> bool:
    return bool(_NEW_STRING.search(readable) or _OLD_STRING.search(readable) or needs_string_abi(readable))


def _cause(symptom: Symptom, case: Case) -> str:
    symbol, readable, linking = symptom["symbol"], _readable(symptom), symptom["stage"] == "link"
    version = symptom["version"] or (symbol.rpartition("@")[2] if "@" in symbol and symbol[0] != "?" else "")
    around, namespace = case.near(symptom, 0, 3), _namespace(readable)
    if is_python_symbol(symbol) or symbol.startswith("__Py") or readable.startswith("boost::python::detail::init_mod"):
        return "library-missing" if linking and not namespace else "python-abi-mismatch"
    if symptom["loader"] == "musl" and not namespace:
        return "libc-musl-mismatch"
    if _MACOS_OWN.search(around) or "newer than running os" in around:
        return "os-too-old"
    if version:
        return version_cause(version, "")
    if GLIBC_ONLY.match(symbol):
        return "glibc-too-old"
    if re.search(r"_cpu\.(?:so|dll)", symptom["library"]) and "torch" not in symptom["library"] and not namespace:
        return "gpu-build-missing"
    if NVIDIA_SYMBOL.match(symbol):
        if linking:
            return "library-missing"
        return "driver-too-old" if _DRIVER_CALL.match(symbol) else "cuda-library-mismatch"
    if namespace in ("std", "__cxxabiv1", "__gnu_cxx") or symbol.startswith(("__cxa_", "__gxx_")):
        return "cxx-abi-mismatch" if "std::__1::" in readable else "libstdcxx-too-old"
    if _has_string(readable):
        return "cxx-abi-mismatch"
    return "library-missing" if linking and namespace not in _OWNERS else "library-version-mismatch"


def undefined(symptoms: Sequence[Symptom], case: Case) -> Iterator[Claim]:
    causes = {symptom: _cause(symptom, case) for symptom in symptoms if symptom["symbol"] not in ("main", "_main")}
    # The other std::string cannot explain a name without one, so one such name speaks for its whole library.
    changed = {_namespace(_readable(s)) for s, cause in causes.items() if cause == "library-version-mismatch"}
    for symptom, cause in causes.items():
        if cause == "cxx-abi-mismatch" and _namespace(_readable(symptom)) in changed:
            causes[symptom] = "library-version-mismatch"
    for cause, group in grouped(causes, causes.__getitem__).items():
        claim = replace(_claim(cause, group, case), file=value(group, "library") or None)
        yield replace(claim, severity="warning") if only_warned(group) else claim


def _claim(cause: str, symptoms: Sequence[Symptom], case: Case) -> Claim:
    readable = list(dict.fromkeys(map(_readable, symptoms)))
    names = listing((shortened(name.partition("(")[0], 70) for name in readable), most=2)
    linking = symptoms[0]["stage"] == "link"
    who = value(symptoms, "library") or ("The code being linked" if linking else "A library")
    owner = next((_OWNERS[space] for space in map(_namespace, readable) if space in _OWNERS), None)
    library = owner or "the library that should define it"
    reasons = [f"The missing name is {shortened(readable[0], 200)}."] if readable[0] != symptoms[0]["symbol"] else []
    rebuild = Fix(summary=f"Install a build of it that is made for the installed {owner or 'library'}, or rebuild it.")
    which = settle("which library comes closest")
    if cause in _BY_KIND:
        return replace(direct_claim(_BY_KIND[cause], symptoms), reasons=reasons)
    if cause == "library-missing":
        summary = f"Nothing on the link line defines {names}: a library is left out, or a definition is."
        fix = Fix(summary="Add the library that defines it with -l, after the objects that use it.")
        return Claim(cause, summary, symptoms, [fix], reasons, "possible", "warning", weak=True)
    if cause == "cxx-abi-mismatch":
        new = any(_NEW_STRING.search(name) for name in readable)
        summary = f"{who} is compiled with the {'C++11' if new else 'old'} std::string, and {library} with another."
        fixes = [rebuild, Fix(summary=f"To build it, pass -D_GLIBCXX_USE_CXX11_ABI={int(not new)}."), which]
        reasons.append("A release in which that function changed would give the same error.")
    elif cause == "glibc-too-old":
        summary, fixes = f"{who} needs a glibc that has {names}.", glibc_fixes(None, "a later release", case.context)
    elif cause == "libstdcxx-too-old":
        summary = f"The C++ runtime lacks {names}: it is older than the compiler's, or was left out of the link."
        fixes = libstdcxx_fixes(Provider(name="libstdc++", ref=None), None, None, case.context)
    elif cause == "gpu-build-missing":
        summary = f"The CPU build of a library, {who}, was loaded, and it lacks the GPU function {names}."
        fixes = [Fix(summary="Install its GPU build, and check that it finds the driver and the CUDA libraries.")]
    elif cause == "driver-too-old":
        summary, fixes = f"The NVIDIA driver is too old to have {names}.", [Fix(summary="Upgrade the NVIDIA driver.")]
    elif cause == "cuda-library-mismatch":
        summary = f"CUDA libraries of different releases are mixed: the one that loads lacks {names}."
        fixes = [Fix(summary="Take other CUDA installations out of LD_LIBRARY_PATH, so that one release loads."), which]
    else:
        release = release_named_by(readable)
        summary = f"{who} is built for another version of {library}: the one that is there lacks {names}."
        if release:
            verb = "linked against" if linking else "loaded with"
            summary = f"{who} was compiled with {release} headers, but is {verb} another major version."
        fixes = rebuild_tree_fixes(Provider(name=library, ref=None)) if linking else [rebuild, which]
        if linking and not release:
            fixes.append(Fix(summary=f"Check too that every part of {library} that it uses is on the link line."))
    return Claim(cause, summary, symptoms, fixes, reasons, "likely")
