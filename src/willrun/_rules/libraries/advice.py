"""Ways out of libraries that are missing, too old or hidden."""

import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import replace

from willrun._knowledge.libraries import SystemLibrary, better_wheel, lookup_library
from willrun._knowledge.windows import visual_runtime
from willrun._model.environment import Package
from willrun._model.faults import MissingLibrary, Provider
from willrun._model.findings import Fix
from willrun._model.usage import FileRef, RuleContext
from willrun._remedy.commands import command, conda_fix, install_fix, swap_fix
from willrun._remedy.wording import name_or_it

_INSTALLERS = {
    "debian": ("Debian and Ubuntu", ("sudo", "apt-get", "install")),
    "fedora": ("Fedora and Red Hat", ("sudo", "dnf", "install")),
    "alpine": ("Alpine", ("apk", "add")),
}
_FAMILIES = dict.fromkeys(("debian", "ubuntu", "linuxmint", "pop", "raspbian", "kali"), "debian")
_FAMILIES |= dict.fromkeys(("fedora", "rhel", "centos", "rocky", "almalinux", "amzn", "ol"), "fedora")
_FAMILIES["alpine"] = "alpine"


def rebuild_fixes(package: Package | None, context: RuleContext, here: str) -> list[Fix]:
    """For files that were copied from another kind of system or interpreter."""
    if package is None or package.version is None or context.alone:
        return [Fix(summary=f"Get or make a build for {here}.")]
    summary = f"Install it again here, so that the installer picks the build for {here}."
    return [install_fix(summary, context, package.pin, reinstall=True)]


def stack_fixes(file: FileRef, context: RuleContext) -> list[Fix]:
    name = file.package.name if file.package and not context.alone else None
    return [
        *([install_fix(f"Try a newer {name}: most projects have removed the mark.", context, name)] if name else []),
        Fix(
            summary="Remove the mark (patchelf 0.18 or later).",
            command=command("patchelf", "--clear-execstack", file.path),
        ),
        Fix(summary="Or let glibc allow it.", command="export GLIBC_TUNABLES=glibc.rtld.execstack=2"),
    ]


def search_path_fix(name: str, copy: FileRef) -> Fix:
    folder = posixpath.dirname(copy.path)
    if copy.base != name:
        return Fix(
            summary=f"Make the link that is missing beside {copy.base}.",
            command=command("ln", "-s", copy.path, f"{folder}/{name}"),
        )
    return Fix(
        summary=f"Let the loader find {name}.",
        command=f'export LD_LIBRARY_PATH={shlex.quote(folder)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"',
    )


def hidden_copy_fixes(chosen: Provider, hidden: Provider, context: RuleContext) -> list[Fix]:
    """For a copy of a library that comes before one that would do."""
    look = chosen.look
    if look is not None and look.source in ("LD_LIBRARY_PATH", "LD_PRELOAD") and chosen.ref is not None:
        bad = look.folder if look.source == "LD_LIBRARY_PATH" else chosen.ref.path
        value = context.variable(look.source) or ""
        entries = (value.replace(" ", ":") if look.source == "LD_PRELOAD" else value).split(":")
        kept = [entry for entry in entries if entry and not _names(entry, bad)]
        if len(kept) < len(entries):
            change = f"export {look.source}={shlex.quote(':'.join(kept))}" if kept else f"unset {look.source}"
            return [Fix(summary=f"Take {bad} out of {look.source}.", command=change)]
    if hidden.ref is None:
        return []
    preload = f'export LD_PRELOAD={shlex.quote(hidden.ref.path)}"${{LD_PRELOAD:+:$LD_PRELOAD}}"'
    return [Fix(summary="Load the good copy first.", command=preload)]


def _names(entry: str, path: str) -> bool:
    """Whether an entry of a variable, which may be relative, means a path."""
    entry, path = posixpath.normpath(entry), posixpath.normpath(path)
    return entry == path or (not entry.startswith("/") and path.endswith("/" + entry))


def glibc_fixes(package: Package | None, needed: str, context: RuleContext) -> list[Fix]:
    has = context.machine.system.libc_version
    tag = f" (a wheel tagged manylinux_{has.replace('.', '_')} or older, or conda-forge's)" if has else ""
    name = name_or_it(package)
    return [
        Fix(summary=f"Use a build of {name} for an older glibc{tag}, or build it from source on that system."),
        Fix(summary=f"Or use a container or a system with glibc {needed} or later. Never replace glibc by hand."),
    ]


