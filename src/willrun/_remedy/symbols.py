"""Ways out of a missing symbol."""

from collections.abc import Sequence

from willrun._model.environment import Package, canonical
from willrun._model.faults import Provider
from willrun._model.findings import Fix
from willrun._model.usage import RuleContext
from willrun._remedy.commands import install_fix


def asked_for(package: Package | None, supplier: Package | None) -> tuple[str, bool] | None:
    """What a package's metadata requires of another, and whether the installed version meets that."""
    if package is None or supplier is None:
        return None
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
    if package is None:
        return [Fix(summary=f"Rebuild it against this {supplier.name}, or use the one that it was built with.")]
    if other is None:
        summary = f"Install the {supplier.name} that {package.name} was built with, or build it against this one."
        return [Fix(summary=summary)]
    if other == package:
        summary = f"Reinstall {package.name}: its files come from different builds."
        return [install_fix(summary, context, package.pin, reinstall=True)]
    fixes = []
    asked = asked_for(package, other)
    if asked and not asked[1]:
        summary = f"Install the {other.name} that {package.name} asks for."
        fixes.append(install_fix(summary, context, asked[0]))
    pair = (package.name, f"{other.name}=={other.version.partition('+')[0]}" if other.version else other.name)
    summary = f"Move to a release of {package.name} that is built for {other.label}, if there is one."
    return [*fixes, install_fix(summary, context, *pair)]


def string_abi_fix(flag: str, supplier: Provider) -> Fix:
    return Fix(summary=f"Compile it from source with {flag}, as {supplier.name} was.")


def unlinked_fixes(library: Provider | None) -> list[Fix]:
    if library is None or library.ref is None:
        return [Fix(summary="Link it again with the library that defines these symbols; -Wl,-z,defs shows any gap.")]
    return [Fix(summary=f"Link it with {library.name}. Until then, set LD_PRELOAD to {library.ref.path}.")]


def rebuild_tree_fixes(supplier: Provider) -> list[Fix]:
    return [
        Fix(summary=f"Delete the objects and build again, with the headers of the {supplier.name} that you link."),
        Fix(summary="If it recurs, two releases are installed: make -I and -L name the same one (-H lists headers)."),
    ]


def link_flags_fix(libraries: Sequence[Provider]) -> Fix:
    stems = (library.name.removeprefix("lib").partition(".so")[0].removesuffix(".a") for library in libraries)
    return Fix(summary=f"If the link fails, add {' '.join(dict.fromkeys(f'-l{s}' for s in stems))} after the objects.")
