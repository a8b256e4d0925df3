"""What running a module does, recorded once and then replayed for every import that reaches it."""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import NamedTuple

from willrun._imports.finder import Spec


class Errors(IntFlag):
    """A set of the kinds of exception that the walk tells apart."""

    NONE = 0
    NOT_FOUND = 1
    BROKEN_IMPORT = 2
    OS_ERROR = 4
    OTHER = 8
    ATTRIBUTE = 16
    ANY = 31
    CONDITIONAL = 32
    """Only in a replay, beside `ANY`: the code may not run at all, which is weaker than any handler."""
    DOUBTFUL = 64
    """Only in a replay: a decorator or context manager that is not run may swallow any exception."""


CAUGHT_BY = {
    "ModuleNotFoundError": Errors.NOT_FOUND,
    "ImportError": Errors.NOT_FOUND | Errors.BROKEN_IMPORT,
    "AttributeError": Errors.ATTRIBUTE | Errors.OTHER,
    **dict.fromkeys(("OSError", "IOError", "EnvironmentError"), Errors.OS_ERROR),
    **dict.fromkeys(("Exception", "StandardError", "BaseException"), Errors.ANY),
}
"""What a handler for each class catches."""


@dataclass(eq=False, repr=False, slots=True)
class Module:
    """A module that has been looked for, with the names and steps that running it leaves."""

    name: str
    spec: Spec
    parent: "Module | None" = None
    names: dict[str, object] = field(default_factory=dict)
    steps: "list[Step]" = field(default_factory=list)
    started: bool = False
    failure: Errors = Errors.NONE
    """The exception that importing it surely raises."""
    top: "Module" = field(init=False)
    """The top-level package."""
    root: "Module" = field(init=False)
    """The outermost regular package. Several distributions may share a namespace above it."""
    unit: str = field(init=False)
    """What the cache charges its work to: the first part of its name."""

    def __post_init__(self) -> None:
        parent = self.parent
        self.top = parent.top if parent else self
        self.root = parent.root if parent and parent.spec.kind != "namespace" else self
        self.unit = self.name.partition(".")[0]


@dataclass(slots=True)
class Import:
    """A module is imported by the statement at `offset` in the file `path`."""

    module: Module
    path: str
    offset: int


class Open(NamedTuple):
    """A library is opened by the statement at `offset` in the file `path`. `file` is None if it is not at hand."""

    file: str | None
    name: str
    path: str
    offset: int
    global_scope: bool = False
    variants: tuple[str, ...] = ()
    """All the files that a computed name may mean, where they are builds of one library."""


class DlopenFlags(NamedTuple):
    """A call of `sys.setdlopenflags`."""

    is_global: bool
    lazy: bool


class MissingName(NamedTuple):
    """A module lacks a name. `provider` is its file, or empty in the standard library."""

    module: str
    name: str
    provider: str


class MissingLibrary(NamedTuple):
    """A library was asked for by these names, and the machine has none of them."""

    names: tuple[str, ...]


class Failure(NamedTuple):
    """An exception is surely raised by the statement at `offset` in the file `path`."""

    error: Errors
    path: str
    offset: int
    reason: MissingName | MissingLibrary | None = None


@dataclass(eq=False, slots=True)
class Group:
    """The steps of a branch, of a `try` body or of a called function."""

    steps: "list[Step]"
    conditional: bool = False
    catches: Errors = Errors.NONE
    """The exceptions that a handler swallows."""
    converts: Errors = Errors.NONE
    """The exceptions that a handler catches, only to raise one of `raises` in their place."""
    raises: Errors = Errors.NONE
    call: tuple[str, int] | None = None
    """The file and offset of the call, for a function's steps."""
    is_handler: bool = False
    doubtful: bool = False
    """Whether a decorator or context manager that is not run may swallow its exceptions."""
    exhaustive: bool = False
    """Whether its steps are the branches of one `if`, so that exactly one of them runs."""


Step = Import | Open | DlopenFlags | Failure | Group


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
