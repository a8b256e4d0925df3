"""Which imports would put a report's findings to the test."""

from collections import Counter
from collections.abc import Collection, Sequence

from willrun._analysis.analysis import Analysis
from willrun._analysis.extent import optional_imports
from willrun._analysis.survey import Survey, sure_absences
from willrun._model.causes import CPU_ISA_MISSING, When
from willrun._model.environment import Package, all_required, canonical, main_modules, required_names
from willrun._model.findings import Finding, Report
from willrun._model.loads import SCRIPT, ImportTrace, Reach
from willrun._model.usage import Use
from willrun._rules.cpu.from_files import known_needs
from willrun._verify.values import Failure, Prediction, Trial


class Predictor:
    """Works out the imports that would test each finding on one target."""

    def __init__(self, analysis: Analysis, survey: Survey, imports: Sequence[str]) -> None:
        self._analysis, self._survey, self._imports = analysis, survey, tuple(imports)
        self.owners: dict[str, Package] = {}
        tops = {top: package for package in reversed(analysis.context.packages) for top in package.modules}
        tops |= {top: package for package in analysis.target.packages for top in package.modules}
        for module in (*(trace.module for trace in survey.traces), *imports):
            parts = module.split(".")
            parents = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            if owner := next((tops[name] for name in parents if name in tops), None):
                self.owners[module] = owner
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
        if self._analysis.target.imports.script and finding.package is None:
            return Prediction()  # It is in the user's own code, which is not run.
        own = self._modules(finding.package)
        if use is None:
            is_source = (finding.file or "").endswith(".py")
            asking = [trace.module for trace in self._survey.traces if finding.file in self._askers(trace)]
            modules = self._imports or tuple(asking[:1] or own)
            is_sure = is_source and (finding.severity == "error" or bool(asking))
            return Prediction(modules=modules, dependents=tuple(asking), at_import=is_sure, fatal=is_sure)
        first = [use.module] if use.module and use.module != SCRIPT else []
        importers = sorted(self._survey.importers.get(use.file, ()))
        return Prediction(
            modules=tuple(dict.fromkeys([*first, *(self._imports or own)])),
            dependents=tuple(module for name in importers for module in self._modules(name)),
            path=self._analysis.tree.resolve(use.file.path),
            at_import=self._shows_at_import(finding, use),
            fatal=finding.severity == "error" and use.module is not None and use.reach <= Reach.GUARDED,
        )

    def _askers(self, trace: ImportTrace) -> set[str]:
        """The files at which an import misses a module or a name."""
        return {self._analysis.ref(each.site.path).name for each in sure_absences(trace) if each.site}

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

    def suspects(self, predictions: Sequence[tuple[Finding, Prediction]]) -> set[str]:
        """The modules whose import would test a finding. Each must be seen to work on its own."""
        return {
            module
            for finding, prediction in predictions
            if finding.severity != "note" and finding.stops_import
            for module in prediction.modules
        }

    def public_imports(self, suspects: Collection[str]) -> list[list[str]]:
        """For each package, the modules to import. One that others require comes after them, as they may import it.

        Among equals, the one that loads most comes first, so that no core is left with a long import at the end.
        """
        groups: dict[Package, list[str]] = {package: [] for package in self._analysis.target.packages}
        for module, package in self.owners.items():
            is_public = not any(part.startswith("_") for part in module.split("."))
            if is_public or module in suspects or all(top.startswith("_") for top in package.modules):
                groups.setdefault(package, []).append(module)
        users = Counter(canonical(name) for package in groups for name in required_names(package))
        loads = {trace.module: len(trace.loads) for trace in self._survey.traces}
        weights = {package: max((loads.get(name, 0) for name in group), default=0) for package, group in groups.items()}
        ordered = sorted(groups, key=lambda package: (users[canonical(package.name)], -weights[package]))
        unowned = [trace.module for trace in self._survey.traces if trace.module not in self.owners]
        return [group for group in (*(groups[package] for package in ordered), unowned) if group]

    def top_imports(self, report: Report) -> list[list[str]]:
        """The same, with only the main modules of a package that others require and that has no error."""
        in_full = {canonical(error.package or "") for error in report.errors}
        required = all_required(self._analysis.target.packages) - in_full
        groups = []
        for group in self.public_imports(()):
            package = self.owners.get(group[0])
            if package and canonical(package.name) in required:
                main = main_modules(package)
                group = [module for module in group if module in main]
            groups.append(sorted(group, key=lambda module: ("." in module, not module.endswith(".api"))))
        return [group for group in groups if group]

    def failures(self, trials: Sequence[Trial], untried: Collection[str] = ()) -> list[Failure]:
        """The imports that did not succeed, each with the package to blame. Those `untried` are taken to fail too."""
        failed = {trial.module: trial for trial in trials if trial.result != "imported"}
        failures, unusable = [], {*failed, *untried}
        for module, trial in failed.items():
            # A package that works on its own is not to blame for failing inside another's import.
            culprit = next((name for name in trial.importing if name in failed), module)
            failures.append(Failure(trial, self.owners.get(culprit), self._is_essential(module, unusable)))
        return failures

    def _is_essential(self, module: str, failed: Collection[str]) -> bool:
        """Whether the failure of this import is that of its package, and not just of an optional part."""
        package = self.owners.get(module)
        if package is None or module in self._imports:
            return True
        traces = [trace for trace in self._survey.traces if self.owners.get(trace.module) == package]
        return module not in optional_imports(package, traces, failed)
