"""Fixes that change a variable and no file."""

from willrun._fix.search.changes import Change
from willrun._fix.search.context import PassingChange, SearchContext
from willrun._fix.search.nearest import ProbeResult
from willrun._model.steps import assignments, with_changes

# Variables that mend a fault. Those that give up the GPU or silence a test are advice, and rank last.
_MENDING = ("LD_", "DYLD_", "GLIBC_TUNABLES", "CUDA_DEVICE_ORDER")


def find_variable_fix(search: SearchContext) -> PassingChange | None:
    """The first of the rules' own suggestions that passes."""
    variables = with_changes(search.context.variables, search.state.change.variables)
    for fix in search.finding.fixes:
        changes = assignments(fix.steps, variables)
        if len(changes) == len(fix.steps) and any(name.startswith(_MENDING) for name, _ in changes):
            result, state = search.evaluator.attempt(search.finding, search.state, Change(variables=changes))
            if result is ProbeResult.PASSES:
                return PassingChange(fix.summary, state, based_on=fix.steps)
    return None
