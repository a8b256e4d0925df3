"""What differs when the target is a container image."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from willrun._knowledge.cpus.names import lookup_cpu
from willrun._machine.gpu.toolkits import host_compiler, probe_toolkits
from willrun._machine.os.flags import with_glibc
from willrun._machine.os.probe import linux_system
from willrun._model.errors import WillrunError
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._model.versions import numbers
from willrun._target.base import Target
from willrun._target.image.opening import find_image, open_images

_FIRST_ROSETTA_WITH_AVX2 = (15,)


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


def under_rosetta(machine: Machine) -> Machine:
    """An Apple silicon Mac as an x86-64 program sees it. From Apple's "About the Rosetta translation environment"."""
    recent = numbers(machine.system.version or "") >= _FIRST_ROSETTA_WITH_AVX2
    cpu = lookup_cpu("haswell" if recent else "westmere")
    name = f"{machine.cpu.name or 'Apple silicon'}, under Rosetta"
    return replace(machine, cpu=replace(cpu, name=name, generation=None))
