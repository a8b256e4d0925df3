"""Fixes that change a variable and no file."""

from willrun._fix.search.changes import Change
from willrun._fix.search.context import Found, Search
from willrun._fix.search.nearest import Result
from willrun._model.plans import with_changes
from willrun._report.shells import assignments

# Variables that mend a fault. Those that give up the GPU or silence a test are advice, and rank last.
_MENDING = ("LD_", "DYLD_", "GLIBC_TUNABLES", "CUDA_DEVICE_ORDER")


def find_setting(search: Search) -> Found | None:
    """The first of the rules' own suggestions that passes. The command itself is what is tried."""
    variables = with_changes(search.context.variables, search.state.change.variables)
    for fix in search.finding.fixes:
        changes = assignments(fix.command or "", variables)
        if any(name.startswith(_MENDING) for name, _ in changes):
            result, state = search.attempt(Change(variables=changes))
            if result is Result.PASSES:
                return Found(fix.summary, state)
    return None
