"""`willrun run`."""

from collections.abc import Sequence

from willrun._crash.observing import observe
from willrun._model.crashes import Outcome
from willrun._model.options import Options


def run(command: Sequence[str], options: Options, *, trace: bool = True) -> Outcome:
    """Run a command to its end. Everything that explains a failure is loaded only after one."""
    observed = observe(command, options, trace=trace)
    from willrun._commands.postmortem import conclude

    return conclude(command, *observed)
