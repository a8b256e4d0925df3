"""GPU verdicts on libraries from a real nvcc, and the rules for cards that it no longer builds for."""

import json
import re
import struct
import subprocess

import pytest

from tests.support.cli import willrun
from tests.support.cuda import build_cuda_library, holding, nvcc
from tests.support.environments import install, make_venv, write_files
from tests.support.gpu_stacks import fat_binary
from tests.support.tools import compile_native
from willrun._knowledge.cuda.toolkits import releases
from willrun._knowledge.gpus.compatibility import gfx_runs, promised, runs
from willrun._knowledge.gpus.limits import known_limits
from willrun._knowledge.gpus.names import lookup_gpu
from willrun._model.gpu import CodeGroup, Driver, Gpu, GpuTarget, Toolkit
from willrun._model.machine import Machine
from willrun._model.versions import dotted, numbers
from willrun._rules.machine import judge_machine

AMPERE = ("-gencode=arch=compute_80,code=sm_80",)
AMPERE_PTX = ("-gencode=arch=compute_80,code=compute_80",)
GAP = ("-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_90,code=sm_90")
LOAD = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r}))\n"


def causes(result, severity="error"):
    return [finding["cause"] for finding in result.json["findings"] if finding["severity"] == severity]


def check(*args, env=None):
    return willrun("check", *args, "--json", env=env)


def with_library(venv, name, library, version="1.0", **more):
    files = {f"{name}/__init__.py": LOAD.format(library.name), f"{name}/{library.name}": library}
    install(venv, name, version, files, **more)


@pytest.mark.parametrize(
    ("flags", "gpu", "expected"),
    [
        (AMPERE, "A100", []),
        (AMPERE, "RTX 4090", []),
        (AMPERE, "T4", ["gpu-arch-too-old"]),
        (AMPERE, "H100", ["gpu-arch-too-new"]),
        (AMPERE, "Jetson Orin Nano", ["gpu-arch-not-built"]),
        (GAP, "RTX 3090", ["gpu-arch-not-built"]),
        (AMPERE_PTX, "RTX 5090", []),
        (AMPERE_PTX, "sm_150", []),
        (AMPERE_PTX, "1080ti", ["gpu-arch-too-old"]),
    ],
)
def test_code_against_cards(tmp_path, flags, gpu, expected):
    result = check(build_cuda_library(tmp_path / "libk.so", *flags), "--gpu", gpu)
    assert (result.status, causes(result)) == (len(expected), expected)


def test_the_matrix_agrees_with_ptxas(tmp_path):
    ptxas = nvcc().removesuffix("nvcc") + "ptxas"
    for built in ("80", "90", "90a", "100f", "100a", "120"):
        source = write_files(
            tmp_path, {"k.ptx": f".version 9.0\n.target sm_{built}\n.address_size 64\n.entry k() {{ ret; }}"}
        )
        target = GpuTarget("ptx", int(built.rstrip("af")), built.lstrip("0123456789"))
        for gpu in (75, 86, 90, 100, 103, 120, 121):
            command = [ptxas, f"-arch=sm_{gpu}{'a' * (gpu >= 90)}", source / "k.ptx", "-o", tmp_path / "k.cubin"]
            assert runs(target, divmod(gpu, 10)) == (subprocess.run(command, capture_output=True).returncode == 0), (
                built,
                gpu,
            )


def test_ptx_alone_is_a_note_about_the_first_start(tmp_path):
    result = check(build_cuda_library(tmp_path / "libk.so", *AMPERE_PTX), "--gpu", "H100", "--driver", "580.95")
    assert result.status == 0
    assert "first start" in result.json["findings"][0]["summary"]


