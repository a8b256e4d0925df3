"""The environment that `--verify` copies and `--apply` changes, and the imports that put a fix to the test."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from willrun._analysis.analysis import open_analyses
from willrun._fix.installers.layout import Layout
from willrun._fix.installers.wheels import gather, pinned_name
from willrun._fix.search.finder import platform_of
from willrun._index.client import sha256_of
from willrun._machine.resolve import resolve_machine
from willrun._model.environment import Package, RecordedFile, canonical, main_modules
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding, Report
from willrun._model.machine import Cpu
from willrun._model.options import Options
from willrun._model.steps import Plan
from willrun._target.opening import Progress, needs_resolving
from willrun._target.system import is_below
from willrun._verify.host import VerificationHost, emulated_cpu, verification_host
from willrun._verify.trials import import_outcome
from willrun._verify.values import Trial


def _in_real_folders(paths: Sequence[str]) -> list[str]:
    folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, paths))}
    return [os.path.join(folders[os.path.dirname(path)], os.path.basename(path)) for path in paths]


@dataclass
class LiveEnvironment:
    """An installed environment of this system, which can be copied, changed and imported from."""

    specs: Sequence[str]
    options: Options
    progress: Progress

    def __post_init__(self) -> None:
        """Raises WillrunError if the targets are not an environment of this system, or a project in one."""
        options = self.options
        if options.root is not None:
            raise WillrunError("--verify and --apply do not reach into --root; run willrun in that system instead")
        if needs_resolving(self.specs, options):
            raise WillrunError("--verify and --apply need an environment; install the requirements in one, and name it")
        self.machine = resolve_machine(options, gpus=False)
        with open_analyses(self.specs, options, self.machine) as analyses:
            target, self.context = analyses[0].target, analyses[0].context
        if reason := target.why_not_changeable():
            raise WillrunError(f"{target.label}: {reason}")
        self.layout = Layout.of(target.imports.interpreter, target.manager, options.variables)
        folders = target.imports.folders
        self.sites = [folder for folder in folders if folder.endswith(("/site-packages", "/dist-packages"))]
        own = [folder for folder in folders if target.named_folder and is_below(folder, target.label)]
        self._project = [folder for folder in own if folder not in self.sites]

    @cached_property
    def cpu(self) -> Cpu | None:
        return emulated_cpu(self.machine.cpu)

    @cached_property
    def host(self) -> VerificationHost:
        return verification_host(self.options, self.machine.cpu, self.cpu)

    def replaced(self, plan: Plan) -> list[Package]:
        names = {*map(pinned_name, plan.install), *map(canonical, plan.uninstall)}
        return [package for package in self.context.packages if canonical(package.name) in names]

    def files(self, packages: Sequence[Package]) -> list[str]:
        """What removing them would delete, with the links in their folders resolved."""
        paths = [file.path for file in self._recorded(packages)]
        return _in_real_folders([*paths, *filter(None, (package.metadata for package in packages))])

    def edited_files(self, packages: Sequence[Package]) -> list[str]:
        """Those of their files that no longer match the hash in their record."""
        files = [file for file in self._recorded(packages) if file.sha256 and os.path.isfile(file.path)]
        readable = [file for file in files if os.access(file.path, os.R_OK)]
        return _in_real_folders([file.path for file in readable if sha256_of(file.path) != file.sha256])

    def _recorded(self, packages: Sequence[Package]) -> list[RecordedFile]:
        with open_analyses(self.specs, self.options, self.machine) as analyses:
            return [file for package in packages for file in analyses[0].records.files(package)]

    def wheels(self, plan: Plan, folder: str) -> list[str]:
        if plan.conda or not plan.install:
            return []
        return gather(plan, self.layout, platform_of(self.context.interpreter, self.machine), folder, self.progress)

    def modules(self, finding: Finding, report: Report) -> list[str]:
        """The imports that a finding is about."""
        if self.options.imports:
            return list(self.options.imports)
        own = self.context.package(finding.package or "")
        users = filter(None, map(self.context.package, report.affected))
        packages = [own] if own and own.modules else users
        return [module for package in packages for module in main_modules(package)]

    def failure(self, modules: Sequence[str], python: str, variables: Mapping[str, str]) -> Trial | None:
        """The first of the imports that does not succeed. Those of `--import` share a process, in their order."""
        for number, module in enumerate(modules):
            self.progress(f"{module}, by importing it")
            after = modules[:number] if self.options.imports else ()
            trial = import_outcome(python, module, self.cpu, variables, after=after, folders=self._project)
            if trial.result != "imported":
                return trial
        return None

    def is_excused(self, trial: Trial, others: Iterable[Finding]) -> bool:
        """Whether it failed for an error that the fix does not claim, or on a part that the named machine has."""
        causes = {other.cause for other in others}
        return any(found.cause in causes or not self.host.shows(found) for found in trial.findings)

    def describe_trial(self, trial: Trial) -> str:
        return f"`import {trial.module}` {trial.result} {self.host.where}: {trial.detail.rstrip('.')}"
