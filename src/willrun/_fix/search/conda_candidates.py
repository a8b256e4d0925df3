"""What is worth asking conda's solver, most promising first."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from willrun._fix.installers.conda import Conda, Record, exact_spec, spec_name
from willrun._model.findings import Finding
from willrun._model.steps import CondaInstall, Step

_PYTHON_TAG = re.compile(r"py(\d)(\d+)")


class Candidate(NamedTuple):
    """Specifications to put to the solver, with the sentence that proposes them."""

    summary: str
    specs: tuple[str, ...]
    reinstall: bool = False
    based_on: tuple[Step, ...] = ()


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,18}", version.rpartition("!")[2])))


def advised(finding: Finding, conda: Conda) -> list[Candidate]:
    """The conda installs among a finding's own fixes, with the environment's channels instead of theirs."""
    candidates = []
    for fix in finding.fixes:
        if len(fix.steps) != 1 or not isinstance(step := fix.steps[0], CondaInstall):
            continue
        specs = step.specs
        if step.reinstall:
            specs = tuple(
                exact_spec(conda.installed[n]) if (n := spec_name(s)) in conda.installed else s for s in specs
            )
        if step.channel:
            candidates.append(Candidate(f"Install {' and '.join(specs)}.", specs, step.reinstall))
        else:
            candidates.append(Candidate(fix.summary, specs, step.reinstall, based_on=fix.steps))
    return candidates


def other_major_version(needed: Sequence[str], conda: Conda) -> tuple[str, str] | None:
    """The package that has a needed library under another number, and the release that the needed number suggests."""
    for library in needed:
        stem, _, wanted = library.partition(".so.")
        if not re.fullmatch(r"[\d.]+", wanted) or os.path.exists(f"{conda.layout.prefix}/lib/{library}"):
            continue
        for name, record in conda.installed.items():
            start = f"lib/{stem}.so."
            numbers = [file.removeprefix(start) for file in record.get("files", ()) if file.startswith(start)]
            version = _numbers(record["version"])
            if any(_numbers(number) == version[: len(_numbers(number))] for number in numbers):
                return name, wanted
            # Some projects run the parts together: 406 for 4.6.
            if len(version) > 1 and f"{version[0]}{version[1]:02}" in numbers and wanted.isdigit() and wanted[2:]:
                return name, f"{wanted[:-2]}.{int(wanted[-2:])}"
    return None


def _unmet_dependencies(record: Record, installed: Mapping[str, Record]) -> int:
    """Roughly, how many of its dependencies are absent or out of range. It only orders; the solver decides."""
    count = 0
    for spec in record.get("depends", ()):
        if (present := installed.get(spec_name(spec))) is None:
            count += not spec.startswith("__")
            continue
        version = _numbers(present["version"])
        low, high = (re.search(rf"{sign}([\d.!]*\d)", spec) for sign in (">=", "<"))
        too_old = low is not None and (*version, 0, 0) < _numbers(low[1])
        too_new = high is not None and (*version, 0) >= _numbers(high[1])
        count += too_old or too_new
    return count


def best_fitting(records: Sequence[Record], installed: Mapping[str, Record]) -> list[Record]:
    """One of each build: Python's version makes no difference to a plain library."""
    newest = sorted(records, key=lambda r: (_numbers(r["version"]), r.get("build_number", 0)), reverse=True)
    ranked = sorted(newest, key=lambda record: _unmet_dependencies(record, installed))
    kinds: dict[object, Record] = {}
    for record in ranked:
        libraries = frozenset(spec for spec in record.get("depends", ()) if not spec.startswith("py"))
        kinds.setdefault((record["version"], libraries), record)
    return list(kinds.values())


def other_builds(own: Record, offers: Sequence[Record], installed: Mapping[str, Record]) -> Iterator[Candidate]:
    """For this Python: other builds of the release, then newer and older releases by turns, nearest first."""
    python = _numbers(installed["python"]["version"])[:2] if "python" in installed else None

    def suits(record: Record) -> bool:
        tag = _PYTHON_TAG.search(record["build"])
        return exact_spec(record) != exact_spec(own) and (not tag or python in (None, (int(tag[1]), int(tag[2]))))

    offers = sorted(filter(suits, offers), key=lambda r: (_unmet_dependencies(r, installed), -r.get("build_number", 0)))
    here = _numbers(own["version"])
    same = list({exact_spec(record): record for record in offers if _numbers(record["version"]) == here}.values())
    releases = {_numbers(record["version"]): record for record in reversed(offers)}
    newer = [releases[version] for version in sorted(releases) if version > here]
    older = [releases[version] for version in sorted(releases, reverse=True) if version < here]
    groups = (same, newer, older)
    for turn in range(max(map(len, groups))):
        for record in (group[turn] for group in groups if turn < len(group)):
            what = "another build of " if record in same else ""
            yield Candidate(
                f"Install {what}{record['name']} {record['version']} ({record['build']}).", (exact_spec(record),)
            )