def test_minor_version_compatibility_covers_machine_code_but_not_ptx(tmp_path):
    def library(name, kind):
        data = bytearray(fat_binary((kind, 80)))
        data[16 + 24 : 16 + 28] = struct.pack("<HH", 7, 8)  # PTX 8.7 is CUDA 12.8's.
        runtime = compile_native("", tmp_path / "libcudart.so.12", "-Wl,-soname,libcudart.so.12")
        return holding(
            tmp_path / name, {".nv_fatbin": bytes(data)}, "-Wl,--no-as-needed", runtime, "-Wl,-rpath,$ORIGIN"
        )

    cubin, ptx = library("libcubin.so", 2), library("libptx.so", 1)
    assert causes(check(cubin, "--gpu", "A100", "--driver", "535.183")) == []
    assert causes(check(ptx, "--gpu", "A100", "--driver", "535.183")) == ["gpu-ptx-too-new"]
    assert causes(check(ptx, "--gpu", "A100", "--driver", "570.26")) == []
    assert causes(check(ptx, "--gpu", "A100", "--driver", "470.82")) == ["driver-too-old"]


def test_the_driver_must_start_the_runtime(tmp_path):
    library = build_cuda_library(tmp_path / "libk.so", *AMPERE)
    result = check(library, "--gpu", "rtx3090", "--driver", "535.183")
    assert causes(result) == ["driver-too-old"]
    assert "580" in result.json["findings"][0]["summary"]
    assert causes(check(library, "--gpu", "rtx3090", "--driver", "580.95")) == []
    assert causes(check(library, "--gpu", "rtx3090", "--driver", "900.1")) == []
    assert causes(check(library, "--gpu", "rtx3090", "--driver", "none")) == ["driver-unavailable"]


@pytest.mark.parametrize(
    ("driver", "status", "expected"),
    [
        ({"state": "working", "version": "580.95", "kernel_version": "535.183", "cuda": "13.0", "compat": True}, 0, []),
        ({"state": "mismatch", "version": "580.95", "kernel_version": "535.183"}, 1, ["driver-library-mismatch"]),
        ({"state": "no-library", "kernel_version": "580.95"}, 1, ["driver-unavailable"]),
        ({"state": "hung", "version": "580.95"}, 3, []),
    ],
)
def test_the_state_of_the_driver(tmp_path, driver, status, expected):
    profile = {**willrun("machine", "--gpu", "A100", "--json").json, "driver": driver}
    write_files(tmp_path, {"node.json": json.dumps(profile)})
    result = check(build_cuda_library(tmp_path / "libk.so", *AMPERE), "--machine", tmp_path / "node.json")
    assert (result.status, causes(result)) == (status, expected)
    cpu_only = compile_native("", tmp_path / "libplain.so")
    assert check(cpu_only, "--machine", tmp_path / "node.json").status == 0


def test_cuda_code_without_a_gpu_is_a_note(tmp_path):
    result = check(build_cuda_library(tmp_path / "libk.so", *AMPERE), "--gpu", "none")
    assert (result.status, causes(result, "note")) == (0, ["driver-unavailable"])


def test_unknown_and_ambiguous_cards_are_not_called_broken(tmp_path):
    assert check(build_cuda_library(tmp_path / "libk.so", *AMPERE), "--gpu", "RTX 6090").status == 3
    result = check(holding(tmp_path / "libold.so", {".nv_fatbin": fat_binary((2, 35))}), "--gpu", "GT 730")
    assert result.status == 3
    assert "ambiguous" in result.json["skipped"][0]["reason"]
    assert "ambiguous" in willrun("machine", "--gpu", "GT 730", "--cuda", "none").stdout


def test_of_unlike_gpus_the_usable_one_is_offered(tmp_path):
    result = check(build_cuda_library(tmp_path / "libk.so", *AMPERE), "--gpu", "GTX 1080", "--gpu", "RTX 3090")
    assert causes(result) == ["gpu-arch-too-old"]
    assert result.json["findings"][0]["fixes"][0]["command"].endswith("CUDA_VISIBLE_DEVICES=1")


