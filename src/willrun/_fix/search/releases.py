"""Fixes that move to another release, of the package or of its partner."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet

from willrun._fix.search.catalogue import Offer
from willrun._fix.search.context import Found, Search, describe
from willrun._fix.search.nearest import Nearest, OutOfDownloadsError, Result
from willrun._fix.search.proposals import PinnedError, Proposer, RuledOutError
from willrun._fix.search.requirements import applicable, cuda_required
from willrun._index import IndexProblem
from willrun._model.environment import canonical
from willrun._model.errors import UnreadableError
from willrun._model.fixing import errors_of
from willrun._remedy.searching import GPU_CAUSES, OWN_CAUSES, PAIR_CAUSES
from willrun._rules.wording import counted, listing

SMALL_WHEEL = 8 << 20
"""Up to this size, wheels are read in order for as long as the limit allows, and not just sampled."""
_MAX_PROBLEMS = 3


def find_release(search: Search) -> Found | None:
    """The nearest release of the package. In a fault between two packages, the other stays as it is."""
    cause = search.finding.cause
    if cause not in OWN_CAUSES | PAIR_CAUSES:
        return None
    return _Releases(search, search.key, held=_partners(search) if cause in PAIR_CAUSES else ()).find()


def find_partner(search: Search, *, only_if_small: bool) -> Found | None:
    """The nearest release of what the package was built for, within the range that the rules suggest."""
    if search.finding.cause not in PAIR_CAUSES:
        return None
    suggested = (line for fix in search.finding.fixes if len(fix.requirements) == 1 for line in fix.requirements)
    for wanted in applicable(suggested, search.catalogue.platform.markers):
        key = canonical(wanted.name)
        if key == search.key or key not in search.members:
            continue
        sizes = [offer.wheel.size for offer in search.catalogue.offers(key)[:1]]
        if only_if_small and not all(size and size <= 4 * SMALL_WHEEL for size in sizes):
            search.notes.append(f"Other releases of {wanted.name} were not read, since a smaller change passes.")
            return None
        return _Releases(search, key, held=(search.key,), within=wanted.specifier).find()
    return None


def _partners(search: Search) -> tuple[str, ...]:
    """The package's dependencies that have native code."""
    if search.finding.cause == "numpy-abi-mismatch":
        return ("numpy",)
    packages = (search.context.package(wanted.name) for wanted in search.members[search.key].requires)
    return tuple(canonical(p.name) for p in packages if p and not any(tag.endswith("-any") for tag in p.tags))


