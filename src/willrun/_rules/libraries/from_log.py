"""Reads missing libraries, symbol versions and symbols from a log."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._binary.demangle import demangle
from willrun._knowledge.cuda.libraries import toolkit_part
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.libraries import library_called
from willrun._logs.frames import installed_top
from willrun._logs.parsed import ParsedLog, Readers, first_value, grouped, was_caught
from willrun._logs.symptoms import Symptom
from willrun._model import causes
from willrun._model.causes import Cause
from willrun._model.environment import Package, canonical
from willrun._model.faults import (
    MissingLibrary,
    MissingSymbol,
    MissingSymbols,
    MissingVersions,
    Provider,
    UndefinedSymbol,
)
from willrun._model.findings import Finding
from willrun._model.usage import FileRef, RuleContext, Use
from willrun._rules.gpu.rule import judge_absent_build
from willrun._rules.installing import ask_fix, variable_fix
from willrun._rules.libraries import reported
from willrun._rules.libraries.add_ons import with_add_on_advice, with_cuda_advice
from willrun._rules.libraries.advice import system_of
from willrun._rules.libraries.cuda import is_cuda_library
from willrun._rules.libraries.cuda_log import other_release_fixes
from willrun._rules.libraries.linking import judge_mismatch, judge_undefined
from willrun._rules.libraries.missing import judge_missing, missing_cause
from willrun._rules.libraries.near_misses import main_supplier, namespace_of, near_misses, symbol_subjects
from willrun._rules.libraries.symbols import by_cause, judge_cause
from willrun._rules.libraries.versions import judge_versions, version_cause
from willrun._rules.platform.rule import old_system
from willrun._rules.wording import load_failure

_NO_FILE = FileRef("", "")
_WHICH = ask_fix("which package it is")
_OTHER_COPIES = variable_fix("Another copy of the library may come first. Try without the path.", LD_LIBRARY_PATH=None)
_PLATFORM_CAUSES = (causes.PYTHON_ABI_MISMATCH, causes.LIBC_MUSL_MISMATCH, causes.OS_TOO_OLD)
_MISMATCHES = (causes.LIBRARY_VERSION_MISMATCH, causes.CXX_ABI_MISMATCH, causes.CUDA_LIBRARY_MISMATCH)
_DEBUG_TRACEBACK = re.compile(r"\bdebug\b.*\bfailed\b.*\ntraceback \(most recent(?![\s\S]*\ntraceback \(most)")
_REFUSALS = ("foreign", "other-version", "old-os", "damaged")
_MACOS_OWN = re.compile(r"expected in:[^\n]{0,60}?(?:/usr/lib/lib(?:system|c\+\+|objc)|/system/library/)")
_IMPORTS_OPENCV = re.compile(r"\bimport(?:ing)? cv2\b")
_REQUIRED_BY = re.compile(r"required by \S{0,400}?([\w.+-]{1,120})\)")
_NEEDED_BY = re.compile(r"(?:needed by |Referenced from: (?:<[\w-]+> )?|dlopen\()(?:\S{0,400}/)?([\w.+-]{1,120})")


def _context(symptoms: Sequence[Symptom], log: ParsedLog) -> RuleContext:
    """The loader's own wording tells its C library, whatever else the text mentions."""
    return log.context.on_system(libc=first_value(symptoms, "loader") or None)


def _with_failing_files(found: Finding, symptoms: Sequence[Symptom], log: ParsedLog) -> Finding:
    """The finding with the files that the loader was loading, where it names them."""
    lines = (line.text[:4000] for line in log.log.around(symptoms[0].lines[0], 0, len(symptoms[0].lines)))
    names = dict.fromkeys(name for line in lines for name in _NEEDED_BY.findall(line) if name != found.file)
    return replace(found, evidence=replace(found.evidence, other_files=tuple(names)))


def _missing_library(symptom: Symptom) -> MissingLibrary:
    stem = symptom["stem"]
    name = symptom["library"] or (library_called(symptom["word"]) if symptom["word"] else None) or ""
    return MissingLibrary(file=_NO_FILE, name=f"lib{stem}.so" if stem else name, linking=bool(stem))