def test_an_extension_for_another_gpu_is_blamed_alone_and_add_ons_fold(tmp_path):
    venv = make_venv(tmp_path / "env")
    core = build_cuda_library(tmp_path / "libtorch_cuda.so", *GAP)
    with_library(venv, "torch", core)
    with_library(venv, "addon", build_cuda_library(tmp_path / "libaddon.so", *AMPERE), requires=["torch"])
    result = check(venv, "--gpu", "H100")
    assert [(f["package"], f["cause"]) for f in result.json["findings"]] == [("addon", "gpu-arch-too-new")]
    (finding,) = check(venv, "--gpu", "GTX 1080 Ti").json["findings"]
    assert (finding["package"], finding["evidence"][-1]) == ("torch", "The same holds for addon 1.0.")
    assert "export TORCH_CUDA_ARCH_LIST=6.1" in [fix["command"] for fix in finding["fixes"]]


def test_a_cpu_only_framework_beside_a_gpu_warns(tmp_path):
    venv = make_venv(tmp_path / "env")
    with_library(venv, "torch", compile_native("", tmp_path / "libtorch_cpu.so"))
    result = check(venv, "--gpu", "K80")
    assert (result.status, causes(result, "warning")) == (0, ["gpu-build-missing"])
    assert "CUDA 11.8 or older" in advice(result.json["findings"])
    assert check(venv, "--gpu", "none").json["findings"] == []


def test_of_builds_for_several_cuda_releases_one_that_fits_is_enough(tmp_path):
    venv = make_venv(tmp_path / "env")
    files = {
        "plug/__init__.py": "import ctypes, os, sys\n"
        "ctypes.CDLL(os.path.join(os.path.dirname(__file__), f'libplug_cuda{sys.argv[1]}.so'))",
        "plug/libplug_cuda118.so": build_cuda_library(tmp_path / "a.so", *AMPERE),
        "plug/libplug_cuda130.so": build_cuda_library(tmp_path / "b.so", *GAP),
    }
    install(venv, "plug", files=files)
    assert [causes(check(venv, "--gpu", gpu)) for gpu in ("A100", "H100", "P100")] == [[], [], ["gpu-arch-too-old"]]


def test_theano_is_judged_by_the_toolkit_and_by_its_cache(tmp_path):
    venv = make_venv(tmp_path / "env")
    install(venv, "Theano", "0.7.0", {"theano/__init__.py": ""})
    machine = ("--gpu", "GeForce 9800 GT", "--cuda", "6.5")
    flagged = {"THEANO_FLAGS": f"base_compiledir={tmp_path}/cache,nvcc.flags=-arch=sm_11"}
    first = check(venv, *machine).json["findings"][0]
    assert (first["cause"], first["severity"]) == ("gpu-arch-too-old", "error")
    assert "nvcc.flags=-arch=sm_11" in first["fixes"][0]["command"]
    assert "gpu-arch-too-old" not in causes(check(venv, *machine, env=flagged))
    (tmp_path / "cache" / "cuda_ndarray").mkdir(parents=True)
    stale = holding(tmp_path / "cache/cuda_ndarray/cuda_ndarray.so", {".nv_fatbin": fat_binary((2, 20), (1, 20))})
    first = check(venv, *machine, env=flagged).json["findings"][0]
    assert (first["cause"], first["file"]) == ("gpu-arch-too-old", str(stale))
    assert first["summary"].startswith("cuda_ndarray.so, which Theano 0.7.0 compiled here, cannot")
    assert "theano-cache purge" in first["fixes"][0]["command"]
    assert "toolkit-arch-unsupported" in causes(check(venv, "--gpu", "9800 GT", "--cuda", "7.5"))


def test_machine_states_the_caffe_reports_conflict():
    result = willrun("machine", "--gpu", "Quadro K1000M", "--driver", "340.96", "--cuda", "7.5")
    assert result.status == 1
    assert all(word in result.stdout for word in ("[driver-too-old]", "352.31", "470", "10.2"))


def test_machine_warns_of_nvccs_default_target():
    result = willrun("machine", "--gpu", "9800 GT", "--cuda", "6.5", "--json")
    assert (result.status, causes(result, "warning")[0]) == (0, "gpu-arch-too-old")
    assert "sm_11" in result.json["findings"][0]["fixes"][0]["summary"]