def libstdcxx_fixes(provider: Provider, gcc: str | None, package: Package | None, context: RuleContext) -> list[Fix]:
    wanted = f"libstdcxx-ng>={gcc}" if gcc else "libstdcxx-ng"
    holder = provider.ref.package if provider.ref else None
    if context.manager == "conda":
        first = conda_fix("Update the environment's C++ runtime.", context, [wanted], channel="conda-forge")
    elif holder is not None:
        first = Fix(summary=f"Import {name_or_it(package)} before {holder.name}, which brings the old copy.")
    else:
        first = Fix(
            summary=f"Put a newer C++ runtime first on LD_LIBRARY_PATH: a newer GCC's, or conda-forge's {wanted}."
        )
    return [first, Fix(summary=f"Or build {name_or_it(package)} from source with this system's compiler.")]


def other_version_fixes(name: str, package: Package | None, present: FileRef | None, context: RuleContext) -> list[Fix]:
    holder = present.package if present else None
    have = holder.label if holder else "the version that is here"
    known = lookup_library(name)
    older = f" (on Debian and Ubuntu it was {known.debian})" if known and known.debian and not holder else ""
    return [
        Fix(summary=f"Install a build of {name_or_it(package)} for {have}, or build it against that."),
        Fix(summary=f"Or install the {holder.name if holder else 'package'} release that has the right {name}{older}."),
    ]


def visual_runtime_fix(name: str) -> Fix:
    current = "140" in name
    return Fix(
        summary=f"Install Microsoft's Visual C++ {visual_runtime(name)} Redistributable.",
        command="winget install Microsoft.VCRedist.2015+.x64" if current else None,
    )


def _other_system_fixes(fault: MissingLibrary, system: str) -> list[Fix]:
    name = posixpath.basename(fault.name)
    folder = posixpath.dirname(fault.elsewhere[0].path) if fault.elsewhere else "its folder"
    if visual_runtime(name):
        return [visual_runtime_fix(name)]
    if system == "windows":
        return [Fix(summary=f"Install {name}, and before the import pass {folder} to os.add_dll_directory.")]
    return [Fix(summary=f"Install {name} (Homebrew and conda-forge have most), or add {folder} to DYLD_LIBRARY_PATH.")]


def missing_library_fixes(faults: Sequence[MissingLibrary], package: Package | None, context: RuleContext) -> list[Fix]:
    if (system := context.machine.system.os) in ("macos", "windows"):
        return _other_system_fixes(faults[0], str(system))
    fixes = []
    wheels = [better_wheel(package.name, fault.name) for fault in faults] if package else []
    # pip must not take out what conda installed.
    if package is not None and package.conda_record is None and (wheel := next(filter(None, wheels), None)):
        pin = f"{wheel}=={package.version}" if package.version else wheel
        summary = f"Use {wheel} instead, which does not need {faults[0].name}."
        swap = swap_fix(summary, context, [package.name], pin, wheel=True)
        fixes.append(replace(swap, command=None if context.alone else swap.command, plan=None))
    known = list(filter(None, (lookup_library(fault.name) for fault in faults)))
    if context.manager == "conda" and (names := _packages(known, "conda")):
        fixes.append(conda_fix("Install it from conda-forge.", context, names, channel="conda-forge"))
    family = _FAMILIES.get(context.machine.system.distribution or "")
    for key in [family] if family else ["debian", "fedora"]:
        if names := _packages(known, key):
            fixes.append(
                Fix(summary=f"Install it on {_INSTALLERS[key][0]}.", command=command(*_INSTALLERS[key][1], *names))
            )
    fixes += [search_path_fix(fault.name, fault.elsewhere[0]) for fault in faults if fault.elsewhere][:1]
    if not fixes:
        name = posixpath.basename(faults[0].name)
        query = ("dnf", "provides", f"*/{name}") if family == "fedora" else ("apt-file", "search", name)
        fixes.append(Fix(summary=f"Install the package that has {name}. This finds its name.", command=command(*query)))
    return fixes


def _packages(known: Sequence[SystemLibrary], source: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (getattr(library, source) for library in known))))
