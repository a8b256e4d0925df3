"""A plan as the steps with which pip or uv carries it out."""

from dataclasses import replace

from willrun._fix.installers.wheels import pinned_name
from willrun._model.steps import Install, Plan, Remove, Run, SetVariable, Step
from willrun._model.usage import RuleContext
from willrun._rules.installing import installer_for


def plan_steps(plan: Plan, context: RuleContext) -> tuple[Step, ...]:
    """The steps for the user to take. Removal comes first, because two distributions may own the same files."""
    installer = installer_for(context)
    steps: list[Step] = []
    is_installed = context.interpreter and context.interpreter.entry and context.packages
    if plan.changes_packages and is_installed and installer.tool == "pip" and context.package("pip") is None:
        steps.append(Run((installer.python, "-m", "ensurepip"), changes_files=True))
    if plan.uninstall:
        steps.append(Remove(installer, plan.uninstall))
    install = Install(installer, plan.install, index=plan.index, torch_backend=plan.torch_backend)
    if installer.tool == "pip":
        # pip's --force-reinstall would also upgrade every dependency.
        forced = tuple(pin for pin in plan.install if pinned_name(pin) in plan.reinstall)
        if forced:
            steps.append(replace(install, requirements=forced, mode="reinstall"))
        if forced != plan.install:
            steps.append(install)
    elif plan.install:
        steps.append(replace(install, refresh=plan.reinstall))
    return (*steps, *(SetVariable(name, value) for name, value in plan.variables))
