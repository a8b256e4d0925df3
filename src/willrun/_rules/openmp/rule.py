"""`openmp-duplicate`: two OpenMP runtimes, of which the second to start aborts the process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from willrun._model.causes import OPENMP_DUPLICATE
from willrun._model.findings import SEVERITIES, Finding, Fix, Severity, Subjects
from willrun._model.loads import Reach
from willrun._model.usage import FileRef, RuleContext, Use
from willrun._rules.installing import variable_fix
from willrun._rules.wording import finding, listing, owner

_TRUE_WORDS = {"true": 1, "yes": 1, "1": 1, "on": 2, ".true.": 2, ".t.": 2}
"""What the runtime reads as true, and how many of its letters are enough."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A copy of LLVM's or Intel's runtime to which some code's calls are bound. A log gives at most its name."""

    ref: FileRef
    caller: Use
    soname: str = ""
    registry: str = ""
    """Two copies with the same one detect each other."""


def judge_openmp(processes: Sequence[Sequence[Runtime]], context: RuleContext) -> list[Finding]:
    """The worst clash of each package. `processes` has the runtimes of each process, in the order of loading."""
    findings = [judge_clash(*pair, context, together=True) for runtimes in processes for pair in _pairs(runtimes)]
    met = {(a.ref, b.ref) for runtimes in processes for a in runtimes for b in runtimes}
    everywhere = list({runtime.ref: runtime for runtimes in processes for runtime in runtimes}.values())
    for first, second in _pairs(everywhere):
        # Of two files with one name, the loader takes the first for both.
        if (first.ref, second.ref) not in met and first.soname != second.soname:
            findings.append(judge_clash(first, second, context, together=False))
            break
    by_package: dict[str | None, Finding] = {}
    for found in sorted(findings, key=lambda found: SEVERITIES.index(found.severity)):
        by_package.setdefault(found.package or found.file, found)
    return list(by_package.values())


def _pairs(runtimes: Sequence[Runtime]) -> list[tuple[Runtime, Runtime]]:
    return [(first, second) for first, second in combinations(runtimes, 2) if first.registry == second.registry]


def _allowed(context: RuleContext) -> bool:
    value = (context.variable("KMP_DUPLICATE_LIB_OK") or "").lower()
    return value == "enabled" or any(len(value) >= n and word.startswith(value) for word, n in _TRUE_WORDS.items())


def judge_clash(first: Runtime, second: Runtime, context: RuleContext, *, together: bool) -> Finding:
    """Two runtimes that detect each other. `together` says whether one process is known to load both."""
    pair = first, second
    users = list(dict.fromkeys(owner(runtime.caller.root) for runtime in pair))
    names = f"{listing(users)} {'use' if len(users) > 1 else 'uses'} two OpenMP runtimes"
    facts = [f"{each.caller.file.base} calls {each.ref.name}." for each in pair if each.caller.file.name]
    libraries = tuple(dict.fromkeys(runtime.ref.base for runtime in pair if runtime.ref.name))
    if libraries and not facts:
        names += f" ({listing(libraries)})" if len(libraries) > 1 else f" (two copies of {libraries[0]})"
    severity: Severity = "warning"
    symptom = None
    if _allowed(context):
        severity, summary = "note", f"{names}, and only KMP_DUPLICATE_LIB_OK keeps them from aborting."
    else:
        if together and max(runtime.caller.reach for runtime in pair) <= Reach.GUARDED:
            severity = "error"
        summary = f"{names}: {'the' if together else 'if both are imported, the'} process aborts once both have run."
        symptom = '"OMP: Error #15" and exit code 134, at the first call into the second one'
    other = first.caller.root.package
    return finding(
        OPENMP_DUPLICATE,
        replace(second.caller, file=second.caller.root),
        summary,
        facts,
        _fixes(first.ref, context),
        symptom=symptom,
        severity=severity,
        confidence="likely" if together else "possible",
        subjects=Subjects(libraries=libraries, packages=(other.name,) if other else ()),
    )


def _fixes(first: FileRef, context: RuleContext) -> list[Fix]:
    fixes = [Fix("Install both packages from one source, such as conda-forge, where they share one runtime.")]
    if first.path:
        summary = f"Load {first.base} first, so that it takes the calls meant for the other copy."
        preloads = " ".join(filter(None, (first.path, context.variable("LD_PRELOAD"))))
        fixes.insert(0, Fix(summary) if context.alone else variable_fix(summary, LD_PRELOAD=preloads))
    if not _allowed(context):
        summary = "As a last resort, turn off OpenMP's check for duplicates. Its makers warn that results may be wrong."
        fixes.append(variable_fix(summary, KMP_DUPLICATE_LIB_OK="TRUE"))
    return fixes
