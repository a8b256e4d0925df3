"""Faults of libraries that only a running program reports. Files do not show them, and a message names the cause."""

from dataclasses import replace

from willrun._model import causes
from willrun._model.environment import Package
from willrun._model.findings import Finding, Fix, Subjects
from willrun._model.steps import Pipeline, Run
from willrun._model.usage import RuleContext, Use
from willrun._rules.installing import install_fix, variable_fix
from willrun._rules.wording import finding


def judge_cuda_release(use: Use, fixes: list[Fix]) -> Finding:
    """A program that compares its CUDA libraries with those that it was built for."""
    summary = "The CUDA or cuDNN that is found is not the release that the program was built for."
    fix = Fix("Install the release that it asks for, first on the search path, or a build for this one.")
    return finding(causes.CUDA_LIBRARY_MISMATCH, use, summary, fixes=fixes or [fix])


def judge_unused_gpu(use: Use) -> Finding:
    """A program that misses GPU libraries, and does not say which."""
    summary = "Parts of CUDA or cuDNN cannot be found, so the GPU is not used."
    fix = Fix(
        "Install the CUDA and cuDNN releases that it is built for, and put them on the search path.", is_vague=True
    )
    return finding(causes.LIBRARY_MISSING, use, summary, fixes=[fix], severity="warning", confidence="likely")


def judge_other_version(use: Use, torch_add_on: str = "") -> Finding:
    """A program that finds another version of a library than it expects."""
    fix = Fix(
        "Install the two together, in releases that are made for each other, or rebuild the add-on.", is_vague=True
    )
    summary = "One part is built for another version of a library than the one that is installed."
    result = finding(causes.LIBRARY_VERSION_MISMATCH, use, summary, fixes=[fix], confidence="likely")
    if not torch_add_on:
        return result
    summary = f"{torch_add_on} is built for another torch than the installed one."
    return replace(result, summary=summary, subjects=Subjects(packages=(torch_add_on, "torch")))


def judge_cxx_runtimes(use: Use) -> Finding:
    """A compiler or linker that sees settings of different C++ runtimes."""
    summary = "Parts of the program are compiled for different C++ runtimes."
    fix = Fix("Build every part with the same compiler and runtime settings.")
    return finding(causes.CXX_ABI_MISMATCH, use, summary, fixes=[fix], confidence="likely")


def judge_unmappable(use: Use) -> Finding:
    """A library that the loader finds, and cannot map into memory."""
    summary = "A library is there but cannot be mapped: its file system forbids running code, or memory is limited."
    mounts = Run(("findmnt", "-O", "noexec"))
    fixes = [
        Fix("If it is on a `noexec` mount, move it; if it is unpacked there, set TMPDIR.", (mounts,)),
        Fix("Otherwise raise the limit on address space, or the job's memory.", (Pipeline("ulimit -v"),)),
    ]
    return finding(causes.LIBRARY_MISSING, use, summary, fixes=fixes, confidence="likely", subjects=_library(use))


def judge_static_tls(use: Use, folder: str = "") -> Finding:
    """A library for whose thread-local variables the loader has no room left."""
    summary = "A library was loaded too late: the loader's room for static thread-local storage was used up."
    preload = {"LD_PRELOAD": folder + use.file.base} if use.file.name else {}
    fixes = [
        variable_fix("Import the failing package first, or name the library in LD_PRELOAD.", **preload),
        variable_fix(
            "With glibc 2.32 or later, reserve more of that storage.",
            GLIBC_TUNABLES="glibc.rtld.optional_static_tls=16384",
        ),
    ]
    return finding(causes.STATIC_TLS, use, summary, fixes=fixes, subjects=_library(use))


def _library(use: Use) -> Subjects:
    return Subjects(libraries=(use.file.base,) if use.file.name else ())


def for_package(found: Finding, package: Package, context: RuleContext) -> Finding:
    """A finding on two versions that do not fit, for the package in which that shows."""
    summary = f"{package.label} is built for another version of a library than the one that is installed."
    upgrade = install_fix(f"Upgrade {package.name}, so that the installer picks what it needs.", context, package.name)
    return replace(found, package=package.name, summary=summary, fixes=(upgrade, *found.fixes))


def for_new_protobuf(found: Finding, package: Package | None, context: RuleContext) -> Finding:
    """Generated code that protobuf 4.21 and later refuse."""
    name = package.label if package else "The program"
    fixes = [install_fix("Go back to a protobuf that takes it.", context, "protobuf<3.21", upgrade=False)]
    if package:
        fixes.append(install_fix(f"Or upgrade {package.name}.", context, package.name))
    summary = f"{name} has generated code that is too old for the installed protobuf."
    return replace(found, package=package.name if package else None, summary=summary, fixes=tuple(fixes))


def judge_engine(*, is_for_other_card: bool) -> Finding:
    """A TensorRT engine, which runs only with the release and on the kind of card that built it."""
    cause = causes.GPU_ARCH_NOT_BUILT if is_for_other_card else causes.LIBRARY_VERSION_MISMATCH
    summary = (
        f"The TensorRT engine was built {'on another kind of GPU' if is_for_other_card else 'by another TensorRT'}."
    )
    build = Run(("trtexec", "--onnx=model.onnx", "--saveEngine=model.engine"))
    fix = Fix("Delete the engine file, and rebuild the engine from its model on this machine.", (build,))
    return finding(cause, Use.unknown(), summary, (), [fix])
