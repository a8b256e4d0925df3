"""Solves a target's errors one on top of another, so that the result is one change that was judged as a whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from willrun._analysis.analysis import open_analyses
from willrun._fix.search.builds import find_same_release, find_torch_build, find_twin
from willrun._fix.search.catalogue import Catalogue, platform_of
from willrun._fix.search.changes import Change
from willrun._fix.search.conda import conda_fixes
from willrun._fix.search.context import Found, Search
from willrun._fix.search.evaluator import CandidateEvaluator, Key, State, key_of
from willrun._fix.search.nearest import OutOfDownloadsError
from willrun._fix.search.pythons import older_python
from willrun._fix.search.releases import find_partner, find_release
from willrun._fix.search.requirements import Member, applicable
from willrun._fix.search.variables import find_setting
from willrun._index import IndexProblem
from willrun._index.files import parse_version
from willrun._machine.resolve import resolve_machine
from willrun._model.environment import canonical
from willrun._model.errors import UnreadableError, WillrunError
from willrun._model.findings import Finding, Fix, Report
from willrun._model.fixing import FixReport, errors_of
from willrun._model.options import Options
from willrun._model.usage import RuleContext
from willrun._remedy.plans import plan_command
from willrun._remedy.searching import GPU_CAUSES, OWN_CAUSES
from willrun._report.shells import Shell, translate, user_shell
from willrun._rules.judging import judge
from willrun._rules.wording import counted, listing
from willrun._target.opening import Progress

MAX_DOWNLOADS = 12


def find_fixes(
    specs: Sequence[str],
    options: Options,
    progress: Progress = lambda _: None,
    *,
    max_downloads: int | None = None,
    shell: Shell | None = None,
) -> FixReport:
    """`max_downloads` limits the wheels that are read of each package. Nothing is changed or executed."""
    limit = MAX_DOWNLOADS if max_downloads is None else max_downloads
    machine = resolve_machine(options)
    with open_analyses(specs, options, machine, progress) as analyses:
        if len(analyses) != 1:
            raise WillrunError("fix changes one environment at a time: name one target, or requirements only")
        if analyses[0].target.built_from_dockerfile:
            raise WillrunError(f"{specs[0]}: fix does not search for an image; `willrun check` gives Dockerfile lines")
        catalogue = Catalogue(platform_of(analyses[0].context.interpreter, machine), options.variables)
        evaluator = CandidateEvaluator(analyses[0].target, machine, options, progress, limit, catalogue.platform.python)
        return _Solver(analyses[0].context, evaluator, catalogue, shell or user_shell(options.variables)).solve()


class _Solver:
    def __init__(self, context: RuleContext, evaluator: CandidateEvaluator, catalogue: Catalogue, shell: Shell) -> None:
        self.context, self.evaluator, self.catalogue, self.shell = context, evaluator, catalogue, shell
        self.installed = {
            canonical(package.name): Member(
                package.name,
                parse_version(package.version),
                applicable(package.requires, self.catalogue.platform.markers),
            )
            for package in reversed(self.context.packages)
        }
        self.notes: list[str] = []

    def solve(self) -> FixReport:
        evaluator = self.evaluator
        report = judge(evaluator.target, evaluator.machine, evaluator.options, evaluator.progress)
        state, steps = State(Change(), report), list[str]()
        others: dict[Key, list[Fix]] = {}
        for error in errors_of(report):
            current = next((found for found in errors_of(state.report) if key_of(found) == key_of(error)), None)
            if current is None or key_of(error) in others:
                continue
            found, advice = self._search(current, state, report)
            # A second choice is worth showing only where it settles as much as the first.
            alone = not steps and found and not errors_of(found[0].state.report)
            seconds = [each for each in found[1:] if alone and not errors_of(each.state.report)]
            others[key_of(error)] = [*(self._fix(each.summary, each.state.change) for each in seconds), *advice]
            if found:
                state = found[0].state
                steps.append(found[0].summary)
        joint = self._fix(" ".join(steps), state.change) if steps else None
        self._note_unread(state.change)
        findings = []
        for finding in report.findings:
            is_error = finding.severity == "error"
            first = [joint] if joint and is_error and not state.has(finding) else []
            findings.append(self._led_by(finding, [*first, *(others.get(key_of(finding), ()) if is_error else ())]))
        solver_fixes = (fix for fixes in others.values() for fix in fixes if fix.checked != "advice")
        return FixReport(
            report=replace(report, findings=tuple(findings)),
            joint=joint or next(solver_fixes, None),
            not_searched=tuple(dict.fromkeys(self.notes)),
            downloads=tuple(name for names in evaluator.read.values() for name in names),
            interpreter=self.context.interpreter,
        )

    def _search(self, error: Finding, state: State, report: Report) -> tuple[list[Found], list[Fix]]:
        search = Search(
            finding=error,
            state=state,
            evaluator=self.evaluator,
            catalogue=self.catalogue,
            context=self.context,
            installed=self.installed,
            shell=self.shell,
            notes=self.notes,
        )
        if found := find_setting(search):
            return [found], []
        package = self.context.package(search.key)
        if self.context.manager == "conda" and (package is None or package.conda_record):
            return [], conda_fixes(error, report, self.context, self.evaluator.options, self.evaluator.progress)
        if search.key not in search.members:
            return [], []
        if self.context.manager == "system" and self.evaluator.target.is_installed:
            self.notes.append("The system manages this environment, so no wheels were searched. Make a virtual one.")
            return [], []
        return list(self._wheel_fixes(search)), search.advice

    def _wheel_fixes(self, search: Search) -> Iterator[Found]:
        """Least disruptive first. Other releases are not downloaded if this one can stay."""
        found: Found | None = None
        try:
            for find in (find_same_release, find_twin, find_torch_build, find_release):
                if found := self._within_limit(find, search):
                    yield found
                    break
            if partner := self._within_limit(partial(find_partner, only_if_small=found is not None), search):
                yield partner
            elif found is None and search.finding.cause in OWN_CAUSES - GPU_CAUSES:
                search.advice += filter(None, [older_python(search)])
        except (IndexProblem, UnreadableError) as problem:
            self.notes.append(f"The search for {search.finding.package} stopped: {problem}")

    def _within_limit(self, find: Callable[[Search], Found | None], search: Search) -> Found | None:
        try:
            return find(search)
        except OutOfDownloadsError as name:
            self.notes.append(
                f"A build of {name} was not read, because --max-downloads is {self.evaluator.max_downloads}."
            )
            return None

    def _fix(self, summary: str, change: Change) -> Fix:
        brief = change.brief_plan(self.installed)
        command = plan_command(brief, self.context, self.shell)
        plan = change.plan(self.installed)
        return Fix(summary=summary, command=command, requirements=brief.install, checked="inspected", plan=plan)

    def _led_by(self, finding: Finding, found: list[Fix]) -> Finding:
        """The finding with these fixes first, then those of its own that they do not repeat."""

        def is_repeated(own: Fix) -> bool:
            installed = any(set(own.requirements) <= set(fix.requirements) for fix in found)
            return bool(own.requirements and installed) or any(own.summary in fix.summary for fix in found)

        rest = [
            replace(fix, command=fix.command and translate(fix.command, self.shell, self.context.variables))
            for fix in finding.fixes
            if not is_repeated(fix)
        ]
        return replace(finding, fixes=(*found, *rest))

    def _note_unread(self, change: Change) -> None:
        if change.unread:
            self.notes.append(
                f"Not read: {counted(len(change.unread), 'wheel')} of NVIDIA's libraries. "
                "The verdict rests on the GPU code of the wheels that load them, whose links to them are unchecked."
            )
        if change.source_only:
            self.notes.append(
                f"Not read, for want of a wheel: {listing(change.source_only)}. The installer builds that."
            )
