"""`willrun fix --apply`: makes the change, checks again, and undoes it unless all is well."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from willrun._fix.apply.backup import Backup, restore_command, unfinished
from willrun._fix.apply.environment import LiveEnvironment
from willrun._fix.apply.stopping import stopping_once
from willrun._fix.installers import wheels
from willrun._fix.installers.conda import Conda
from willrun._fix.installers.programs import InstallError
from willrun._fix.installers.secrets import hide_secrets
from willrun._fix.search.evaluator import key_of
from willrun._model.errors import WillrunError
from willrun._model.findings import Fix
from willrun._model.fixing import FixReport, new_doubts
from willrun._model.options import Options
from willrun._model.steps import Plan, SetVariable, Shell, with_changes
from willrun._rules.judging import judge_specs
from willrun._rules.wording import counted
from willrun._target.system import is_below
from willrun._tree.writing import scratch_folder
from willrun._verify.trials import require_runnable

_SYSTEM_PREFIXES = ("/", "/usr")
_SYSTEM_INSTALLERS = ("dpkg", "rpm", "apk", "debian")


class Interrupted(Exception):
    """The user stopped the change, and it was undone."""


def left_unfinished(prefix: str | None) -> str | None:
    """What to tell the user if an earlier `--apply` was killed."""
    if prefix and (folder := unfinished(prefix := os.path.realpath(prefix))):
        return f"an --apply did not finish; `{restore_command(prefix)}` puts back the former state from {folder}"
    return None


def require_changeable(site: LiveEnvironment) -> None:
    """Raises WillrunError unless `--apply` may and can write to the environment."""
    layout = site.layout
    if layout.manager == "system" or (layout.prefix in _SYSTEM_PREFIXES and not layout.is_virtual):
        raise WillrunError(f"{layout.python} is managed by the system, so --apply leaves it alone; make a venv")
    if message := left_unfinished(layout.prefix):
        raise WillrunError(message)
    for folder in (layout.prefix, layout.site):
        if not os.access(folder, os.W_OK):
            raise WillrunError(f"--apply cannot write to {folder}")


def restore(specs: Sequence[str], options: Options) -> str:
    """Undo an `--apply` that was killed, and say how that went."""
    # The change may have got as far as removing the interpreter, so a folder with a backup is not opened as a target.
    named = [os.path.realpath(spec) for spec in specs if unfinished(spec)] if options.root is None else []
    prefix = named[0] if named else LiveEnvironment(specs, options, lambda _: None).layout.prefix
    if not unfinished(prefix):
        return f"There is nothing to restore in {prefix}."
    with Backup(prefix) as backup, stopping_once() as disarm:
        disarm()
        backup.restore(keep_newer=True)
    if backup.taken_out is None:
        return "The environment is back as it was."
    return f"The environment is back as it was. What had been added or replaced since is in {backup.taken_out}."


def unchanged(result: FixReport, sentence: str = "Nothing was changed.") -> FixReport:
    """The answer of an `--apply` that leaves the environment as it was."""
    return replace(result, applied=False, outcome=(*result.outcome, sentence))


def declined(result: FixReport, site: LiveEnvironment, shell: Shell) -> FixReport | None:
    """The answer if there is no change that `--apply` can make; None if there is one."""
    plan = result.plan
    if not result.errors:
        return unchanged(result)
    if plan is None:
        return unchanged(result, "Nothing was changed, because no fix was checked.")
    if not plan.changes_packages:
        left = _left_to_shell("Nothing was changed: this fix is a setting", plan, shell)
        return replace(result, applied=False, left_to_shell=left)
    system_packages = [package for package in site.replaced(plan) if package.installer in _SYSTEM_INSTALLERS]
    if system_packages and not site.layout.is_virtual:
        return unchanged(result, f"Nothing was changed, because {system_packages[0].name} is a system package.")
    return None


def _left_to_shell(start: str, plan: Plan, shell: Shell) -> Fix | None:
    steps = tuple(SetVariable(name, value) for name, value in plan.variables)
    return Fix(f"{start}, which only your shell can make", steps, dialect=shell) if steps else None


def describe(plan: Plan, site: LiveEnvironment) -> list[str]:
    """The plan, a line for each package."""
    if plan.borrowed:
        return [f"+ {plan.install[0]}, in opt/", *(f"+ lib/{name}" for name in plan.borrowed)]
    if plan.conda:
        site.progress("the solver's answer")
        solution = Conda(site.layout).solve(plan)
        changes = [*(("-", record) for record in solution.unlink), *(("+", record) for record in solution.link)]
        changes.sort(key=lambda change: change[1]["name"])
        return [f"{sign} {record['name']} {record['version']}" for sign, record in changes]
    removed = [f"- {package.name}=={package.version}" for package in site.replaced(plan)]
    return [*removed, *(f"+ {pin}" for pin in plan.install)]


def apply_fix(result: FixReport, plan: Plan, site: LiveEnvironment, shell: Shell) -> FixReport:
    """Carry out a plan, or undo it. Raises Interrupted after undoing, and InstallError if even undoing fails."""
    layout, started = site.layout, False
    with (
        Backup(layout.prefix) as backup,
        stopping_once() as disarm,
        scratch_folder() as folder,
    ):
        require_changeable(site)
        try:
            try:
                files = site.wheels(plan, folder)
                site.progress("the environment, to back it up")
                _back_up(backup, plan, site, files)
                started = True
                if plan.conda:
                    Conda(layout).carry_out(plan)
                else:
                    wheels.install(layout, files, plan.uninstall)
                sentences = _check_again(result, plan, site)
            finally:
                disarm()
        except BaseException as problem:
            if started:
                backup.restore()
            backup.discard()
            state = "The environment is back as it was" if started else "Nothing was changed"
            if isinstance(problem, KeyboardInterrupt):
                raise Interrupted(f"Stopped. {state}.") from None
            if not isinstance(problem, WillrunError | OSError):
                raise
            why = hide_secrets(str(problem), layout.variables).rstrip(".")
            return unchanged(result, f"The fix failed: {why}. {state}.")
        backup.discard()
    left = _left_to_shell("It also needs this setting", plan, shell)
    return replace(result, applied=True, outcome=(*result.outcome, *sentences), left_to_shell=left)


def _back_up(backup: Backup, plan: Plan, site: LiveEnvironment, files: Sequence[str]) -> None:
    """All that the installer might change, not only what it should."""
    layout = site.layout
    if plan.conda:
        backup.take([os.path.join(layout.prefix, name) for name in layout.parts()], others=layout.others())
        return
    written = {path for file in files for path in layout.destinations(file)}
    # In a venv, installers leave what is installed behind it.
    homes = {p: os.path.realpath(os.path.dirname(p.metadata)) for p in site.replaced(plan) if p.metadata}
    homes = {p: home for p, home in homes.items() if not layout.is_virtual or is_below(home, layout.prefix)}
    removed = set(site.files(list(homes)))
    folders = [layout.site, os.path.realpath(f"{layout.prefix}/bin"), *homes.values()]
    # pip deletes the folders that it empties, and the bytecode of scripts. uv leaves a lock file.
    parents = {os.path.dirname(path) for path in removed}
    folders += [parent for parent in parents if is_below(os.path.dirname(parent), layout.prefix)]
    real = {os.path.realpath(path) for path in written - removed if os.path.lexists(path)}
    backup.take([*folders, f"{layout.prefix}/.lock", *written, *removed, *real], real)


def _check_again(result: FixReport, plan: Plan, site: LiveEnvironment) -> list[str]:
    """Raises InstallError unless the errors are gone, no error or doubt is new, and the imports work."""
    errors = result.errors
    mended = [error for error in errors if result.joint in error.fixes]
    others = [error for error in errors if error not in mended]
    variables = with_changes(site.options.variables, plan.variables)
    after = judge_specs(site.specs, replace(site.options, variables=variables), site.progress)
    left = after.errors
    if bad := [error for error in left if key_of(error) not in set(map(key_of, others))]:
        raise InstallError(f"after the change, {bad[0].summary}")
    if doubts := new_doubts(result.report, after):
        raise InstallError(f"after the change, {doubts[0].file} could not be judged: {doubts[0].reason}")
    sentence = "The fix was applied, and the environment was checked again"
    modules = list(dict.fromkeys(module for error in mended for module in site.modules(error, result.report)))
    if modules and _can_import(site):
        failure = site.failure(modules, site.layout.python, variables)
        if failure and not site.is_excused(failure, left):
            raise InstallError(f"after the change, {site.describe_trial(failure)}")
        sentence += (
            f": {site.describe_trial(failure)}"
            if failure
            else f": `import {', '.join(modules)}` works {site.host.where}"
        )
    if left:
        return [f"{sentence}.", f"That leaves {counted(len(left), 'error')}; run `willrun fix` again."]
    return [f"{sentence}."]


def _can_import(site: LiveEnvironment) -> bool:
    with suppress(WillrunError):
        require_runnable(site.cpu)
        return True
    return False
