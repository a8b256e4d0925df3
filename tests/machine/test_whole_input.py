"""A description of a machine is understood whole, or refused with the reason."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.knowledge.test_gpu_names import NAMES, target
from tests.support.cli import willrun
from tests.support.environments import build_wheel, write_files
from tests.support.tools import compile_native
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._knowledge.cuda.toolkits import parse_cuda, parse_driver
from willrun._knowledge.gpus.names import lookup_gpu
from willrun._knowledge.gpus.typed import gpus_named
from willrun._knowledge.tables import read_table
from willrun._machine.os.flags import named_system
from willrun._machine.profile import from_profile
from willrun._model.errors import WillrunError
from willrun._model.machine import System
from willrun._model.options import Options

JUNK = ["banana", "none", "not", "without", "9999", "avx9"]
# For each flag: how it is read, values that mean different things, and words that say nothing.
FLAGS = {
    "gpu": (
        gpus_named,
        ["T4", "A100", "3090", "1080ti", "sm_75", "12.0", "gfx1030", "MI250", "K80", "10de:1db1"],
        ["NVIDIA", "GeForce", "24GB", "GPU", "MSI"],
    ),
    "cpu": (
        lambda text: replace(lookup_cpu(text), name=None),
        [
            "westmere",
            "zen3",
            "i7-4770",
            "i5-2500",
            "N5105",
            "kvm64",
            "cortex-a72",
            "graviton3",
            "A8-6600K",
            "x86-64-v4",
        ],
        ["Intel", "AMD", "CPU", "@", "3.40GHz", "with Radeon Graphics", "rev 1.4", "version 2.5+"],
    ),
    "driver": (parse_driver, ["535", "470.57", "550.54.14", "r580"], ["nvidia", "driver", "server"]),
    "cuda": (parse_cuda, ["12.4", "11.8", "cu130", "9.2"], ["CUDA", "toolkit"]),
    "os": (lambda text: named_system(System(), Options(os=text)), ["macos-11", "windows-10", "sonoma", "linux"], []),
    "glibc": (lambda text: named_system(System(), Options(glibc=text)), ["2.17", "2.28", "2.35"], ["glibc"]),
}


def read(flag, words, separator):
    try:
        return FLAGS[flag][0](separator.join(words))
    except WillrunError:
        return None


@pytest.mark.parametrize("flag", FLAGS)
@settings(derandomize=True, max_examples=400, deadline=None)
@given(data=st.data(), separator=st.sampled_from([" ", ", ", ",", "/", "-", " and ", " + "]))
def test_every_word_affects_the_result_or_is_refused(flag, data, separator):
    _, values, filler = FLAGS[flag]
    others = data.draw(st.lists(st.sampled_from(values + filler + JUNK), max_size=3))
    words = data.draw(st.permutations(list(dict.fromkeys([data.draw(st.sampled_from(values)), *others]))))
    result = read(flag, words, separator)
    for word in set(words) - set(filler):
        if result is not None and not repeats(flag, word, result, words):
            assert read(flag, [other for other in words if other != word], separator) != result, word


def repeats(flag, word, result, words):
    """Whether a word only says again what the others say, as `sm_75` does beside `T4`."""
    return flag == "gpu" and {"T4", "sm_75"} <= set(words) and word == "sm_75" and len(result) == 1


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("12.0", "12.0"),
        ("RTX 3090, GTX 1080", "8.6 6.1"),
        ("T4,A100", "7.5 8.0"),
        ("A100/V100", "8.0 7.0"),
        ("T4 A100", "7.5 8.0"),
        ("7.5;8.6+PTX", "7.5 8.6"),
        ("RX 580 and GTX 1080", "gfx803 6.1"),
        ("8xH100", "9.0"),
        ("|   0  Tesla V100-PCIE-16GB   Off  | 00000000:3B:00.0 Off |   0 |", "7.0"),
        ("EVGA GeForce GTX 1070 FTW2 GAMING iCX", "6.1"),
        ("RTX 3090 (sm_86)", "8.6"),
        ("Tesla T4, 15360 MiB", "7.5"),
        ("MSI GeForce RTX 3060 Ventus 2X 12G OC", "8.6"),
        ("GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-5c89852c-d268)", "8.0"),
        ("00:1e.0 3D controller [0302]: NVIDIA Corporation TU104GL [Tesla T4] [10de:1eb8] (rev a1)", "7.5"),
        ("Advanced Micro Devices, Inc. [AMD/ATI] Ellesmere [Radeon RX 470/480/570/570X/580] (rev e7)", "gfx803"),
    ],
)
def test_each_gpu_of_a_value_is_kept(text, targets):
    assert " ".join(map(target, gpus_named(text))) == targets


def test_every_known_name_is_one_gpu():
    spellings = [name for names in NAMES.values() for name in names.split("|")]
    for name in (*spellings, *(row[-1] for row in read_table("gpu_names.tsv"))):
        assert gpus_named(name) == (lookup_gpu(name),), name


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--gpu", "Tesla T4, 535.104.05"], "'535.104.05' in the GPU"),
        (["--gpu", "11.8"], "use --cuda 11.8"),
        (["--gpu", "1.20"], "not understood"),
        (["--cpu", "westmere", "--cpu", "haswell"], "--cpu takes one value"),
        (["--driver", "470", "--driver", "535"], "--driver takes one value"),
        (["--cpu", "i7-4770 @ 3.40GHz, i5-2500"], "unknown CPU"),
        (["--cpu", "haswell,avx2=maybe"], "on or off"),
        (["--os", "darwin-14"], "macOS 14 or 10.10"),
        (["--os", "macos-21"], "there is no macOS 21"),
        (["--os", "macos-14", "--glibc", "2.17"], "has no glibc"),
        (["--glibc", "2.17-2.28"], "not a glibc version"),
    ],
)
def test_what_would_be_dropped_is_refused(flags, reason):
    result = willrun("machine", *flags)
    assert (result.status, reason in result.stderr) == (2, True), result


@pytest.mark.parametrize(
    ("text", "version"),
    [("darwin-21", "12"), ("Darwin 19.6", "10.15"), ("darwin-23.4.0", "14.4"), ("darwin25", "26")],
)
def test_a_kernel_version_gives_its_macos(text, version):
    assert named_system(System(), Options(os=text)) == System(os="macos", version=version)


def test_a_named_toolkit_replaces_the_one_on_this_host(tmp_path):
    def runtime(major):
        (folder := tmp_path / f"cuda-{major}.0/lib64").mkdir(parents=True)
        name = f"libcudart.so.{major}"
        return compile_native("int start(void) { return 0; }", folder / name, f"-Wl,-soname,{name}")

    twelve, thirteen = runtime(12), runtime(13)
    user = compile_native("int start(void); int f(void) { return start(); }", tmp_path / "libuser.so", twelve)

    def check(library, *flags):
        result = willrun("check", user, *flags, env={"LD_LIBRARY_PATH": library.parent})
        return result.status, "CUDA 13 is installed" in " ".join(result.stdout.split())

    assert [check(thirteen), check(thirteen, "--cuda", "none")] == [(1, True), (1, False)]
    assert [check(twelve), check(twelve, "--cuda", "none")] == [(0, False), (1, False)]
    assert [check(twelve, "--cuda", "13.0")[0], check(thirteen, "--cuda", "12.4")[0]] == [1, 0]


def test_a_profile_may_use_other_tools_spellings():
    cpu = {"arch": "amd64", "features": ["SSE4.1", "pni"]}
    machine = from_profile({"schema": 1, "cpu": cpu, "system": {"os": "Darwin"}, "added_later": 1})
    assert (machine.cpu.arch, machine.cpu.features, machine.system.os) == ("x86_64", {"sse4_1", "sse3"}, "macos")


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ({"cpu": {"arch": "intel"}}, "no architecture"),
        ({"cpu": {"feature": ["avx"]}}, "did you mean 'features'"),
        ({"cpu": {"flags": ["avx"]}}, "did you mean 'features'"),
        ({"cpu": {"features": ["see4_2"]}}, "did you mean 'sse4_2'"),
        ({"system": {"libc_version": "2,36"}}, "must be a version"),
        ({"cpu": {}, "gpu": []}, "did you mean 'gpus'"),
    ],
)
def test_a_profile_that_would_be_misread_is_refused(part, reason):
    with pytest.raises(WillrunError, match=reason):
        from_profile({"schema": 1, **part})


def test_every_profile_in_a_folder_is_judged(tmp_path):
    profile = willrun("machine", "--json").stdout
    files = dict.fromkeys(["a.json", "NAS.JSON", "laptop.json.txt", "node7", "a.json~"], profile)
    write_files(tmp_path / "lab", {**files, "README.md": "Our machines"})
    wheel = build_wheel(tmp_path, "plain", "1.0", {"plain.py": ""})
    machines = willrun("check", wheel, "--machine", tmp_path / "lab", "--json").json["machines"]
    assert sorted(machine["name"] for machine in machines) == ["NAS", "a", "laptop.json", "node7"]


@pytest.mark.parametrize(
    "table", ["tools.willrun", "tool.WillRun", "tool.will-run", "tool.uv.willrun", "willrun", '"tool.willrun"']
)
def test_a_misspelled_table_is_refused(tmp_path, table):
    write_files(tmp_path, {"pyproject.toml": f'[{table}]\ncpu = "westmere"'})
    result = willrun("check", build_wheel(tmp_path, "plain", "1.0", {"plain.py": ""}), cwd=tmp_path)
    assert (result.status, "did you mean [tool.willrun]?" in result.stderr) == (2, True)


def test_needs_keeps_two_releases_apart(tmp_path):
    library = compile_native("int f(void) { return 1; }", tmp_path / "lib.so")
    wheels = [build_wheel(tmp_path, "calc", version, {f"calc/v{version[0]}.so": library}) for version in ("1.0", "2.0")]
    assert re.findall(r"v(\d)\.so \(calc (\d)", willrun("needs", *wheels).stdout) == [("1", "1"), ("2", "2")]


def test_json_has_no_lone_surrogates(tmp_path):
    library = compile_native("int f(void) { return 1; }", tmp_path / "lib.so").rename(tmp_path / "caf\udce9.so")
    document = willrun("needs", library, "--json").json
    assert document["binaries"][0]["file"].endswith("caf\\xe9.so")
    assert json.dumps(document, ensure_ascii=False).encode()
