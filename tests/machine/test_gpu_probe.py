"""The probe over reconstructed system trees, and over stub libraries in a real child process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import willrun
from tests.support.tools import compile_native
from willrun._loader.platform import _GLIBC_LOADERS
from willrun._machine.cpu.probe import probe_cpu
from willrun._machine.gpu import ask
from willrun._machine.gpu.kernel import kernel_text
from willrun._machine.gpu.probe import probe_gpus
from willrun._machine.profile import from_profile, to_profile
from willrun._model.errors import WillrunError
from willrun._model.gpu import Driver
from willrun._model.machine import Cpu, Machine
from willrun._model.steps import assignments
from willrun._rules.gpu.advice import choose_gpu_fix
from willrun._rules.machine import judge_machine
from willrun._tree import HostTree, RootTree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the trees hold ELF libraries")

FIXTURES = Path(__file__).parents[1] / "fixtures/machines"
TREES = json.loads((FIXTURES / "gpu_trees.json").read_text(encoding="utf-8"))["trees"]
MACHINE = Machine(cpu=Cpu(arch=probe_cpu().arch))
TWO = "t4-and-1080ti"
T4, GTX = (7, 5), (6, 1)


class Replay(HostTree):
    """The host, with the kernel's folders and the marks of a container taken from a tree."""

    def __init__(self, root):
        super().__init__()
        self.root = str(root)

    def _native(self, path):
        return self.root + path if path.startswith(("/proc/", "/sys", "/dev", "/.", "/run/", "/etc/nv")) else path

    def link_target(self, path):
        return super().link_target(self._native(path))


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("built"), (FIXTURES / "fake_driver.c").read_text()
    soname = "-Wl,-soname,libcuda.so.1"
    return {kind: compile_native(source, folder / kind, f"-D{kind}", soname) for kind in ("ELF", "ANCIENT")}


@pytest.fixture
def write(tmp_path, libraries):
    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                continue
            if content in libraries:
                shutil.copy(libraries[content], path)
            elif content.startswith("-> "):
                path.symlink_to(content[3:])
            else:
                path.write_text(content, encoding="utf-8")

    return write


@pytest.fixture
def probe(tmp_path, write):
    """Probes a tree with some files changed. With `live`, stub libraries of that kind are asked too."""

    def probe(name, changes=(), *, live=None, file="libcuda.so.535.183.01", **variables):
        files = {_GLIBC_LOADERS[MACHINE.cpu.arch][1:]: "", **TREES[name].get("files", {})}
        for address, (vendor, device, kind, driver) in TREES[name].get("pci", {}).items():
            values = {"vendor": f"0x{vendor}\n", "device": f"0x{device}\n", "class": f"0x{kind}\n"}
            values["driver"] = f"-> ../../bus/pci/drivers/{driver}"
            files |= {f"sys/devices/pci/{address}/{key}": value for key, value in values.items()}
            files[f"sys/bus/pci/devices/{address}"] = f"-> ../../../devices/pci/{address}"
        if live:
            folder, _, base = f"live/{file}".rpartition("/")
            files |= {f"{folder}/{base}": live, f"{folder}/libcuda.so.1": f"-> {base}"}
            files[f"{folder}/libnvidia-ml.so.1"] = live
            # The interpreter may need its own entries to start.
            folders = [str(tmp_path / folder), os.environ.get("LD_LIBRARY_PATH")]
            variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        write(files | dict(changes))
        machine = probe_gpus(Replay(tmp_path) if live else RootTree(str(tmp_path)), MACHINE, variables)
        saved = json.dumps(to_profile(machine))
        assert from_profile(json.loads(saved)) == machine
        assert "GPU-a" not in saved
        return machine

    return probe


def seen(machine):
    """The visible GPUs and the hidden ones."""
    return tuple(
        [gpu.gfx or gpu.capabilities[0] for gpu in machine.gpus if gpu.visible == visible] for visible in (True, False)
    )


