"""Ways out of GPU code that does not suit the card."""

from collections.abc import Sequence

from willrun._knowledge.cuda.ranges import range_of, usable_toolkits
from willrun._knowledge.frameworks import Framework, framework_of
from willrun._model.builds import GpuBuild
from willrun._model.environment import canonical
from willrun._model.findings import Fix
from willrun._model.gpu import Capability, Gpu
from willrun._model.machine import Machine
from willrun._model.versions import dotted
from willrun._remedy.commands import command


def framework(build: GpuBuild) -> Framework:
    package = build.use.package
    return framework_of(canonical(package.name) if package else None, (build.use.file.base, *build.libraries))


def target_fix(row: Framework, capability: Capability, lead: str) -> Fix:
    values = {"dotted": dotted(capability), "number": f"{capability[0]}{capability[1]}"}
    line = row.target_command.format(**values) if row.target_command else None
    return Fix(summary=f"{lead} {row.target.format(**values)}", command=line)


def cpu_fix(row: Framework) -> Fix:
    return Fix(summary=f"Meanwhile, run on the CPU. {row.on_cpu}", command=row.on_cpu_command)


def arch_fixes(
    name: str, row: Framework, capability: Capability, machine: Machine, *, cached: bool = False
) -> list[Fix]:
    """For code that has no target for a card. What is `cached` was built here, so there is nothing to install."""
    target, cuda = f"sm_{capability[0]}{capability[1]}", usable_toolkits(range_of([capability]), machine.driver)
    toolkit = f" with {cuda}" if cuda else ""
    build = target_fix(row, capability, f"Build {name} for {target}{toolkit}.")
    if cached or (row.compiler and row.compiler.tool == "nvcc"):
        return [build, cpu_fix(row)]
    other = Fix(summary=f"Install a build of {name} that has {target}: one made{toolkit or ' for this GPU'}.")
    return [other, build, cpu_fix(row)]


def choose_gpu_fix(machine: Machine, usable: Sequence[Gpu]) -> Fix:
    nvidia = [gpu for gpu in machine.gpus or () if gpu.vendor == "nvidia"]
    orders = [index if gpu.bus_order is None else gpu.bus_order for index, gpu in enumerate(nvidia)]
    indexes = ",".join(str(order) for order, gpu in zip(orders, nvidia, strict=True) if gpu in usable)
    summary = f"Use only the {', '.join(dict.fromkeys(gpu.name or 'other GPU' for gpu in usable))}."
    if any(gpu.bus_order is None for gpu in usable):
        summary += " Compare the number with what `nvidia-smi -L` lists on that machine."
    return Fix(summary=summary, command=f"export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={indexes}")


def rocm_fixes(name: str, row: Framework, gfx: str, built: Sequence[str]) -> list[Fix]:
    fixes = []
    processors = sorted({target.partition(":")[0] for target in built})
    # Chips of one RDNA generation share an instruction set. Those of gfx9 do not.
    kin = [other for other in processors if other[:6] == gfx[:6] and other[3:].isdigit() and len(other) == 7]
    if kin:
        version = f"{kin[0][3:5]}.{kin[0][5]}.{kin[0][6]}"
        summary = (
            f"Present the GPU as {kin[0]}, of the same generation. This usually works, but AMD does not support it."
        )
        fixes.append(Fix(summary=summary, command=command("export", f"HSA_OVERRIDE_GFX_VERSION={version}")))
    context = f"PYTORCH_ROCM_ARCH={gfx}" if row.name == "PyTorch" else f"CMake's -DGPU_TARGETS={gfx}"
    return [
        *fixes,
        Fix(summary=f"Install a build of {name} for {gfx}, or build it with {context}."),
        Fix(summary="Meanwhile, run on the CPU.", command="export HIP_VISIBLE_DEVICES=-1"),
    ]


def host_compiler_command(gcc: str) -> str:
    return f"export NVCC_CCBIN=g++-{gcc} CUDAHOSTCXX=g++-{gcc} CC=gcc-{gcc} CXX=g++-{gcc}"
