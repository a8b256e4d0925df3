"""Lock files: `uv.lock` and `pylock.toml` (PEP 751). Their files are taken as locked, and nothing is resolved."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from willrun._index import NoSolution, Release, Resolution, Wheel, WheelPlatform, why_no_wheel
from willrun._index.files import Link, local_path
from willrun._index.resolver import skipped_source
from willrun._index.settings import uv_index_url
from willrun._model.documents import within_limits
from willrun._model.environment import canonical
from willrun._model.findings import Skipped
from willrun._target.requirements.files import MAX_LIST, Wanted, read_text, require_file_name, source_tree
from willrun._target.requirements.project import choices, listed, marker_of, parse_marker, reading_toml, require_python

MAX_LOCK = 64 << 20
_Table = Mapping[str, Any]


def read_lock(path: str, wanted: Wanted) -> Resolution:
    platform, folder = wanted.platform, os.path.dirname(path)
    wheels: list[Wheel] = []
    skipped: list[Skipped] = []
    is_uv = os.path.basename(path) == "uv.lock"
    if os.path.isfile(project := os.path.join(folder, "pyproject.toml")):
        # A lock holds no credentials. They go with the names of the project's indexes.
        with reading_toml(read_text(project, MAX_LIST), project, "pyproject.toml") as table:
            indexes = table.get("tool", {}).get("uv", {}).get("index", ())
            urls = [uv_index_url(index, project, wanted.settings.variables) for index in indexes]
            wanted.settings = replace(wanted.settings, extra=(*wanted.settings.extra, *urls))
    with reading_toml(read_text(path, MAX_LOCK), path, "lock file") as lock:
        if (version := str(lock["version" if is_uv else "lock-version"])).partition(".")[0] != "1":
            raise ValueError(f"its format is version {version}, and willrun reads version 1")
        require_python(path, lock.get("requires-python"), platform)
        for entry in _uv_entries(lock, platform) if is_uv else _pylock_entries(lock, platform):
            source = entry.get("source", entry)
            if "virtual" in source:
                continue
            name = canonical(entry["name"])
            files = [*listed(entry.get("wheels", [])), *([entry["archive"]] if "archive" in entry else ())]
            found = tuple(filter(None, (_wheel(file, source, folder) for file in files)))
            release = Release(name=name, version=str(entry.get("version", "")), files=found)
            if wheel := platform.best(found):
                wheels.append(wheel)
            elif "sdist" in entry:
                skipped.append(skipped_source(release, platform, requested=False))
            elif found:
                raise NoSolution(f"{path}: {name}=={release.version} {why_no_wheel([release], platform)}")
            else:
                # The lock lists its dependencies. A folder is the user's own project, which they did not ask about.
                skipped.append(replace(source_tree(name), blocking=not {"editable", "directory"} & source.keys()))
    return Resolution(wheels=tuple(wheels), skipped=tuple(skipped))


def _wheel(file: _Table, source: _Table, folder: str) -> Wheel | None:
    if "url" in file:
        location = file["url"]
    elif "path" in file:
        registry = source.get("registry", "")
        location = os.path.join(folder, local_path(registry) or registry, file["path"])
    else:
        location = source.get("url") or os.path.join(folder, source["path"])
    link = Link.to(within_limits(location))
    return replace(
        link,
        filename=require_file_name(file.get("name") or file.get("filename") or link.filename),
        sha256=file.get("hashes", {}).get("sha256") or file.get("hash", "").removeprefix("sha256:") or link.sha256,
        size=int(file["size"]) if "size" in file else None,
    ).wheel()


def _pylock_entries(lock: _Table, platform: WheelPlatform) -> Iterator[_Table]:
    _require_environment(lock.get("environments", []), platform)
    groups = frozenset(lock.get("default-groups", ()))
    for entry in listed(lock.get("packages", [])):
        if platform.holds(marker_of(entry), extras=frozenset(), dependency_groups=groups):
            yield entry


def _require_environment(markers: list[str], platform: WheelPlatform) -> None:
    if markers and not any(platform.holds(parse_marker(marker)) for marker in markers):
        raise NoSolution(f"the lock file does not cover this machine and Python, only: {'; '.join(markers)}")


def _is_elsewhere(entry: _Table, platform: WheelPlatform) -> bool:
    """Whether this version of a package is locked for other platforms only."""
    forks = entry.get("resolution-markers", ())
    return bool(forks) and not any(platform.holds(parse_marker(fork)) for fork in forks)


def _uv_entries(lock: _Table, platform: WheelPlatform) -> list[_Table]:
    """What `uv sync` installs: the project's dependencies and its `dev` group, without its extras."""
    _require_environment(lock.get("supported-markers", []), platform)
    entries = listed(lock.get("package", []))
    by_name: dict[str, list[_Table]] = {}
    for entry in entries:
        by_name.setdefault(entry["name"], []).append(entry)
    manifest = lock.get("manifest", {})
    roots = [entry for entry in entries if "." in (entry["source"].get("editable"), entry["source"].get("virtual"))]
    roots = roots or [entry for entry in entries if entry["name"] in manifest.get("members", ())]
    chosen = {id(root): root for root in roots}
    pending = [
        edge
        for root in roots
        for edge in (*root.get("dependencies", ()), *root.get("dev-dependencies", {}).get("dev", ()))
    ]
    pending += [*manifest.get("requirements", ()), *manifest.get("dependency-groups", {}).get("dev", ())]
    forked = (entry for entry in entries if len(by_name[entry["name"]]) > 1)
    elsewhere = {id(entry) for entry in forked if _is_elsewhere(entry, platform)}
    seen: set[tuple[int, str | None]] = set()
    for edge in pending:
        if not platform.holds(marker_of(edge)):
            continue
        for entry in choices(by_name[edge["name"]]):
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