@pytest.mark.parametrize(
    ("tree", "visible", "version", "cuda"),
    [
        ("gt520-384", [(2, 1)], "384.98", "9.0"),
        ("gtx650-no-minor", [(3, 0)], "384.90", "9.0"),
        ("rtx3080-open", [(8, 6)], "555.58", "12.5"),
        ("9800gt-340", [(1, 1)], "340.96", "6.5"),
        (TWO, [T4, GTX], "535.183.01", "12.2"),
    ],
)
def test_gpus_and_driver_are_found_from_files_alone(probe, tree, visible, version, cuda):
    machine = probe(tree)
    assert seen(machine) == (visible, [])
    library = f"/usr/lib/libcuda.so.{version}"
    module = {"rtx3080-open": "open", "gtx650-no-minor": None}.get(tree, "proprietary")
    assert machine.driver == Driver(version=version, kernel_version=version, cuda=cuda, library=library, module=module)


def test_no_child_starts_on_a_machine_without_nvidia_files(tmp_path, monkeypatch):
    if shutil.which("nvidia-smi"):
        pytest.skip("this host has a real libcuda")
    (tmp_path / "sys/bus").mkdir(parents=True)
    monkeypatch.setattr(subprocess, "Popen", None)
    machine = probe_gpus(Replay(tmp_path), MACHINE, {"LD_LIBRARY_PATH": str(tmp_path)})
    assert (machine.gpus, machine.driver) == ((), Driver(state="absent"))


def test_kernel_files_are_read_past_their_listed_size():
    assert kernel_text(HostTree(), "/proc/version") == Path("/proc/version").read_text().strip()


def test_other_kernel_drivers(probe):
    machine = probe("nouveau-and-vfio")
    assert seen(machine) == ([(3, 0)], [(8, 6)])
    assert machine.driver.state == "absent"
    assert "nouveau" in machine.driver.detail and "vfio-pci" in machine.driver.detail


@pytest.mark.parametrize(
    ("variables", "visible"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0"}, [T4]),
        ({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [GTX]),
        ({"CUDA_VISIBLE_DEVICES": "1, 0"}, [GTX, T4]),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,0"}, [GTX]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-aaaa"}, [GTX]),
        ({"CUDA_VISIBLE_DEVICES": "MIG-GPU-abbb0000/1/0"}, [T4]),
        ({"CUDA_VISIBLE_DEVICES": "MIG-cccc"}, [T4, GTX]),
        *(({"CUDA_VISIBLE_DEVICES": text}, []) for text in ("", "-1", "2", "GPU-a", "NoDevFiles")),
    ],
)
def test_visibility(probe, variables, visible):
    machine = probe(TWO, **variables)
    assert (seen(machine)[0], len(machine.gpus), machine.driver.state) == (visible, 2, "working")


@pytest.mark.parametrize(
    ("folder", "devices", "state", "version", "compat"),
    [
        ("lib64/stubs", "0", "stub", None, False),
        ("compat", "0", "working", "570.86.10", True),
        ("compat", "1", "mismatch", "570.86.10", True),
        ("lib64", "0", "working", "535.183.01", False),
    ],
)
def test_the_library_that_would_load(probe, folder, devices, state, version, compat):
    driver = probe(TWO, LD_LIBRARY_PATH=f"/usr/local/cuda/{folder}", CUDA_VISIBLE_DEVICES=devices).driver
    assert (driver.state, driver.version, driver.compat) == (state, version, compat)


def test_upgraded_without_a_reboot(probe):
    driver = probe(TWO, {"usr/lib/libcuda.so.1": "-> libcuda.so.550.90", "usr/lib/libcuda.so.550.90": "ELF"}).driver
    assert (driver.state, driver.version, driver.kernel_version) == ("mismatch", "550.90", "535.183.01")


def test_version_from_content(probe, tmp_path):
    source = 'char other[] = "470.57.01", own[] = "/usr/share/nvidia/nvidia-application-profiles-535.183.01-rc";'
    compile_native(source, tmp_path / "home/ada/libcuda.so.1")
    driver = probe(TWO, LD_LIBRARY_PATH="/home/ada", HOME="/home/ada").driver
    assert (driver.state, driver.version, driver.library) == ("working", "535.183.01", "~/libcuda.so.1")


def test_empty_library(probe):
    assert probe(TWO, {"usr/lib/libcuda.so.535.183.01": ""}).driver.state == "failed"


def test_container_with_one_of_the_gpus(probe):
    assert seen(probe(TWO, {".dockerenv": "", "dev/nvidia1": None})) == ([GTX], [T4])


def test_container_without_a_gpu(probe):
    machine = probe(TWO, {".dockerenv": "", "dev/nvidia0": None, "dev/nvidia1": None, "usr/lib/libcuda.so.1": None})
    assert (seen(machine), machine.driver.state) == (([], [GTX, T4]), "no-library")
    assert "not given" in machine.driver.detail


