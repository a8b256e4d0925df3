"""From what the user named to open targets."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from willrun._analysis.images import take_images
from willrun._model.errors import WillrunError
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._target.base import Target
from willrun._target.local import open_targets
from willrun._target.native import is_link_input, peek
from willrun._target.specs import sort_specs

Progress = Callable[[str], None]


@contextmanager
def opened(specs: Sequence[str], options: Options, machine: Machine, progress: Progress) -> Iterator[list[Target]]:
    for module in options.imports:
        if not all(part.isidentifier() for part in module.split(".")):
            raise WillrunError(f"--import {module!r}: not a module name; give one such as numpy or PIL.Image")
    with ExitStack() as stack:
        yield _joined(_open(specs, options, machine, stack, progress))


def _open(
    specs: Sequence[str], options: Options, machine: Machine, stack: ExitStack, progress: Progress
) -> list[Target]:
    given = sort_specs(specs, options.requirements, options.root, options.variables)
    targets = []
    # Local targets come first, so that a mistyped path is reported before anything is downloaded.
    images, local = take_images(given.local, options, machine, stack)
    if local or not (images or given.planned):
        targets = open_targets(local, python=options.python, root=options.root, variables=options.variables)
    for target in targets:
        stack.callback(target.tree.close)
    targets += images
    if given.planned:
        from willrun._target.requirements.opening import open_planned

        return targets + open_planned(given, options, machine, stack, progress)
    if options.python_version is not None:
        raise WillrunError("--python-version is for requirements and lock files; name an interpreter with --python")
    return targets


def _joined(targets: list[Target]) -> list[Target]:
    """Object files and the libraries named with them make one link, so they are judged as one target."""
    parts = [target for target in targets if target.kind in ("binary", "folder") and target.loose]
    if len(parts) < 2 or not any(is_link_input(peek(part.tree, path)) for part in parts for path in part.loose):
        return targets
    whole = replace(
        parts[0],
        kind="folder",
        loose=tuple(dict.fromkeys(path for part in parts for path in part.loose)),
        packages=tuple(dict.fromkeys(package for part in parts for package in part.packages)),
        neighbours=tuple(dict.fromkeys(package for part in parts for package in part.neighbours)),
        skipped=tuple(item for part in parts for item in part.skipped),
    )
    return [whole, *(target for target in targets if not any(target is part for part in parts))]
