"""Which imports would put a report's findings to the test."""

from collections.abc import Sequence

from willrun._analysis.analysis import Analysis
from willrun._analysis.survey import Survey
from willrun._model.causes import CPU_ISA_MISSING, When
from willrun._model.environment import Package
from willrun._model.findings import Finding, Report
from willrun._model.loads import Reach
from willrun._model.usage import Use
from willrun._rules.cpu.from_files import known_needs
from willrun._verify.host import VerificationHost
from willrun._verify.values import Prediction


class Predictor:
    """Works out the imports that would test each finding on one target."""

    def __init__(self, analysis: Analysis, survey: Survey, imports: Sequence[str]) -> None:
        self._analysis, self._survey, self._imports = analysis, survey, tuple(imports)
        self.owners: dict[str, Package] = {}
        tops = {top: package for package in reversed(analysis.context.packages) for top in package.modules}
        tops |= {top: package for package in analysis.target.packages for top in package.modules}
        for trace in survey.traces:
            parts = trace.module.split(".")
            parents = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            if owner := next((tops[name] for name in parents if name in tops), None):
                self.owners[trace.module] = owner
        uses = sorted((*survey.uses.values(), *survey.faults.values()), key=lambda use: use.reach, reverse=True)
        self._uses = {use.file.name: use for use in uses}

    def _modules(self, package: str | None) -> list[str]:
        """Those that lead to the package's own native files, or else all of its modules."""
        traces = [t for t in self._survey.traces if t.module in self.owners and self.owners[t.module].name == package]
        native = [
            trace
            for trace in traces
            if any(
                load.path and self._analysis.ref(load.path).package == self.owners[trace.module] for load in trace.loads
            )
        ]
        return [trace.module for trace in native or traces]

    def predict(self, finding: Finding) -> Prediction:
        """What a finding says about imports."""
        use = self._uses.get(finding.file or "")
        own = self._modules(finding.package)
        if use is None:
            return Prediction(modules=self._imports or tuple(own))
        importers = sorted(self._survey.importers.get(use.file, ()))
        return Prediction(
            modules=tuple(dict.fromkeys([*([use.module] if use.module else []), *(self._imports or own)])),
            dependents=tuple(module for name in importers for module in self._modules(name)),
            path=self._analysis.tree.resolve(use.file.path),
            at_import=self._shows_at_import(finding, use),
            fatal=finding.severity == "error" and use.module is not None and use.reach <= Reach.GUARDED,
        )

    def _shows_at_import(self, finding: Finding, use: Use) -> bool:
        """Whether a fault surely shows as its file loads. Missing instructions do if only start-up code needs them."""
        if finding.cause != CPU_ISA_MISSING:
            return finding.cause.when is not When.IMPORT_OR_LATER
        needs, features = known_needs(self._analysis, use.file), self._analysis.machine.cpu.features or ()
        return needs is not None and all(need.basis == "load" or need.feature in features for need in needs.requires)

    def source_doubts(self) -> dict[str, set[str]]:
        """Python files at which reading gave up, each with the imports that pass through it."""
        doubts: dict[str, set[str]] = {}
        for trace in self._survey.traces:
            absent = [absence.site.path for absence in trace.absent if absence.site]
            for path in (*absent, *(path for path, _ in trace.unreadable)):
                if path.endswith((".py", ".pyc")):
                    doubts.setdefault(self._analysis.ref(path).name, set()).add(trace.module)
        return doubts

    def suspects(
        self,
        predictions: Sequence[tuple[Finding, Prediction]],
        report: Report,
        host: VerificationHost,
        *,
        all_native: bool,
    ) -> list[str]:
        """The modules to import: those with a finding or an unjudged file, and with `all_native` any native ones."""
        modules = [
            module
            for finding, prediction in predictions
            if finding.severity != "note" and finding.stops_import and host.shows(finding)
            for module in prediction.modules
        ]
        doubts, unjudged = self.source_doubts(), {item.file for item in report.skipped}
        modules += [module for name in doubts if name in unjudged for module in sorted(doubts[name])]
        for package in self._analysis.target.packages:
            names = {self._analysis.ref(path).name for path in self._analysis.records.native_files(package)}
            if (all_native and names) or names & unjudged:
                modules += self._modules(package.name)
        return modules
