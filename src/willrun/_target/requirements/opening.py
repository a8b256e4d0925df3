"""Targets that are not installed: requirements are resolved, and their wheels are laid out as an environment."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from willrun._index import Index, IndexProblem, NoSolution, Resolution, Wheel, WheelPlatform, resolve
from willrun._index.client import sha256_of
from willrun._index.problems import NoSuchPackage
from willrun._index.remote import RemoteBlob
from willrun._index.settings import read_settings
from willrun._model.credentials import redact
from willrun._model.environment import Interpreter, Package, canonical, required_names
from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.findings import Skipped
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._model.versions import dotted
from willrun._target.base import Request, Target
from willrun._target.environment.installation import read_installation
from willrun._target.environment.locating import default_python, interpreter_in
from willrun._target.local import open_paths
from willrun._target.native import has_library_name
from willrun._target.requirements.files import RequirementsReader, Wanted, read_project
from willrun._target.requirements.locks import read_lock
from willrun._target.requirements.planned import planned_target
from willrun._target.requirements.specs import is_list_file, is_lock_file
from willrun._target.system import System, host_path
from willrun._tree import Blob
from willrun._tree.archive import ZipTree


def open_requirements(specs: Sequence[str], request: Request) -> Iterator[Target]:
    """One target for all requirements together, and one for each lock file."""
    options = request.options
    locks = list(filter(is_lock_file, specs))
    lists = [*options.requirements, *filter(is_list_file, specs)]
    typed = [spec for spec in specs if not (is_lock_file(spec) or is_list_file(spec))]
    base = None
    if options.python is not None:
        (base,) = open_paths([], request)
        request.stack.callback(base.tree.close)
    platform = WheelPlatform.of(request.machine, _python_version(options, base))
    settings = replace(read_settings(options.variables), reuse_unhashed=options.cache)

    def lay_out(resolution: Resolution, index: Index, label: str) -> Target:
        target = planned_target(
            [_wheel_source(index, wheel, request) for wheel in resolution.wheels],
            base=base,
            python_version=platform.python,
            variables=base.imports.variables if base else options.variables,
            label=label,
            skipped=resolution.skipped,
            root=options.root,
        )
        return _narrowed(target, resolution)

    if typed or lists:
        wanted = Wanted(settings, platform, list(typed))
        for path in lists:
            _read_list(path, wanted)
        index = Index(wanted.settings)
        yield lay_out(_resolve(wanted, index, base, typed, request), index, redact(" ".join((*typed, *lists))))
    for path in locks:
        wanted = Wanted(settings, platform)
        resolution = read_lock(path, wanted)
        yield lay_out(resolution, Index(wanted.settings), path)


def _read_list(path: str, wanted: Wanted) -> None:
    if os.path.basename(path) == "pyproject.toml":
        read_project(path, wanted)
    else:
        RequirementsReader(wanted).read(path)


def with_project(environment: Target, path: str, options: Options, machine: Machine) -> Target:
    """An environment that is held to the requirements in a file. Nothing is resolved."""
    try:
        platform = WheelPlatform.of(machine, _python_version(options, environment))
        wanted = Wanted(read_settings(options.variables), platform, starts_here=False)
        _read_list(path, wanted)
    except WillrunError as error:
        unread = Skipped(file=path, reason=f"it was not compared with the environment: {error}")
        return replace(environment, skipped=(*environment.skipped, unread))
    name, requires = os.path.basename(path), tuple(wanted.requirements)
    project = Package(name=name, version=None, location=host_path(path), requires=requires)
    return replace(environment, project=project)


def python_of(interpreter: Interpreter) -> str | None:
    """Its version as `WheelPlatform.of` takes it."""
    return dotted(interpreter.version) + "t" * interpreter.free_threaded if interpreter.version else None


def _python_version(options: Options, base: Target | None) -> str:
    asked = options.python_version
    if base is not None and (own := python_of(base.imports.interpreter)):
        if asked is not None and asked.rstrip("t").split(".")[:2] != own.rstrip("t").split(".")[:2]:
            raise WillrunError(f"--python-version {asked}: the interpreter of --python is {own}; give one of the two")
        return own
    if asked is not None:
        return asked
    try:
        system = System.open(options.root, options.variables)
        path = default_python(system)
        entry = interpreter_in(system, path) if system.tree.is_dir(path) else path
        default = entry and python_of(read_installation(system, entry).interpreter)
    except WillrunError:
        default = None
    return default or dotted(sys.version_info[:3])


def _resolve(wanted: Wanted, index: Index, base: Target | None, typed: Sequence[str], request: Request) -> Resolution:
    try:
        resolution = resolve(
            wanted.requirements,
            wanted.platform,
            index,
            constraints=wanted.constraints,
            installed=[package for package in base.packages if package.metadata] if base else (),
            progress=request.progress,
        )
    except NoSuchPackage as failure:
        for word in typed:
            if canonical(word) == failure.name:
                raise NoSolution(f"{word}: no such file or folder, and no index has a package of that name") from None
        raise
    wheels = tuple(_allowed(wheel, wanted, index, request) for wheel in resolution.wheels)
    return replace(resolution, wheels=wheels, skipped=(*wanted.skipped, *resolution.skipped))


def _allowed(wheel: Wheel, wanted: Wanted, index: Index, request: Request) -> Wheel:
    """The wheel, or another of its release, whose hash the requirements allow."""
    hashes = wanted.hashes.get(wheel.name)
    if not hashes or (wheel.sha256 or sha256_of(index.fetch(wheel, request.progress))) in hashes:
        return wheel
    files = [file for release in index.releases(wheel.name) for file in release.files if file.version == wheel.version]
    if other := wanted.platform.best(file for file in files if file.sha256 in hashes):
        return other
    raise IndexProblem(f"{wheel.filename}: wrong hash: it is none of those that the requirements list")


def _wheel_source(index: Index, wheel: Wheel, request: Request) -> str | Blob:
    """The path of the downloaded wheel. A large pure one is read on its server, unless it has native code after all."""
    if wheel.is_pure and not index.cached(wheel):
        blob = index.open(wheel, request.progress)
        with suppress(UnreadableError):
            if isinstance(blob, RemoteBlob):
                names = (path.rpartition("/")[2] for path in ZipTree(blob, blob.path).walk("/"))
                if not any(map(has_library_name, names)):
                    return blob
            blob.close()
    return index.fetch(wheel, request.progress)


def _narrowed(target: Target, resolution: Resolution) -> Target:
    """Of an existing environment, judge what the requirements use and what depends on a package that changes."""
    changed = {wheel.name for wheel in resolution.wheels}
    while more := {
        canonical(package.name)
        for package in target.packages
        if canonical(package.name) not in changed and changed.intersection(map(canonical, required_names(package)))
    }:
        changed |= more
    judged = changed | {canonical(package.name) for package in resolution.kept}
    return replace(
        target,
        packages=tuple(package for package in target.packages if canonical(package.name) in judged),
        neighbours=tuple(package for package in target.packages if canonical(package.name) not in judged),
    )
