"""Ways out of libraries that are missing, too old or hidden."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from willrun._knowledge.distributions import package_manager, system_label
from willrun._knowledge.libraries import SystemLibrary, better_wheel, homebrew_formula, lookup_library
from willrun._knowledge.windows import visual_runtime
from willrun._model.environment import Package, canonical
from willrun._model.faults import MissingLibrary, Provider
from willrun._model.findings import Fix
from willrun._model.steps import Run, SetVariable, SystemManager, SystemPackage
from willrun._model.usage import FileRef, RuleContext
from willrun._rules.installing import conda_fix, install_fix, swap_fix
from willrun._rules.wording import installable, listing, name_or_it

_INSTALLERS: dict[str, tuple[str, SystemManager]] = {
    "debian": ("Debian and Ubuntu", "apt"),
    "fedora": ("Fedora and Red Hat", "dnf"),
}
_SEARCHES: dict[SystemManager, tuple[str, ...]] = {
    **{manager: (manager, "provides", "*/{}") for manager in ("dnf", "yum", "tdnf")},
    "apt": ("apt-file", "search", "{}"),
    "apk": ("apk", "search", "so:{}"),
    "zypper": ("zypper", "search", "--provides", "{}"),
    "pacman": ("pacman", "-F", "{}"),
}
"""The commands that name the package which has a library."""
NEWER_VISUAL_RUNTIME = Fix(
    "Install the latest Microsoft Visual C++ Redistributable: an old msvcp140.dll can cause this."
)
NAME_AN_ENVIRONMENT = Fix("To check that, name an environment that has them with --python.")


def search_path_fixes(faults: Sequence[MissingLibrary]) -> list[Fix]:
    """The fix for the first of the libraries that lies where the loader does not look."""
    fault = next((fault for fault in faults if fault.elsewhere), None)
    if fault is None:
        return []
    copy = fault.elsewhere[0]
    folder = posixpath.dirname(copy.path)
    if ".whl/" in copy.path:
        return [Fix(f"Link {fault.file.base} with an RPATH that starts with $ORIGIN and leads to {copy.name}.")]
    if copy.base != fault.name:
        link = Run(("ln", "-s", copy.path, f"{folder}/{fault.name}"), changes_files=True)
        return [Fix(f"Make the link that is missing beside {copy.base}.", (link,))]
    return [Fix(f"Let the loader find {fault.name}.", (SetVariable("LD_LIBRARY_PATH", folder, "path"),))]


def hidden_copy_fixes(chosen: Provider, hidden: Provider, context: RuleContext) -> list[Fix]:
    """Fixes for a copy of a library that comes before one that would do."""
    look = chosen.look
    if look is not None and look.source in ("LD_LIBRARY_PATH", "LD_PRELOAD") and chosen.ref is not None:
        bad = look.folder if look.source == "LD_LIBRARY_PATH" else chosen.ref.path
        value = context.variable(look.source) or ""
        entries = (value.replace(" ", ":") if look.source == "LD_PRELOAD" else value).split(":")
        kept = [entry for entry in entries if entry and not _names(entry, bad)]
        if len(kept) < len(entries):
            return [Fix(f"Take {bad} out of {look.source}.", (SetVariable(look.source, ":".join(kept) or None),))]
    if hidden.ref is None:
        return []
    return [Fix("Load the good copy first.", (SetVariable("LD_PRELOAD", hidden.ref.path, "path"),))]


def _names(entry: str, path: str) -> bool:
    """Whether an entry of a variable, which may be relative, means a path."""
    entry, path = posixpath.normpath(entry), posixpath.normpath(path)
    return entry == path or (not entry.startswith("/") and path.endswith("/" + entry))


def glibc_fixes(package: Package | None, needed: str, context: RuleContext) -> list[Fix]:
    """Fixes for a file that needs a later glibc than the system's."""
    has, name = context.machine.system.libc_version, name_or_it(package)
    tag = f" (a wheel tagged manylinux_{has.replace('.', '_')} or older, or conda-forge's)" if has else ""
    return [
        Fix(f"Use a build of {name} for an older glibc{tag}, or build it from source on that system.", is_vague=True),
        Fix(f"Or use a container or a system with glibc {needed} or later. Never replace glibc by hand."),
    ]


