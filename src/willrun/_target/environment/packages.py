"""The packages on an import path: those with a record, conda's, and modules that nobody owns."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willrun._model.environment import Package, canonical
from willrun._model.findings import Skipped
from willrun._target.environment.metadata import conda_files, conda_names, read_header, recorded_names
from willrun._target.environment.modules import is_user_module, present_modules, recorded_modules
from willrun._target.environment.search_path import SearchPath
from willrun._target.native import peek
from willrun._target.system import join
from willrun._tree import Tree

METADATA_SUFFIXES = (".dist-info", ".egg-info", "EGG-INFO")


def _folder_modules(tree: Tree, folder: str, entries: Sequence[str]) -> list[str]:
    return sorted({name for entry in entries for name in present_modules(tree, folder, entry)})


def read_package(path: SearchPath, folder: str, entry: str) -> tuple[Package, set[str]]:
    """Read one `.dist-info` or `.egg-info`. Also return the entries of the folder that it accounts for."""
    tree, metadata = path.tree, join(folder, entry)
    inside = tree.entries(metadata)
    header = next((f"{metadata}/{name}" for name in ("METADATA", "PKG-INFO") if name in inside), metadata)
    fields = read_header(tree, header)
    stem = (posixpath.basename(folder) if entry == "EGG-INFO" else entry).rpartition(".")[0].split("-")
    name = fields.get("name", stem)[0]
    own = canonical(name).replace("-", "_")
    location = folder
    if names := recorded_names(tree, metadata):
        modules = recorded_modules(tree, folder, names, own)
        owned = {name.partition("/")[0] for name in names}
        for pth in (join(folder, name) for name in sorted(owned) if name.endswith(".pth")):
            redirected = dict.fromkeys(path.added_names.get(pth, ()))
            outermost = [name for name in redirected if name.rpartition(".")[0] not in redirected]
            sources = [name for name in outermost if is_user_module(name.partition(".")[0])]
            if not sources:
                for source in dict.fromkeys(path.added_folders.get(pth, ())):
                    if found := _folder_modules(tree, source, list(tree.entries(source))):
                        location = source if not modules and not sources else location
                        sources += found
            places = path.added_folders.get(pth, ())
            if not sources and places and not any(map(tree.is_dir, places)) and _is_editable(tree, metadata):
                reason = f"it is an editable install, and its folder {places[0]} is gone; install it again"
                path.skipped.append(Skipped(file=name, reason=reason, blocking=True))
            if sources:
                hooks = peek(tree, pth).decode("utf-8", "replace")
                modules = sorted({*sources, *(name for name in modules if f"import {name}" not in hooks)})
    else:
        tops = (tree.read_text(f"{metadata}/top_level.txt") or "").split() or [own]
        stems = {top.lower() for top in tops}
        owned = {each for each in tree.entries(folder) if each.partition(".")[0].lower() in stems}
        modules = _folder_modules(tree, folder, list(owned))
        # In a shared namespace, only the part that is named like the distribution is its own.
        modules = [module for module in modules if canonical(module) == canonical(name) and "." in module] or modules
    installer = "dpkg" if re.search(r"^/usr/lib/[^/]+/dist-packages$", folder) else None
    if "INSTALLER" in inside:
        installer = peek(tree, f"{metadata}/INSTALLER", 64).decode("ascii", "replace").strip() or installer
    package = Package(
        name=name,
        version=fields.get("version", [*stem[1:], None])[0],
        location=location,
        modules=tuple(modules),
        requires=tuple(fields.get("requires-dist", ())),
        tags=tuple(read_header(tree, f"{metadata}/WHEEL").get("tag", ())) if "WHEEL" in inside else (),
        installer=installer,
        metadata=metadata,
    )
    return package, owned


def _is_editable(tree: Tree, metadata: str) -> bool:
    return re.search(r'"editable": *true', tree.read_text(f"{metadata}/direct_url.json") or "") is not None


class _CondaRecords:
    """The records of a conda prefix, and which Python distributions they installed."""

    def __init__(self, tree: Tree, prefix: str | None, folders: Sequence[str]) -> None:
        self._tree = tree
        self._records: dict[str, str] = {}
        self.packages: list[Package] = []
        """Those that have no Python metadata."""
        if prefix is None:
            return
        sites = {tree.resolve(folder): folder for folder in folders}
        for entry in sorted(tree.entries(join(prefix, "conda-meta"))):
            if entry.endswith(".json") and entry.count("-") >= 2:
                self._read(prefix, entry, sites)

    def _read(self, prefix: str, entry: str, sites: dict[str, str]) -> None:
        tree, record = self._tree, join(prefix, "conda-meta", entry)
        text = tree.read_text(record) or ""
        in_site: dict[str, list[str]] = {}
        if "site-packages/" in text:
            for file in conda_names(text):
                start, found, rest = file.partition("site-packages/")
                if found:
                    in_site.setdefault(start + "site-packages", []).append(rest)
        name, version, _ = entry.rsplit("-", 2)
        location, modules = prefix, []
        for site, names in in_site.items():
            if folder := sites.get(tree.resolve(join(prefix, site))):
                claimed = [top for top in {name.partition("/")[0] for name in names} if top.endswith(METADATA_SUFFIXES)]
                if claimed:
                    # If its metadata is gone, pip has removed or replaced the package and left this record stale.
                    self._records.update((join(folder, top), record) for top in claimed)
                    return
                if found_modules := recorded_modules(tree, folder, names):
                    location, modules = folder, found_modules
        self.packages.append(
            Package(
                name=name,
                version=version,
                location=location,
                modules=tuple(modules),
                installer="conda",
                metadata=record,
                conda_record=record,
            )
        )

    def claim(self, package: Package) -> Package:
        """The package, marked as conda's if conda installed it."""
        record = self._records.get(package.metadata or "")
        if record is None:
            return package
        if package.installer not in ("conda", None):
            # Older conda packages say `pip` too. A reinstall by pip shows in a RECORD other than the one conda wrote.
            path = f"{package.metadata}/RECORD"
            stat = self._tree.stat(path)
            if stat and any(
                file.path == path and file.size not in (None, stat.size) for file in conda_files(self._tree, record)
            ):
                return package
        return replace(package, installer="conda", conda_record=record)


