import re
import subprocess

import pytest

from tests.support.tools import tool
from willrun._machine.gpu.toolkits import host_compiler, probe_toolkits, toolkit_at
from willrun._model.gpu import Toolkit
from willrun._model.machine import Machine
from willrun._tree import HostTree, RootTree


def tree(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            path.symlink_to(content[3:])
        else:
            path.write_text(content)
            path.chmod(0o755)
    return RootTree(str(root))


def toolkit(prefix, version):
    return {f"{prefix}/bin/nvcc": "", f"{prefix}/version.txt": f"CUDA Version {version}.89\n"}


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"a/version.json": '{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}'}, "12.4"),
        ({"a/version.txt": "CUDA Version 8.0.61"}, "8.0"),
        ({"a/include/cuda.h": "#define CUDA_VERSION 6050"}, "6.5"),
        ({"a/targets/x86_64-linux/include/cuda.h": "#define CUDA_VERSION 12080"}, "12.8"),
        ({"a/conda-meta/cuda-nvcc-12.1.105-0.json": "", "a/include/cuda.h": "#define CUDA_VERSION 11080"}, "12.1"),
        ({"a/version.json": "{", "a/bin/nvcc": "\0Cuda compilation tools, release 11.2, V11.2.152"}, "11.2"),
        ({}, None),
    ],
)
def test_version_from_files(tmp_path, files, version):
    found = toolkit_at(tree(tmp_path, {"a/bin/nvcc": "", **files}), "/a")
    assert found == (version and Toolkit(version=version, path="/a"))


def test_order_and_names(tmp_path):
    files = {"usr/local/cuda": "-> cuda-10.2", "usr/local/cuda-12.0/version.txt": "CUDA Version 12.0"}
    for version in ("9.2", "10.1", "10.2", "11.8"):
        files |= toolkit(f"usr/local/cuda-{version}", version)
    files |= toolkit("home/ada/cuda", "9.0") | toolkit("scratch/ada/env", "8.0")
    files["usr/bin/nvcc"] = '#!/bin/sh\nexec /usr/local/cuda-10.1/bin/nvcc "$@"'
    variables = {"PATH": "/usr/bin", "HOME": "/home/ada", "CUDA_HOME": "/home/ada/cuda/"}
    machine = probe_toolkits(tree(tmp_path, files), Machine(), variables | {"CONDA_PREFIX": "/scratch/ada/env"})
    assert [each.version for each in machine.toolkits] == ["10.1", "9.0", "8.0", "10.2", "11.8", "9.2"]
    assert [each.path for each in machine.toolkits[1:3]] == ["~/cuda", "/scratch/$USER/env"]


def test_debian_is_one_toolkit(tmp_path):
    home = "usr/lib/nvidia-cuda-toolkit"
    files = {f"{home}/bin/nvcc": "", "usr/bin/nvcc": f'#!/bin/sh\nexec /{home}/bin/nvcc "$@"'}
    files |= {"usr/include/cuda.h": "#define CUDA_VERSION 11080"}
    machine = probe_toolkits(tree(tmp_path, files), Machine(), {"PATH": "/usr/bin", "CUDA_HOME": "/usr/lib/cuda"})
    assert machine.toolkits == (Toolkit(version="11.8", path=f"/{home}"),)


@pytest.mark.parametrize(
    ("files", "variables", "gcc"),
    [
        ({}, {}, "13"),
        ({"opt/cuda/bin/gcc": "-> /usr/bin/gcc-4.8"}, {}, "4.8"),
        ({"opt/cuda/bin/gcc": "-> /usr/bin/gcc-4.8"}, {"CUDAHOSTCXX": "g++-9"}, "9"),
        ({}, {"NVCC_CCBIN": "/usr/bin/g++-9", "CUDAHOSTCXX": "gcc"}, "9"),
        ({}, {"NVCC_PREPEND_FLAGS": " -ccbin=/usr/bin/g++-9", "NVCC_CCBIN": "gcc"}, "9"),
        ({"x/bin/gcc": "", "x/lib/gcc/x86_64-redhat-linux/8/cc1": ""}, {"NVCC_CCBIN": "/x/bin"}, "8"),
        ({"usr/bin/clang-14": ""}, {"NVCC_CCBIN": "clang-14"}, None),
    ],
)
def test_host_compiler_in_a_root(tmp_path, files, variables, gcc):
    compilers = {f"usr/bin/{name}": "" for name in ("gcc-13", "gcc-4.8", "g++-9")} | {"usr/bin/gcc": "-> gcc-13"}
    root = tree(tmp_path, toolkit("opt/cuda", "12.6") | compilers | files)
    assert probe_toolkits(root, Machine(), {"PATH": "/usr/bin", **variables}).gcc == gcc


def test_an_older_nvcc_ignores_nvcc_ccbin(tmp_path):
    compilers = {"usr/bin/gcc-13": "", "usr/bin/g++-9": "", "usr/bin/gcc": "-> gcc-13"}
    root = tree(tmp_path, toolkit("opt/cuda", "12.4") | compilers)
    assert probe_toolkits(root, Machine(), {"PATH": "/usr/bin", "NVCC_CCBIN": "g++-9"}).gcc == "13"


def test_no_toolkit_no_compiler(tmp_path):
    machine = probe_toolkits(tree(tmp_path, {"usr/bin/gcc": "-> gcc-13", "usr/bin/gcc-13": ""}), Machine(), {})
    assert (machine.toolkits, machine.gcc) == ((), None)


def test_real_gcc():
    gcc = tool("gcc")
    real = subprocess.check_output([gcc, "-dumpfullversion"], text=True).strip()
    assert host_compiler(HostTree(), {"NVCC_CCBIN": gcc}, "13.0") == real


def test_real_nvcc():
    nvcc = tool("nvcc", "nvidia-cuda-toolkit")
    real = re.search(r"release ([\d.]+)", subprocess.check_output([nvcc, "--version"], text=True))[1]
    assert probe_toolkits(HostTree(), Machine(), {"PATH": nvcc.removesuffix("/nvcc")}).toolkits[0].version == real


def test_nvcc_is_run_only_by_the_probe_and_as_a_last_resort(tmp_path):
    tree(tmp_path, {"bin/nvcc": "#!/bin/sh\nv=7.5; echo Cuda compilation tools, release $v"})
    variables = {"PATH": f"{tmp_path}/bin"}
    assert toolkit_at(HostTree(), str(tmp_path)) is None
    assert probe_toolkits(HostTree(), Machine(), variables).toolkits[0].version == "7.5"
    (tmp_path / "version.txt").write_text("CUDA Version 8.0.61")
    assert probe_toolkits(HostTree(), Machine(), variables).toolkits[0].version == "8.0"
