"""The rules by which NVIDIA's container runtime reads an image's variables.

Source: src/cli/dsl.c and src/nvc_info.c of libnvidia-container, and internal/config/image of nvidia-container-toolkit.
"""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from willrun._model.gpu import Gpu
from willrun._model.versions import numbers

CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
_DEFAULT_CAPABILITIES = "compute,utility"
_VIDEO_LIBRARY = re.compile(r"lib(nvcuvid|nvidia-encode|nvidia-opticalflow)\.so.*")
_CONDITION = re.compile(r"(\w+)(!=|<=|>=|=|<|>)(.+)")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_CONSUMER_BRANDS = ("geforce", "titan")
_OTHER_BRANDS = ("tesla", "nvidia", "quadro", "quadrortx", "nvidiartx", "unknown")


def is_video_library(name: str) -> bool:
    """Whether a library of the driver is mounted only with the `video` capability."""
    return _VIDEO_LIBRARY.fullmatch(name) is not None


def capabilities(variables: Mapping[str, str]) -> list[str]:
    """The parts of the driver that a container gets."""
    default = "all" if _is_legacy(variables) and CAPABILITIES not in variables else _DEFAULT_CAPABILITIES
    return [word.strip() for word in (variables.get(CAPABILITIES) or default).split(",")]


def is_mounted(name: str, variables: Mapping[str, str]) -> bool:
    """Whether a container gets one of the driver's libraries."""
    return not is_video_library(name) or not {"video", "all"}.isdisjoint(capabilities(variables))


def requirements(variables: Mapping[str, str]) -> dict[str, str]:
    """What the host must meet, by the variable that asks for it."""
    if variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true"):
        return {}
    asked = {name: text for name, text in variables.items() if re.match("NVIDIA_REQUIRE_(?!JETPACK)", name)}
    if _is_legacy(variables) and (version := re.match(r"\d+\.\d+", variables["CUDA_VERSION"])):
        asked["CUDA_VERSION"] = f"cuda>={version[0]}"
    return asked


def _is_legacy(variables: Mapping[str, str]) -> bool:
    return bool(variables.get("CUDA_VERSION")) and not variables.get("NVIDIA_REQUIRE_CUDA")


def is_consumer_card(gpu: Gpu) -> bool:
    """Whether a card is a GeForce or a Titan, which forward compatibility leaves out."""
    return any(brand in (gpu.name or "").lower() for brand in _CONSUMER_BRANDS)


def may_meet(requirement: str, gpu: Gpu, driver: tuple[int, ...], cuda: tuple[int, ...]) -> bool:
    """False only if a host surely fails it. Spaces separate alternatives, and commas conditions that must all hold."""
    versions = {"driver": driver, "cuda": cuda, "arch": gpu.capabilities[0] if len(gpu.capabilities) == 1 else ()}
    consumer = [brand + series for brand in _CONSUMER_BRANDS for series in ("", "rtx")]
    own = [brand for brand in consumer if brand.removesuffix("rtx") in (gpu.name or "").lower()]
    brands = own or [*_OTHER_BRANDS, *(consumer if gpu.datacenter is None else ())]

    def holds(condition: str, brand: str) -> bool:
        parts = _CONDITION.fullmatch(condition)
        if parts is None:
            return True
        name, compare, value = parts[1].lower(), _OPERATORS[parts[2]], parts[3].lower()
        if name == "brand":
            return compare(brand, value)
        has, wanted = versions.get(name, ()), numbers(value)
        # A bare branch stands for all of its releases.
        if not has or not wanted or (name == "driver" and len(has) == 1 < len(wanted) and has == wanted[:1]):
            return True
        return compare((*has, 0, 0)[:3], (*wanted, 0, 0)[:3])

    alternatives = [text.split(",") for text in requirement.split()] or [[]]
    return any(all(holds(each, brand) for each in conditions) for conditions in alternatives for brand in brands)