def _unowned(tree: Tree, folder: str, owned: set[str]) -> Iterator[Package]:
    by_top: dict[str, list[str]] = {}
    for module in _folder_modules(tree, folder, [entry for entry in tree.entries(folder) if entry not in owned]):
        by_top.setdefault(module.partition(".")[0], []).append(module)
    for top, modules in by_top.items():
        yield Package(name=top, version=None, location=folder, modules=tuple(modules))


def _newest_first(tree: Tree, folder: str) -> list[str]:
    """The folder's metadata by name. `--target` installs leave an old version's behind, so the higher version leads."""
    entries = [entry for entry in tree.entries(folder) if entry.endswith(METADATA_SUFFIXES) and entry[0] not in "~."]

    def order(entry: str) -> tuple[str, bool, list[int]]:
        name, _, version = entry.partition("-")
        return canonical(name), not entry.endswith(".dist-info"), [-int(part) for part in re.findall(r"\d+", version)]

    return sorted(entries, key=order)


def find_packages(path: SearchPath, folders: Sequence[str], conda_prefix: str | None = None) -> tuple[Package, ...]:
    """List the packages in these folders of a search path. Of two with one name, the first on the path counts."""
    conda = _CondaRecords(path.tree, conda_prefix, folders)
    found: dict[str, Package] = {}
    provided: set[str] = set()
    for folder in folders:
        owned: set[str] = set()
        for entry in _newest_first(path.tree, folder):
            package, entries = read_package(path, folder, entry)
            owned |= entries
            provided.update(package.modules)
            found.setdefault(canonical(package.name), conda.claim(package))
        for package in conda.packages:
            if package.location == folder:
                owned.update(module.partition(".")[0] for module in package.modules)
                provided.update(package.modules)
        for package in _unowned(path.tree, folder, owned):
            if modules := tuple(name for name in package.modules if name not in provided):
                provided.update(modules)
                key = canonical(package.name)
                found[f"{key} in {folder}" if key in found else key] = replace(package, modules=modules)
    return (*found.values(), *conda.packages)
