"""Ways to get a package's files back."""

from collections.abc import Sequence

from willrun._model.environment import Package, canonical
from willrun._model.findings import Fix
from willrun._model.usage import RuleContext
from willrun._remedy.commands import install_fix, swap_fix


def damage_fixes(package: Package, rivals: Sequence[Package], context: RuleContext) -> list[Fix]:
    if context.alone:
        return [Fix(summary=f"Download or unpack {package.name} again.", requirements=(package.pin,))]
    others = [rival.name for rival in rivals if canonical(rival.name) != canonical(package.name)]
    if not others:
        return [install_fix("Install the same version again.", context, package.pin, reinstall=True)]
    summary = f"Keep only one of the packages that share these files. This keeps {package.name}."
    return [swap_fix(summary, context, others, package.pin)]
