"""Decides which imports share a process, and runs them on every core."""

import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

from willrun._verify.values import Trial

Importer = Callable[[Sequence[str], Event], list[Trial]]
"""Imports modules in one process until one fails or the event is set. It gives a trial for each that it tried."""

_MAX_PROCESSES = 4
"""The import of a framework can take a gigabyte, and a cluster's login node is shared."""


def import_in_one_program(modules: Sequence[str], importer: Importer, progress: Callable[[str], None]) -> list[Trial]:
    """A trial for each module. Each follows the earlier ones that worked, since those can break or mend it."""
    trials: dict[str, Trial] = {}
    while waiting := [name for name in dict.fromkeys(modules) if name not in trials]:
        progress(f"the result of `import {waiting[0]}`")
        working = [name for name, trial in trials.items() if trial.result == "imported"]
        trials |= {trial.module: trial for trial in importer([*working, *waiting], Event())}
    return list(trials.values())


def import_groups(
    groups: Sequence[Sequence[str]],
    suspects: Collection[str],
    importer: Importer,
    progress: Callable[[str], None],
    *,
    max_failures: int | None = None,
) -> list[Trial]:
    """A trial for each module, in their order. The modules of a group share a process as long as they succeed.

    A module that an earlier one has imported gets no process of its own, unless it is a suspect. After
    `max_failures` in a row, the rest of a group gets no trial.
    """
    imported: set[str] = set()
    stop = Event()

    def run(group: Sequence[str]) -> list[Trial]:
        done = (name for name in group if name in imported and name not in suspects)
        trials = {name: Trial(module=name, result="imported") for name in done}
        in_a_row = 0
        while not stop.is_set() and (waiting := [name for name in group if name not in trials]):
            if in_a_row == max_failures:
                break
            parent = trials.get(waiting[0].partition(".")[0])
            if parent and parent.result in ("failed", "crashed"):  # Python imports that first.
                trials[waiting[0]] = replace(parent, module=waiting[0])
                continue
            progress(f"the result of `import {waiting[0]}`")
            for position, trial in enumerate(importer(waiting[:1] if waiting[0] in suspects else waiting, stop)):
                # A failure after other imports may be their doing, so that module starts the next process.
                if trial.result == "imported" or position == 0:
                    trials[trial.module] = trial
                    in_a_row = 0 if trial.result == "imported" else in_a_row + 1
                    imported.update(trial.modules)
        return [trials[name] for name in group if name in trials]

    with ThreadPoolExecutor(min(_cores(), _MAX_PROCESSES)) as pool:
        try:
            return [trial for trials in pool.map(run, groups) for trial in trials]
        finally:
            stop.set()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
