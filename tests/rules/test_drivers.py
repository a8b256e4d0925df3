"""The vendors' rules for drivers, kernel modules and containers."""

import json

import pytest

import willrun
from tests.support import cli
from tests.support.cuda import holding
from tests.support.emulation import x86_linux
from tests.support.gpu_stacks import kernels, nvidia_library
from tests.support.images import Symlink, libraries_of, oci, save
from tests.support.tools import compile_native
from willrun._knowledge.gpus.compatibility import gfx_runs

CUDA_12_8 = "cuda>=12.8 brand=tesla,driver>=470,driver<471 brand=tesla,driver>=535,driver<536"
NOTE = b'NVIDIA Corporation\0\0{"format":1,"CUDA version":"13.2","driver":[535,570,580,590,595],"device":[1,2]}'


def errors(report):
    return [each for each in report["findings"] if each["severity"] == "error"]


def advice(report):
    return " ".join(f"{fix['summary']} {fix['command']}" for each in report["findings"] for fix in each["fixes"])


@pytest.mark.parametrize(
    ("gpu", "driver", "cuda", "expected"),
    [
        ("GTX 1080 Ti", "581.15", "none", []),
        ("GTX 1080 Ti", "582.28", "none", []),
        ("GTX 1080 Ti", "591.44", "none", ["driver-unavailable"]),
        ("GTX 780", "474.30", "none", []),
        ("GTX 780", "475.14", "none", []),
        ("T4", "450.51.05", "11.8", ["driver-too-old"]),
        ("T4", "450.80.02", "11.8", []),
        ("T4", "450", "11.8", []),
        ("RTX 4070 SUPER", "525.147", "none", ["driver-too-old"]),
        ("RTX 4070", "525.147", "none", []),
        ("RTX 4070 SUPER", "550.54", "none", []),
        ("GTX 1080 Ti", "nvidia-driver-570-open", "none", ["driver-unavailable"]),
        ("RTX 5090", "nvidia-driver-570-open", "none", []),
    ],
)
def test_a_card_and_its_driver(gpu, driver, cuda, expected):
    assert [each["cause"] for each in errors(willrun.machine(gpu=gpu, driver=driver, cuda=cuda))] == expected


def test_blackwell_needs_the_open_module(tmp_path):
    assert "open kernel module" in advice(willrun.machine(gpu="RTX 5090", driver="none"))
    profile = willrun.machine(gpu="RTX 5090", driver="570.86", cuda="none")
    profile["driver"] |= {"state": "failed", "module": "proprietary"}
    (tmp_path / "node.json").write_text(json.dumps(profile))
    assert "`-open`" in advice(willrun.machine(machine=tmp_path / "node.json"))


@pytest.mark.parametrize(
    ("gpu", "driver", "cuda", "package"),
    [
        ("A100", "535.183", "13.0", "cuda-compat-13-1"),
        ("A100", "470.82", "12.4", "cuda-compat-12-8"),
        ("A100", "545.23", "13.0", None),
        ("A100", "525.60.13", "13.0", None),
        ("RTX 3090", "535.183", "13.0", None),
    ],
)
def test_cuda_compat_is_advised_for_the_branches_that_it_lists(gpu, driver, cuda, package):
    text = advice(willrun.machine(gpu=gpu, driver=driver, cuda=cuda))
    assert package in text if package else "cuda-compat" not in text


@pytest.mark.parametrize(("cuda", "setting"), [("12.4", "NVCC_PREPEND_FLAGS"), ("12.6", "NVCC_CCBIN")])
def test_the_host_compiler_is_named_as_that_nvcc_reads_it(tmp_path, cuda, setting):
    (tmp_path / "node.json").write_text(json.dumps({"schema": 1, "toolkits": [{"version": cuda}], "gcc": "14.2"}))
    assert f"export {setting}=" in advice(willrun.machine(machine=tmp_path / "node.json"))


@pytest.mark.parametrize(
    ("built", "gpu", "runs"),
    [("gfx11-7-generic", "gfx1171", True), ("gfx12-5-generic", "gfx1250", True), ("gfx12-generic", "gfx1250", False)],
)
def test_generic_amd_targets(built, gpu, runs):
    assert gfx_runs(built, gpu) == runs


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: No HIP GPUs are available",
        "Unable to open /dev/kfd read-write: Permission denied",
        "Radeon RX 7900 XTX here, and torch.cuda.is_available() returns False",
    ],
)
def test_an_amd_error_gets_amds_advice(text):
    said = advice(willrun.to_json(willrun.explain(text)))
    assert "render" in said
    assert "nvidia" not in said.lower()


