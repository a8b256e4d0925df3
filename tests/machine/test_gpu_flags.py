import json

import pytest

import willrun
from tests.support import cli
from willrun._machine.profile import from_profile
from willrun._model.errors import WillrunError

LAB = {
    "gpus": [{"name": "Tesla T4", "capabilities": ["7.5"]}],
    "driver": {"version": "535.183.01", "cuda": "12.2"},
    "toolkits": [{"version": "12.2"}],
    "gcc": "11.4.0",
}


@pytest.fixture
def lab(tmp_path):
    def lab(changes=(), **flags):
        (tmp_path / "lab.json").write_text(json.dumps({"schema": 1, **LAB, **dict(changes)}))
        return from_profile(willrun.machine(machine=tmp_path / "lab.json", **flags))

    return lab


@pytest.mark.parametrize(
    ("gpu", "version"),
    [("RTX 3090", "535.183.01"), ("RTX 5090", None), ("Tesla K40", None), (["T4", "sm_120"], None), ("sm_87", None)],
)
def test_driver_stays_only_if_it_drives_the_card(lab, gpu, version):
    machine = lab(gpu=gpu)
    assert (machine.driver.state, machine.driver.version) == ("working", version)
    assert (machine.toolkits, machine.gcc) == (lab().toolkits, "11.4.0")


def test_broken_driver_is_replaced(lab):
    driver = lab({"driver": {"state": "mismatch", "version": "535.183.01"}}, gpu="T4").driver
    assert (driver.state, driver.version) == ("working", None)


def test_none_removes_the_gpu_driver_or_toolkit(lab):
    assert (lab(gpu="none").gpus, lab(gpu="none").driver.state) == ((), "absent")
    assert (lab(driver="none").gpus, lab(driver="none").driver.state) == (lab().gpus, "absent")
    assert lab(cuda="None").toolkits == ()
    with pytest.raises(WillrunError, match="together"):
        lab(gpu=["none", "T4"])


def test_driver_alone_leaves_the_gpu_unknown(lab):
    machine = lab({"gpus": []}, driver="470.82")
    assert (machine.gpus, machine.driver.version, machine.driver.cuda) == (None, "470.82", "11.4")
    assert lab(gpu="none", driver="470.82").gpus == ()
    assert lab(driver="995.10").driver.cuda is None


def test_profile_without_the_sections_is_unknown(lab):
    machine = lab(dict.fromkeys(LAB))
    assert (machine.gpus, machine.driver, machine.toolkits, machine.gcc) == (None, None, None, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpus": {}}, "gpus must be a list"),
        ({"gpus": [{"capabilities": [6.1]}]}, r"gpus\[0\].capabilities\[0\] must be"),
        ({"gpus": [{"visible": 1}]}, "true or false"),
        ({"driver": {"state": []}}, "driver.state must be one of"),
        ({"toolkits": [{}]}, "version must be given"),
        ({"gcc": "new"}, "gcc must be a version"),
    ],
)
def test_bad_profile(lab, changes, message):
    with pytest.raises(WillrunError, match=message):
        lab(changes)


def test_the_machine_command_applies_the_flags():
    flags = ["--gpu", "1080ti", "--gpu", "gfx1030", "--driver", "535.183", "--cuda", "cu118"]
    profile = cli.willrun("machine", "--json", *flags).json
    assert [(gpu["capabilities"], gpu["gfx"]) for gpu in profile["gpus"]] == [(["6.1"], None), ([], "gfx1030")]
    assert (profile["driver"]["cuda"], profile["toolkits"]) == ("12.2", [{"version": "11.8", "path": None}])
