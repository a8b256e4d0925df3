"""One target on many machines."""

import json
import re

import pytest

from tests.support.cli import willrun
from tests.support.cuda import build_cuda_library
from tests.support.environments import build_wheel, write_files
from tests.support.tools import compile_native
from willrun._report.placement import host_list

LOOP = "void twice(float *v, int n) { for (int i = 0; i < n; i++) v[i] *= 2; }"
CPUID = "feature.node.kubernetes.io/cpu-cpuid."


@pytest.fixture
def needs_avx(tmp_path):
    return compile_native(LOOP, tmp_path / "libtwice.so", "-O3", "-mavx")


def profile(*flags):
    return willrun("machine", *flags, "--json").stdout


def verdicts(result):
    return {machine["name"]: machine["verdict"] for machine in result.json["machines"]}


def node(name, *features, ready="True", capacity=None, **labels):
    labels = {key.replace("_", "."): value for key, value in labels.items()}
    labels = {f"nvidia.com/{key}": value for key, value in labels.items()} | {CPUID + each: "true" for each in features}
    labels |= {"kubernetes.io/arch": "amd64", "kubernetes.io/hostname": f"{name}-host"}
    status = {"conditions": [{"type": "Ready", "status": ready}], "capacity": capacity or {}}
    return {"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


def node_list(tmp_path, *nodes):
    return write_files(tmp_path, {"nodes.json": json.dumps({"kind": "List", "items": nodes})}) / "nodes.json"


def test_a_folder_of_profiles(tmp_path, needs_avx):
    old, new = profile("--cpu", "westmere"), profile("--cpu", "haswell")
    folder = write_files(tmp_path / "nodes", {"a1.json": old, "a2.json": old, "b1.json": new, "dead.json": ""})
    result = willrun("check", needs_avx, "--machine", folder, "--json")
    assert (result.status, verdicts(result)) == (1, {"a1": "fails", "a2": "fails", "dead": "unknown", "b1": "runs"})
    assert [group["names"] for group in result.json["groups"]] == [["a1", "a2"], ["dead"], ["b1"]]
    text = willrun("check", needs_avx, "--machine", folder).stdout
    assert re.search(r"a1 and a2 +Westmere.* fails +cpu-isa-missing", text)
    assert text.splitlines()[-1] == "--exclude=a1,a2,dead"
    some = willrun("check", needs_avx, "--machine", folder / "b1.json", "--machine", folder / "a1.json", "--json")
    assert verdicts(some) == {"a1": "fails", "b1": "runs"}
    assert willrun("check", needs_avx, "--machine", folder, "--cpu", "haswell").status == 3


def test_each_group_gets_the_answer_that_it_would_get_alone(tmp_path):
    files = {
        "demo/__init__.py": "import ctypes, os\nfor name in ('libk.so', 'libv.so'):\n"
        "    ctypes.CDLL(os.path.join(os.path.dirname(__file__), name))",
        "demo/libk.so": build_cuda_library(tmp_path / "libk.so", "-gencode=arch=compute_80,code=sm_80"),
        "demo/libv.so": compile_native(LOOP, tmp_path / "libv.so", "-O3", "-march=haswell"),
    }
    wheel = build_wheel(tmp_path, "demo", files=files, tag="py3-none-linux_x86_64")
    kinds = [
        ("--cpu", "westmere"),
        ("--gpu", "T4"),
        ("--gpu", "A100", "--driver", "535"),
        ("--gpu", "A100"),
        ("--glibc", "2.5"),
    ]
    folder = write_files(tmp_path / "nodes", {f"n{n}.json": profile(*flags) for n, flags in enumerate(kinds)})
    groups = willrun("check", wheel, "--machine", folder, "--json").json["groups"]
    assert len({json.dumps(group["findings"]) for group in groups}) == len(kinds)
    for group in groups:
        alone = willrun("check", wheel, "--machine", folder / f"{group['names'][0]}.json", "--json").json
        assert [(f["cause"], f["summary"]) for f in group["findings"]] == [
            (f["cause"], f["summary"]) for f in alone["findings"]
        ]


def test_kubernetes_nodes_by_their_cpu_labels(tmp_path, needs_avx):
    nodes = node_list(
        tmp_path,
        node("new", "ADX", "AESNI", "AVX", "AVX2"),
        node("old", "AESNI"),
        node("unlabelled"),
        node("silent", "ADX", "AESNI", "AVX", "AVX2", ready="Unknown"),
    )
    result = willrun("check", needs_avx, "--machine", nodes, "--json")
    assert verdicts(result) == {"new": "runs", "old": "fails", "unlabelled": "unknown", "silent": "unknown"}
    assert result.json["placement"].splitlines()[-2:] == [
        f'            - {{key: "{CPUID}AVX", operator: In, values: ["true"]}}',
        '            - {key: "kubernetes.io/hostname", operator: NotIn, values: ["silent-host"]}',
    ]


def test_features_that_are_not_published_are_inferred_or_unknown(tmp_path):
    library = compile_native(
        "int bits(long x) { return __builtin_popcountl(x); }", tmp_path / "libb.so", "-O2", "-mpopcnt"
    )
    nodes = node_list(tmp_path, node("implied", "AVX"), node("unsure", "FXSR"), node("complete", "SSE2", "SSE3"))
    result = willrun("check", library, "--machine", nodes, "--json")
    assert verdicts(result) == {"implied": "runs", "unsure": "unknown", "complete": "fails"}


def test_a_node_meets_the_level_that_its_labels_show(tmp_path):
    library = compile_native("int one(void) { return 1; }", tmp_path / "libv3.so", "-Wl,-z,x86-64-v3")
    nodes = node_list(tmp_path, node("haswell", "AESNI", "AVX", "AVX2", "FMA3", "LAHF", "MOVBE"), node("sandy", "AVX"))
    assert verdicts(willrun("check", library, "--machine", nodes, "--json")) == {"haswell": "runs", "sandy": "fails"}
    assert re.search(r"haswell +x86-64-v3", willrun("check", library, "--machine", nodes).stdout)


def test_kubernetes_nodes_by_their_gpu_labels(tmp_path):
    library = build_cuda_library(tmp_path / "libk.so", "-gencode=arch=compute_80,code=sm_80")
    current = {"cuda_driver-version_full": "580.95.05"}
    nodes = node_list(
        tmp_path,
        node("a100", "AVX", gpu_product="NVIDIA-A100-SXM4-80GB-MIG-1g.10gb", **current),
        node("stale", "AVX", gpu_product="NVIDIA-A10", cuda_driver_major="535", cuda_driver_minor="183"),
        node("t4", "AVX", gpu_product="Unheard-Of", gpu_compute_major="7", gpu_compute_minor="5", **current),
        node("no-driver-label", "AVX", gpu_product="NVIDIA-A10"),
        node("undescribed", "AVX", capacity={"nvidia.com/gpu": "4"}),
        node("cpu", "AVX"),
    )
    assert verdicts(willrun("check", library, "--machine", nodes, "--json")) == {
        "a100": "runs",
        "stale": "fails",
        "t4": "fails",
        "no-driver-label": "unknown",
        "undescribed": "unknown",
        "cpu": "runs",
    }


@pytest.mark.parametrize("content", ['{"items": []}', '{"items": [1]}', '{"machines": [3], "profiles": []}', "["])
def test_a_bad_list_is_one_line(tmp_path, needs_avx, content):
    result = willrun("check", needs_avx, "--machine", write_files(tmp_path, {"list.json": content}) / "list.json")
    assert (result.status, result.stderr.count("\n")) == (2, 1)


def test_long_host_lists_use_ranges():
    names = [f"gpu{n:02}" for n in (*range(1, 30), 32)] + ["login", "c9", "c10", "c11"]
    assert host_list(names) == "login,c9,c[10-11],gpu[01-29,32]"


SRUN = """#!/bin/sh
echo "a site's banner"
case "$*" in *=slow*) exec sleep 300;; *=broken*) echo "No module named willrun" >&2; exit 1;; esac
case "$*" in *=old*) cpu=westmere;; *) cpu=haswell;; esac
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@" --cpu $cpu
"""


def test_slurm_nodes_that_do_not_answer_are_unknown(tmp_path, needs_avx):
    """With stand-ins for a cluster of unlike nodes. scripts/slurm_check.sh uses a real Slurm."""
    rows = ["old1|a|idle|", "old1|b|idle|", "new1|a|mixed|gpu:2", "off|a|down*|", "slow|a|allocated|", "broken|a|idle|"]
    tools = write_files(tmp_path / "bin", {"srun": SRUN, "sinfo": "#!/bin/sh\ncat <<E\n" + "\n".join(rows) + "\nE\n"})
    for tool in tools.iterdir():
        tool.chmod(0o755)
    saved, path = tmp_path / "cluster.json", {"PATH": f"{tools}:/usr/bin:/bin"}
    assert willrun("machine", "--slurm", "--timeout", "20", "--json", "--output", saved, env=path).status == 3
    result = willrun("check", needs_avx, "--machine", saved, "--json")
    assert verdicts(result) == {
        "old1": "fails",
        "new1": "runs",
        "off": "unknown",
        "slow": "unknown",
        "broken": "unknown",
    }
    assert "No module named willrun" in willrun("check", needs_avx, "--machine", saved).stdout
    assert willrun("machine", "--slurm", env={"PATH": tmp_path}).status == 2