def test_no_advice_names_a_driver_or_toolkit_that_dropped_the_card():
    advised = 0
    for capability, limits in known_limits().items():
        for release in releases():
            for driver in ("304.1", "340.96", "390.1", "470.1", "535.1", "580.1", "610.1"):
                machine = Machine(
                    gpus=(Gpu(capabilities=(capability,)),),
                    driver=Driver(version=driver),
                    toolkits=(Toolkit(version=dotted(release.version)),),
                )
                for fix in (fix for finding in judge_machine(machine) for fix in finding.fixes):
                    if "NVIDIA driver" in fix.summary and limits.last_driver and not limits.tegra:
                        advised += 1
                        assert max(map(int, re.findall(r"\b\d{3}\b", fix.summary))) == limits.last_driver, fix
                    for version in re.findall(r"(?:CUDA|to) (\d\d?\.\d)\b", fix.summary) if limits.last_cuda else ():
                        assert numbers(version) <= limits.last_cuda, fix
    assert advised > 100


def advice(findings):
    return " ".join(fix["summary"] for finding in findings for fix in finding["fixes"])


def conflicts(gpu, driver=None, cuda=None):
    """The severity, cause and advice of each conflict within a machine."""
    machine = Machine(gpus=(lookup_gpu(gpu),), driver=driver, toolkits=(Toolkit(version=cuda),) if cuda else ())
    return [(f.severity, f.cause.id, " ".join(fix.summary for fix in f.fixes)) for f in judge_machine(machine)]


def test_a_driver_that_is_advised_suits_the_code_as_well_as_the_card(tmp_path):
    venv = make_venv(tmp_path / "env")
    with_library(venv, "plug", build_cuda_library(tmp_path / "libk.so", *AMPERE_PTX))
    (finding,) = (f for f in check(venv, "--gpu", "RTX 5090", "--driver", "535.183").json["findings"] if f["package"])
    assert finding["cause"] == "driver-too-old"
    assert "580 or later" in advice([finding])
    assert "keep the driver" not in advice([finding])
    assert "(525.60.13 to 580)" in conflicts("GTX 1080", Driver(version="590.44"), "12.4")[0][2]
    ((_, cause, fix),) = conflicts("RTX 5090", Driver(version="535.183"), "13.0")
    assert (cause, "580 or later" in fix) == ("driver-too-old", True)


@pytest.mark.parametrize(
    ("gpu", "driver", "cuda", "severity", "expected"),
    [
        ("GTX 1080", "470.82", "13.0", "error", "Use CUDA 8.0 to 11.8 (later ones need a newer driver)."),
        ("GTX 1080", "580.95", "13.0", "error", "Use CUDA 8.0 to 12.9."),
        ("Jetson Nano", None, "13.0", "error", "to 10.2."),
        ("RTX 3090", "470.82", "12.4", "error", "use CUDA 11.1 to 11.4. Later 11.x releases mostly work too."),
        ("RTX 4090", "535.183", "11.7", "warning", "nvcc -arch=sm_86."),
        ("sm_103", "580.95", "12.8", "warning", "nvcc -arch=sm_100."),
        ("H100", "535.183", "11.7", "error", "nvcc -arch=compute_86."),
    ],
)
def test_a_toolkit_that_is_advised_suits_the_driver_and_the_card(gpu, driver, cuda, severity, expected):
    ((found, _, fixes),) = conflicts(gpu, Driver(version=driver), cuda)
    assert found == severity
    assert expected in fixes


def test_forward_compatibility_bridges_one_major():
    offered = ["cuda-compat" in conflicts("A100", Driver(version=old), "13.0")[0][2] for old in ("535.183", "470.82")]
    assert offered == [True, False]


@pytest.mark.parametrize(
    ("gpu", "version", "dropped"),
    [
        ("GTX 680", "475.14", False),
        ("GTX 1080", "581.57", False),
        ("GTX 580", "391.35", False),
        ("K80", "496.13", True),
    ],
)
def test_windows_numbers_run_on_within_the_last_branch(gpu, version, dropped):
    assert bool(conflicts(gpu, Driver(version=version, numbering="windows"))) == dropped


