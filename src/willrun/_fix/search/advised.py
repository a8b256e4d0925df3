"""Turns a rule's own advice into a change that can be judged, by choosing the wheels that an installer would."""

from collections.abc import Mapping
from dataclasses import replace

from willrun._fix.search.builder import ChangeBuilder, RuledOutError
from willrun._fix.search.changes import Change
from willrun._fix.search.requirements import applicable
from willrun._model.environment import canonical
from willrun._model.findings import Fix
from willrun._model.steps import Install, Remove, SetVariable, Step, assignments


def advised_change(fix: Fix, builder: ChangeBuilder, variables: Mapping[str, str]) -> Change | None:
    """The change that a fix makes. None if it has steps that cannot be judged. May raise RuledOutError."""
    if not fix.steps or not all(map(_is_plain, fix.steps)):
        return None
    leaving = [canonical(name) for step in fix.steps if isinstance(step, Remove) for name in step.names]
    lines = [line for step in fix.steps if isinstance(step, Install) for line in step.requirements]
    change = Change(removed=tuple(leaving), variables=assignments(fix.steps, variables))
    for wanted in applicable(lines, builder.finder.platform.markers):
        offers = builder.finder.offers(canonical(wanted.name))
        offer = next((each for each in offers if wanted.specifier.contains(each.version)), None)
        if offer is None:
            raise RuledOutError(f"the index has no wheel of {wanted} for this system")
        change = change.then(builder.start(offer, ",".join(sorted(wanted.extras)), leaving))
    return replace(builder, reads_nvidia=True).complete(change)


def _is_plain(step: Step) -> bool:
    if isinstance(step, Install):
        return step == Install(step.installer, step.requirements)
    return isinstance(step, Remove | SetVariable)