def libstdcxx_fixes(copy: FileRef | None, gcc: str | None, package: Package | None, context: RuleContext) -> list[Fix]:
    """Fixes for a copy of the C++ runtime that is older than that of `gcc`."""
    wanted = f"libstdcxx-ng>={gcc}" if gcc else "libstdcxx-ng"
    if context.manager == "conda":
        first = conda_fix("Update the environment's C++ runtime.", context, [wanted], channel="conda-forge")
    elif copy and copy.package:
        first = Fix(f"Import {name_or_it(package)} before {copy.package.name}, which brings the old copy.")
    else:
        first = Fix(f"Put a newer C++ runtime first on LD_LIBRARY_PATH: a newer GCC's, or conda-forge's {wanted}.")
    return [first, Fix(f"Or build {name_or_it(package)} from source with this system's compiler.")]


def other_version_fixes(name: str, package: Package | None, present: FileRef | None) -> list[Fix]:
    """Fixes for a library that is present in another version than the one that is needed."""
    holder = present.package if present else None
    have = holder.label if holder else "the version that is here"
    known = lookup_library(name)
    older = f" (on Debian and Ubuntu it was {known.debian})" if known and known.debian and not holder else ""
    return [
        Fix(f"Install a build of {name_or_it(package)} for {have}, or build it against that."),
        Fix(f"Or install the {holder.name if holder else 'package'} release that has the right {name}{older}."),
    ]


def declared_requirement(package: Package, supplier: Package) -> tuple[str, bool] | None:
    """What a package's metadata requires of another, and whether the installed version meets that."""
    from packaging.requirements import Requirement

    for line in package.requires:
        try:
            wanted = Requirement(line)
            if canonical(wanted.name) != canonical(supplier.name):
                continue
            if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
                met = supplier.version is None or wanted.specifier.contains(supplier.version, prereleases=True)
                return f"{wanted.name}{wanted.specifier}", met
        except (ValueError, KeyError):
            continue
    return None


def matching_pair_fixes(package: Package | None, supplier: Provider, context: RuleContext) -> list[Fix]:
    """Change the library to suit what uses it, or the other way round."""
    other = supplier.ref.package if supplier.ref else None
    if package is None or not installable(package):
        return [Fix(f"Build it again for this {supplier.name}, or use the {supplier.name} that it was built with.")]
    if other is None:
        return [Fix(f"Install the {supplier.name} that {package.name} was built with, or build it against this one.")]
    if other == package:
        summary = f"Reinstall {package.name}: its files come from different builds."
        return [install_fix(summary, context, package.pin, reinstall=True)]
    fixes = []
    requirement, is_met = declared_requirement(package, other) or ("", True)
    if not is_met:
        fixes.append(
            install_fix(f"Install the version of {other.name} that {package.name} requires.", context, requirement)
        )
    pin = f"{other.name}=={other.version.partition('+')[0]}" if other.version else other.name
    summary = f"Upgrade {package.name} to a release that is built for {other.label}, if there is one."
    return [*fixes, install_fix(summary, context, package.name, pin)]


def visual_runtime_fix(name: str) -> Fix:
    """Install the redistributable that has a DLL."""
    steps = (SystemPackage("winget", ("Microsoft.VCRedist.2015+.x64",)),) if "140" in name else ()
    return Fix(f"Install Microsoft's Visual C++ {visual_runtime(name)} Redistributable.", steps)


def system_of(name: str, context: RuleContext) -> str:
    """The operating system on which a library is missed. Its name says more than a log's other lines do."""
    if name.lower().endswith((".dll", ".pyd")):
        return "windows"
    if name.endswith(".dylib"):
        return "macos"
    system = context.machine.system.os or "linux"
    return "linux" if system == "windows" and ".so" in name else system


