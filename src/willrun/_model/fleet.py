"""Many machines."""

from dataclasses import dataclass
from typing import Literal

from willrun._model.machine import Machine

Scheduler = Literal["slurm", "kubernetes"]


@dataclass(frozen=True, kw_only=True)
class Node:
    """One named machine of a cluster, or of a project's list."""

    name: str
    machine: Machine | None
    """Without a name, so that like machines are equal. None when nothing is known, for the reason in `problem`."""
    problem: str | None = None
    own_system: bool = True
    """False where what runs there brings its own libraries, as a pod does."""
    labels: tuple[tuple[str, str], ...] = ()
    """The Kubernetes labels that describe its hardware."""
    hostname: str | None = None
    """Its `kubernetes.io/hostname` label."""


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """The machines that one check is for."""

    nodes: tuple[Node, ...]
    scheduler: Scheduler | None = "slurm"
    """Whose syntax the report ends with; None for machines that are not a cluster."""


@dataclass(frozen=True)
class Placement:
    """How a scheduler keeps a job off the machines where it is not known to run."""

    scheduler: Scheduler
    excluded: tuple[str, ...]
    """The names of nodes to keep off."""
    labels: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The Kubernetes labels that a node must have, each with the values that will do."""
