"""What the ways of searching for one finding share."""

from dataclasses import dataclass, field
from functools import cached_property

from willrun._fix.search.catalogue import Catalogue, Offer
from willrun._fix.search.changes import Change
from willrun._fix.search.evaluator import CandidateEvaluator, State
from willrun._fix.search.nearest import Result
from willrun._fix.search.proposals import Proposer
from willrun._fix.search.requirements import Members
from willrun._knowledge.cuda.ranges import cards
from willrun._knowledge.cuda.toolkits import builds_for
from willrun._model.environment import canonical
from willrun._model.findings import Finding, Fix
from willrun._model.usage import RuleContext
from willrun._remedy.searching import OWN_CAUSES
from willrun._report.shells import Shell
from willrun._rules.driver.rule import too_old_for


@dataclass(frozen=True)
class Found:
    summary: str
    state: State


@dataclass(kw_only=True)
class Search:
    finding: Finding
    state: State
    """The fixes for earlier findings, on top of which this one is made."""
    evaluator: CandidateEvaluator
    catalogue: Catalogue
    context: RuleContext
    installed: Members
    shell: Shell
    notes: list[str] = field(default_factory=list)
    """What was not searched."""
    advice: list[Fix] = field(default_factory=list)
    """What the search learned and could not check."""

    @property
    def key(self) -> str:
        return canonical(self.finding.package or "")

    @cached_property
    def members(self) -> Members:
        return self.state.change.applied_to(self.installed)

    def proposer(
        self, catalogue: Catalogue | None = None, *, held: tuple[str, ...] = (), moves: bool = False
    ) -> Proposer:
        return Proposer(
            catalogue=catalogue or self.catalogue,
            members=self.members,
            held=held,
            moves_dependents=moves,
            reads_nvidia=self.finding.cause == "cuda-library-mismatch",
        )

    def cuda_objection(self, cuda: tuple[int, ...]) -> str | None:
        """Why nothing built with this CUDA can use the machine's GPUs."""
        machine = self.evaluator.machine
        gpus = [gpu for gpu in cards(machine) if gpu.capabilities] if cuda else []
        if any(all(builds_for(cuda, capability) is False for capability in gpu.capabilities) for gpu in gpus):
            return "they are built with a CUDA that does not support this GPU"
        return "they are built with a CUDA that this driver cannot run" if too_old_for(cuda, machine.driver) else None

    def attempt(self, step: Change) -> tuple[Result, State]:
        return self.evaluator.attempt(self.finding, self.state, step)

    def attempt_wheel(self, offer: Offer, step: Change) -> tuple[Result, State]:
        """The wheel alone goes first, since its dependencies may be much larger."""
        cause = self.finding.cause
        alone = cause in OWN_CAUSES and len(step.added) > 1 and not step.added[offer.name].extra
        if alone and self.evaluator.shows_alone(cause, offer, self.state.change.then(step)):
            return Result.SAME_FAULT, self.state
        return self.attempt(step)


def describe(step: Change, offer: Offer) -> str:
    """ "torch 2.7.1 with torchvision 0.22.1"."""
    partners = [item.offer for item in step.added.values() if item.chosen and item.offer.name != offer.name]
    return " with ".join(f"{each.name} {each.version}" for each in (offer, *partners))