def test_an_intel_gpu_survives_a_profile(tmp_path):
    profile = willrun.machine(gpu=["Intel(R) Arc(TM) B580 Graphics", "T4"])
    assert ([gpu["vendor"] for gpu in profile["gpus"]], profile["intel_gpus"][0]["name"]) == (
        ["nvidia"],
        "Intel Arc B580",
    )
    (tmp_path / "node.json").write_text(json.dumps(profile))
    assert willrun.machine(machine=tmp_path / "node.json")["intel_gpus"] == profile["intel_gpus"]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """The layers of an image: a system, a program for CUDA 13, one that decodes video, and a compatibility library."""
    folder = tmp_path_factory.mktemp("parts")
    main, keep = "int main(void) { return 0; }", "-Wl,--no-as-needed"
    plain = compile_native(main, folder / "plain", shared=False)
    runtime = nvidia_library(folder, "libcudart.so.13")
    code = kernels(folder / "libk.so", runtime, "-Wl,-soname,libk.so", "-Wl,-rpath,$ORIGIN")
    app = compile_native(main, folder / "app", keep, code, "-Wl,-rpath,$ORIGIN", shared=False)
    video = compile_native(main, folder / "video", keep, nvidia_library(folder, "libnvcuvid.so.1"), shared=False)
    compat = holding(folder / "compat.so", {".note.cuda.fwd_compatibility": NOTE})
    return {
        "system": {**libraries_of(plain), "bin/sh": plain},
        "cuda": {"srv/app": app, "srv/libk.so": code, "srv/libcudart.so.13": runtime},
        "video": {"srv/app": video},
        "compat": {
            "usr/local/cuda-13.2/compat/libcuda.so.595.45.04": compat,
            "usr/local/cuda": Symlink("cuda-13.2"),
        },
    }


@pytest.fixture
def check(tmp_path, parts):
    def check(names, gpu, driver, *flags, **variables):
        settings = {"Cmd": ["/srv/app" if names else "/bin/sh"], "Env": [f"{k}={v}" for k, v in variables.items()]}
        image = save(tmp_path / "image.tar", oci([parts[name] for name in ("system", *names)], **settings))
        return cli.willrun(
            "check", image, "--gpu", gpu, *(("--driver", driver) if driver else ()), "--json", *flags
        ).json

    return check


@x86_linux
@pytest.mark.parametrize(
    ("gpu", "driver", "variables", "starts"),
    [
        ("RTX 3090", "535.183", {"NVIDIA_REQUIRE_CUDA": CUDA_12_8}, False),
        ("T4", "535.183", {"NVIDIA_REQUIRE_CUDA": CUDA_12_8}, True),
        ("T4", "545.23", {"NVIDIA_REQUIRE_CUDA": CUDA_12_8}, False),
        ("RTX 3090", "570.26", {"NVIDIA_REQUIRE_CUDA": CUDA_12_8}, True),
        ("RTX 3090", "535.183", {"NVIDIA_REQUIRE_CUDA": CUDA_12_8, "NVIDIA_DISABLE_REQUIRE": "true"}, True),
        ("RTX 3090", "535.183", {"CUDA_VERSION": "12.8.1"}, False),
        ("RTX 3090", None, {"NVIDIA_REQUIRE_CUDA": CUDA_12_8}, True),
        ("none", None, {"NVIDIA_REQUIRE_CUDA": CUDA_12_8}, True),
    ],
)
def test_the_runtime_enforces_the_images_requirement(check, gpu, driver, variables, starts):
    found = errors(check([], gpu, driver, **variables))
    assert [each["cause"] for each in found] == ([] if starts else ["driver-too-old"])


@x86_linux
@pytest.mark.parametrize(
    ("layers", "gpu", "driver", "variables", "expected"),
    [
        (["cuda"], "T4", "535.183", {}, ["driver-too-old"]),
        (["cuda", "compat"], "T4", "535.183", {}, []),
        (["cuda", "compat"], "T4", "550.54", {}, ["driver-too-old"]),
        (["cuda", "compat"], "RTX 3090", "535.183", {}, ["driver-library-mismatch"]),
        (["cuda", "compat"], "RTX 3090", "610.43", {}, []),
        (
            ["cuda", "compat"],
            "T4",
            "610.43",
            {"LD_LIBRARY_PATH": "/usr/local/cuda/compat"},
            ["driver-library-mismatch"],
        ),
        (["video"], "T4", "535.183", {}, ["cuda-library-mismatch"]),
        (["video"], "T4", "535.183", {"NVIDIA_DRIVER_CAPABILITIES": "compute,video"}, []),
        (["video"], "T4", "535.183", {"NVIDIA_DRIVER_CAPABILITIES": "all"}, []),
    ],
)
def test_the_driver_that_a_container_gets(check, layers, gpu, driver, variables, expected):
    report = check(layers, gpu, driver, **variables)
    assert [each["cause"] for each in errors(report)] == expected
    if layers == ["video"] and expected:
        assert "ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video" in advice(report)
