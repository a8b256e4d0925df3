"""Files that are built for another processor, system or Python, and stacks that glibc refuses."""

import re

from willrun._model.faults import ExecutableStack, Foreign, OtherPython
from willrun._model.findings import Finding, Fix
from willrun._model.needs import Header
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.libraries.advice import rebuild_fixes, stack_fixes
from willrun._rules.wording import finding, listing, outcome, why_loaded

_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows", "freebsd": "FreeBSD"}
_ARCHS = {"x86_64": "x86-64", "x86": "32-bit x86", "aarch64": "64-bit ARM (aarch64)", "arm": "32-bit ARM"}
_OS_FLAGS = {"linux": "linux", "macos": "macos-14", "windows": "windows-10"}
_CPU_FLAGS = {"x86_64": "x86-64-v3", "aarch64": "neoverse-n1"}


def built_for(header: Header) -> str:
    return f"{_SYSTEMS.get(header.os, header.os)} on {listing(_ARCHS.get(arch, arch) for arch in header.archs)}"


def judge_foreign(fault: Foreign, use: Use, context: RuleContext) -> Finding:
    system = context.machine.system.os or "linux"
    here = f"{_SYSTEMS.get(system, system)} on {_ARCHS.get(fault.expected, fault.expected)}"
    if fault.header.kind == "program":
        symptom = "Exec format error"
    elif system != "linux":
        symptom = "incompatible architecture" if system == "macos" else "not a valid Win32 application"
    elif fault.header.format != "elf":
        symptom = "invalid ELF header"
    else:
        symptom = "wrong ELF class" if fault.header.bits == 32 else "cannot open shared object file"
    return finding(
        "cpu-arch-mismatch",
        use,
        f"{outcome(use)}: it is built for {built_for(fault.header)}, and this is {here}.",
        [
            f"{fault.file.base} is for {built_for(fault.header)}.",
            *why_loaded(use),
            f'You would see "{symptom}" or "No module named", although the file is there.',
        ],
        [*_asking_about(fault, context), *rebuild_fixes(use.package, context, here)],
    )


def _asking_about(fault: Foreign, context: RuleContext) -> list[Fix]:
    """Someone who checks a lone file for another system probably means that system."""
    header, flags = fault.header, []
    python = context.interpreter.platform if context.interpreter else None
    is_its_system = (python, header.os) in (("win32", "windows"), ("darwin", "macos"))
    if header.os != (context.machine.system.os or "linux") and header.os in _OS_FLAGS:
        flags.append(f"--os {_OS_FLAGS[header.os]}")
    if fault.expected not in header.archs and header.archs[0] in _CPU_FLAGS:
        apple = (header.os, header.archs[0]) == ("macos", "aarch64")
        flags.append(f"--cpu {'m1' if apple else _CPU_FLAGS[header.archs[0]]}")
    return (
        [Fix(summary=f"To judge it for the system that it is built for, add {' '.join(flags)} or the like.")]
        if flags and (context.alone or (is_its_system and header.os != context.machine.system.os))
        else []
    )


def judge_python(fault: OtherPython, use: Use, context: RuleContext) -> Finding:
    interpreter = context.interpreter
    here = f"Python {dotted(interpreter.version[:2])}" if interpreter and interpreter.version else "this Python"
    tag = re.search(r"\.(cpython-|cp|pypy)(\d)(\d+)(t?)", fault.file.base)
    wanted = "another Python"
    if tag:
        wanted = f"{'free-threaded ' * bool(tag[4])}{'PyPy' if tag[1] == 'pypy' else 'Python'} {tag[2]}.{tag[3]}"
    accepted = listing(interpreter.suffixes if interpreter else (), joint="or")
    musl = [name for name in (fault.file.base, accepted) if "-musl" in name]
    if wanted == here and len(musl) == 1:
        cause, wanted, here = "libc-musl-mismatch", *(("musl", "glibc") if musl[0] != accepted else ("glibc", "musl"))
    else:
        cause, wanted = "python-abi-mismatch", f"another build of {wanted}" if wanted == here else wanted
    fixes = rebuild_fixes(use.package, context, here)
    if tag and cause == "python-abi-mismatch":
        fixes.append(Fix(summary=f"Or run it with {wanted}, for which it was installed."))
    return finding(
        cause,
        use,
        f"{outcome(use)}: it is built for {wanted}, and this is {here}.",
        [
            f"The module {fault.module} exists only as {fault.file.base}; this interpreter looks for {accepted}.",
            *why_loaded(use),
            f"You would see \"No module named '{fault.module}'\".",
        ],
        fixes,
    )


def judge_stack(fault: ExecutableStack, use: Use, context: RuleContext) -> Finding:
    return finding(
        "exec-stack-refused",
        use,
        f"{outcome(use)}: it asks for an executable stack, which glibc {fault.glibc} refuses.",
        [
            f"{fault.file.base} is marked as needing an executable stack. That is usually an accident of the build.",
            *why_loaded(use),
            'You would see "cannot enable executable stack as shared object requires".',
        ],
        stack_fixes(fault.file, context),
    )
