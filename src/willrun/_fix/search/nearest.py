"""Finds the nearest release that passes, with few downloads and no faith that requirements only rise."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Generic, TypeVar

T = TypeVar("T")
_TRIES_PAST_OTHER_FAULTS = 2


class ProbeResult(Enum):
    """What trying one release showed."""

    PASSES = auto()
    SAME_FAULT = auto()
    OTHER_FAULT = auto()
    """The fault is gone, but something else fails: a sign of having gone too far."""
    RULED_OUT = auto()
    """By metadata, at no cost."""
    ALIKE = auto()
    """Not read, because its metadata is that of a release with the fault."""


class OutOfDownloadsError(Exception):
    """A probe would pass the limit."""


class NearestSearch(Generic[T]):
    """One direction of a search. `items` are nearest first. If told to insist, `probe` never says ALIKE."""

    def __init__(self, items: Sequence[T], probe: Callable[[T, bool], ProbeResult]) -> None:
        self.items, self._probe = list(items), probe
        self.results: dict[int, ProbeResult] = {}

    @property
    def best(self) -> T | None:
        passing = self._where(ProbeResult.PASSES)
        return self.items[passing[0]] if passing else None

    @property
    def unread(self) -> list[T]:
        """Those that could have been a better answer."""
        return [self.items[index] for index in self._open(ProbeResult.ALIKE)]

    def sample(self, first: int) -> None:
        """Read the `first` nearest, the farthest and the middle, then close in on where the fault ends."""
        for place in [*[0.0] * first, 1.0, 0.5]:
            if not self._where(ProbeResult.PASSES, ProbeResult.OTHER_FAULT):
                self._read_one(self._open(), place)
        if not self._where(ProbeResult.PASSES, ProbeResult.OTHER_FAULT):
            return
        while self._read_one(self._gap(), 0.5):
            pass
        for _ in range(_TRIES_PAST_OTHER_FAULTS):
            if self.best is None:
                edge = self._where(ProbeResult.OTHER_FAULT)[0]
                self._read_one([index for index in self._open() if index > edge], 0.0)
        self._read_neighbours()

    def sweep(self, goes_on: Callable[[], bool]) -> None:
        """Read what the sample left out, nearest first."""
        while goes_on() and self._read_one(self._open(ProbeResult.ALIKE), 0.0, insist=True):
            pass

    def _read_neighbours(self) -> None:
        """An answer stands once the release before it has been read and has failed."""
        while passing := self._where(ProbeResult.PASSES):
            before = [index for index in range(passing[0]) if self.results.get(index) is not ProbeResult.RULED_OUT]
            if not before or self.results.get(before[-1], ProbeResult.ALIKE) is not ProbeResult.ALIKE:
                return
            self._read_one(before[-1:], 0.0, insist=True)

    def _where(self, *results: ProbeResult) -> list[int]:
        return sorted(index for index, result in self.results.items() if result in results)

    def _open(self, *also: ProbeResult) -> list[int]:
        end = min(self._where(ProbeResult.PASSES), default=len(self.items))
        return [index for index in range(end) if self.results.get(index) in (None, *also)]

    def _gap(self) -> list[int]:
        high = self._where(ProbeResult.PASSES, ProbeResult.OTHER_FAULT)[0]
        low = max((index for index in self._where(ProbeResult.SAME_FAULT) if index < high), default=-1)
        return [index for index in self._open() if low < index < high]

    def _read_one(self, indexes: list[int], place: float, *, insist: bool = False) -> bool:
        """Read the one at a fraction of the way through, or the closest to it that metadata lets through."""
        while indexes:
            index = indexes.pop(int(place * (len(indexes) - 1)))
            self.results[index] = self._probe(self.items[index], insist)
            if self.results[index] not in (ProbeResult.RULED_OUT, ProbeResult.ALIKE):
                return True
        return False
