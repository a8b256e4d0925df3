"""AMD GPUs, from the topology that the kernel's compute driver (KFD) publishes."""

import re
from collections.abc import Mapping

from willrun._machine.gpu.kernel import kernel_text
from willrun._machine.gpu.sanitize import one_line
from willrun._machine.gpu.visibility import listed_indexes
from willrun._model.gpu import Gpu
from willrun._model.versions import numbers
from willrun._tree import HostTree, Tree

_NODES = "/sys/class/kfd/kfd/topology/nodes"


def amd_gpus(tree: Tree, variables: Mapping[str, str]) -> list[Gpu]:
    """The AMD GPUs, with the visible ones first and in the order in which HIP numbers them."""
    nodes: dict[str, dict[str, int]] = {}
    for name in sorted(tree.entries(_NODES), key=numbers):
        # A container cannot read the nodes of GPUs that it was not given.
        text = kernel_text(tree, f"{_NODES}/{name}/properties")
        properties = {key: int(value) for key, value in re.findall(r"(?m)^(\w+) ([0-9]{1,20})$", text)}
        if properties.get("simd_count") or properties.get("gfx_target_version"):
            nodes[name] = properties
    assigned = [name for name, properties in nodes.items() if _has_device_files(tree, properties)]
    # ROCr filters first, and HIP counts within what is left.
    hip = variables.get("HIP_VISIBLE_DEVICES", variables.get("CUDA_VISIBLE_DEVICES"))
    for setting in (variables.get("ROCR_VISIBLE_DEVICES"), hip):
        uuids = [f"GPU-{nodes[name].get('unique_id', 0):016x}" for name in assigned]
        assigned = [assigned[index] for index in dict.fromkeys(listed_indexes(setting, uuids))]
    return [
        Gpu(
            vendor="amd",
            name=one_line(kernel_text(tree, f"/sys/class/drm/{_render_node(nodes[name])}/device/product_name")) or None,
            gfx=_target(name, nodes[name], variables),
            pci_id=f"1002:{nodes[name]['device_id']:04x}" if nodes[name].get("device_id") else None,
            visible=name in assigned,
            forbidden=any(_is_forbidden(tree, path) for path in ("/dev/kfd", f"/dev/dri/{_render_node(nodes[name])}")),
        )
        for name in dict.fromkeys([*assigned, *nodes])
    ]


def _render_node(properties: Mapping[str, int]) -> str:
    return f"renderD{properties.get('drm_render_minor')}"


def _has_device_files(tree: Tree, properties: Mapping[str, int]) -> bool:
    rendered = not properties.get("drm_render_minor") or tree.stat(f"/dev/dri/{_render_node(properties)}") is not None
    return rendered and tree.stat("/dev/kfd") is not None


def _is_forbidden(tree: Tree, path: str) -> bool:
    """Whether a device file is there, and this user may not use it. They belong to the group `render`."""
    return isinstance(tree, HostTree) and tree.stat(path) is not None and not tree.may_read_and_write(path)


def _target(node: str, properties: Mapping[str, int], variables: Mapping[str, str]) -> str | None:
    """The target that the runtime reports, which is the override if one is set. None for old kernels, which omit it."""
    override = variables.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or variables.get("HSA_OVERRIDE_GFX_VERSION", "")
    version = properties.get("gfx_target_version", 0)
    major, minor, step = version // 10000, version // 100 % 100, version % 100
    if re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,2}){2}", override.strip()):
        major, minor, step = numbers(override)
    return f"gfx{major}{minor:x}{step:x}" if major else None
