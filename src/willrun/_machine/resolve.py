"""Builds the machine to judge against, from this host or a profile and from the flags that change it."""

import os
import sys
from dataclasses import replace

from willrun._knowledge.cpus.names import lookup_cpu
from willrun._machine.cpu.probe import probe_cpu
from willrun._machine.gpu.probe import probe_gpus
from willrun._machine.gpu.toolkits import host_compiler, probe_toolkits
from willrun._machine.os.flags import named_system
from willrun._machine.os.probe import linux_system, probe_system, system_libraries
from willrun._model.errors import WillrunError
from willrun._model.machine import Machine
from willrun._model.options import Options
from willrun._tree import HostTree, RootTree, Tree


def resolve_machine(
    options: Options, *, libraries: bool = False, gpus: bool = True, saved: Machine | None = None
) -> Machine:
    """A profile or this host, with each fact that the options name replaced.

    Without `gpus`, the host is not asked for its GPUs, driver and toolkits.
    """
    if len(options.machines) > 1:
        raise WillrunError("only `check`, without --verify, takes several machines")
    cpu = None if options.cpu is None else lookup_cpu(options.cpu)
    if options.root is not None and not os.path.isdir(os.path.expanduser(options.root)):
        raise WillrunError(f"{options.root}: the root is not a folder")
    if options.machine is not None:
        from willrun._machine.profile import load_profile

        machine = saved or load_profile(options.machine)
        machine = replace(machine, cpu=cpu or machine.cpu)
    else:
        machine = Machine(cpu=cpu or probe_cpu(), system=probe_system())
    if options.root is not None or (options.machine is None and sys.platform == "linux"):
        system = linux_system(_tree(options), machine.cpu.arch or "x86_64", libraries=libraries)
        machine = replace(machine, system=system)
    elif libraries and options.machine is None and sys.platform == "win32":
        found = system_libraries(HostTree(), options.variables)
        machine = replace(machine, system=replace(machine.system, libraries=found))
    machine = replace(machine, system=named_system(machine.system, options))
    if not gpus:
        return machine
    machine = _with_toolkits(_with_gpus(machine, options), options)
    if machine.driver and machine.system.os == "windows":
        machine = replace(machine, driver=replace(machine.driver, numbering="windows"))
    return machine


def is_described(machine: Machine, options: Options) -> bool:
    """Whether the machine is only described, by a profile or `--os`, so that its system libraries cannot be read."""
    return options.root is None and (options.machine is not None or machine.system.os != probe_system().os)


def _with_gpus(machine: Machine, options: Options) -> Machine:
    named = None
    if options.gpu:
        from willrun._machine.gpu.flags import named_gpus

        named = named_gpus(options.gpu)
    # Asking a driver takes a while, so it is left alone when the flags replace all that it would tell.
    replaced = named is not None and (options.driver is not None or all(gpu.vendor != "nvidia" for gpu in named))
    if options.machine is None and not replaced:
        machine = probe_gpus(HostTree(), machine, options.variables)
    if named is None and options.driver is None:
        return machine
    from willrun._machine.gpu.flags import with_driver, with_gpus

    if named is not None:
        machine = with_gpus(machine, named)
    if options.driver is not None:
        machine = with_driver(machine, options.driver)
    return machine if named is None else replace(machine, gpus=named)


def _with_toolkits(machine: Machine, options: Options) -> Machine:
    probed = options.root is not None or options.machine is None
    if options.cuda is None:
        return probe_toolkits(_tree(options), machine, options.variables) if probed else machine
    from willrun._machine.gpu.flags import with_toolkit

    machine = with_toolkit(machine, options.cuda)
    # Someone who names both the GPU and the toolkit describes another machine, whose compiler is not this host's.
    elsewhere = bool(options.gpu) and options.root is None
    if probed and machine.toolkits and not elsewhere:
        machine = replace(machine, gcc=host_compiler(_tree(options), options.variables, machine.toolkits[0].version))
    return machine


def _tree(options: Options) -> Tree:
    return HostTree() if options.root is None else RootTree(os.path.expanduser(options.root))