def test_jetson(probe):
    machine = probe("orin")
    assert seen(machine) == ([(8, 7)], [])
    assert (machine.driver.state, machine.driver.cuda, machine.driver.numbering) == ("working", "12.6", "tegra")


def test_jetson_image_on_another_host(probe):
    assert probe("bare", {"etc/nv_tegra_release": "# R35 (release), REVISION: 4.1"}).gpus == ()


@pytest.mark.parametrize(
    ("changes", "variables", "visible"),
    [
        ({}, {}, ["gfx942", "gfx90a"]),
        ({}, {"HIP_VISIBLE_DEVICES": "1"}, ["gfx90a"]),
        ({}, {"CUDA_VISIBLE_DEVICES": "-1"}, []),
        ({}, {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}, ["gfx90a"]),
        ({}, {"ROCR_VISIBLE_DEVICES": "GPU-00000000000000cd"}, ["gfx90a"]),
        ({}, {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "HSA_OVERRIDE_GFX_VERSION_4": "9.0.12"}, ["gfx90c", "gfx1030"]),
        ({"dev/dri/renderD128": None}, {}, ["gfx90a"]),
        ({"dev/kfd": None}, {}, []),
    ],
)
def test_amd(probe, changes, variables, visible):
    machine = probe("mi300x", changes, **variables)
    assert (seen(machine)[0], len(machine.gpus), machine.driver.state) == (visible, 2, "absent")


@pytest.mark.parametrize("tree", [TWO, "bare"])
@pytest.mark.parametrize("live", ["ELF", "ANCIENT"])
def test_working_driver(probe, tree, live):
    machine = probe(tree, live=live)
    assert seen(machine) == ([T4, GTX], [])
    assert [gpu.datacenter for gpu in machine.gpus] == [True, False]
    if (tree, live) != ("bare", "ANCIENT"):
        assert [gpu.pci_id for gpu in machine.gpus] == ["10de:1eb8", "10de:1b06"]
    assert (machine.driver.state, machine.driver.version, machine.driver.cuda) == ("working", "535.183.01", "12.2")


@pytest.mark.parametrize(("devices", "gpus"), [("1", ([GTX], [T4])), ("MIG-c", ([T4], [GTX])), ("", ([], [GTX, T4]))])
def test_the_driver_says_what_is_visible(probe, devices, gpus):
    machine = probe(TWO, live="ELF", CUDA_VISIBLE_DEVICES=devices)
    assert (seen(machine), machine.driver.state) == (gpus, "working")


@pytest.mark.parametrize(
    ("init", "file", "state", "detail"),
    [
        ("hang", "libcuda.so.535.183.01", "hung", "did not answer"),
        ("crash", "libcuda.so.535.183.01", "failed", "signal 11"),
        ("999", "libcuda.so.535.183.01", "failed", "999 (CUDA_ERROR_FAKE)"),
        ("100", "libcuda.so.535.183.01", "failed", "100"),
        ("100", "libcuda.so.390.30", "mismatch", "100"),
        ("803", "libcuda.so.550.90", "mismatch", "803"),
        ("804", "cuda/compat/libcuda.so.570.86.10", "mismatch", "804"),
        ("0", "cuda/compat/libcuda.so.570.86.10", "working", ""),
        ("34", "libcuda.so", "stub", ""),
    ],
)
def test_faulty_driver_still_lists_the_gpus(probe, init, file, state, detail):
    limit = "3" if init == "hang" else ""
    machine = probe(TWO, live="ELF", file=file, FAKE_INIT=init, FAKE_NVML="18", WILLRUN_GPU_TIMEOUT=limit)
    assert (machine.driver.state, machine.driver.compat) == (state, "compat" in file)
    assert detail in (machine.driver.detail or "")
    assert (seen(machine), machine.driver.kernel_version) == (([T4, GTX], []), "535.183.01")


@pytest.mark.parametrize("nvml", ["hang", "crash"])
def test_a_failure_of_nvml_does_not_change_the_answer(probe, nvml):
    machine = probe("bare", live="ELF", FAKE_NVML=nvml, WILLRUN_GPU_TIMEOUT="3")
    assert (seen(machine), machine.driver.state) == (([T4, GTX], []), "working")


