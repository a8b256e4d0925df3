"""`cpu-arch-mismatch`, `python-abi-mismatch`, `libc-musl-mismatch`, `os-too-old` and `exec-stack-refused`.

A missing library or symbol can show the same causes, so the rules for libraries ask for the explanations here.
"""

import re

from willrun._model import causes
from willrun._model.faults import ExecutableStack, Foreign, OldSystem, OtherPython
from willrun._model.findings import Finding, Fix, Subjects
from willrun._model.needs import Header
from willrun._model.steps import Run
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted
from willrun._rules.platform.advice import SMALL_PAGES, asking_about, rebuild_fixes, stack_fixes
from willrun._rules.wording import Explanation, cpu_name, finding, listing, load_failure, name_or_it

_SYSTEMS = {"linux": "Linux", "macos": "macOS", "windows": "Windows", "freebsd": "FreeBSD"}
_ARCHS = {"x86_64": "x86-64", "x86": "32-bit x86", "aarch64": "64-bit ARM (aarch64)", "arm": "32-bit ARM"}
_IMAGE_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64", "x86": "386", "loongarch64": "loong64"}
_PYTHON_TAG = re.compile(r"\.(cpython-|cp|pypy)(\d)(\d+)(t?)")


def platform_name(header: Header) -> str:
    """What a file is built for, such as "Linux on x86-64"."""
    return f"{_SYSTEMS.get(header.os, header.os)} on {listing(_ARCHS.get(arch, arch) for arch in header.archs)}"


def judge_foreign(fault: Foreign, use: Use, context: RuleContext) -> Finding:
    """A file for another processor or operating system."""
    header, system = fault.header, context.machine.system.os or "linux"
    if header is None or fault.expected is None:
        reason = "it is built for another processor, word size or operating system than what loads it"
        fix = Fix("Install the interpreter and every package, or the image, for one architecture: the machine's.")
        return load_failure(Explanation(causes.CPU_ARCH_MISMATCH, reason, [fix]), use)
    built, here = (
        platform_name(header),
        f"{_SYSTEMS.get(system, system)} on {_ARCHS.get(fault.expected, fault.expected)}",
    )
    fixes = [*asking_about(header, fault.expected, context), *rebuild_fixes(use.package, context, here)]
    # A package may ship a file for each system, so the headline of a warning says which one it is about.
    is_part = use.package and fault.file.name and use.severity() != "error"
    reason = f"{fault.file.base if is_part else 'it'} is built for {built}, and this is {here}"
    return load_failure(
        Explanation(causes.CPU_ARCH_MISMATCH, reason, fixes),
        use,
        [f"{fault.file.base} is for {built}."] if fault.file.name and not is_part else [],
        symptom=f'"{_refusal(header, system)}" or "No module named", although the file is there',
        subjects=Subjects(built_for=(header.os, *header.archs)),
    )


def _refusal(header: Header, system: str) -> str:
    """What the system says of a file that is not for it."""
    if header.kind == "program":
        return "Exec format error"
    if system != "linux":
        return "incompatible architecture" if system == "macos" else "not a valid Win32 application"
    if header.format != "elf":
        return "invalid ELF header"
    return "wrong ELF class" if header.bits == 32 else "cannot open shared object file"


def judge_foreign_image(label: str, built_for: str, cpu: str) -> Finding:
    """An image for another processor."""
    has, wanted = (f"linux/{_IMAGE_PLATFORMS.get(arch, arch)}" for arch in (built_for, cpu))
    return finding(
        causes.CPU_ARCH_MISMATCH,
        Use.unknown(file=label),
        f"{label} will not start: it is built for {has}, and this machine is {wanted}.",
        [f"The image is for {built_for} processors, and this one is {cpu}."],
        [Fix(f"Build or pull the image for {wanted}.", (Run(("docker", "build", "--platform", wanted, ".")),))],
        symptom='"exec format error", unless the engine emulates that processor',
    )


def judge_emulation(use: Use, context: RuleContext, *, name: str, fails: bool) -> Finding:
    """An x86-64 build on an ARM machine. `fails` says that it needs instructions which the emulator lacks."""
    if context.machine.system.os == "macos":
        where, fact = "on Apple silicon it runs under Rosetta", "Rosetta is slower, and has no AVX before macOS 15."
    else:
        where = f"on {cpu_name(context.machine.cpu)}, an ARM processor, it runs under emulation"
        fact = "Rosetta and QEMU often offer no AVX, which many x86-64 builds need."
    return finding(
        causes.CPU_ARCH_MISMATCH,
        use,
        f"{name} is built for x86-64, so {where}.",
        [f"{fact} That is why it fails." if fails else fact],
        [Fix("Install an arm64 Python, or use an arm64 image, and install the packages again in it.")],
        severity="warning",
    )


def judge_page_size(use: Use) -> Finding:
    """A library whose segments are aligned for smaller pages than the kernel's."""
    reason = "it is built for smaller memory pages than this kernel's, as on a Raspberry Pi 5 or an ARM server"
    fixes = [Fix("Upgrade the package, or build it from source on that machine."), SMALL_PAGES]
    return load_failure(Explanation(causes.CPU_ARCH_MISMATCH, reason, fixes), use)