def _was_refused(symptom: Symptom, log: ParsedLog) -> bool:
    """dyld says "not loaded" also of a library that it found, and gives the reason below."""
    return symptom.text.lower().startswith("library not loaded") and any(
        other.kind in _REFUSALS and 0 <= other.lines[0].number - symptom.lines[0].number <= 4 for other in log.symptoms
    )


def _was_only_probed(symptom: Symptom, log: ParsedLog) -> bool:
    """Whether it ends a traceback that was caught, and logged for debugging."""
    above = log.log.around(symptom.lines[0], 30, 0)
    return bool(_DEBUG_TRACEBACK.search("\n".join(line.text[:200].lower() for line in above)))


def _absent_libraries(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    absent = [symptom for symptom in symptoms if not _was_refused(symptom, log)]
    context = _context(absent, log)
    groups = grouped(absent, lambda symptom: missing_cause(_missing_library(symptom), context))
    for cause, group in groups.items():
        found = _with_failing_files(_absent(cause, group, context, log), group, log)
        tried = {symptom.lines[0].number for symptom in group if symptom["tried"]}
        if any(symptom.lines[0].number not in tried for symptom in group):
            is_optional = all(was_caught(symptom) or _was_only_probed(symptom, log) for symptom in group)
            yield replace(found, severity="warning") if is_optional else found
        elif cards(log.machine) or log.has("gpu-libraries-absent") or not log.has("no-gpu-is-fine"):
            yield replace(found, severity="warning").with_facts("The program goes on without the GPU.")
        else:
            fact = "The program goes on without the GPU. If there is none, this is harmless."
            yield replace(found, severity="note").with_facts(fact)


def _absent(cause: Cause, symptoms: Sequence[Symptom], context: RuleContext, log: ParsedLog) -> Finding:
    faults = list(dict.fromkeys(map(_missing_library, symptoms)))
    faults = [fault for fault in faults if fault.name] or faults
    name = faults[0].name
    in_toolkit = any(toolkit_part(fault.name) for fault in faults)
    if cause == causes.LIBRARY_MISSING and not in_toolkit:
        imported = log.package_of("cv2") if log.mentions(_IMPORTS_OPENCV) else None
        context = replace(context, suspect=imported or log.culprit(symptoms))
    (found,) = judge_missing([(fault, Use.unknown()) for fault in faults], context)
    if is_cuda_library(name) and cause != causes.DRIVER_UNAVAILABLE:
        found = with_cuda_advice(found, symptoms, log)
    if cause == causes.CUDA_LIBRARY_MISMATCH and not in_toolkit:
        return log.cite(found, symptoms, ask_fix("which packages disagree"), confidence="likely")
    if cause != causes.DRIVER_UNAVAILABLE:
        found = replace(found, file=name or None)
    if in_toolkit:
        is_guess = cause == causes.CUDA_LIBRARY_MISMATCH and not context.cuda
        return log.cite(found, symptoms, used=("cuda",), confidence="likely" if is_guess else None)
    if cause == causes.PYTHON_ABI_MISMATCH:
        return log.cite(found, symptoms, _WHICH)
    if "dependencies" in log.near(symptoms[0], 0, 0):
        found = found.with_facts(f"The loader says the same if {name} is there, and a library that it needs is not.")
    if cause == causes.LIBRARY_MISSING and (not name or system_of(name, context) == "macos"):
        return log.cite(found, symptoms, ask_fix("where it is sought"))
    return log.cite(found, symptoms)


def _absent_dll(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    """Windows does not say which library it misses, nor does the last line of dyld's message."""
    context = log.context.on_system(os="macos" if "image not found" in symptoms[0].text.lower() else "windows")
    for found in judge_missing([(MissingLibrary(file=_NO_FILE, name=""), Use.unknown())], context):
        yield log.cite(found.with_facts("The loader does not say which."), symptoms, confidence="likely", vague=True)


def _version(symptom: Symptom) -> str:
    return f"GLIBC_{symptom['glibc']}" if symptom["glibc"] else symptom["version"]


def _old_versions(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    for cause, group in grouped(symptoms, lambda each: version_cause(_version(each), each["library"])).items():
        asker = _REQUIRED_BY.search(group[0].lines[-1].text[:4000])
        use = Use.unknown(log.culprit(group), asker[1] if asker else "")
        faults = [
            MissingVersions(
                file=use.file, provider=Provider(name=each["library"], ref=None), versions=(_version(each),)
            )
            for each in sorted(group, key=lambda each: not each["library"])
        ]
        ask = [ask_fix("which copy loads")] if cause in _MISMATCHES else []
        for found in judge_versions([(fault, use) for fault in faults], log.context):
            yield log.cite(found, group, *ask, used=("glibc",) if cause == causes.GLIBC_TOO_OLD else ())


def _missing_symbol(symptom: Symptom) -> MissingSymbol:
    name, version = symptom["symbol"].strip(), symptom["version"]
    if "@" in name and not name.startswith("?"):  # Microsoft's mangling has `@` too.
        name, version = name.partition("@")[0], version or name.rpartition("@")[2]
    return MissingSymbol(symbol=name, readable=demangle(name), version=version or None, nearness="unread")


def _undefined_symbols(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    named = [symptom for symptom in symptoms if symptom["symbol"] not in ("main", "_main")]
    cause_of: dict[Symptom, Cause] = {}
    for alike in grouped(named, lambda symptom: (symptom["stage"], symptom["loader"])).values():
        symbols = {symptom: _missing_symbol(symptom) for symptom in alike}
        fault = _fault(alike, tuple(symbols.values()))
        ruled = {symbol: cause for cause, group in by_cause(fault, _context(alike, log)).items() for symbol in group}
        cause_of |= {each: _in_context(ruled[symbol], symbol, each, log) for each, symbol in symbols.items()}
    for cause, group in grouped(named, cause_of.__getitem__).items():
        found = _with_failing_files(_undefined(cause, group, log), group, log)
        yield replace(found, severity="warning") if all(map(was_caught, group)) else found


def _fault(symptoms: Sequence[Symptom], symbols: tuple[MissingSymbol, ...]) -> MissingSymbols:
    file = FileRef("", first_value(symptoms, "library"))
    return MissingSymbols(file=file, symbols=symbols, glibc_build=True, linking=symptoms[0]["stage"] == "link")


def _in_context(cause: Cause, symbol: MissingSymbol, symptom: Symptom, log: ParsedLog) -> Cause:
    """The cause by the symbol's name, unless the text says which library lacks it."""
    around, library = log.near(symptom, 0, 3), symptom["library"]
    if cause in _PLATFORM_CAUSES:
        return cause
    if _MACOS_OWN.search(around) or "newer than running os" in around:
        return causes.OS_TOO_OLD
    is_cpu_build = re.search(r"_cpu\.(?:so|dll)", library) and "torch" not in library
    if is_cpu_build and not (namespace_of(symbol) or symbol.version or cause == causes.GLIBC_TOO_OLD):
        return causes.GPU_BUILD_MISSING
    return cause


def _asking_package(fault: MissingSymbols, symptoms: Sequence[Symptom], log: ParsedLog) -> Package | None:
    """The package whose file misses the symbols. A framework that loads the user's own plugin is not to blame."""
    culprit, supplier = log.culprit(symptoms), main_supplier(fault.symbols)
    is_outside = fault.file.name and not any(installed_top(line.text) for each in symptoms for line in each.lines)
    is_supplier = culprit and supplier and canonical(culprit.name) == canonical(supplier.name).removeprefix("py")
    return None if is_outside and is_supplier else culprit


def _undefined(cause: Cause, symptoms: Sequence[Symptom], log: ParsedLog) -> Finding:
    fault = _fault(symptoms, tuple(dict.fromkeys(map(_missing_symbol, symptoms))))
    use = Use.unknown(_asking_package(fault, symptoms, log), fault.file.name)
    context, symbols = _context(symptoms, log), fault.symbols
    link = [UndefinedSymbol(symbol=symbol, users=((fault.file, None),), sure=True) for symbol in symbols]
    if cause == causes.LIBRARY_MISSING:
        return log.cite(judge_undefined(link), symptoms, vague=True)
    if cause == causes.OS_TOO_OLD:
        found = load_failure(old_system(use, context), use, near_misses("It", symbols))
    elif cause == causes.GPU_BUILD_MISSING:
        found = judge_absent_build(use, log.machine, asked=True).with_facts(*near_misses("It", symbols), first=True)
    elif fault.linking and cause in (causes.LIBRARY_VERSION_MISMATCH, causes.CXX_ABI_MISMATCH):
        found = judge_mismatch(link, cause)
    else:
        found = judge_cause(cause, fault, use, context)
    if cause == causes.CXX_ABI_MISMATCH:
        found = found.with_facts("A release in which that function changed would give the same error.")
    ask = [_WHICH] if cause == causes.PYTHON_ABI_MISMATCH else []
    if cause in _MISMATCHES and not (fault.linking and cause == causes.LIBRARY_VERSION_MISMATCH):
        ask = [ask_fix("which library comes closest")]
    found = replace(found, subjects=symbol_subjects(symbols))
    if cause == causes.LIBRARY_VERSION_MISMATCH and not fault.linking:
        found = replace(found, fixes=(*found.fixes[:1], _OTHER_COPIES, *found.fixes[1:]))
    if cause in _MISMATCHES and not fault.linking:
        found = with_add_on_advice(found, use.package, symbols, log)
    return log.cite(found, symptoms, *ask, confidence="certain" if cause in _PLATFORM_CAUSES else "likely")


def _reported(symptoms: Sequence[Symptom], log: ParsedLog) -> Iterator[Finding]:
    for kind, group in grouped(symptoms, lambda symptom: symptom.kind).items():
        use, add_on = Use.unknown(file=first_value(group, "library")), first_value(group, "user")
        match kind:
            case "cuda-mismatch":
                yield log.cite(reported.judge_cuda_release(use, other_release_fixes(group, log)), group, _WHICH)
            case "gpu-libraries-absent":
                yield log.cite(with_cuda_advice(reported.judge_unused_gpu(use), group, log), group, _WHICH, vague=True)
            case "other-version":
                found = reported.judge_other_version(use, add_on)
                found = _with_named_sides(found, group, log)
                yield log.cite(found, group, _WHICH, used=found.subjects.packages)
            case "string-abi":
                yield log.cite(reported.judge_cxx_runtimes(use), group, vague=True)
            case "unmappable":
                yield log.cite(reported.judge_unmappable(use), group)
            case "engine-version" | "engine-device":
                yield log.cite(reported.judge_engine(is_for_other_card=kind == "engine-device"), group)
            case "static-tls":
                yield log.cite(reported.judge_static_tls(use, first_value(group, "path")), group)


def _with_named_sides(found: Finding, symptoms: Sequence[Symptom], log: ParsedLog) -> Finding:
    """Name the two packages that do not fit, as far as the message and the traceback show them."""
    if add_on := first_value(symptoms, "user"):
        return with_add_on_advice(found, log.package_of(add_on), (), log)
    if first_value(symptoms, "supplier") == "protobuf":
        return reported.for_new_protobuf(found, log.culprit(symptoms, other_than="google.protobuf"), log.context)
    module = first_value(symptoms, "module")
    package = log.culprit(symptoms) or (log.package_of(module) if module else None)
    return reported.for_package(found, package, log.context) if package else found


READERS: Readers = {
    _absent_libraries: "library-absent",
    _absent_dll: "dll-absent",
    _old_versions: "symbol-version",
    _undefined_symbols: "symbol",
    _reported: "cuda-mismatch gpu-libraries-absent other-version string-abi unmappable static-tls "
    "engine-version engine-device",
}
