"""From one chosen wheel to the whole change that it brings, by metadata alone."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from willrun._fix.search.changes import Addition, Change
from willrun._fix.search.finder import IndexWheel, WheelFinder
from willrun._fix.search.requirements import (
    Distribution,
    Distributions,
    applicable,
    constraints,
    is_met,
    new_conflicts,
)
from willrun._index.catalogue import without_marker
from willrun._model.environment import canonical

_MAX_PARTNERS_ASKED = 40


class RuledOutError(Exception):
    """Metadata shows that a wheel does not fit. The message ends a sentence such as "3 releases were ruled out: "."""


class PinnedError(RuledOutError):
    """A package stands in the way, and another release of it might not."""

    def __init__(self, member: Distribution, wanted: Requirement) -> None:
        super().__init__(f"{member.name} {member.version} requires {without_marker(wanted)}")


@dataclass(frozen=True, kw_only=True)
class ChangeBuilder:
    """Makes a change around a wheel, keeping the requirements of the other packages met."""

    finder: WheelFinder
    members: Distributions
    held: Collection[str] = ()
    """Packages that must keep their version."""
    moves_dependents: bool = False
    """Whether a package that pins the chosen one may move to a release that accepts it."""
    reads_nvidia: bool = False

    def addition(self, offer: IndexWheel, extra: str = "", *, chosen: bool = True) -> Addition:
        requires = applicable(offer.index.requires(offer.wheel), self.finder.platform.markers, extra)
        member = Distribution(offer.name, offer.version, requires)
        return Addition(offer=offer, member=member, extra=extra, chosen=chosen)

    def start(self, offer: IndexWheel, extra: str = "", replacing: Sequence[str] = ()) -> Change:
        """The wheel and the partners that must move with it. Their dependencies are not resolved yet."""
        change = Change(added={offer.name: self.addition(offer, extra)}, removed=tuple(replacing))
        while conflicts := self._conflicts(change):
            member, wanted = conflicts[0]
            key = canonical(member.name)
            if key in change.added:
                raise RuledOutError(f"they require another {wanted.name}")
            partner = self._partner(key, change) if self.moves_dependents else None
            if partner is None:
                raise PinnedError(member, wanted)
            change = change.then(Change(added={key: partner}))
        return change

    def complete(self, change: Change) -> Change:
        """With the dependencies that are absent, or whose installed version will not do."""
        after = change.applied_to(self.members)
        needed = [wanted for item in change.added.values() for wanted in item.member.requires]
        unmet = [without_marker(wanted) for wanted in needed if not is_met(wanted, after)]
        if unmet:
            stale = {canonical(wanted.name) for wanted in needed if not is_met(wanted, after)}
            fixed = [key for key in (*self.held, *change.added) if key in after and after[key].version]
            limits = constraints(after, stale | self._orphans(change)) + [f"{k}=={after[k].version}" for k in fixed]
            resolved = self.finder.resolve(unmet, limits, after)
            if resolved is None:
                raise RuledOutError("their dependencies conflict with this environment's, or have no release here")
            offers, source_only = resolved
            new = {offer.name: self._dependency(offer) for offer in offers}
            absent = tuple(name for name in source_only if name in stale or name not in after)
            change = change.then(Change(added=new, source_only=absent))
            change = replace(change, removed=(*change.removed, *self._rivals(change)))
        orphans = self._orphans(change)
        for member, wanted in new_conflicts(self.members, change.applied_to(self.members)):
            if canonical(member.name) not in orphans and canonical(wanted.name) not in change.source_only:
                raise PinnedError(member, wanted)
        return change

    def _dependency(self, offer: IndexWheel) -> Addition:
        if offer.name.startswith("nvidia-") and not self.reads_nvidia:
            return Addition(offer=offer, member=Distribution(offer.name, offer.version), read=False)
        return self.addition(offer, chosen=False)

    def _conflicts(self, change: Change) -> list[tuple[Distribution, Requirement]]:
        """Those that no other version of a dependency can mend."""
        settled = {*self.held, *change.added}
        conflicts = new_conflicts(self.members, change.applied_to(self.members))
        return [(member, wanted) for member, wanted in conflicts if canonical(wanted.name) in settled]

    def _partner(self, key: str, change: Change) -> Addition | None:
        """The nearest release of a dependent that accepts the change."""
        version = self.members[key].version
        if version is None or key in self.held:
            return None
        newer, older = self.finder.around(key, version)
        for offer in [*newer[:_MAX_PARTNERS_ASKED], *older[:_MAX_PARTNERS_ASKED]]:
            item = self.addition(offer)
            conflicts = self._conflicts(change.then(Change(added={key: item})))
            if not any(key in (canonical(member.name), canonical(wanted.name)) for member, wanted in conflicts):
                return item
        return None

    def _orphans(self, change: Change) -> set[str]:
        """NVIDIA's wheels that nothing but what is being replaced asks for."""
        after = change.applied_to(self.members)
        vendor = {key for key in after if key.startswith(("nvidia-", "cuda-")) and key not in change.added}
        wanted = {canonical(w.name) for key, member in after.items() if key not in vendor for w in member.requires}
        return vendor - wanted

    def _rivals(self, change: Change) -> list[str]:
        """nvidia-cudnn-cu12 and nvidia-cudnn-cu13 own the same files, so the one that is no longer wanted must go."""
        stems = {_stem(key) for key in change.added if _stem(key) != key}
        return sorted(key for key in self._orphans(change) if _stem(key) != key and _stem(key) in stems)


def _stem(name: str) -> str:
    return re.sub(r"-cu\d+$", "", name)