def python_name(context: RuleContext) -> str:
    """Such as "Python 3.12"."""
    return f"Python {dotted(context.python)}" if context.python else "this Python"


def other_python(use: Use, context: RuleContext, *, built: str = "another Python", sign: str = "") -> Explanation:
    """A file for another interpreter. `sign` is what shows that, where its name does not."""
    here = python_name(context)
    sign = sign or (f"this is {here}" if context.python else "")
    reason = f"it is built for {built}, and {sign}" if sign else f"it is built for {built}"
    fixes = rebuild_fixes(use.package, context, here)
    if context.from_log:
        fixes.append(Fix("Check PYTHONPATH for the packages of another Python."))
    return Explanation(causes.PYTHON_ABI_MISMATCH, reason, fixes)


def other_libc(use: Use, context: RuleContext, *, on_musl: bool | None, sign: str = "") -> Explanation:
    """A glibc build on a musl system, or the reverse. `on_musl` is None if it is not known which."""
    built, here = ("glibc", "musl") if on_musl else ("musl (Alpine)", "glibc")
    reason = f"it is built for {built}, and {sign or f'this system uses {here}'}"
    if on_musl is None:
        reason, here = "it is built for another C library, and glibc and musl (Alpine) builds do not mix", "this system"
    fixes = rebuild_fixes(use.package, context, here)
    if context.from_log and on_musl is not False:
        fixes.append(Fix("If it has no musl build, use an image with glibc, such as Debian's slim one."))
    return Explanation(causes.LIBC_MUSL_MISMATCH, reason, fixes)


def judge_python(fault: OtherPython, use: Use, context: RuleContext) -> Finding:
    """An extension module whose name is tagged for another interpreter."""
    if fault.module is None:
        return load_failure(other_python(use, context), use)
    suffixes = context.interpreter.suffixes if context.interpreter else ()
    built, tag = "another Python", _PYTHON_TAG.search(fault.file.base)
    if tag:
        built = f"{'free-threaded ' if tag[4] else ''}{'PyPy' if tag[1] == 'pypy' else 'Python'} {tag[2]}.{tag[3]}"
    same_version = tag and tag[1] != "pypy" and not tag[4] and (int(tag[2]), int(tag[3])) == context.python
    on_musl = any("-musl" in suffix for suffix in suffixes)
    if same_version and on_musl != ("-musl" in fault.file.base):
        explanation = other_libc(use, context, on_musl=on_musl)
    else:
        built = f"another build of {built}" if same_version else built
        explanation = other_python(use, context, built=built)
        if tag:
            explanation.fixes.append(Fix(f"Or run it with {built}, for which it was installed."))
    accepted = listing(suffixes, joint="or")
    return load_failure(
        explanation,
        use,
        [f"The module {fault.module} exists only as {fault.file.base}; this interpreter looks for {accepted}."],
        symptom=f"\"No module named '{fault.module}'\"",
        subjects=Subjects(built_for=(tag[0] if tag else "",)),
    )


def old_system(use: Use, context: RuleContext, minimum: tuple[int, ...] = ()) -> Explanation:
    """A file for a later release of the operating system. Only macOS files say which, as their `minimum`."""
    needed, has = f"macOS {dotted(minimum)} or later", context.machine.system.version
    older = f"Install an older release of {name_or_it(use.package)}, or build it"
    if not minimum:
        fixes = [Fix(f"{older} from source on this system."), Fix("Or upgrade the operating system.")]
        return Explanation(causes.OS_TOO_OLD, "it is built for a later release of the operating system", fixes)
    how = f"with MACOSX_DEPLOYMENT_TARGET={has}" if has else "from source on this system"
    fixes = [Fix(f"{older} {how}."), Fix(f"Or upgrade to {needed}.")]
    return Explanation(causes.OS_TOO_OLD, f"it is built for {needed}, and this is {has or 'older'}", fixes)


def judge_old_system(fault: OldSystem, use: Use, context: RuleContext) -> Finding:
    """A file that says which release of the system it needs. It still loads if it happens to use nothing new."""
    needed = dotted(fault.minimum)
    is_read = needed and not context.from_log
    return load_failure(
        old_system(use, context, fault.minimum),
        use,
        [f"{fault.file.base} says that it needs macOS {needed}, whatever its wheel's name says."] if is_read else [],
        symptom=f'"Symbol not found", or "which was built for Mac OS X {needed}"',
        confidence="likely",
        subjects=Subjects(built_for=(needed,)),
    )


def judge_stack(fault: ExecutableStack, use: Use, context: RuleContext) -> Finding:
    """A library that asks for an executable stack."""
    refuser = f"glibc {fault.glibc} refuses" if fault.glibc else "glibc refuses from 2.41 on, as do SELinux and WSL 1"
    reason, name = f"it asks for an executable stack, which {refuser}", fault.file.base or "It"
    return load_failure(
        Explanation(causes.EXEC_STACK_REFUSED, reason, stack_fixes(fault.file, context)),
        use,
        [f"{name} is marked as needing an executable stack. That is usually an accident of the build."],
        symptom='"cannot enable executable stack as shared object requires"',
        subjects=Subjects(built_for=("executable stack",)),
    )
