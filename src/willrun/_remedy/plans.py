"""A plan as the command that carries it out."""

from willrun._model.plans import Plan
from willrun._model.usage import RuleContext
from willrun._remedy.commands import pip_words
from willrun._report.shells import Shell, assign, chain, run


def plan_command(plan: Plan, context: RuleContext, shell: Shell) -> str:
    """For pip or uv. Removal comes first, because two distributions may own the same files."""
    is_uv = context.manager == "uv"
    install = pip_words(context, "install")
    source: tuple[str, ...] = ()
    if is_uv and plan.torch_backend:
        source = ("--torch-backend", plan.torch_backend)
    elif plan.index:
        source = ("--extra-index-url", plan.index, *(("--index-strategy", "unsafe-best-match") if is_uv else ()))
    steps: list[tuple[str, ...]] = []
    is_installed = context.interpreter is not None and context.interpreter.entry is not None and context.packages
    if plan.changes_packages and is_installed and not is_uv and context.package("pip") is None:
        steps.append((install[0], "-m", "ensurepip"))
    if plan.uninstall:
        steps.append((*pip_words(context, "uninstall"), *plan.uninstall))
    if is_uv:
        again = (word for name in plan.reinstall for word in ("--reinstall-package", name))
        steps += [(*install, *source, *again, *plan.install)] if plan.install else []
    else:
        # pip's --force-reinstall would also upgrade every dependency.
        forced = [pin for pin in plan.install if pin.partition("==")[0].partition("[")[0] in plan.reinstall]
        steps += [(*install, *source, "--force-reinstall", "--no-deps", *forced)] if forced else []
        steps += [(*install, *source, *plan.install)] if len(forced) < len(plan.install) else []
    lines = [run(step, shell) for step in steps] + [assign(name, value, shell) for name, value in plan.variables]
    return chain(lines, shell)
