"""Recorded steps to the trace of one import."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import or_
from typing import NamedTuple

from willrun._imports.missing.doubts import may_supply_module, may_supply_name
from willrun._imports.modules import Modules
from willrun._imports.steps import (
    DlopenFlags,
    Errors,
    Failure,
    Group,
    Import,
    MissingLibrary,
    MissingName,
    Module,
    Open,
    Step,
)
from willrun._knowledge.libraries import likeliest_library
from willrun._knowledge.variants import has_baseline_build, variant_key
from willrun._model.loads import Absence, ImportTrace, Load, Reach, Site

_NONE = Errors.NONE
_CONDITIONAL = Errors.CONDITIONAL | Errors.DOUBTFUL | Errors.ANY
_MAX_MISSING = 4
"""Absences of one import that are examined. The first one ends it, so the rest only add to the advice."""


class _Place(NamedTuple):
    """A point in the walk, linked to the points that lead to it."""

    outer: "_Place | None"
    site: tuple[str, int] | None
    swallowed: Errors
    """The exceptions that would be swallowed here."""
    group: Group | None = None

    def lineage(self) -> "list[_Place]":
        """List the points from the start of the walk to this one."""
        places = [self]
        while outer := places[-1].outer:
            places.append(outer)
        return places[::-1]


def _reach(load: Load, swallowed: Errors) -> Reach:
    if Errors.CONDITIONAL in swallowed:
        return Reach.CONDITIONAL
    error = Errors.BROKEN_IMPORT if load.kind == "extension" else Errors.OS_ERROR
    return Reach.GUARDED if (Errors.NOT_FOUND if load.foreign else error) in swallowed else Reach.REQUIRED


class Replay:
    """Follows the steps of one import. It visits a module again only where fewer exceptions are swallowed."""

    def __init__(self, modules: Modules, vital: dict[str, Module]) -> None:
        self._modules = modules
        self._vital = vital
        self._seen: dict[Module, Errors] = {}
        self._loads: dict[str, tuple[Load, _Place]] = {}
        self._absent: dict[str, Absence] = {}
        self._missing_names: dict[MissingName, Absence] = {}
        self._last_caught: tuple[str, str] | None = None
        """The last absent module whose exception was swallowed, and the file that imported it."""
        self._unreadable: dict[str, str] = {}
        self._flags = DlopenFlags(is_global=False, lazy=False)

    def trace(self, name: str, module: Module) -> ImportTrace:
        """Return what importing this module loads."""
        self._module(module, _Place(None, None, Errors.NONE))
        self._mark_choices()
        return ImportTrace(
            module=name,
            found=module.spec.kind != "absent",
            loads=tuple(load for load, _ in self._loads.values()),
            absent=tuple(map(self._with_doubt, self._absent.values())),
            missing_names=tuple(
                absence
                for missing, absence in islice(self._missing_names.items(), _MAX_MISSING)
                if not may_supply_name(missing, self._seen, self._modules)
            ),
            unseen=tuple(
                each.name
                for each, swallowed in self._seen.items()
                if (each.spec.kind == "bytecode" and not swallowed) or (each is module and each.spec.kind == "opaque")
            ),
            unreadable=tuple(self._unreadable.items()),
        )

    def _with_doubt(self, absence: Absence) -> Absence:
        is_examined = absence.sure and absence.site and absence.module in islice(self._absent, _MAX_MISSING)
        asker = absence.site.path if absence.site else ""
        is_sure = is_examined and (
            absence.hook_is_outdated or not may_supply_module(absence.module, asker, self._seen, self._modules)
        )
        return replace(absence, sure=bool(is_sure))

    def _site(self, place: _Place | None) -> Site | None:
        while place and not place.site:
            place = place.outer
        return self._modules.site(*place.site) if place and place.site else None

    def _is_due(self, module: Module, swallowed: Errors) -> bool:
        """Say whether a module is new, or was reached only where more was swallowed."""
        before = self._seen.get(module)
        # The first tests spare most steps the slow comparison of flags.
        return before is None or (before is not _NONE and before is not swallowed and before not in swallowed)

    def _module(self, module: Module, place: _Place) -> None:
        if parent := module.parent:
            if self._is_due(parent, place.swallowed):
                self._module(parent, place)
            if parent.spec.kind == "absent" or (
                parent.failure and parent.failure & self._seen.get(parent, place.swallowed)
            ):
                return
        if module in self._seen:
            if not self._is_due(module, place.swallowed):
                return
            place = place._replace(swallowed=place.swallowed & self._seen[module])
        self._seen[module] = place.swallowed
        kind, path, _ = module.spec
        if kind == "absent":
            self._note_absence(module, place)
        elif kind in ("extension", "foreign"):
            load = Load(
                kind="extension",
                path=path,
                name=module.name,
                reach=Reach.REQUIRED,
                global_scope=self._flags.is_global,
                lazy=self._flags.lazy,
                foreign=kind == "foreign",
            )
            self._add(load, place)
        elif path in self._modules.unreadable:
            self._unreadable[path] = self._modules.unreadable[path]
        self._steps(module.steps, place)

    def _note_absence(self, module: Module, place: _Place) -> None:
        parent, caught = module.parent, self._last_caught
        if Errors.NOT_FOUND in place.swallowed:
            self._last_caught = (module.name, place.site[0]) if place.site else None
            return
        site = self._site(place)
        in_handler = any(each.group and each.group.is_handler for each in place.lineage()[-3:])
        is_fall_back = in_handler and caught and site and caught[1] == site.path
        absence = Absence(
            module=module.name,
            reach=Reach.REQUIRED,
            site=site,
            provider=(parent.spec.path or parent.spec.folders[0]) if parent and any(parent.spec[1:]) else None,
            sure=Errors.DOUBTFUL not in place.swallowed,
            hook_is_outdated=parent is not None and self._modules.has_outdated_hook(parent),
            instead_of=caught[0] if caught and is_fall_back else None,
        )
        if module.name not in self._absent or (absence.sure and not self._absent[module.name].sure):
            self._absent[module.name] = absence

    def _note_failure(self, failure: Failure, place: _Place) -> None:
        """Keep the reason of an exception that nothing swallows."""
        here, reason = _Place(place, (failure.path, failure.offset), _NONE), failure.reason
        if isinstance(reason, MissingLibrary):
            name = likeliest_library(reason.names)
            self._add(Load(kind="library", path=None, name=name, reach=Reach.REQUIRED), here)
        elif reason and reason not in self._missing_names:
            self._missing_names[reason] = Absence(
                module=reason.module,
                name=reason.name,
                provider=reason.provider or None,
                reach=Reach.REQUIRED,
                site=self._site(here),
            )

    def _steps(self, steps: list[Step], place: _Place) -> Errors:
        """Return the exception that ends them early. A fatal one ends nothing: later faults matter too."""
        swallowed, seen = place.swallowed, self._seen
        for step in steps:
            if type(step) is Import:
                if seen.get(step.module) is not _NONE and self._is_due(step.module, swallowed):
                    self._module(step.module, _Place(place, (step.path, step.offset), swallowed))
            elif type(step) is Group:
                error = self._steps(step.steps, _Place(place, step.call, _swallowed_in(step, swallowed), step))
                if error and not step.conditional and not error & step.catches:
                    return error
            elif type(step) is Open:
                load = Load(
                    kind="library",
                    path=step.file,
                    name=step.name,
                    reach=Reach.REQUIRED,
                    global_scope=step.global_scope,
                    alternatives=step.variants,
                )
                self._add(load, _Place(place, (step.path, step.offset), swallowed))
            elif type(step) is DlopenFlags:
                self._flags = step
            elif type(step) is Failure:
                if step.error & swallowed:
                    return step.error
                if step.reason and Errors.DOUBTFUL not in swallowed:
                    self._note_failure(step, place)
        return _NONE

    def _add(self, load: Load, place: _Place) -> None:
        key = load.path or load.name
        swallowed = place.swallowed
        if key in self._vital:
            # The package's own handler does not save it, but a handler around the package's import does.
            swallowed = self._seen.get(self._vital[key], swallowed)
        reach = _reach(load, swallowed)
        is_global = load.global_scope
        if key in self._loads:
            known, where = self._loads[key]
            if known.reach <= reach:
                if is_global and (reach < Reach.CONDITIONAL or known.reach == reach):
                    self._loads[key] = (replace(known, global_scope=True), where)
                return
            if known.reach is Reach.CONDITIONAL:
                del self._loads[key]
            else:
                is_global |= known.global_scope
        self._loads[key] = (replace(load, reach=reach, site=self._site(place), global_scope=is_global), place)

    def _mark_choices(self) -> None:
        """Make builds that are each conditional, and of which one is always taken, as sure as the code that picks."""
        families = defaultdict(list)
        for load, _ in self._loads.values():
            if load.path and not load.foreign and not load.alternatives:
                families[variant_key(load.path)].append(load.path)
        for paths in families.values():
            members = [self._loads[path] for path in paths]
            if len(paths) < 2 or any(load.reach is not Reach.CONDITIONAL for load, _ in members):
                continue
            lineages = [place.lineage() for _, place in members]
            shared = sum(all(place is row[0] for place in row) for row in zip(*lineages, strict=False))
            fork = lineages[0][shared - 1]
            covered = fork.group and fork.group.exhaustive and len(fork.group.steps) <= len(paths)
            swallowed = fork.swallowed if covered or has_baseline_build(paths) else _CONDITIONAL
            caught = Errors.ANY
            for lineage in lineages:
                caught &= reduce(or_, (place.group.catches for place in lineage[shared:] if place.group), _NONE)
            for path, (load, place) in zip(paths, members, strict=True):
                reach = _reach(load, swallowed | caught)
                self._loads[path] = (replace(load, reach=reach, alternatives=tuple(paths)), place)


def _swallowed_in(group: Group, outer: Errors) -> Errors:
    """Return the exceptions that are swallowed inside a group, given those that are swallowed around it."""
    if group.conditional or outer is _CONDITIONAL:
        return _CONDITIONAL
    if group.doubtful:
        outer |= Errors.DOUBTFUL
    if group.converts:
        outer = outer | group.converts if outer & group.raises else outer & ~group.converts
    return outer | group.catches if group.catches else outer