def missing_library_fixes(faults: Sequence[MissingLibrary], package: Package | None, context: RuleContext) -> list[Fix]:
    """Fixes that supply the libraries, or do without them."""
    fault, system = faults[0], system_of(faults[0].name, context)
    name = posixpath.basename(fault.name) or "what is missing"
    folder = posixpath.dirname(fault.elsewhere[0].path) if fault.elsewhere else "its folder"
    if visual_runtime(name):
        return [visual_runtime_fix(name)]
    if system == "windows":
        fixes = [Fix(f"Install {name}, and pass {folder} to os.add_dll_directory: from 3.8 on, Python ignores PATH.")]
        usual = Fix("Most often the Microsoft Visual C++ Redistributable is missing, or a GPU build's CUDA and cuDNN.")
        return [usual, *fixes] if context.from_log else fixes
    if system == "macos":
        formulae = tuple(dict.fromkeys(filter(None, (homebrew_formula(each.name) for each in faults))))
        other = Fix(f"Install {name} (Homebrew and conda-forge have most), or add {folder} to DYLD_LIBRARY_PATH.")
        return [Fix("Install it with Homebrew.", (SystemPackage("brew", formulae),)), other] if formulae else [other]
    if not fault.name:
        return [Fix(f"Install {name}, or reinstall the package that needs it.")]
    return _linux_fixes(faults, package, context)


def system_installers(context: RuleContext) -> dict[str, tuple[str, SystemManager]]:
    """The machine's family of distributions, or else the commonest two, each with its name and package manager."""
    system = context.machine.system
    if (known := package_manager(system)) is None:
        return _INSTALLERS
    family, manager = known
    usual = _INSTALLERS.get(family) if system.runtime_libraries is None else None
    return {family: (usual[0] if usual else system_label(system), manager)}


def _linux_fixes(faults: Sequence[MissingLibrary], package: Package | None, context: RuleContext) -> list[Fix]:
    fixes, name = [], posixpath.basename(faults[0].name)
    wheels = [better_wheel(package.name, fault.name) for fault in faults] if package else []
    # pip must not take out what conda installed.
    if package is not None and package.conda_record is None and (wheel := next(filter(None, wheels), None)):
        pin = f"{wheel}=={package.version}" if package.version else wheel
        swap = swap_fix(f"Use {wheel} instead, which does not need {name}.", context, [package.name], pin, wheel=True)
        fixes.append(replace(swap, steps=()) if context.alone else swap)
    faults, alternatives = _split_off_alternatives(faults)
    fixes += alternatives
    known = list(filter(None, (lookup_library(fault.name) for fault in faults)))
    missing = "the missing library" if len(known) == 1 else "the missing libraries"
    if context.manager == "conda" and (names := _packages(known, "conda")):
        fixes.append(conda_fix(f"Install {missing} from conda-forge.", context, names, channel="conda-forge"))
    family, first_manager = package_manager(context.machine.system) or ("debian", "apt")
    absent = [fault.name for fault in faults if not fault.elsewhere]
    unlisted = [each for each in absent if not getattr(lookup_library(each), family, None)]
    for key, (systems, manager) in system_installers(context).items():
        if names := _packages(known, key):
            fixes.append(Fix(f"Install {missing} on {systems}.", (SystemPackage(manager, names),)))
    fixes += search_path_fixes(faults)
    if not fixes or (known and unlisted and context.manager != "conda"):
        name = posixpath.basename(unlisted[0]) if unlisted else name
        query = tuple(word.format(name) for word in _SEARCHES[first_manager])
        what = listing(map(posixpath.basename, unlisted or [name]))
        summary = f"{'Also install' if fixes else 'Install'} the package that has {what}. This command finds its name."
        fixes.append(Fix(summary, (Run(query),)))
    return fixes


def _split_off_alternatives(faults: Sequence[MissingLibrary]) -> tuple[list[MissingLibrary], list[Fix]]:
    """A package may have a numbered build for each version of a library, as for FFmpeg. No system offers them all."""

    def key(fault: MissingLibrary) -> tuple[str, str]:
        return re.sub(r"\d", "", fault.file.base), fault.name.partition(".so.")[0]

    builds = Counter(key(fault) for fault in faults if not fault.elsewhere)
    projects = {
        fault: known.what for fault in faults if builds[key(fault)] > 1 and (known := lookup_library(fault.name))
    }
    fixes = [
        Fix(f"Install {what}. The package has builds for several versions of it, and needs only one.")
        for what in dict.fromkeys(projects.values())
    ]
    return [fault for fault in faults if fault not in projects], fixes


def _packages(known: Sequence[SystemLibrary], source: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (getattr(library, source, None) for library in known))))
