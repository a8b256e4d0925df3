"""Ways to bring a package and NumPy together."""

from willrun._model.environment import Package
from willrun._model.findings import Fix
from willrun._model.usage import RuleContext
from willrun._remedy.commands import install_fix


def numpy_too_new_fixes(package: Package | None, specifier: str, context: RuleContext) -> list[Fix]:
    if package is None:
        forward = Fix(summary="Build it again with this NumPy installed.")
    else:
        # A local version, as in 2.1.0+cpu, is not allowed after `>`.
        newer = f"{package.name}>{package.version.partition('+')[0]}" if package.version else package.name
        forward = install_fix(f"Upgrade {package.name} to a release that was made for this NumPy.", context, newer)
    version = context.interpreter.version if context.interpreter else None
    if specifier == "<2" and version and version >= (3, 13):
        return [forward]  # No NumPy 1 supports these Pythons.
    return [forward, install_fix("Or go back to a NumPy that it was made for.", context, f"numpy{specifier}")]


def numpy_too_old_fixes(specifier: str, context: RuleContext) -> list[Fix]:
    return [install_fix("Upgrade NumPy.", context, f"numpy{specifier}")]
