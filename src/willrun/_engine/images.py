"""What differs when the target is a container image."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from willrun._engine.options import Options
from willrun._machine.system import linux_system, with_glibc
from willrun._machine.toolkits import host_compiler, probe_toolkits
from willrun._model.errors import WillrunError
from willrun._model.findings import Finding
from willrun._model.machine import Machine, runs_on
from willrun._rules.images import foreign_image, in_image
from willrun._target.base import Target
from willrun._target.images import find_image, open_images


def take_images(
    specs: Sequence[str], options: Options, machine: Machine, stack: ExitStack
) -> tuple[list[Target], list[str]]:
    """Open the specs that name images, and return the others."""
    targets, others = [], []
    for spec in specs:
        if (image := find_image(spec)) is None:
            others.append(spec)
            continue
        if options.root is not None:
            raise WillrunError(f"{spec}: an image is its own root; leave out --root")
        for target in open_images(image, python=options.python, arch=machine.cpu.arch):
            stack.callback(target.tree.close)
            targets.append(target)
    return targets, others


def seen_from(target: Target, machine: Machine, options: Options) -> Machine:
    """The machine inside a container: the image's system and toolkits, on the machine's processor, GPUs and driver."""
    if target.container is None:
        return machine
    tree, variables = target.tree, target.imports.variables
    system = linux_system(tree, target.container.arch or machine.cpu.arch or "x86_64", libraries=False)
    machine = replace(machine, system=system if options.glibc is None else with_glibc(system, options.glibc))
    if options.cuda is None:
        return probe_toolkits(tree, machine, variables)
    return replace(machine, gcc=host_compiler(tree, variables) if machine.toolkits else None)


def other_processor(target: Target, machine: Machine) -> Finding | None:
    """Nothing in such an image starts, so its files are not judged one by one."""
    built_for, cpu = target.container and target.container.arch, machine.cpu.arch
    return foreign_image(target.label, built_for, cpu) if built_for and cpu and not runs_on(built_for, cpu) else None


def worded_for(target: Target, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    if target.container is None:
        return tuple(findings)
    label = target.label if target.container.one_of_several else None
    return tuple(in_image(finding, target.imports.variables, label) for finding in findings)
