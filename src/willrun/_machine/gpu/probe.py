"""This machine's GPUs and driver. Where there is no sign of NVIDIA's, it reads a few files and starts nothing."""

import sys
from collections.abc import Mapping
from dataclasses import replace

from willrun._machine.gpu.amd import amd_gpus
from willrun._machine.gpu.intel import intel_gpus
from willrun._machine.gpu.jetson import find_jetson
from willrun._machine.gpu.kernel import has_module, pci_cards
from willrun._machine.gpu.libcuda import Libcuda, find_libcuda, may_have_libcuda
from willrun._machine.os.probe import system_folder
from willrun._model.gpu import Driver, Gpu
from willrun._model.machine import Machine
from willrun._tree import Tree
from willrun._tree.drives import native_path
from willrun._tree.observations import current_folder

_ABSENT = Driver(state="absent")


def probe_gpus(tree: Tree, machine: Machine, variables: Mapping[str, str]) -> Machine:
    """The machine with its GPUs and driver. Only the host's own tree has libraries that can be asked."""
    if tree.is_host and sys.platform == "darwin":
        # CUDA for macOS ended with 10.2, and is not probed.
        old = tree.is_file("/usr/local/cuda/lib/libcuda.dylib")
        return machine if old else replace(machine, gpus=(), driver=_ABSENT)
    if tree.is_host and sys.platform == "win32":
        gpus, driver = _windows(tree, variables)
    else:
        gpus, driver = _linux(tree, machine, variables)
    return replace(machine, gpus=gpus, driver=driver)


def _windows(tree: Tree, variables: Mapping[str, str]) -> tuple[tuple[Gpu, ...] | None, Driver]:
    path = f"{system_folder(variables)}/nvcuda.dll"
    if not tree.is_file(path):
        return None, _ABSENT
    from willrun._machine.gpu.nvidia import Observations, nvidia_facts

    return nvidia_facts(tree, Observations(library=Libcuda(native_path(path)), windows=True), variables)


def _linux(tree: Tree, machine: Machine, variables: Mapping[str, str]) -> tuple[tuple[Gpu, ...] | None, Driver]:
    others = (*amd_gpus(tree, variables), *intel_gpus(tree))
    cards, module, jetson = pci_cards(tree), has_module(tree), find_jetson(tree)
    wsl = tree.stat("/dev/dxg") is not None
    library = None
    if cards or module or jetson or may_have_libcuda(tree, machine.cpu.arch or "x86_64", variables):
        library = find_libcuda(tree, machine, variables, current_folder() if tree.is_host else "/")
    if not (cards or module or jetson or library):
        # Without a bus to look at, as in WSL and some sandboxes, there may be a GPU that leaves no trace.
        may_be_hidden = tree.is_dir("/opt/rocm") if wsl else not tree.is_dir("/sys/bus")
        return None if may_be_hidden and not others else others, _ABSENT
    from willrun._machine.gpu.nvidia import Observations, nvidia_facts

    seen = Observations(library=library, cards=cards, module=module, jetson=jetson, windows=wsl)
    nvidia, driver = nvidia_facts(tree, seen, variables)
    return (*(nvidia or ()), *others) if others else nvidia, driver