class _Releases:
    def __init__(self, search: Search, key: str, *, held: tuple[str, ...], within: SpecifierSet | None = None) -> None:
        self.search, self.key, self.held, self.within = search, key, held, within or SpecifierSet()
        self.name = search.members[key].name
        self.results: dict[Offer, Result] = {}
        self.found: dict[Offer, Found] = {}
        self.ruled_out: dict[Offer, RuledOutError] = {}
        self.failed_cudas: set[tuple[int, ...]] = set()
        self.other_fault = ""
        self.problems = 0
        self.largest = 0

    def find(self) -> Found | None:
        version = self.search.members[self.key].version
        if version is None:
            return None
        sides = [
            [offer for offer in side if self.within.contains(offer.version)]
            for side in self.search.catalogue.around(self.key, version)
        ]
        best, unread, stopped = self._pass(sides, moves=False)
        if best is None and not stopped and any(isinstance(why, PinnedError) for why in self.ruled_out.values()):
            self.ruled_out.clear()
            best, unread, stopped = self._pass(sides, moves=True)
        self._say_what_was_left(sides, best, unread, stopped)
        return self.found[best] if best else None

    def _pass(self, sides: list[list[Offer]], *, moves: bool) -> tuple[Offer | None, list[Offer], bool]:
        proposer = self.search.proposer(held=self.held, moves=moves)
        newer, older = (Nearest(side, lambda offer, insist: self._probe(proposer, offer, insist)) for side in sides)
        evaluator, stopped = self.search.evaluator, True

        def is_cheap(reserve: int = 0) -> bool:
            return self.largest <= SMALL_WHEEL and evaluator.left(self.key) > reserve

        with suppress(OutOfDownloadsError):
            newer.sample(1)
            if newer.best is None:
                newer.sweep(lambda: is_cheap(evaluator.max_downloads // 2 if older.items else 0))
            if newer.best is None:
                older.sample(2)
                older.sweep(lambda: older.best is not None and is_cheap())
            newer.sweep(is_cheap)
            older.sweep(lambda: newer.best is None and is_cheap())
            stopped = False
        unread = [*newer.unread, *(() if newer.best else older.unread)]
        return newer.best or older.best, unread, stopped or evaluator.left(self.key) <= 0

    def _probe(self, proposer: Proposer, offer: Offer, insist: bool) -> Result:
        if offer in self.results:
            return self.results[offer]
        search = self.search
        try:
            cuda = cuda_required(proposer.addition(offer).member.requires) if search.finding.cause in GPU_CAUSES else ()
            if objection := search.cuda_objection(cuda):
                raise RuledOutError(objection)
            if cuda in self.failed_cudas and not insist:
                return Result.ALIKE
            step = proposer.complete(proposer.start(offer))
            result, state = search.attempt_wheel(offer, step)
        except RuledOutError as error:
            self.ruled_out[offer] = error
            return Result.RULED_OUT
        except (IndexProblem, UnreadableError) as problem:
            self.problems += 1
            if self.problems > _MAX_PROBLEMS:
                raise
            search.notes.append(f"{offer.name} {offer.version} was not read: {problem}")
            return self.results.setdefault(offer, Result.RULED_OUT)
        self.largest = max(self.largest, search.evaluator.weight(step))
        if result is Result.SAME_FAULT and len(cuda) > 1:
            self.failed_cudas.add(cuda)
        if result is Result.OTHER_FAULT and not self.other_fault:
            fresh = [error.summary for error in errors_of(state.report) if not search.state.has(error)]
            reasons = fresh or [f"{item.file}: {item.reason}." for item in state.report.skipped if item.blocking]
            self.other_fault = (
                f"With {offer.name} {offer.version} the fault is gone, but {reasons[0]}" if reasons else ""
            )
        if result is Result.PASSES:
            what = "release that passes" if self.key == search.key else f"{self.name} that {search.key} works with"
            self.found[offer] = Found(f"Install {describe(step, offer)}, the nearest {what}.", state)
        return self.results.setdefault(offer, result)

    def _say_what_was_left(
        self, sides: list[list[Offer]], best: Offer | None, unread: list[Offer], stopped: bool
    ) -> None:
        notes = self.search.notes
        failed = [offer for offer, result in self.results.items() if result in (Result.SAME_FAULT, Result.OTHER_FAULT)]
        if not any(sides):
            notes.append(f"The index has no other release of {self.name} with a wheel for this Python and system.")
        if failed:
            notes.append(f"{self.name} {_versions(failed, 12)}: read, and did not pass.")
        notes += filter(None, [self.other_fault])
        for reason, count in Counter(map(str, self.ruled_out.values())).most_common(3):
            notes.append(f"Metadata ruled out {counted(count, 'release')} of {self.name}: {reason}.")
        if unread:
            limit = self.search.evaluator.max_downloads
            why = f"--max-downloads is {limit}" if stopped else "the releases around them fail"
            nearer = " that would rank higher" if best else ""
            notes.append(
                f"Not read, because {why}: {counted(len(unread), 'release')} of {self.name}{nearer} ({_span(unread)})."
            )


def _versions(offers: Sequence[Offer], most: int) -> str:
    return listing(map(str, sorted(offer.version for offer in offers)), most=most)


def _span(offers: Sequence[Offer]) -> str:
    versions = sorted(offer.version for offer in offers)
    return _versions(offers, 4) if len(offers) <= 4 else f"between {versions[0]} and {versions[-1]}"
