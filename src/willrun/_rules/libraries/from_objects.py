"""Build trees: would these objects link with these libraries?"""

from collections.abc import Iterator
from dataclasses import replace

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._binary.archive import Unit, read_units
from willrun._loader.linking import Link
from willrun._model.errors import UnreadableError
from willrun._model.findings import Finding, Skipped
from willrun._rules.libraries.linking import judge_link


def check_link(analysis: Analysis, survey: Survey) -> Iterator[Finding | Skipped]:
    """Link the target's objects and archives in the model, and judge what stays undefined."""
    found = dict.fromkeys(map(analysis.store.find, analysis.target.loose))
    files = [file for file in found if file and file.header.format in ("elf", "archive")]
    units: list[Unit] = []
    whole = True
    for file in files:
        if file.header.kind in ("object", "archive"):
            try:
                units += read_units(analysis.store, file)
            except UnreadableError as error:
                reason = error.reason if error.path == file.path else f"its member {error}"
                yield Skipped(file=analysis.ref(file.path).name, reason=reason, blocking=True)
                whole = False
    given = [file for file in files if file.header.kind in ("archive", "library", "program")]
    undefined = [
        symbol if whole else replace(symbol, sure=False)
        for arch in dict.fromkeys(unit.arch for unit in units)
        for symbol in Link(analysis.search(None), arch, [u for u in units if u.arch == arch], given).undefined()
    ]
    yield from judge_link(undefined)