def test_another_machine_does_not_have_this_hosts_compiler():
    result = willrun("machine", "--gpu", "9800 GT", "--driver", "340.96", "--cuda", "6.5")
    assert "drivers up to 340 and CUDA up to 6.5" in result.stdout
    assert "GCC" not in result.stdout


@pytest.mark.parametrize(("version", "expected"), [("0.9.0", ["toolkit-host-compiler"]), ("1.0.5", [])])
def test_theano_needs_a_host_compiler_only_while_it_uses_nvcc(tmp_path, version, expected):
    venv = make_venv(tmp_path / "env")
    install(venv, "Theano", version, {"theano/__init__.py": ""})
    profile = {**willrun("machine", "--gpu", "GTX 1080", "--cuda", "10.2", "--json").json, "gcc": "12.2.0"}
    write_files(tmp_path, {"node.json": json.dumps(profile)})
    assert causes(check(venv, "--machine", tmp_path / "node.json")) == expected


def test_code_without_ptx_promises_nothing_for_later_cards(tmp_path):
    library = holding(tmp_path / "libk.so", {".nv_fatbin": fat_binary((2, 80), (2, 90))})
    fixes = advice(check(library, "--gpu", "T4").json["findings"])
    assert "a GPU of compute capability 8.x or 9.x." in fixes
    assert "Install" not in fixes


def test_a_build_for_the_cuda_that_is_here_is_not_advised_if_that_dropped_the_card(tmp_path):
    wanted = compile_native("", tmp_path / "libcudart.so.11.0", "-Wl,-soname,libcudart.so.11.0")
    library = compile_native("", tmp_path / "libk.so", "-Wl,--no-as-needed", wanted, "-Wl,-rpath,$ORIGIN")
    wanted.rename(tmp_path / "libcudart.so.13")
    offered = [
        "the installed CUDA version" in advice(check(library, "--gpu", g).json["findings"]) for g in ("T4", "K80")
    ]
    assert offered == [True, False]


def sass(*numbers):
    return frozenset(GpuTarget("sass", number) for number in numbers)


def test_a_few_kernels_do_not_speak_for_a_library_but_a_dispatching_one_has_them_all():
    def group(targets, count, **more):
        return CodeGroup(section="loadable", targets=targets, count=count, **more)

    assert promised([group(sass(37, 50, 60, 70), 250), group(sass(35, 50, 60), 220)]) == sass(37, 50, 60, 70)
    assert promised([group(sass(90), 500), group(sass(80), 170), group(sass(75), 60)]) == sass(75, 80, 90)
    assert promised([group(sass(90), 1), group(sass(75), 1, stub=True)]) == sass(90)


@pytest.mark.parametrize(
    ("built", "gpu", "expected"),
    [
        ("gfx1030", "gfx1030", True),
        ("gfx1030", "gfx1031", False),
        ("gfx10-3-generic", "gfx1031", True),
        ("gfx90a:xnack-", "gfx90a", True),
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack+", False),
    ],
)
def test_rocm_targets(built, gpu, expected):
    assert gfx_runs(built, gpu) == expected


def test_rocm_code_for_a_sibling_chip_offers_the_override(tmp_path):
    name = b"hipv4-amdgcn-amd-amdhsa--gfx1030"
    bundle = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 4096, 16, len(name)) + name
    library = holding(tmp_path / "libhip.so", {".hip_fatbin": bundle.ljust(4112, b"\0")})
    assert check(library, "--gpu", "gfx1030").status == 0
    assert check(library, "--gpu", "MI450").status == 3
    (finding,) = check(library, "--gpu", "gfx1031").json["findings"]
    assert (finding["cause"], finding["fixes"][0]["command"]) == (
        "rocm-arch-not-built",
        "export HSA_OVERRIDE_GFX_VERSION=10.3.0",
    )
