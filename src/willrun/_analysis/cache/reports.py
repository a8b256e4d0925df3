"""Keeps the reports on a target until anything that they depend on changes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from willrun._analysis.cache.key import cache_key
from willrun._analysis.cache.store import CacheFolder
from willrun._model.findings import Report
from willrun._model.machine import Machine
from willrun._model.options import DownloadGate, Options
from willrun._target.base import Target
from willrun._tree import HostTree
from willrun._tree.observations import Sighting, WatchedVariables, still_hold


def cached_reports(
    target: Target, machines: Sequence[tuple[Machine, Options]], judge: Callable[[Target], list[Report]]
) -> list[Report]:
    """The stored reports, or else `judge(target)`, which must read the host only through the target."""
    tree, variables = target.tree, target.imports.variables
    if not isinstance(tree, HostTree) or (folder := CacheFolder.open(machines[0][1], "reports")) is None:
        return judge(target)
    bare = replace(target, imports=replace(target.imports, variables={}))
    asked = [(machine, replace(options, variables={}, downloads=DownloadGate())) for machine, options in machines]
    key = cache_key(folder.scope, type(target).__name__, bare, asked)
    entry: tuple[list[Sighting], list[Report]] | None = folder.take(key)
    if entry and still_hold(entry[0], variables):
        return entry[1]
    watched = WatchedVariables(variables, tree.observations)
    reports = judge(replace(target, imports=replace(target.imports, variables=watched)))
    if (sightings := tree.observations.repeatable()) is not None:
        folder.put({key: (sightings, reports)})
    return reports
