"""A container image as a target: a root of its own, with its own variables."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from willrun._model.errors import WillrunError
from willrun._model.findings import Skipped
from willrun._target.base import Request, Target
from willrun._target.environment.installation import Installation, read_installation
from willrun._target.environment.locating import has_python_name, interpreter_in
from willrun._target.environment.opening import EnvironmentTarget, empty_target, open_environment
from willrun._target.environment.search_path import SearchPath
from willrun._target.native import identify, peek
from willrun._target.system import System, host_path, join
from willrun._tree import HostTree, Tree
from willrun._tree.paths import PATH_LIMITS, is_overlong

if TYPE_CHECKING:
    from willrun._target.image.manifests import Manifest

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".tar.bz2", ".oci")
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
MAX_FOLDERS = 256
"""In one variable such as PATH. Each is searched for every program or library."""
_PATH_VARIABLES = (
    "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "HOME", "VIRTUAL_ENV",
    "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH",
)  # fmt: skip


class ImageTarget(EnvironmentTarget):
    """A container image: its default Python environment, and the programs that its command starts."""

    kind = "image"
    has_own_system = built_from_dockerfile = True

    def why_not_importable(self) -> str | None:
        return "nothing in an image is run; use --verify inside a container of it"

    def why_not_changeable(self) -> str | None:
        return "an image is not changed; `willrun check` gives its Dockerfile lines"


class ImageSpec(NamedTuple):
    """An image archive that the user named. `label` is its path as it was typed."""

    path: str
    label: str
    name: str | None
    """The one image in it that is meant."""


def find_image(spec: str) -> ImageSpec | None:
    """What `ARCHIVE` or `ARCHIVE:NAME` names on this host, if that looks like an image."""
    host = HostTree()
    for end in (len(spec), *(index for index, char in enumerate(spec) if char == ":")):
        if end and host.stat(path := host_path(spec[:end])):
            return ImageSpec(path, spec[:end], spec[end + 1 :] or None) if _is_image(host, path) else None
    return None


def _is_image(host: Tree, path: str) -> bool:
    if host.is_dir(path):
        has = {name for name in ("oci-layout", "manifest.json", "repositories") if host.is_file(join(path, name))}
        return "oci-layout" in has or len(has) == 2
    head = peek(host, path)
    return not identify(head) and (
        head.startswith(_COMPRESSED) or head[257:262] == b"ustar" or path.endswith(_SUFFIXES)
    )


@dataclass(frozen=True)
class _ImageSystem(System):
    """The system inside a container. Its paths never refer to the host."""

    working_folder: str = "/"

    def strip_root(self, path: str) -> str | None:
        return None

    def absolute(self, path: str) -> str:
        return join(self.working_folder, path)

    def search_folders(self) -> list[str]:
        return [self.absolute(entry) for entry in self.variables["PATH"].split(":")]

    def programs(self, name: str) -> list[str]:
        return list(filter(self.tree.is_file, (join(folder, name) for folder in self.search_folders())))

    def python_path(self) -> list[str]:
        value = self.variables.get("PYTHONPATH")
        return [self.absolute(entry) for entry in value.split(":")] if value else []


def open_archives(specs: Sequence[str], request: Request) -> Iterator[Target]:
    """The images in the archives that the specs name."""
    for spec in specs:
        if request.options.root is not None:
            raise WillrunError(f"{spec}: an image is its own root; leave out --root")
        if (image := find_image(spec)) is None:
            raise WillrunError(f"{spec}: no such file or folder")
        yield from open_images(image, python=request.options.python, arch=request.machine.cpu.arch)


def open_images(spec: ImageSpec, *, python: str | None, arch: str | None) -> list[Target]:
    """A target for each image in an archive. `arch` chooses among platforms. The caller closes the trees."""
    from willrun._target.image.archives import ImageArchive

    archive = ImageArchive(spec.path, spec.label)
    try:
        manifests = archive.manifests(arch, spec.name)
        labels = [archive.label_of(each, number) for number, each in enumerate(manifests, 1)]
        several = len(manifests) > 1
        return [
            _open_image(archive.tree(manifest), manifest, label if several else spec.label, python, several)
            for manifest, label in zip(manifests, labels, strict=True)
        ]
    except BaseException:
        archive.close()
        raise


def _home(tree: Tree, user: str) -> str:
    """The user's home folder, which a container engine takes from the image's `/etc/passwd`."""
    wanted = user.partition(":")[0] or "0"
    rows = (line.split(":") for line in (tree.read_text("/etc/passwd") or "").splitlines())
    return next((row[5] for row in rows if len(row) > 5 and wanted in (row[0], row[2])), "/")


def _require_short(label: str, name: str, paths: str) -> None:
    if paths.count(":") >= MAX_FOLDERS:
        raise WillrunError(f"{label}: its {name} is past the limit of {MAX_FOLDERS} folders")
    if any(map(is_overlong, paths.split(":"))):
        raise WillrunError(f"{label}: a path in its {name} is past {PATH_LIMITS}")


def _open_image(tree: Tree, manifest: "Manifest", label: str, python: str | None, several: bool) -> Target:
    from willrun._target.image.commands import locate, started_programs
    from willrun._target.image.manifests import text, texts

    settings = manifest.settings
    variables = {name: value for name, sign, value in (e.partition("=") for e in texts(settings.get("Env"))) if sign}
    variables = {"PATH": _DEFAULT_PATH, "HOME": _home(tree, text(settings.get("User"))), **variables}
    working_folder = text(settings.get("WorkingDir"))
    _require_short(label, "WorkingDir", working_folder)
    for name in _PATH_VARIABLES:
        _require_short(label, name, variables.get(name, ""))
    system = _ImageSystem(tree, variables, (label,), join("/", working_folder))
    entrypoint, command = texts(settings.get("Entrypoint")), texts(settings.get("Cmd"))
    programs = started_programs(system, entrypoint, command)
    pythons = list(filter(has_python_name, programs))

    skipped: list[Skipped] = []
    installation = _named_python(system, python) if python is not None else _default_python(system, pythons, skipped)
    first = next(filter(None, (*entrypoint, *command)), None)
    if first is not None and locate(system, first) is None:
        reason = f"the command of {label} starts this, which is not in the image"
        skipped.append(Skipped(file=first, reason=reason, blocking=python is None))

    target = open_environment(installation) if installation else empty_target(SearchPath(tree), system, None)
    executable = target.imports.interpreter.executable
    # The interpreter is judged with its environment. It stands alone only where it has no packages.
    loose = [path for path in programs if tree.resolve(path) != executable]
    loose += [executable] if executable and not target.packages else []
    loose += _node_addons(system, programs, (*entrypoint, *command))
    # Labels can be wrong, and it is the files that the kernel refuses.
    headers = (identify(peek(tree, path)) for path in (*programs, *filter(None, [executable]), "/bin/sh"))
    archs: set[str | None] = {found[1] for found in headers if found and found[1]}
    archs = archs or {manifest.arch}
    arch = archs.pop() if len(archs) == 1 else None
    return ImageTarget.from_target(
        target,
        label=label,
        loose=tuple(loose),
        skipped=(*target.skipped, *skipped),
        arch={"i686": "x86", "armv7l": "arm"}.get(arch or "", arch),
        working_folder=system.working_folder,
        one_of_several=several,
    )


def _node_addons(system: System, programs: Sequence[str], words: Sequence[str]) -> list[str]:
    """The add-ons that Node.js could load for the image's script, or from its working folder."""
    if not any(posixpath.basename(program) in ("node", "nodejs") for program in programs):
        return []
    scripts = (system.absolute(word) for word in words if word.endswith((".js", ".mjs", ".cjs")))
    folders = set()
    for path in (system.absolute("package.json"), *scripts):
        while path != "/":
            path = posixpath.dirname(path)
            folders |= {join(path, "node_modules"), join(path, "build")}
    files = (path for folder in sorted(filter(system.tree.is_dir, folders)) for path in system.tree.walk(folder))
    return [path for path in files if path.endswith(".node")]


