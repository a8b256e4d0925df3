"""What a `pyproject.toml` requires."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from willrun._index import IndexProblem, NoSolution, WheelPlatform
from willrun._index.files import admits, as_url
from willrun._index.settings import uv_index_url, with_uv
from willrun._model.documents import parse_toml, within_limits
from willrun._model.environment import canonical
from willrun._model.findings import Skipped
from willrun._target.requirements.files import RequirementsReader, Wanted, parse_requirement

_MAX_BOUND = 1000
_MAX_CHOICES = 100
"""Sources or locked versions of one package."""


@contextmanager
def reading_toml(text: str, path: str, what: str) -> Iterator[dict[str, Any]]:
    """Parse TOML. A missing key or a wrong type met inside the block becomes a one-line IndexProblem."""
    try:
        yield parse_toml(text)
    except KeyError as error:
        raise IndexProblem(f"{path}: not a valid {what}: it lacks {error}") from None
    except ValueError as error:
        raise IndexProblem(f"{path}: not a valid {what}: {str(error).partition(chr(10))[0]}") from None
    except (TypeError, AttributeError, OverflowError, RecursionError):
        raise IndexProblem(f"{path}: not a valid {what}: a value has the wrong type") from None


def require_list(value: Any) -> list[Any]:
    """Return a list, or raise TypeError for anything else, such as a string."""
    if not isinstance(value, list):
        raise TypeError
    return value


def require_few(value: Any) -> list[Any]:
    """Return a package's sources or versions. Their number is limited, as each mention of it scans them."""
    if len(require_list(value)) > _MAX_CHOICES:
        raise ValueError(f"a package is past the limit of {_MAX_CHOICES} sources or versions")
    return require_list(value)


def require_python(path: str, requires: str | None, platform: WheelPlatform) -> None:
    """Raise NoSolution unless a `requires-python` admits the platform's Python."""
    # A project's bound such as `==3.12.1` names a patch release, which --python-version need not.
    patches = range(100) if len(platform.python) == 2 else platform.python[2:]
    if requires and len(within_limits(requires)) > _MAX_BOUND:
        raise ValueError(f"requires-python is past the limit of {_MAX_BOUND:,} characters")
    if not any(admits(requires, f"{platform.python[0]}.{platform.python[1]}.{patch}") for patch in patches):
        raise NoSolution(f"{path} needs Python {requires}, not {platform.python_name}; name one with --python-version")


def read_project(path: str, wanted: Wanted, extras: Sequence[str] = ()) -> None:
    """Add the dependencies of a `pyproject.toml`, with those of these extras, to `wanted`."""
    with wanted.reading(path) as text, reading_toml(text, path, "pyproject.toml") as table:
        project, tools = table.get("project", {}), table.get("tool", {})
        uv = tools.get("uv", {})
        wanted.settings = with_uv(wanted.settings, uv, path)
        for line in require_list(uv.get("constraint-dependencies", [])):
            wanted.add(str(parse_requirement(line)), constraint=True)
        require_python(path, project.get("requires-python"), wanted.platform)
        if not project or "dependencies" in project.get("dynamic", ()):
            files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
            for file in [files] if isinstance(files, str) else files:
                RequirementsReader(wanted).read(os.path.join(os.path.dirname(path), file))
            if not files:
                reason = "its dependencies are not listed under [project]; export them, and check that file"
                wanted.skipped.append(Skipped(file=path, reason=reason, blocking=True))
        sources = {canonical(name): source for name, source in uv.get("sources", {}).items()}
        indexes = {index.get("name"): index for index in uv.get("index", ())}
        for requirement in _requirements(project, extras):
            found = sources.get(canonical(requirement.name), [])
            wanted.add(_sourced(requirement, [found] if isinstance(found, dict) else found, indexes, path, wanted))


def _requirements(project: Mapping[str, Any], extras: Sequence[str]) -> Iterator[Requirement]:
    """A project's requirements with these extras. An extra may name the project itself, with further extras."""
    optional = {canonical(name): lines for name, lines in project.get("optional-dependencies", {}).items()}
    groups = [project.get("dependencies", []), *(optional.pop(canonical(extra), []) for extra in extras)]
    own = canonical(project.get("name", ""))
    for group in groups:
        for requirement in map(parse_requirement, require_list(group)):
            if canonical(requirement.name) == own:
                groups += [optional.pop(canonical(extra), []) for extra in sorted(requirement.extras)]
            else:
                yield requirement


def _sourced(requirement: Requirement, sources: Any, indexes: Mapping[str, Any], path: str, wanted: Wanted) -> str:
    """Follow `[tool.uv.sources]`, so that a private name is never looked up in a public index."""
    name = canonical(requirement.name)
    for source in require_few(sources):
        if "extra" in source or "group" in source or not wanted.platform.holds(marker_of(source)):
            continue
        if "index" in source:
            url = uv_index_url(indexes[source["index"]], path, wanted.settings.variables)
            wanted.settings = replace(wanted.settings, pinned={**wanted.settings.pinned, name: url})
        else:
            requirement.url = source.get("url") or as_url(os.path.join(os.path.dirname(path), source.get("path", "")))
            requirement.specifier = SpecifierSet()
        break
    return str(requirement)


def marker_of(table: Mapping[str, Any]) -> Marker | None:
    """The environment marker of a TOML table, if it has one."""
    return parse_marker(table["marker"]) if "marker" in table else None


@lru_cache(maxsize=256)
def parse_marker(text: str) -> Marker:
    """Parse an environment marker. Cached, because a lock repeats a few markers thousands of times."""
    return Marker(within_limits(text))
