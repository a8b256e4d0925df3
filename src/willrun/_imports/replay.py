"""Recorded steps to the trace of one import."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from willrun._imports.modules import Modules
from willrun._imports.steps import (
    ANY_ERROR,
    BROKEN_IMPORT,
    NOT_FOUND,
    OS_ERROR,
    Failure,
    Group,
    Import,
    Module,
    Open,
    Scope,
    Step,
)
from willrun._knowledge.variants import has_baseline_build, variant_key
from willrun._model.loads import Absence, ImportTrace, Load, Reach, Site

_UNSURE = 16


class _Place(NamedTuple):
    """A point in the walk, linked to the points that lead to it."""

    outer: "_Place | None"
    site: tuple[str, int] | None
    state: int
    """The exceptions that would be swallowed here, and `_UNSURE` under an unsettled condition."""
    group: Group | None = None

    def lineage(self) -> "list[_Place]":
        places = [self]
        while outer := places[-1].outer:
            places.append(outer)
        return places[::-1]


def _reach(state: int, error: int) -> Reach:
    return Reach.CONDITIONAL if state & _UNSURE else Reach.GUARDED if state & error else Reach.REQUIRED


def _error(load: Load) -> int:
    return NOT_FOUND if load.foreign else BROKEN_IMPORT if load.kind == "extension" else OS_ERROR


class Replay:
    def __init__(self, modules: Modules, vital: dict[str, Module]) -> None:
        self._modules = modules
        self._vital = vital
        self._seen: dict[Module, int] = {}
        self._loads: dict[str, tuple[Load, _Place]] = {}
        self._absent: dict[str, Absence] = {}
        self._unreadable: dict[str, str] = {}
        self._flags = Scope(is_global=False, lazy=False)

    def trace(self, name: str, module: Module) -> ImportTrace:
        self._module(module, _Place(None, None, 0))
        self._mark_choices()
        return ImportTrace(
            module=name,
            found=module.spec.kind != "absent",
            loads=tuple(load for load, _ in self._loads.values()),
            absent=tuple(self._absent.values()),
            unreadable=tuple(self._unreadable.items()),
        )

    def _site(self, place: _Place | None) -> Site | None:
        while place and not place.site:
            place = place.outer
        return self._modules.site(*place.site) if place and place.site else None

    def _module(self, module: Module, place: _Place) -> None:
        if parent := module.parent:
            if (before := self._seen.get(parent)) is None or before & ~place.state:
                self._module(parent, place)
            if parent.spec.kind == "absent" or parent.fails & self._seen.get(parent, place.state):
                return
        before = self._seen.get(module)
        if before is not None:
            if not before & ~place.state:
                return
            place = place._replace(state=place.state & before)
        self._seen[module] = place.state
        kind, path, _ = module.spec
        if kind == "absent" and not place.state & NOT_FOUND:
            self._absent.setdefault(
                module.name, Absence(module=module.name, reach=Reach.REQUIRED, site=self._site(place))
            )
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

    def _steps(self, steps: list[Step], place: _Place) -> int:
        """Return the exception that ends them early. A fatal one ends nothing: later faults matter too."""
        state = place.state
        for step in steps:
            if type(step) is Import:
                before = self._seen.get(step.module)
                if before is None or before & ~state:
                    self._module(step.module, _Place(place, (step.path, step.offset), state))
            elif type(step) is Group:
                error = self._steps(step.steps, _Place(place, step.call, _state_in(step, state), step))
                if error and not step.conditional and not error & step.catches:
                    return error
            elif type(step) is Open:
                load = Load(
                    kind=step.kind,
                    path=step.file,
                    name=step.name,
                    reach=Reach.REQUIRED,
                    global_scope=step.global_scope,
                    alternatives=step.builds,
                )
                self._add(load, _Place(place, (step.path, step.offset), state))
            elif type(step) is Scope:
                self._flags = step
            elif type(step) is Failure and step.error & state:
                return step.error
        return 0

    def _add(self, load: Load, place: _Place) -> None:
        key = load.path or load.name
        state = place.state
        if key in self._vital:
            # The package's own handler does not save it, but a handler around the package's import does.
            state = self._seen.get(self._vital[key], state)
        reach = _reach(state, _error(load))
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
        """Builds that are each conditional, and of which one is always taken, are as sure as the code that picks."""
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
            state = fork.state if covered or has_baseline_build(paths) else _UNSURE
            caught = ANY_ERROR
            for lineage in lineages:
                own = 0
                for place in lineage[shared:]:
                    own |= place.group.catches if place.group else 0
                caught &= own
            for path, (load, place) in zip(paths, members, strict=True):
                reach = _reach(state | caught, _error(load))
                self._loads[path] = (replace(load, reach=reach, alternatives=tuple(paths)), place)


def _state_in(group: Group, outer: int) -> int:
    if group.conditional or outer & _UNSURE:
        return _UNSURE | ANY_ERROR
    caught, raised = group.converts
    return (outer | caught if outer & raised else outer & ~caught) | group.catches
