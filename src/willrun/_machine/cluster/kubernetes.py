"""Machines from `kubectl get nodes -o json`.

The CPU comes from Node Feature Discovery's `cpu-cpuid` labels (its pages "Feature labels" and, for the default
`attributeBlacklist`, OpenShift's "NFD sources configuration parameters"; read in December 2026). GPUs come from the
labels of NVIDIA's GPU Feature Discovery, in their current and their deprecated spellings.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from willrun._knowledge.cpus.features import feature_named
from willrun._machine.profile import load_text
from willrun._model.errors import WillrunError
from willrun._model.fleet import Node
from willrun._model.gpu import Driver, Gpu
from willrun._model.machine import Cpu, Machine

CPUID = "feature.node.kubernetes.io/cpu-cpuid."
_ARCH, _PCI = "kubernetes.io/arch", "feature.node.kubernetes.io/pci-"
_NVIDIA = ("nvidia.com/gpu.product", "nvidia.com/gpu.compute.", "nvidia.com/gpu.present", "nvidia.com/cuda.")
_MAX_LABELS = 1000
"""Those of one node that describe its hardware. A recent server has about 100."""
_ARCHS = {"amd64": "x86_64", "arm64": "aarch64"}
# Where `feature_named` does not know the label.
_SPELLINGS = {"clmul": "pclmulqdq", "fma3": "fma", "sse4": "sse4_1"}
_BASELINE = frozenset({"mmx", "sse", "sse2"})
# By default these are never published. Every CPU that has the feature before the colon has those after it.
_V2 = frozenset({"sse3", "ssse3", "sse4_1", "sse4_2", "popcnt", "cx16", "lahf_lm"})
_IMPLIED = {
    "avx": _V2,
    "aes": _V2 | {"pclmulqdq"},
    "avx2": {"bmi1", "bmi2", "f16c", "abm", "rdrand"},
    "adx": {"rdseed"},
}
_ONLY_WITH_AVX = frozenset({"f16c", "bmi1", "bmi2"})
_UNPUBLISHED = frozenset[str]().union(*_IMPLIED.values())


def is_node_list(data: object) -> bool:
    """Whether JSON looks like one Kubernetes node or a list of them."""
    return isinstance(data, dict) and (data.get("kind") == "Node" or isinstance(data.get("items"), list))


def read_nodes(data: dict[str, Any]) -> list[Node]:
    """The nodes that `kubectl get nodes -o json` printed."""
    return [_node(item) for item in ([data] if data.get("kind") == "Node" else data["items"])]


def _object_at(data: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _text(value: object) -> str:
    """A label's value as text. A conversion from YAML may have turned it into a number or a Boolean."""
    return load_text(str(value).lower() if isinstance(value, int | float) else value, "a node's label")


def _node(item: object) -> Node:
    metadata, status = _object_at(item, "metadata"), _object_at(item, "status")
    name, given = metadata.get("name"), _object_at(metadata, "labels")
    if not isinstance(name, str) or _object_at(item).get("kind", "Node") != "Node":
        raise WillrunError("not a list of nodes: save one with `kubectl get nodes -o json`")
    name = load_text(name, "a node's name")
    labels = {key: _text(value) for key, value in given.items() if key.startswith((CPUID, _ARCH, _PCI, *_NVIDIA))}
    if len(labels) > _MAX_LABELS:
        raise WillrunError(f"{name} is past the limit of {_MAX_LABELS:,} hardware labels")
    arch = labels.get(_ARCH) or _text(_object_at(status, "nodeInfo").get("architecture", ""))
    capacity = _object_at(status, "capacity")
    has_gpu = any(key.endswith("/gpu") and count not in ("0", 0) for key, count in capacity.items())
    conditions = map(_object_at, status["conditions"] if isinstance(status.get("conditions"), list) else [])
    silent = any(each.get("type") == "Ready" and each.get("status") == "Unknown" for each in conditions)
    hardware = _shared(tuple(sorted(labels.items())))
    return Node(
        name=name,
        machine=None if silent else _machine(hardware, arch, has_gpu),
        problem="it has stopped reporting to the cluster" if silent else None,
        own_system=False,
        labels=hardware,
        hostname=_text(given.get("kubernetes.io/hostname", name)),
    )


@lru_cache(maxsize=4096)
def _shared(labels: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """One shared copy of equal labels, since thousands of nodes have only a handful of label sets."""
    return labels


@lru_cache(maxsize=4096)
def _machine(pairs: tuple[tuple[str, str], ...], arch: str, has_gpu: bool) -> Machine:
    labels = {load_text(key, "a node's label"): value for key, value in pairs}
    cpu = _cpu(labels, _ARCHS.get(arch, arch or None))
    if gpu := _gpu(labels):
        return Machine(cpu=cpu, gpus=(gpu,), driver=_driver(labels))
    has_gpu |= labels.get("nvidia.com/gpu.present") == "true" or any(k.startswith(_PCI) and "10de" in k for k in labels)
    # Without NFD, nothing would have said that there is a GPU.
    if has_gpu or cpu.features is None:
        return Machine(cpu=cpu)
    return Machine(cpu=cpu, gpus=(), driver=Driver(state="absent"))


def _cpu(labels: dict[str, str], arch: str | None) -> Cpu:
    present = (key for key, value in labels.items() if key.startswith(CPUID) and value == "true")
    names = {key.removeprefix(CPUID).lower() for key in present}
    if not names or arch not in ("x86_64", None):
        return Cpu(arch=arch, features=frozenset(names) or None)
    features = {_SPELLINGS.get(name) or feature_named(name) or name for name in names}
    if "sse2" in features:  # The list of labels to leave out was changed, so these are all that it has.
        return Cpu(arch="x86_64", features=frozenset(features))
    features = features.union(*(implied for feature, implied in _IMPLIED.items() if feature in features))
    unsure = _UNPUBLISHED - features - (set() if "avx" in features else _ONLY_WITH_AVX)
    return Cpu(arch="x86_64", features=_BASELINE | features, unsure=unsure)


def _gpu(labels: dict[str, str]) -> Gpu | None:
    from willrun._knowledge.gpus.names import lookup_gpu

    product, gpu = labels.get("nvidia.com/gpu.product"), None
    if product:
        gpu = Gpu(name=product)
        with suppress(WillrunError):
            gpu = lookup_gpu(re.sub(r"-(?:MIG-.*|SHARED)$", "", product))
    major, minor = (labels.get(f"nvidia.com/gpu.compute.{part}", "") for part in ("major", "minor"))
    if re.fullmatch(r"\d{1,2}\.\d", f"{major}.{minor}"):
        return replace(gpu or Gpu(), capabilities=((int(major), int(minor)),))
    return gpu


def _driver(labels: dict[str, str]) -> Driver | None:
    def version(what: str, *parts: str) -> str | None:
        old = (labels.get(f"nvidia.com/cuda.{what}.{part}") for part in parts)
        return labels.get(f"nvidia.com/cuda.{what}-version.full") or ".".join(filter(None, old)) or None

    # The "runtime" is the newest CUDA that the driver supports.
    number, cuda = version("driver", "major", "minor", "rev"), version("runtime", "major", "minor")
    return Driver(version=number, cuda=cuda) if number or cuda else None