def test_library_without_a_module(probe):
    machine = probe("bare", live="ELF", FAKE_INIT="100", FAKE_NVML="9")
    assert (machine.gpus, machine.driver.state, machine.driver.cuda) == ((), "no-module", "12.2")


def test_wsl(probe):
    machine = probe("wsl", live="ELF", file="libcuda.so.1.1")
    assert seen(machine) == ([T4, GTX], [])
    assert (machine.driver.state, machine.driver.numbering, machine.driver.version) == (
        "working",
        "windows",
        "535.183.01",
    )


def test_linux_driver_in_wsl(probe):
    driver = probe("wsl", live="ELF", file="libcuda.so.550.90", FAKE_INIT="100").driver
    assert driver.state == "mismatch" and "WSL" in driver.detail


def test_bad_timeout(probe):
    with pytest.raises(WillrunError, match="WILLRUN_GPU_TIMEOUT must be"):
        probe("bare", live="ELF", WILLRUN_GPU_TIMEOUT="nan")


def test_command_takes_gpus_from_the_host_and_toolkits_from_the_root(tmp_path, write):
    write({"lib/libcuda.so.1": "ELF", "lib/libnvidia-ml.so.1": "ELF"})
    write({"root/opt/cuda/bin/nvcc": "", "root/opt/cuda/version.txt": "CUDA Version 10.2.89"})
    profile = willrun("machine", "--json", "--root", tmp_path / "root", env={"LD_LIBRARY_PATH": tmp_path / "lib"}).json
    assert [gpu["capabilities"] for gpu in profile["gpus"] if gpu["visible"]] == [["7.5"], ["6.1"]]
    assert profile["toolkits"] == [{"version": "10.2", "path": "/opt/cuda"}]


@pytest.mark.parametrize("variables", [{}, {"CUDA_VISIBLE_DEVICES": "1,0"}, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}])
def test_the_advice_to_use_one_gpu_picks_that_gpu(probe, tmp_path, variables):
    machine = probe(TWO, **variables)
    for gpu in machine.gpus:
        advised = dict(assignments(choose_gpu_fix(machine, [gpu]).steps, {}))
        assert seen(probe_gpus(RootTree(str(tmp_path)), MACHINE, advised))[0] == list(gpu.capabilities)


@pytest.mark.parametrize("has_pynvml", [True, False])
def test_nothing_beside_the_child_shadows_the_standard_library(tmp_path, monkeypatch, has_pynvml):
    shutil.copy(Path(ask.__file__).with_name("child.py"), tmp_path)
    for name in ("json", "ctypes", "resource", "pynvml"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.setattr(ask, "__file__", str(tmp_path / "ask.py"))
    monkeypatch.chdir(tmp_path)
    if not has_pynvml:
        monkeypatch.setattr(ask.importlib.util, "find_spec", lambda name: None)
    answer = ask.ask_driver(str(tmp_path / "absent.so"), {**os.environ, "PYTHONPATH": str(tmp_path)})
    assert "absent.so" in answer.unloadable
    assert not (tmp_path / "imported").exists()


def test_a_device_that_is_named_twice_leaves_none(probe):
    machine = probe(TWO, CUDA_VISIBLE_DEVICES="0,0")
    assert (seen(machine)[0], machine.driver.failure) == ([], "repeated-device")
    assert ["twice" in found.summary for found in judge_machine(machine)] == [True]


def test_error_802_is_the_fabric_manager(probe):
    (found,) = judge_machine(probe(TWO, live="ELF", FAKE_INIT="802"))
    assert "fabric manager" in found.fixes[0].summary


@pytest.mark.parametrize("permitted", [True, False])
def test_amds_device_files_need_permission(probe, monkeypatch, permitted):
    monkeypatch.setattr(
        os, "access", lambda path, _: permitted or not path.endswith("/dev/kfd")
    )  # Root may do anything.
    found = judge_machine(probe("mi300x"))
    assert ["/dev/kfd" in each.summary for each in found] == [True] * (not permitted)


@pytest.mark.parametrize(("device", "names"), [("0xe20b", ["Intel Arc B-series"]), ("0x46a6", [])])
def test_only_intels_discrete_gpus_count(probe, device, names):
    folder = "sys/class/drm/renderD128/device"
    machine = probe("bare", {f"{folder}/vendor": "0x8086\n", f"{folder}/device": f"{device}\n"})
    assert [gpu.name for gpu in machine.gpus] == names
