"""Requirements files, as pip reads them, and `pyproject.toml`. Each may include the other."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from willrun._index import IndexProblem, NoSolution, WheelPlatform
from willrun._index.files import Link, admits, as_url, local_path
from willrun._index.settings import Settings, uv_index_url, with_uv
from willrun._model.credentials import redact
from willrun._model.documents import parse_toml, within_limits
from willrun._model.environment import canonical
from willrun._model.errors import UnreadableError
from willrun._model.findings import Skipped
from willrun._target.system import host_path
from willrun._tree.drives import native_path
from willrun._tree.inputs import STANDARD_INPUT, read_input

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_IGNORED_SWITCHES = ("--prefer-binary", "--require-hashes", "--pre")
_IGNORED_VALUES = ("--no-binary", "--only-binary", "--use-feature", "--config-settings", "--global-option")
MAX_LIST = 8 << 20
"""Bytes of a requirements or project file, and of those that it includes, together."""
MAX_REQUIREMENTS = 10_000
_MAX_NESTING = 50
_MAX_FILES = 2000
_MAX_SOURCES = 100
"""Of each kind: further indexes, places with wheels, and trusted hosts."""
_MAX_FILE_NAME = 255
_MAX_BOUND = 1000
_MAX_CHOICES = 100
"""Sources or locked versions of one package."""


@dataclass
class Wanted:
    """What is to be installed together, and from where."""

    settings: Settings
    platform: WheelPlatform
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    hashes: dict[str, set[str]] = field(default_factory=dict)
    """The SHA-256 values that are allowed for a project's files."""
    skipped: list[Skipped] = field(default_factory=list)
    starts_here: bool = True
    """Whether a relative path is tried from the working folder first, as pip does, and not from the file's."""
    _open: list[str] = field(default_factory=list, init=False)
    _files: int = field(default=0, init=False)
    _size: int = field(default=0, init=False)

    @contextmanager
    def reading(self, path: str) -> Iterator[str]:
        """The text of a file that may include others. Files that include one twice double the work at each level."""
        text = read_text(path, MAX_LIST, named=not self._open)
        real = os.path.realpath(host_path(path))
        self._files += 1
        self._size += len(text)
        if real in self._open:
            raise IndexProblem(f"{path}: it includes itself")
        if len(self._open) >= _MAX_NESTING:
            raise IndexProblem(f"{path}: it is included past the limit of {_MAX_NESTING} levels")
        if self._files > _MAX_FILES or self._size > MAX_LIST:
            raise IndexProblem(f"{path}: past the limit of {_MAX_FILES:,} included files or {MAX_LIST >> 20} MB in all")
        self._open.append(real)
        try:
            yield text
        finally:
            self._open.pop()

    def add(self, requirement: str, *, constraint: bool = False) -> None:
        """Add a requirement or a constraint. Raises ValueError unless the resolver can take it."""
        if len(self.requirements) + len(self.constraints) >= MAX_REQUIREMENTS:
            raise ValueError(f"past the limit of {MAX_REQUIREMENTS:,} requirements")
        url = parse_requirement(requirement).url
        if url:
            require_file_name(Link.to(url).filename)
        (self.constraints if constraint else self.requirements).append(requirement)


def parse_requirement(text: str) -> Requirement:
    """Parse a PEP 508 requirement. Raises ValueError, with credentials left out of the message."""
    try:
        return Requirement(within_limits(text))
    except InvalidRequirement:
        raise ValueError(f"not a requirement: {redact(text)[:80]}") from None


def require_file_name(name: str) -> str:
    """Return a file name, or raise ValueError if it is too long: a wheel's could stand for billions of tags."""
    if len(name) > _MAX_FILE_NAME:
        raise ValueError(f"a file's name is past the limit of {_MAX_FILE_NAME} characters")
    return name


def read_text(path: str, limit: int, *, named: bool = True) -> str:
    """The text of a local file. Only one that the user has `named` may be a pipe, which could block."""
    if "://" in path:
        raise IndexProblem(f"{path}: a list of requirements must be a local file; download it first")
    try:
        text = read_input(path if path == STANDARD_INPUT else native_path(host_path(path)), limit, pipes=named)
    except UnreadableError as error:
        raise UnreadableError(path, error.reason) from None
    if "\0" in text:
        raise UnreadableError(path, "not a text file")
    return text


def source_tree(location: str) -> Skipped:
    """The Skipped entry for a requirement that would have to be built from source."""
    return Skipped(file=redact(location), reason="it is given as source, and willrun builds nothing", blocking=True)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Logical lines without comments, each with the number of its first line."""
    start = 0
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        start = start if parts else number
        if not parts and line[:1] in ("", "#"):
            continue
        continued = line.endswith("\\") and not line.lstrip().startswith("#")
        parts.append(re.sub(r"(^|\s)#.*", "", line[:-1] if continued else line))
        if not continued:
            if whole := "".join(parts).strip():
                yield start, whole
            parts = []


def _options(text: str) -> Iterator[tuple[str, str]]:
    # shlex is slow, and the hashes that make up most of a long file need no unquoting.
    is_plain = not re.search(r"""["'\\]""", text)
    words = iter(text.split() if is_plain else shlex.split(text.replace("\\", "\\\\") if os.sep == "\\" else text))
    for word in words:
        name, value = (_SHORT[word[:2]], word[2:]) if word[:2] in _SHORT else word.partition("=")[::2]
        if not name.startswith("-"):
            raise ValueError("an option has more than one value")
        if name not in ("--no-index", *_IGNORED_SWITCHES) and not (value := value or next(words, "")):
            raise ValueError(f"{name} needs a value")
        yield name, value


