"""What running a module does, recorded once and then replayed for every import that reaches it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from willrun._imports.finder import Spec

# Kinds of exception, as bits.
NOT_FOUND = 1
BROKEN_IMPORT = 2
OS_ERROR = 4
OTHER_ERROR = 8
ANY_ERROR = 15

ERRORS = {
    "ModuleNotFoundError": NOT_FOUND,
    "ImportError": NOT_FOUND | BROKEN_IMPORT,
    "OSError": OS_ERROR,
    "IOError": OS_ERROR,
    "EnvironmentError": OS_ERROR,
    "Exception": ANY_ERROR,
    "StandardError": ANY_ERROR,
    "BaseException": ANY_ERROR,
}
"""What a handler for each class catches."""


@dataclass(eq=False, slots=True)
class Module:
    name: str
    spec: Spec
    parent: "Module | None" = None
    names: dict[str, object] = field(default_factory=dict)
    steps: "list[Step]" = field(default_factory=list)
    started: bool = False
    fails: int = 0
    """The exception that importing it surely raises."""
    pliable: bool | None = None
    """The answer of `Modules.is_pliable`, once it has been asked."""
    names_a_loader: bool | None = None

    @property
    def top(self) -> "Module":
        return self.parent.top if self.parent else self


@dataclass(slots=True)
class Import:
    module: Module
    path: str
    offset: int


class Open(NamedTuple):
    kind: Literal["extension", "library"]
    file: str | None
    name: str
    path: str
    offset: int
    global_scope: bool = False
    builds: tuple[str, ...] = ()
    """All the files that a computed name may mean, where they are builds of one library."""


class Scope(NamedTuple):
    """A call of `sys.setdlopenflags`."""

    is_global: bool
    lazy: bool


class Failure(NamedTuple):
    """An exception is surely raised here."""

    error: int


@dataclass(eq=False, slots=True)
class Group:
    """The steps of a branch, of a `try` body or of a called function."""

    steps: "list[Step]" = field(default_factory=list)
    conditional: bool = False
    catches: int = 0
    converts: tuple[int, int] = (0, 0)
    """Exceptions that a handler catches, and the one that it raises in their place."""
    call: tuple[str, int] | None = None
    exhaustive: bool = False
    """Whether its steps are the branches of one `if`, so that exactly one of them runs."""


Step = Import | Open | Scope | Failure | Group


def targets(steps: list[Step]) -> frozenset[object]:
    """Collect the modules and libraries that these steps name, however weakly."""
    found: set[object] = set()
    for step in steps:
        if isinstance(step, Group):
            found |= targets(step.steps)
        elif isinstance(step, (Import, Open)):
            found.add(step.module if isinstance(step, Import) else step.name)
    return frozenset(found)


def sure_steps(steps: list[Step], depth: int = 2) -> dict[object, Import | Open]:
    """Collect the loads and imports that happen unguarded whenever these steps run, keyed by their object."""
    found: dict[object, Import | Open] = {}
    for step in steps:
        if isinstance(step, Open):
            found[step.file or step.name] = step
        elif isinstance(step, Import):
            module: Module | None = step.module
            while module and module not in found:
                found[module] = Import(module, step.path, step.offset)
                if depth and module is step.module:
                    found = sure_steps(module.steps, depth - 1) | found
                module = module.parent
        elif isinstance(step, Group) and not step.conditional and not step.catches:
            found |= sure_steps(step.steps, depth)
    return found
