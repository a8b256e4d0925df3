"""A change to an environment, made of the wheels that were chosen for it."""

from dataclasses import dataclass, field, replace

from willrun._fix.search.finder import IndexWheel
from willrun._fix.search.requirements import Distribution, Distributions
from willrun._model.steps import Assignment, Plan


@dataclass(frozen=True, kw_only=True)
class Addition:
    """A wheel that a change installs."""

    offer: IndexWheel
    member: Distribution
    extra: str = ""
    chosen: bool = False
    """Whether the search picked it, rather than the resolver."""
    read: bool = True
    """False for NVIDIA's libraries, which are left unread where the main wheel settles the question."""

    @property
    def pin(self) -> str:
        return f"{self.offer.name}{f'[{self.extra}]' if self.extra else ''}=={self.offer.version}"


@dataclass(frozen=True, kw_only=True)
class Change:
    """The wheels to add, the packages to remove and the variables to set. Names are canonical."""

    added: dict[str, Addition] = field(default_factory=dict)
    removed: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()
    """Those among `added` whose files are laid down even if that version is installed."""
    source_only: tuple[str, ...] = ()
    """Dependencies that have no wheel. The installer builds them."""
    variables: tuple[Assignment, ...] = ()
    index: str | None = None
    backend: str | None = None

    def then(self, later: "Change") -> "Change":
        return Change(
            added={key: item for key, item in self.added.items() if key not in later.removed} | later.added,
            removed=tuple(dict.fromkeys((*self.removed, *later.removed))),
            reinstall=tuple(dict.fromkeys((*self.reinstall, *later.reinstall))),
            source_only=tuple(dict.fromkeys((*self.source_only, *later.source_only))),
            variables=tuple(dict((*self.variables, *later.variables)).items()),
            index=later.index or self.index,
            backend=later.backend or self.backend,
        )

    def applied_to(self, members: Distributions) -> Distributions:
        kept = {key: member for key, member in members.items() if key not in self.removed}
        return kept | {key: item.member for key, item in self.added.items()}

    @property
    def unread(self) -> list[str]:
        return [key for key, item in self.added.items() if not item.read]

    def plan(self, installed: Distributions) -> Plan:
        items = sorted(self.added.values(), key=lambda item: not item.chosen)
        return Plan(
            install=tuple(item.pin for item in items),
            uninstall=tuple(key for key in self.removed if key in installed),
            reinstall=tuple(key for key in self.reinstall if key in self.added),
            index=self.index,
            torch_backend=self.backend,
            variables=self.variables,
        )

    def brief_plan(self, installed: Distributions) -> Plan:
        """For the command line, without the unread libraries: the wheels that need them bring them."""
        plan, unread = self.plan(installed), {self.added[key].pin for key in self.unread}
        return replace(plan, install=tuple(pin for pin in plan.install if pin not in unread))