def _split_item(item: str) -> tuple[str, str, str]:
    """Split `place[extras]; marker`."""
    place, semicolon, marker = item.partition(";")
    place = place.rstrip()
    start = place.rfind("[") if place.endswith("]") else -1
    return (place[:start], place[start:], semicolon + marker) if start > 0 else (place, "", semicolon + marker)


def _with_source(sources: tuple[str, ...], source: str) -> tuple[str, ...]:
    if source in sources:
        return sources
    if len(sources) >= _MAX_SOURCES:
        raise ValueError(f"past the limit of {_MAX_SOURCES} places to look for packages")
    return (*sources, source)


class RequirementsReader:
    """Adds the requirements and options of a file, and of those that it includes, to `wanted`."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted

    def read(self, path: str, *, constraints: bool = False) -> None:
        with self._wanted.reading(path) as text:
            for number, line in _lines(text):
                try:
                    self._read_line(within_limits(line), path, constraints=constraints)
                except ValueError as error:
                    raise IndexProblem(f"{path}, line {number}: {error}") from None

    def _read_line(self, line: str, path: str, *, constraints: bool) -> None:
        variables = self._wanted.settings.variables
        line = within_limits(re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: variables.get(name[1]) or name[0], line))
        item, options = (*re.split(r"(?:^|\s)(?=-)", line, maxsplit=1), "")[:2]
        name = self._add(item.strip(), path, constraints=constraints) if item.strip() else None
        for option, value in _options(options):
            self._apply(option, value, path, name)

    def _add(self, item: str, path: str, *, constraints: bool) -> str | None:
        place, extras, marker = _split_item(item)
        if named := re.match(r"([\w.-]++(?:\s*+\[[^\]]*+\])?)\s*+@\s*+(?=\S)", item):
            # An address may hold a semicolon, so only one with a space beside it starts a marker.
            address, *markers = re.split(r"\s;|;\s", item[named.end() :], maxsplit=1)
            url = as_url(_locate(address.rstrip(), path, here_first=True))
            item = " ; ".join([f"{named[1]} @ {url}", *map(str.strip, markers)])
        elif re.search(r"[/\\]|^\.|\.(whl|zip|tar\.gz)$", place):
            location = _locate(place, path, here_first=self._wanted.starts_here)
            wheel, egg = Link.to(location).wheel(), re.search(r"\begg=([\w.-]+)", location.partition("#")[2])
            name = wheel.name if wheel else egg and egg[1]
            if not name:
                self._add_source(place, location, extras)
                return None
            item = f"{name}{extras} @ {as_url(location)} {marker}"
        self._wanted.add(item, constraint=constraints)
        return canonical(re.split(r"[^\w.-]", item.lstrip(), maxsplit=1)[0])

    def _add_source(self, typed: str, location: str, extras: str) -> None:
        """A project's folder is not built, but what it declares is required."""
        folder = local_path(as_url(location))
        if folder and not os.path.exists(folder):
            raise ValueError(f"{typed}: no such file or folder")
        project = os.path.join(folder or "", "pyproject.toml")
        if not (folder and os.path.isfile(project)):
            self._wanted.skipped.append(source_tree(typed))
            return
        read_project(project, self._wanted, re.findall(r"[\w.-]+", extras))
        self._wanted.skipped.append(replace(source_tree(typed), blocking=False))

    def _apply(self, option: str, value: str, path: str, project: str | None) -> None:
        wanted, settings = self._wanted, self._wanted.settings
        if option in ("--requirement", "--constraint"):
            included = value if "://" in value else os.path.join(os.path.dirname(path), value)
            self.read(included, constraints=option == "--constraint")
        elif option == "--editable":
            self._add(value, path, constraints=False)
        elif option == "--hash":
            if project and value.startswith("sha256:"):
                wanted.hashes.setdefault(project, set()).add(value.removeprefix("sha256:").lower())
        elif option == "--index-url":
            wanted.settings = replace(settings, index=_locate(value, path), extra=(), ahead=())
        elif option == "--extra-index-url":
            wanted.settings = replace(settings, extra=_with_source(settings.extra, _locate(value, path)))
        elif option == "--find-links":
            wanted.settings = replace(settings, find_links=_with_source(settings.find_links, _locate(value, path)))
        elif option == "--trusted-host":
            wanted.settings = replace(settings, trusted_hosts=_with_source(settings.trusted_hosts, value))
        elif option == "--no-index":
            wanted.settings = replace(settings, no_index=True)
        elif option not in (*_IGNORED_SWITCHES, *_IGNORED_VALUES):
            raise ValueError(f"{option} is not an option of requirements files")


def _locate(location: str, path: str, *, here_first: bool = False) -> str:
    """Resolve a relative path against the file's folder or the current one, since pip uses both."""
    if re.match(r"[a-z+]{3,}:", location):
        return location
    places = [os.path.join(os.path.dirname(path), os.path.expanduser(location)), location]
    return next(filter(os.path.exists, places[::-1] if here_first else places), location)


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
