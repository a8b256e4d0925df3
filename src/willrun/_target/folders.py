"""A folder or a single binary as a target."""

import posixpath
from dataclasses import replace

from willrun._model.environment import Package
from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.findings import Skipped
from willrun._target import native
from willrun._target.barriers import is_dangling, unlistable, why_unreadable, with_unreadable
from willrun._target.base import Target
from willrun._target.environment.installation import Installation, read_installation
from willrun._target.environment.locating import interpreter_in, is_environment
from willrun._target.environment.modules import has_init
from willrun._target.environment.opening import empty_target
from willrun._target.environment.packages import METADATA_SUFFIXES, find_packages
from willrun._target.environment.search_path import SearchPath
from willrun._target.records import Records
from willrun._target.system import System, is_below, is_prefix, is_site, join
from willrun._target.wheels import open_wheel
from willrun._tree import Kind, Tree

_NEVER_ENTERED = frozenset({".git", ".hg", ".svn", "__pycache__"})
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".c", ".cc", ".cpp", ".txt", ".md", ".json", ".js")
"""Files that are not worth opening to look for magic."""
_NOT_PYTHON = (
    "--verify imports Python packages, with the interpreter that --python names; `willrun run` starts a program"
)


class BinaryTarget(Target):
    """One library, program, object file or static archive."""

    kind = "binary"

    @property
    def link_inputs(self) -> tuple[str, ...]:
        return self.loose

    def why_not_importable(self) -> str | None:
        return _NOT_PYTHON


class FolderTarget(Target):
    """The packages and native files below a folder."""

    kind = "folder"

    @property
    def link_inputs(self) -> tuple[str, ...]:
        return self.loose

    def why_not_importable(self) -> str | None:
        if self.loose and not self.imports.interpreter.executable:
            return _NOT_PYTHON
        return super().why_not_importable()

    def why_not_changeable(self) -> str | None:
        return None


class LinkTarget(FolderTarget):
    """Object files and libraries that were named together, as for one run of the linker."""

    @property
    def description(self) -> str:
        return f"linking {posixpath.basename(self.label)} with the other files that you named"


def site_of(tree: Tree, path: str) -> str | None:
    """The folder of installed packages that holds a path."""
    while path != "/":
        path, _ = posixpath.split(path)
        if is_site(path) or any(name.endswith(".dist-info") for name in tree.entries(path)):
            return path
    return None


def _prefix_of(site: str) -> str:
    return join(site, "../.." if site.lower().endswith("/lib/site-packages") else "../../..")


def environment_of(system: System, path: str) -> Installation | None:
    """The environment that a path is installed in, if it is one that works."""
    tree, site = system.tree, site_of(system.tree, path)
    prefix = _prefix_of(site) if site else path
    while site is None and prefix != "/" and "conda-meta" not in tree.entries(prefix):
        prefix = posixpath.dirname(prefix)
    if prefix == "/" or not is_environment(tree, prefix):
        return None
    versioned = join(prefix, "bin", posixpath.basename(join(site, ".."))) if site else ""
    entry = versioned if versioned and tree.is_file(versioned) else interpreter_in(system, prefix)
    try:
        return read_installation(system, entry) if entry else None
    except WillrunError:
        return None


def open_binary(system: System, path: str, installation: Installation | None) -> Target:
    """A native file as a target, against the environment that it is installed in unless one is given."""
    search = SearchPath(system.tree)
    target = empty_target(search, system, installation or environment_of(system, path))
    site = site_of(system.tree, path)
    if site and system.tree.resolve(site) not in search.seen:
        search = SearchPath(system.tree)
        search.add_site(site)
        beside = find_packages(search, [site])
        target = empty_target(search, system, installation)
        target = replace(target, neighbours=(*beside, *target.neighbours))
    return BinaryTarget.from_target(target, label=path, loose=(path,))


def _scan(tree: Tree, folder: str) -> tuple[list[str], list[Skipped]]:
    """The files below a folder, and the folders and binaries there that cannot be read."""
    skipped: list[Skipped] = []

    def note_unreadable(path: str) -> None:
        skipped.extend(unlistable(tree, path))
        odd = (join(path, name) for name, kind in tree.entries(path).items() if kind in (Kind.LINK, Kind.OTHER))
        for file in sorted(odd):
            is_named = native.has_native_name(file) or file.endswith(".whl")
            if is_named and not (tree.is_file(file) or tree.is_dir(file)) and (reason := why_unreadable(tree, file)):
                # Links for the linker often dangle. If something needs this one, the loader model says so.
                skipped.append(Skipped(file=file, reason=reason, blocking=not is_dangling(tree, file)))

    def enter(path: str) -> bool:
        if posixpath.basename(path) in _NEVER_ENTERED or path in ("/proc", "/sys", "/dev"):
            return False
        if is_prefix(tree.entries(path)):
            return False
        note_unreadable(path)
        return True

    note_unreadable(folder)
    return [path for path in tree.walk(folder, enter) if not path.endswith(_SOURCE_SUFFIXES)], skipped


