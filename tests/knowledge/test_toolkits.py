import re
import subprocess
from itertools import pairwise

import pytest

from tests.support.tools import tool
from willrun._knowledge.cuda import toolkits
from willrun._knowledge.gpus.limits import known_limits
from willrun._model.errors import WillrunError
from willrun._model.versions import numbers


def test_the_table_agrees_with_the_installed_nvcc():
    def nvcc(*arguments):
        done = subprocess.run([tool("nvcc"), *arguments], capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    version = numbers(re.search(r"release (\S+)", nvcc("--version"))[1])
    listed = {divmod(int(number), 10) for number in re.findall(r"compute_(\d+)", nvcc("--list-gpu-arch"))}
    assert {capability for capability in known_limits() if toolkits.builds_for(version, capability)} == listed
    default = re.search(r"-arch=sm_(\d+)", nvcc("--dryrun", "-c", "kernel.cu"))[1]
    assert toolkits.release(version).default == divmod(int(default), 10)


def test_releases_only_move_forward():
    for older, newer in pairwise(toolkits.releases()):
        assert older.version < newer.version
        assert older.branch < newer.branch
        assert older.ptx <= newer.ptx
        assert older.gcc <= newer.gcc


def test_each_release_runs_on_its_own_driver_and_builds_its_default():
    for release in toolkits.releases():
        assert toolkits.builds_for(release.version, release.default)
        for numbering, driver in release.drivers.items():
            assert toolkits.cuda_of_driver(numbers(driver), numbering) == release.version
            assert numbers(toolkits.lowest_driver(release.version, numbering)) <= numbers(driver)
            assert not toolkits.is_past_tables(numbers(driver))


def test_a_release_is_found_by_major_and_minor():
    release = toolkits.release((6, 5, 14))
    assert (release.highest, release.default, release.gcc) == ((5, 2), (2, 0), (4, 8))
    assert toolkits.builds_for(release.version, (1, 1))
    assert "windows" not in release.drivers
    assert not toolkits.release((12, 7)).toolkit
    assert toolkits.release((12,)) is None
    assert toolkits.release((10, 3)) is None


@pytest.mark.parametrize(
    ("version", "capability", "expected"),
    [
        ((6, 5), (1, 0), False),
        ((6, 5), (1, 1), True),
        ((10, 2), (3, 0), True),
        ((11, 0), (3, 0), False),
        ((11, 7), (8, 9), False),
        ((12, 8), (10, 3), False),
        ((12, 9), (8, 8), False),
        ((12, 9), (10, 1), True),
        ((13, 0), (10, 1), False),
        ((13, 3), (10, 7), False),
        ((13, 4), (10, 7), True),
        ((13, 5), (14, 0), False),
        ((13, 9), (7, 5), True),
        ((14, 0), (6, 1), False),
        ((14, 0), (7, 5), None),
        ((14, 0), (14, 0), None),
        ((12,), (6, 1), True),
        ((12,), (3, 5), False),
        ((12,), (12, 0), None),
        ((4, 2), (6, 1), False),
    ],
)
def test_builds_for(version, capability, expected):
    assert toolkits.builds_for(version, capability) is expected


@pytest.mark.parametrize(
    ("runtime", "numbering", "expected"),
    [
        ((7, 5), "linux", "352.31"),
        ((10,), "linux", "410.48"),
        ((11, 8), "linux", "450.80.02"),
        ((11, 0), "linux", "450.51.05"),
        ((12,), "linux", "525.60.13"),
        ((12, 0), "windows", "527.41"),
        ((12, 9), "windows", "528.33"),
        ((13, 9), "linux", "580"),
        ((6, 5), "windows", "340"),
        ((14, 0), "linux", None),
        ((12, 6), "tegra", None),
    ],
)
def test_lowest_driver(runtime, numbering, expected):
    assert toolkits.lowest_driver(runtime, numbering) == expected


def test_cuda_of_driver():
    expected = {
        (340, 96): (6, 5),
        (352,): (7, 5),
        (435, 21): (10, 1),
        (535,): (12, 2),
        (565, 57): (12, 7),
        (290,): None,
    }
    assert {driver: toolkits.cuda_of_driver(driver, "linux") for driver in expected} == expected
    assert toolkits.cuda_of_driver((539, 19), "windows") == (12, 2)
    assert toolkits.cuda_of_driver((540, 4, 0), "tegra") is None
    assert toolkits.cuda_of_driver((900,), "linux") == toolkits.releases()[-1].version
    assert toolkits.is_past_tables((900,))


def test_ptx_versions():
    assert toolkits.ptx_of_cuda((12, 6)) == (8, 5)
    assert toolkits.cuda_of_ptx((8, 5)) == (12, 5)
    assert toolkits.ptx_of_cuda((20, 0)) is None
    assert toolkits.cuda_of_ptx((20, 0)) is None


def test_versions_as_people_write_them():
    cuda = {"7.5": "7.5", "V7.5.17": "7.5", "cu118": "11.8", "cu92": "9.2", "CUDA 12": "12", "cuda12x": "12"}
    cuda |= {"cuda-toolkit-12-4": "12.4", "release 12.4, V12.4.131": "12.4", "12040": "12.4", "14.0": "14.0"}
    assert {text: toolkits.parse_cuda(text) for text in cuda} == cuda
    drivers = {"340.96": "340.96", "r535": "535", "nvidia-driver-535-server": "535", "470.xx": "470"}
    drivers |= {"535.183.01-0ubuntu1": "535.183.01", "31.0.15.5161": "551.61", "27.21.14.5638": "456.38"}
    assert {text: toolkits.parse_driver(text) for text in drivers} == drivers


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (toolkits.parse_cuda, "535.183.01", "use --driver 535.183.01"),
        (toolkits.parse_cuda, "535", "is a driver version"),
        (toolkits.parse_cuda, "10.3", "10.0, 10.1, 10.2"),
        (toolkits.parse_cuda, "", "not a CUDA version"),
        (toolkits.parse_cuda, "0", "not a CUDA version"),
        (toolkits.parse_driver, "12.2", "is a CUDA version.*535.54.03"),
        (toolkits.parse_driver, "cu118", "--cuda 11.8"),
        (toolkits.parse_driver, "nouveau", "not an NVIDIA driver version"),
    ],
)
def test_mistaken_versions_are_explained(parse, text, message):
    with pytest.raises(WillrunError, match=message):
        parse(text)
