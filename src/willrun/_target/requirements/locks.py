"""Lock files: `uv.lock` and `pylock.toml` (PEP 751). Their files are taken as locked, and nothing is resolved."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.markers import Marker

from willrun._index import NoSolution, Release, Resolution, Wheel, WheelPlatform, why_no_wheel
from willrun._index.files import Link, local_path
from willrun._index.resolver import skipped_source
from willrun._index.settings import uv_index_url
from willrun._model.documents import within_limits
from willrun._model.environment import canonical
from willrun._model.findings import Skipped
from willrun._target.requirements.files import (
    MAX_LIST,
    Wanted,
    marker_of,
    parse_marker,
    read_text,
    reading_toml,
    require_few,
    require_file_name,
    require_list,
    require_python,
    source_tree,
)

if TYPE_CHECKING:
    from packaging.pylock import Pylock

MAX_LOCK = 64 << 20
_Table = Mapping[str, Any]


class _Locked(NamedTuple):
    """One package that a lock installs."""

    release: Release
    is_folder: bool


def read_lock(path: str, wanted: Wanted) -> Resolution:
    """The wheels that a lock file installs on the wanted platform, and the packages that it would build."""
    platform, folder = wanted.platform, os.path.dirname(path)
    if os.path.isfile(project := os.path.join(folder, "pyproject.toml")):
        # A lock holds no credentials. They go with the names of the project's indexes.
        with reading_toml(read_text(project, MAX_LIST), project, "pyproject.toml") as table:
            indexes = table.get("tool", {}).get("uv", {}).get("index", ())
            urls = [uv_index_url(index, project, wanted.settings.variables) for index in indexes]
            wanted.settings = replace(wanted.settings, extra=(*wanted.settings.extra, *urls))
    wheels: list[Wheel] = []
    skipped: dict[str, Skipped] = {}
    read_packages = _uv_packages if os.path.basename(path) == "uv.lock" else _pylock_packages
    with reading_toml(read_text(path, MAX_LOCK), path, "lock file") as lock:
        require_python(path, lock.get("requires-python"), platform)
        for release, is_folder in read_packages(lock, folder, platform):
            name = release.name
            if wheel := platform.best(release.files):
                wheels.append(wheel)
            elif release.has_source:
                skipped[name] = skipped_source(release, platform, requested=False)
            elif release.files:
                raise NoSolution(f"{path}: {name}=={release.version} {why_no_wheel([release], platform)}")
            else:
                # The lock lists its dependencies. A folder is the user's own project, which they did not ask about.
                skipped[name] = replace(source_tree(name), blocking=not is_folder)
    return Resolution(wheels=tuple(wheels), skipped=tuple(skipped.values()))


def _wheel(location: str, name: str | None, sha256: str | None, size: int | None) -> Wheel | None:
    link = Link.to(within_limits(location))
    filename = require_file_name(name or link.filename)
    return replace(link, filename=filename, sha256=sha256 or link.sha256, size=size).wheel()


def _require_environment(markers: Sequence[Marker], platform: WheelPlatform) -> None:
    if markers and not any(map(platform.holds, markers)):
        raise NoSolution(f"the lock file does not cover this machine and Python, only: {'; '.join(map(str, markers))}")


def _parse_pylock(table: _Table) -> "Pylock":
    """Validate a `pylock.toml`, after checking the limits that `packaging` needs."""
    from packaging.pylock import Pylock, PylockValidationError

    for marker in require_list(table.get("environments", [])):
        within_limits(marker)
    for package in require_list(table.get("packages", [])):
        within_limits(package.get("marker", ""))
        for file in filter(None, (*package.get("wheels", ()), package.get("archive"), package.get("sdist"))):
            require_file_name(file.get("name") or Link.to(within_limits(file.get("path") or file["url"])).filename)
            # The standard requires a hash, but not every index publishes one, and uv installs such a lock.
            file["hashes"] = file.get("hashes") or {"sha256": ""}
    try:
        return Pylock.from_dict({"created-by": "", "packages": [], **table})
    except PylockValidationError as error:
        raise ValueError(str(error)) from None


def _pylock_packages(table: _Table, folder: str, platform: WheelPlatform) -> Iterator[_Locked]:
    """The packages of the default groups. `Pylock.select` is not used, as it cannot say why no wheel suits."""
    lock = _parse_pylock(table)
    _require_environment(lock.environments or (), platform)
    groups = frozenset(lock.default_groups or ())
    for package in lock.packages:
        if not platform.holds(package.marker, extras=frozenset(), dependency_groups=groups):
            continue
        wheels = []
        for file in package.wheels or filter(None, [package.archive]):
            location = file.url or os.path.join(folder, file.path or "")
            wheels.append(_wheel(location, getattr(file, "name", None), file.hashes.get("sha256"), file.size))
        version, files = str(package.version or ""), tuple(filter(None, wheels))
        release = Release(name=package.name, version=version, files=files, has_source=package.sdist is not None)
        yield _Locked(release, is_folder=package.directory is not None)


def _uv_packages(lock: _Table, folder: str, platform: WheelPlatform) -> Iterator[_Locked]:
    if (version := str(lock["version"])).partition(".")[0] != "1":
        raise ValueError(f"its format is version {version}, and willrun reads version 1")
    for entry in _uv_entries(lock, platform):
        source = entry["source"]
        if "virtual" not in source:
            wheels = [_uv_wheel(file, source, folder) for file in require_list(entry.get("wheels", []))]
            files = tuple(filter(None, wheels))
            name, version = canonical(entry["name"]), str(entry.get("version", ""))
            release = Release(name=name, version=version, files=files, has_source="sdist" in entry)
            yield _Locked(release, is_folder="editable" in source or "directory" in source)


def _uv_wheel(file: _Table, source: _Table, folder: str) -> Wheel | None:
    if "url" in file:
        location = file["url"]
    elif "path" in file:
        registry = source.get("registry", "")
        location = os.path.join(folder, local_path(registry) or registry, file["path"])
    else:
        location = source.get("url") or os.path.join(folder, source["path"])
    size = int(file["size"]) if "size" in file else None
    return _wheel(location, file.get("filename"), file.get("hash", "").removeprefix("sha256:"), size)


def _is_elsewhere(entry: _Table, platform: WheelPlatform) -> bool:
    """Whether this version of a package is locked for other platforms only."""
    forks = entry.get("resolution-markers", ())
    return bool(forks) and not any(platform.holds(parse_marker(fork)) for fork in forks)


def _uv_entries(lock: _Table, platform: WheelPlatform) -> list[_Table]:
    """What `uv sync` installs: the project's dependencies and its `dev` group, without its extras."""
    _require_environment([parse_marker(marker) for marker in lock.get("supported-markers", [])], platform)
    entries = require_list(lock.get("package", []))
    by_name: dict[str, list[_Table]] = {}
    for entry in entries:
        by_name.setdefault(entry["name"], []).append(entry)
    manifest = lock.get("manifest", {})
    roots = [entry for entry in entries if "." in (entry["source"].get("editable"), entry["source"].get("virtual"))]
    roots = roots or [entry for entry in entries if entry["name"] in manifest.get("members", ())]
    chosen = {id(root): root for root in roots}
    pending = []
    for root in roots:
        pending += [*root.get("dependencies", ()), *root.get("dev-dependencies", {}).get("dev", ())]
    pending += [*manifest.get("requirements", ()), *manifest.get("dependency-groups", {}).get("dev", ())]
    forked = (entry for entry in entries if len(by_name[entry["name"]]) > 1)
    elsewhere = {id(entry) for entry in forked if _is_elsewhere(entry, platform)}
    seen: set[tuple[int, str | None]] = set()
    for edge in pending:
        if not platform.holds(marker_of(edge)):
            continue
        for entry in require_few(by_name[edge["name"]]):
            if any(key in edge and edge[key] != entry.get(key) for key in ("version", "source")):
                continue
            if "version" not in edge and id(entry) in elsewhere:
                continue
            chosen[id(entry)] = entry
            for extra in (None, *edge.get("extra", edge.get("extras", ()))):
                if (id(entry), extra) not in seen:
                    seen.add((id(entry), extra))
                    optional = entry.get("optional-dependencies", {})
                    pending += optional.get(extra, ()) if extra else entry.get("dependencies", ())
    return list(chosen.values())
