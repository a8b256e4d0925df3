"""Ways to leave one OpenMP runtime in charge."""

import shlex

from willrun._model.findings import Fix
from willrun._model.usage import FileRef, RuleContext


def openmp_fixes(first: FileRef, context: RuleContext) -> list[Fix]:
    preloads = " ".join(filter(None, (first.path, context.variable("LD_PRELOAD"))))
    preload = Fix(
        summary=f"Load {first.base} first, so that it takes the calls meant for the other copy.",
        command=None if context.alone else f"export LD_PRELOAD={shlex.quote(preloads)}",
    )
    return [
        preload,
        Fix(summary="Or install both packages from one source, such as conda-forge, where they share one runtime."),
        Fix(
            summary="As a last resort, turn the test off. The runtime's makers warn that results may then be wrong.",
            command="export KMP_DUPLICATE_LIB_OK=TRUE",
        ),
    ]
