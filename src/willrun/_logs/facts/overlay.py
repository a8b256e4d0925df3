"""Lays what is known of a machine over what a log says of it."""

from dataclasses import fields, replace
from typing import TypeVar

from willrun._model.logs import LogFacts
from willrun._model.machine import Cpu, Machine, System

_Facts = TypeVar("_Facts", Machine, System)
_PART_OF_FACT = {"cpu": "cpu", "gpu": "gpus", "driver": "driver", "cuda": "toolkits", "gcc": "gcc", "glibc": "system"}


def overlaid(base: _Facts, known: _Facts) -> _Facts:
    """`base`, with every part that `known` has in its place."""
    values = {field.name: getattr(known, field.name) for field in fields(known)}
    if isinstance(base, Machine) and isinstance(known, Machine):
        values |= {"cpu": None if known.cpu == Cpu() else known.cpu, "system": overlaid(base.system, known.system)}
    return replace(base, **{name: value for name, value in values.items() if value is not None})


def with_machine(facts: LogFacts, machine: Machine) -> LogFacts:
    """The facts with another machine. A fact that was replaced loses the line that gave it."""
    stale = {name for name, part in _PART_OF_FACT.items() if getattr(machine, part) != getattr(facts.machine, part)}
    if "cpu" in stale:
        facts = replace(facts, cpu_lacks=frozenset(), cpu_has=frozenset())
    return replace(facts, machine=machine, sources=tuple(pair for pair in facts.sources if pair[0] not in stale))
