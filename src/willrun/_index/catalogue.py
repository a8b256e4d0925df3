"""The releases that the solver may choose from, reduced to names, versions and dependencies.

Tags, markers, `Requires-Python` and most of the installer's settings are settled here, for a machine and a Python that
uv need not know.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from willrun._index.client import Index
from willrun._index.files import Release, Wheel, admits, parse_version
from willrun._index.installers.installer import InstallerSetup
from willrun._index.installers.policy import ALL, Scope
from willrun._index.platforms import WheelPlatform
from willrun._index.problems import IndexProblem
from willrun._index.torch import is_backend_unknown
from willrun._model.environment import Package, canonical

_EXTRA = re.compile(r'extra == "([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)"')
_AUTO_BACKEND = "uv's torch-backend is auto, and its choice for this machine is not known; name a backend or a driver"


@dataclass(frozen=True)
class Candidate:
    """A candidate for the solver: a release as a wheel, as already installed, or else as source."""

    release: Release
    wheel: Wheel | None = None
    installed: Package | None = None

    @property
    def rank(self) -> int:
        """The place of its index among those that uv tries in turn."""
        return self.wheel.rank if self.wheel else self.release.rank


def without_marker(requirement: Requirement) -> str:
    """A requirement without its marker, and without any address, which uv would fetch and build."""
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}{requirement.specifier}"


def _parse(line: str) -> Requirement | None:
    # Old wheels have bounds such as `>=1.0.*`, which the installers of their day took.
    for text in (line, re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", line), re.sub(r"\s*[(<>=!~][^;]*", "", line, count=1)):
        try:
            return Requirement(text)
        except InvalidRequirement:
            continue
    return None


class Catalogue:
    """The candidates for each project on one platform and for one installer, and their dependencies."""

    def __init__(
        self,
        index: Index,
        setup: InstallerSetup,
        platform: WheelPlatform,
        *,
        given: Mapping[str, Wheel],
        installed: Iterable[Package],
        unknown: Mapping[str, str],
        before: datetime | None,
    ) -> None:
        self._index, self._setup, self._platform, self._given, self._before = index, setup, platform, given, before
        self.policy = setup.policy
        self._installed: dict[str, Package] = {canonical(package.name): package for package in installed}
        self._candidates: dict[str, dict[Version, Candidate]] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._failures: dict[str, IndexProblem] = {}
        self._incompatible: set[Wheel] = set()
        """Wheels for another Python, where the index did not say so."""
        self.requested: dict[str, None] = {}
        self.asked: dict[tuple[str, SpecifierSet], set[Scope | None]] = {}
        """The requirements that the solver was shown, with who has them: None for the user, nobody for a constraint."""
        self.unknown: dict[str, tuple[str, set[Scope | None]]] = {name: (why, set()) for name, why in unknown.items()}
        """Packages that the solver is not shown because their files cannot be known: why, and who requires them."""
        self.waived: set[tuple[str, SpecifierSet]] = set()
        """Requirements that the solver is no longer shown, to learn whether a failure is due to them."""
        self.prereleases = dict(self.policy.prereleases)
        self.tiers = len(setup.locations.ahead) + 1 if setup.locations.strategy == "unsafe-first-match" else 1
        """The number of indexes that the solver exhausts in turn."""

    @property
    def names(self) -> list[str]:
        """The projects that the solver has looked at."""
        return list(self._candidates)

    def ask(self, requirement: Requirement, parent: Scope | None) -> bool:
        """Note a requirement of a release, or without one, of the user. False if the solver is not to see it."""
        name, backend = canonical(requirement.name), self._setup.locations.torch_backend
        has_own_source = name in self._given or name in self._installed or name in self._setup.locations.pinned
        if backend and not has_own_source and is_backend_unknown(name, backend, self._index.settings.configuration):
            self.unknown.setdefault(name, (_AUTO_BACKEND, set()))
        if name in self.unknown:
            self.unknown[name][1].add(parent)
            return False
        self.asked.setdefault((name, requirement.specifier), set()).add(parent)
        if parent is None:
            self.requested[name] = None
            self._allow_named_prerelease(name, requirement.specifier)
        return (name, requirement.specifier) not in self.waived

    def limit(self, constraint: Requirement) -> None:
        """Note a constraint."""
        self.asked.setdefault((canonical(constraint.name), constraint.specifier), set())
        self._allow_named_prerelease(canonical(constraint.name), constraint.specifier)

    def _allow_named_prerelease(self, name: str, wanted: SpecifierSet) -> bool:
        is_open = self.policy.takes_named_prereleases and not self.prereleases.keys() & {ALL, name}
        if is_open and wanted.prereleases and not any(bound.operator in ("==", "===") for bound in wanted):
            self.prereleases[name] = "allow"
            return True
        return False

    def releases(self, name: str) -> list[Release]:
        """The releases that were published in time."""
        if wheel := self._given.get(name):
            return [Release(name=name, version=wheel.version, files=(wheel,))]
        return self._index.offered(name, self._setup, before=self._before)

    def published(self, name: str) -> list[Release]:
        """The releases of any time."""
        return self.releases(name) if name in self._given else self._index.offered(name, self._setup, any_time=True)

    def releases_with_metadata(self, name: str) -> list[Release]:
        """Its releases, with each `Requires-Python` that only a wheel's metadata gave."""

        def known(wheel: Wheel) -> Wheel:
            if wheel not in self._incompatible:
                return wheel
            return replace(wheel, requires_python=self._index.metadata(wheel).get("Requires-Python"))

        return [replace(release, files=tuple(map(known, release.files))) for release in self.releases(name)]

    def _builds(self, release: Release) -> bool:
        may_build = release.has_source and self.policy.format_of(release.name) != "wheel"
        return may_build and admits(release.requires_python, self._platform.full_version)

    def candidates(self, name: str) -> dict[Version, Candidate]:
        """Releases with a wheel, and newer ones that have no wheels at all.

        Other source releases are held back, unless the settings lead to them. Their dependencies are unknown, so the
        solver would escape any conflict by choosing one.
        """
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._candidates:
                if name in self._failures:
                    raise self._failures[name]
                self._candidates[name] = dict(self._find_candidates(name))
                for wanted in [wanted for other, wanted in list(self.asked) if other == name]:
                    self._offer_source(name, wanted)
        return self._candidates[name]

    def prefetch(self, name: str, wanted: SpecifierSet) -> None:
        """Read a project's page, and the metadata of its only fitting wheel, before the solver asks for them."""
        with self._locks.setdefault(name, threading.Lock()):
            try:
                self.releases(name)
            except IndexProblem as problem:  # Asking again could wait for the same timeout twice.
                self._failures[name] = problem
        with suppress(IndexProblem):
            candidates = self.candidates(name)
            versions = list(wanted.filter(candidates))
            if len(versions) == 1 and (wheel := candidates[versions[0]].wheel):
                self._index.metadata(wheel)

    def _find_candidates(self, name: str) -> Iterator[tuple[Version, Candidate]]:
        policy = self.policy
        takes_wheels = name in self._given or policy.format_of(name) != "source"
        is_lowest = policy.resolution == "lowest" or (policy.resolution == "lowest-direct" and name in self.requested)
        holds_source_back = policy.prefers_wheels
        for release in self.releases(name):
            version = Version(release.version)
            files = (
                [file for file in release.files if file not in self._incompatible]
                if self._incompatible
                else release.files
            )
            if takes_wheels and (wheel := self._platform.best(files)):
                yield version, Candidate(release, wheel)
                holds_source_back |= not (version.is_prerelease or wheel.yanked)
            elif (is_lowest or not takes_wheels or not (holds_source_back or release.files)) and self._builds(release):
                yield version, Candidate(release)
            elif self._builds(release):  # An installer would build this one before any older one.
                holds_source_back |= not (version.is_prerelease or release.yanked)
        package = None if name in self._given else self._installed.get(name)
        if package and (present := parse_version(package.version)):
            yield present, Candidate(Release(name=name, version=str(present)), installed=package)

    def unmet(self) -> list[tuple[str, SpecifierSet]]:
        """The requirements that no candidate meets."""
        return [
            (name, wanted)
            for name, wanted in list(self.asked)
            if name in self._candidates and not any(wanted.filter(self._candidates[name]))
        ]

    def revise(self) -> bool:
        """Withdraw incompatible wheels, and offer source where no wheel will do. False if nothing changes."""
        stale = {
            name
            for name, candidates in list(self._candidates.items())
            if any(candidate.wheel in self._incompatible for candidate in candidates.values())
        }
        for name in stale:
            del self._candidates[name]
            self.candidates(name)
        changed = bool(stale)
        for name, wanted in list(self.asked):
            changed |= name in self._candidates and self._allow_named_prerelease(name, wanted)
        for name, wanted in self.unmet():
            changed |= self._offer_source(name, wanted)
        return changed

    def _offer_source(self, name: str, wanted: SpecifierSet) -> bool:
        """Add the newest source release that meets a requirement, if no candidate does."""
        if any(wanted.filter(self._candidates[name])):
            return False
        sources = {Version(release.version): release for release in self.releases(name) if self._builds(release)}
        if versions := list(wanted.filter(sources)):
            version = max(versions, key=lambda version: (not sources[version].yanked, version))
            self._candidates[name] = {**self._candidates[name], version: Candidate(sources[version])}
        return bool(versions)

    def metadata(self, name: str, version: Version) -> str:
        candidate, scope = self.candidates(name)[version], Scope(name, version)
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        # A wheel for another platform says what the source would require.
        wheel = candidate.wheel or next(iter(candidate.release.files), None)
        if (declared := self.policy.declared_for(name, version)) is not None:
            lines += self._dependencies(scope, map(str, declared))
        elif candidate.installed:
            lines += self._dependencies(scope, candidate.installed.requires)
        elif wheel and self._suits_python(wheel):
            lines += self._dependencies(scope, self._index.requires(wheel))
        elif wheel:
            self._incompatible.add(wheel)
            lines.append("Requires-Python: >=99")
        return "\n".join(lines) + "\n"

    def _suits_python(self, wheel: Wheel) -> bool:
        requires = self._index.metadata(wheel).get("Requires-Python")
        return self.policy.ignores_requires_python or admits(requires, self._platform.full_version)

    def _dependencies(self, parent: Scope, requires: Iterable[str]) -> list[str]:
        if self.policy.no_deps:
            return []
        own = list(filter(None, map(_parse, requires)))
        lines = []
        for original in (*own, *self.policy.added_to(parent, own)):
            extras = [canonical(extra) for extra in _EXTRA.findall(str(original.marker))]
            # An override replaces the marker too, except for the extra that the requirement belongs to.
            for requirement in self.policy.rewrite(original, parent):
                is_for_all = self._platform.holds(requirement.marker) and (requirement is original or not extras)
                fitting = [extra for extra in extras if self._platform.holds(requirement.marker, extra=extra)]
                if not ((is_for_all or fitting) and self.ask(requirement, parent)):
                    continue
                if is_for_all:
                    lines.append(f"Requires-Dist: {without_marker(requirement)}")
                else:
                    lines += [f"Provides-Extra: {extra}" for extra in fitting]
                    lines += [f'Requires-Dist: {without_marker(requirement)}; extra == "{extra}"' for extra in fitting]
        return list(dict.fromkeys(lines))
