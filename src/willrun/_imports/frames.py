"""The state of code that is being run."""

from dataclasses import dataclass, field
from enum import IntFlag

from willrun._imports.steps import Errors, Failure, Group, MissingLibrary, MissingName, Module, Step
from willrun._imports.syntax import Outline
from willrun._imports.values import Definition, Names

MAX_FUEL = 5_000
"""Expressions and statements that one module-level statement may cost."""


class Jump(IntFlag):
    """Where control goes after a statement."""

    NEXT = 0
    HANDLER = 1
    """Only in `Frame.possible_jumps`: something in this `try` body raises on some machines."""
    RETURN = 2
    BREAK = 4
    CONTINUE = 8
    RAISE = 16


@dataclass(eq=False, repr=False, slots=True)
class ModuleRun:
    """What a module's own frame shares with the calls that it makes."""

    module: Module
    calls: list[Definition]
    """The functions in progress, outermost first."""
    fuel: int = MAX_FUEL
    speculating: bool = False
    """Whether this code may not run. Its changes to objects and globals outlive the branch, so they become unknown."""
    eager: bool = False
    """Whether every expression is evaluated at once, because a mere attribute may load something."""
    missed_libraries: list[str] = field(default_factory=list)
    """The libraries that were asked for by name and are not on the machine, since the last one that may be."""
    failing_uses: dict[int, list[tuple[str, object, MissingName]]] = field(default_factory=dict)
    """By a statement's offset: a name, the module that it is bound to, and the attribute that the statement misses."""


@dataclass(eq=False, repr=False, slots=True)
class Frame:
    """A module, a class body or a call in progress."""

    run: ModuleRun
    module: Module
    names: Names
    steps: list[Step]
    """Where the next step is recorded."""
    depth: int = 0
    """The number of calls that lead here."""
    offset: int = 0
    block: Outline = ()
    """The block that holds the current statement."""
    globals: frozenset[str] = frozenset()
    results: list[object] = field(default_factory=list)
    yielded: list[object] = field(default_factory=list)
    """For each `yield`, a tuple of its value, or an unknown value if it may not be reached."""
    possible_jumps: Jump = Jump.NEXT
    """The jumps that may have been taken, which make what follows conditional."""
    catching: Errors = Errors.NONE
    """The exceptions that the handlers around this code catch, within its module."""
    failure: Errors = Errors.NONE
    """The first exception that is surely raised."""
    names_at_failure: Names | None = None
    handling: Errors = Errors.NONE
    """The exception that a bare `raise` raises."""
    is_main: bool = False
    """Whether it is a function that a script calls at its top level. Each statement then has fuel of its own."""
    in_loop: bool = False
    last_attempt: bool = False
    """Whether this is the last turn of a loop that raises when no turn succeeds."""
    lazy_packages: dict[str, Module] = field(default_factory=dict)
    """Imported packages that have a `__getattr__`, by the name that they are bound to."""
    imported_from: dict[tuple[int, str], Module] = field(default_factory=dict)
    """The modules that unconditional `from` statements have imported, by level and name."""
    documented: set[str] = field(default_factory=set)
    """The starts of the calls that have attached a docstring to something."""

    def fail(self, error: Errors, reason: MissingName | MissingLibrary | None = None) -> None:
        """Record that an exception is surely raised here."""
        self.steps.append(Failure(error, self.module.spec.path, self.offset, reason))
        if not self.failure:
            self.failure = error
            self.names_at_failure = dict(self.names) if self.catching else None

    def fail_for_library(self, error: Errors) -> None:
        """Record an exception, and put it down to the libraries that were just missed, if any were."""
        missed = self.run.missed_libraries
        self.fail(error, MissingLibrary(tuple(missed)) if missed else None)

    def may_fail(self, error: Errors = Errors.ANY) -> None:
        """Note that an exception may be raised. That matters only to a handler, as the import is taken to succeed."""
        if self.catching and self.catching & error:
            self.possible_jumps |= Jump.HANDLER

    def make_conditional(self) -> None:
        """Make the steps that follow conditional."""
        group = Group([], conditional=True)
        self.steps.append(group)
        self.steps, self.possible_jumps = group.steps, Jump.NEXT

    def set_names(self, names: Names) -> None:
        """Replace the names in place, because other modules and deferred values hold this very dictionary."""
        self.names.clear()
        self.names.update(names)
