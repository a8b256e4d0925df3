"""Ways out of a file that is built for another platform."""

from willrun._model.environment import Package
from willrun._model.findings import Fix
from willrun._model.needs import Header
from willrun._model.steps import Run
from willrun._model.usage import FileRef, RuleContext
from willrun._rules.installing import install_fix, variable_fix
from willrun._rules.wording import installable

_OS_FLAGS = {"linux": "linux", "macos": "macos-14", "windows": "windows-10"}
_CPU_FLAGS = {"x86_64": "x86-64-v3", "aarch64": "neoverse-n1"}
SMALL_PAGES = Fix(
    "If this prints more than 4096, a kernel with 4 KB pages helps (Raspberry Pi: kernel=kernel8.img in config.txt).",
    (Run(("getconf", "PAGESIZE")),),
)


def rebuild_fixes(package: Package | None, context: RuleContext, here: str) -> list[Fix]:
    """Fixes for files that were copied from another kind of system or interpreter."""
    again = (
        f"again {'on that machine' if context.from_log else 'here'}, so that the installer picks the build for {here}"
    )
    if context.from_log and package:
        return [install_fix(f"Install {package.name} {again}.", context, package.pin, reinstall=True)]
    if context.from_log:
        return [Fix(f"Install its package {again}.")]
    if package is None or package.version is None or context.alone:
        return [Fix(f"Get or make a build for {here}.")]
    return [install_fix(f"Install it {again}.", context, package.pin, reinstall=True)]


def arm_shell_fixes(package: Package | None) -> list[Fix]:
    """On Apple silicon, pip's cache keeps what it has built under Rosetta."""
    install = ("python", "-m", "pip", "install", "--force-reinstall", "--no-deps", "--no-cache-dir")
    if package is None:
        return [Fix("Install its package again from an arm64 shell (`arch -arm64 zsh`), with --no-cache-dir.")]
    summary = f"Install {package.name} again from an arm64 shell, without what pip has cached."
    return [Fix(summary, (Run(("arch", "-arm64", *install, package.pin)),))]


def asking_about(header: Header, arch: str, context: RuleContext) -> list[Fix]:
    """The flags that name a file's own system, since someone who checks a lone foreign file probably means that."""
    if context.machine.name:  # A profile, an instance type or a cluster's node is the machine that was meant.
        return []
    system, flags = context.machine.system.os, []
    if header.os != (system or "linux") and header.os in _OS_FLAGS:
        flags.append(f"--os {_OS_FLAGS[header.os]}")
    if arch not in header.archs and header.archs[0] in _CPU_FLAGS:
        apple = (header.os, header.archs[0]) == ("macos", "aarch64")
        flags.append(f"--cpu {'m1' if apple else _CPU_FLAGS[header.archs[0]]}")
    python = context.interpreter.platform if context.interpreter else None
    is_foreign_environment = header.os != system and (python, header.os) in (("win32", "windows"), ("darwin", "macos"))
    if flags and (context.alone or is_foreign_environment):
        return [Fix(f"To check it for the system that it is built for, add {' '.join(flags)} or similar.")]
    return []


def stack_fixes(file: FileRef, context: RuleContext) -> list[Fix]:
    """Fixes for a library that asks for an executable stack."""
    fixes = []
    if (package := installable(file.package)) and not context.alone:
        name = package.name
        fixes.append(install_fix(f"Try a newer {name}: most projects have stopped asking for one.", context, name))
    elif context.from_log:
        fixes.append(Fix("Upgrade the package: most projects have stopped asking for one."))
    if file.path:
        clear = Run(("patchelf", "--clear-execstack", file.path), changes_files=True)
        fixes.append(Fix("Clear the executable-stack flag in the file (patchelf 0.18 or later).", (clear,)))
    else:
        fixes.append(Fix("Or clear the executable-stack flag in the file, with `patchelf --clear-execstack FILE`."))
    return [*fixes, variable_fix("Or let glibc allow it.", GLIBC_TUNABLES="glibc.rtld.execstack=2")]