def _loose_files(target: Target, folder: str) -> tuple[list[str], list[str], list[Skipped]]:
    """The native files and the wheels that no package owns, and what could not be read."""
    tree, wheels = target.tree, []
    files, skipped = _scan(tree, folder)
    records = Records(replace(target, neighbours=()))
    owned = {path for package in target.packages for path in records.native_files(package)}
    # A library and the links to it are one file, under its real name.
    files.sort(key=lambda path: tree.entries(posixpath.dirname(path)).get(posixpath.basename(path)) is Kind.LINK)
    loose: dict[str, str] = {}
    for path in files:
        if path in owned or records.owner(path):
            continue
        if path.endswith(".whl"):
            wheels += [path] if tree.is_file(path) else []
            continue
        try:
            head = tree.head(path, native.HEAD)
        except UnreadableError as error:
            may_be_native = native.has_native_name(path) or "." not in posixpath.basename(path)
            skipped.append(Skipped(file=path, reason=error.reason, blocking=may_be_native))
            continue
        is_damaged = native.has_library_name(path) and not native.is_linker_script(head)
        if (native.is_native(head) and not native.is_core(head)) or is_damaged:
            loose.setdefault(tree.resolve(path), path)
    return sorted(loose.values()), wheels, skipped


def _package_folder(search: SearchPath, folder: str) -> Package:
    """The package that a folder with `__init__.py` is, under its full dotted name."""
    tree = search.tree
    if site := site_of(tree, folder):
        below = posixpath.relpath(folder, site)
        for package in find_packages(SearchPath(tree), [site]):
            if package.metadata and any(is_below(below, name.replace(".", "/")) for name in package.modules):
                search.add(site)
                return replace(package, modules=(below.replace("/", "."),))
    location = posixpath.dirname(folder)
    while location not in ("/", site) and has_init(tree.entries(location)):
        location = posixpath.dirname(location)
    module = posixpath.relpath(folder, location).replace("/", ".")
    search.add(location)
    return Package(name=module, version=None, location=location, modules=(module,))


def _open_files(system: System, folder: str, installation: Installation | None) -> tuple[Target, list[str]]:
    """The folder's packages and loose files, and the wheels below it that no package owns."""
    search = SearchPath(system.tree)
    names = system.tree.entries(folder)
    packages: tuple[Package, ...]
    has_packages = is_site(folder) or any(n.endswith(METADATA_SUFFIXES) for n in names)
    if has_init(names) and not has_packages:
        packages = (_package_folder(search, folder),)
    else:
        if has_packages:
            search.add_site(folder)
        else:
            search.add(folder)
        packages = find_packages(search, list(search.folders), _prefix_of(folder) if has_packages else None)
        packages = tuple(package for package in packages if package.modules or package.metadata != package.conda_record)
    target = empty_target(search, system, installation)
    target = FolderTarget.from_target(target, label=folder, named_folder=folder, packages=packages)
    loose, wheels, skipped = _loose_files(target, folder)
    return replace(target, loose=tuple(loose), skipped=tuple(dict.fromkeys((*target.skipped, *skipped)))), wheels


def open_folder(system: System, folder: str, installation: Installation | None) -> list[Target]:
    """One target for each wheel below the folder, and one for the rest unless there are only wheels."""
    wheels, damaged = [], []
    rest, paths = _open_files(system, folder, installation)
    for path in sorted(paths):
        try:
            wheels.append(open_wheel(system, path, installation))
        except UnreadableError as error:
            damaged.append(Skipped(file=path, reason=error.reason, blocking=True))
    rest = with_unreadable(replace(rest, skipped=(*rest.skipped, *damaged)))
    return [*wheels, rest] if not wheels or rest.packages or rest.loose or rest.skipped else wheels


def join_link_inputs(targets: list[Target]) -> list[Target]:
    """Merge object files and the libraries named with them into one target, since they make one link."""
    parts = [target for target in targets if target.link_inputs]
    heads = (native.peek(part.tree, path) for part in parts for path in part.link_inputs)
    if len(parts) < 2 or not any(map(native.is_link_input, heads)):
        return targets
    whole = LinkTarget.from_target(
        parts[0],
        named_folder=parts[0].label,
        loose=tuple(dict.fromkeys(path for part in parts for path in part.loose)),
        packages=tuple(dict.fromkeys(package for part in parts for package in part.packages)),
        neighbours=tuple(dict.fromkeys(package for part in parts for package in part.neighbours)),
        skipped=tuple(item for part in parts for item in part.skipped),
    )
    return [whole, *(target for target in targets if not target.link_inputs)]