def _named_python(system: System, typed: str) -> Installation:
    on_path = system.programs(typed) if "/" not in typed else []
    path = on_path[0] if on_path else system.absolute(typed)
    if not (typed and system.exists(path)):
        raise WillrunError(f"--python {typed}: no such program in {system.roots[0]}")
    entry = interpreter_in(system, path) if system.tree.is_dir(path) else path
    if entry is None:
        raise WillrunError(f"--python {typed}: a folder with no Python interpreter in it, in {system.roots[0]}")
    return read_installation(system, entry)


def _python_candidates(system: System, started: list[str]) -> Iterator[str]:
    for folder in system.search_folders():
        yield from filter(system.tree.is_file, (join(folder, "python"), join(folder, "python3")))
    yield from started
    prefixes = filter(None, map(system.variables.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    yield from filter(None, (interpreter_in(system, system.absolute(prefix)) for prefix in prefixes))
    for folder in system.search_folders():
        names = sorted(filter(has_python_name, system.tree.entries(folder)))
        yield from filter(system.tree.is_file, (posixpath.join(folder, name) for name in names))


def _default_python(system: System, started: list[str], skipped: list[Skipped]) -> Installation | None:
    """The Python on PATH. If the image's command starts another, a pass would say nothing about that one."""
    chosen = next(_python_candidates(system, started), None)
    found: dict[str, Installation] = {}
    for path in dict.fromkeys([chosen, *started]) if chosen else ():
        try:
            found[path] = read_installation(system, path)
        except WillrunError as error:
            skipped.append(Skipped(file=path, reason=str(error).removeprefix(f"{path}: "), blocking=True))
    installation = found.get(chosen or "")
    for path, other in found.items():
        if installation and (other.prefix, other.library) != (installation.prefix, installation.library):
            reason = f"the image's command starts this Python, but {chosen} is first on PATH; choose with --python"
            skipped.append(Skipped(file=path, reason=reason, blocking=True))
    return installation
