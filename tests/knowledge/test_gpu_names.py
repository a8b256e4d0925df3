import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from willrun._knowledge.gpus.limits import limits
from willrun._knowledge.gpus.names import lookup_gpu
from willrun._knowledge.gpus.pci import gpu_from_pci
from willrun._knowledge.gpus.prose import find_gpus
from willrun._knowledge.tables import DATA_FOLDER, read_table
from willrun._model.errors import WillrunError
from willrun._model.versions import dotted

NAMES = {
    "1.0": "GeForce 8800 GTX",
    "1.1": "9800 GT|9800gt|GTX 9800|GeForce 9800 GTX+",
    "2.0": "Quadro 6000|Tesla C2070",
    "2.1 3.0 3.5": "GT 730",
    "3.0": "Quadro K1000M|GRID K520|GTX 780M",
    "3.0 5.0": "GTX 860M",
    "3.5": "Tesla K40|K40m|GTX Titan|NVIDIA Corporation GK208B [GeForce GT 730] (rev a1)",
    "5.0": "940MX|GTX 750 Ti|840M|Quadro K2200",
    "5.2": "GeForce GTX TITAN X|Titan X Maxwell|970m",
    "5.2 6.1": "Titan X",
    "6.0 6.1": "Pascal",
    "6.1": "1080ti|GTX 1080 Ti|Titan Xp|TITAN X (Pascal)|MX150|GT 1030|sm_61|6.1|10de:1b06|GeForceGTX1060 6GB"
    "|GeForce GTX 1070 with Max-Q Design",
    "7.0": "Tesla V100-SXM2-16GB|V100S-PCIE-32GB|Tesla V100-SXM2-32GB-LS",
    "7.5": "T4|Tesla-T4-SHARED|nvidia-tesla-t4|2070super|Quadro RTX 8000|Titan RTX|1660 Ti",
    "8.0": "A100-SXM4-80GB|NVIDIA A100-SXM4-40GB MIG 1g.5gb|GRID A100D-4C",
    "8.6": "rtx3090|NVIDIA-A10G|RTX A6000|a6000|compute_86|GTX 3090|ASUS ROG Strix 3080 Ti OC|GA102|RTX 2050",
    "8.7": "Jetson Orin Nano|Orin (nvgpu)",
    "8.9": "RTX 4060 Laptop GPU|RTX 6000 Ada|NVIDIA RTX 4000 SFF Ada Generation|rtx4070tisuper|L40S|Ada Lovelace",
    "9.0": "NVIDIA H100 80GB HBM3|sm_90a|NVIDIA GH200 480GB|H100 NVL",
    "10.0": "B200|GB200",
    "12.0": "RTX PRO 6000 Blackwell|RTX 6000 Pro|RTX 6000 Blackwell|5090|Quadro RTX PRO 4000",
    "12.1": "GB10|DGX Spark",
    "14.0": "sm_140",
    "gfx803": "RX 580|Radeon RX 580 Series",
    "gfx906": "Radeon VII|MI50",
    "gfx90a:xnack-": "gfx90a:xnack-",
    "gfx950": "MI355",
    "gfx1030": "gfx1030|6800xt|1002:73bf|[AMD/ATI] Navi 21 [Radeon RX 6800/6800 XT / 6900 XT]",
    "gfx1100": "7900 XTX|W7900",
    "gfx1103": "780M|AMD Radeon(TM) 780M Graphics",
    "gfx1201": "RX 9070",
    "": "RTX 6090|NVIDIA GeForce RTX 6070 Ti Laptop GPU|MI450X|10de:4100",
}


def target(gpu):
    return gpu.gfx or " ".join(map(dotted, gpu.capabilities))


@pytest.mark.parametrize(("expected", "names"), NAMES.items())
def test_names(expected, names):
    found = {name: target(lookup_gpu(name)) for name in names.split("|")}
    assert found == dict.fromkeys(found, expected)


def test_every_listed_name_finds_its_own_chip():
    for key, targets, _, name in read_table("gpu_names.tsv"):
        if ":" in key:
            assert set(targets.split(",")) <= set(target(lookup_gpu(name)).split()), name


@pytest.mark.parametrize("name", ["", "banana", "GeForce 7600 GT", "Intel Arc A40", "Apple M4", "RTX 580", "Tesla"])
def test_unknown_names_point_to_targets(name):
    with pytest.raises(WillrunError, match="sm_86"):
        lookup_gpu(name)


def test_a_near_miss_gets_suggestions():
    with pytest.raises(WillrunError, match="GeForce GTX 1080"):
        lookup_gpu("GTX 1090")
    with pytest.raises(WillrunError, match=r"no GPU has compute capability 4\.0"):
        lookup_gpu("sm_40")


def test_datacenter():
    expected = {"T4": True, "H100": True, "RTX PRO 6000 Blackwell Server Edition": True, "4090": False, "sm_80": None}
    assert {name: lookup_gpu(name).datacenter for name in expected} == expected


@pytest.mark.parametrize(
    ("vendor", "device", "expected"),
    [
        pytest.param(0x10DE, 0x0FFC, "3.0", id="K1000M"),
        pytest.param(0x10DE, 0x0FC5, "3.0", id="relabelled-kepler"),
        pytest.param(0x10DE, 0x2C07, "12.0", id="unlisted-among-one-chip"),
        pytest.param(0x10DE, 0x4100, "", id="newer"),
        pytest.param(0x10DE, 0x22A3, None, id="nvswitch"),
        pytest.param(0x10DE, 0x2F80, None, id="audio"),
        pytest.param(0x10DE, 0x0391, None, id="geforce-7"),
        pytest.param(0x10DE, 0xFFFF, None, id="off-the-bus"),
        pytest.param(0x1002, 0x744C, "gfx1100", id="amd"),
        pytest.param(0x8086, 0x1B06, None, id="other-vendor"),
    ],
)
def test_pci_ids(vendor, device, expected):
    gpu = gpu_from_pci(vendor, device)
    assert (gpu and target(gpu)) == expected


def test_limits():
    kepler = limits((3, 0))
    assert (kepler.generation, kepler.last_driver, kepler.last_cuda) == ("Kepler", 470, (10, 2))
    assert limits((3, 5)).last_cuda == (11, 8)
    assert (limits((8, 9)).first_cuda, limits((8, 9)).last_driver) == ((11, 8), None)
    assert limits((8, 7)).tegra
    assert limits((10, 2)) == limits((10, 0))
    assert limits((14, 0)) is None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("it fails on my 3090.", ["3090"]),
        ("works on a T4 but not on the K80", ["T4", "K80"]),
        ("I have an NVIDIA GeForce GTX 1080 Ti with 11 GB", ["NVIDIA GeForce GTX 1080 Ti"]),
        ("Using gpu device 0: GeForce 9800 GT", ["GeForce 9800 GT"]),
        ("|   0  Quadro K1000M       Off  | 0000:01:00.0     N/A |", ["Quadro K1000M"]),
        ("|   0  NVIDIA A100-SXM4-80GB          On  |", ["NVIDIA A100-SXM4-80GB"]),
        ("|   0  GeForce GTX 108...  Off  |", []),
        ("|   0  Tesla V100-SXM2...  On   |", ["Tesla V100-SXM2"]),
        ("NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible", ["NVIDIA GeForce RTX 5090"]),
        ("8xH100 and two 4090s", ["H100", "4090s"]),
        ("A100/H100 or RTX 3090/RTX 4090", ["A100", "H100", "RTX 3090", "RTX 4090"]),
        ("GPU: P100", ["P100"]),
        ("a 1080ti, an RX 6800 XT and a Titan X (Pascal)", ["1080ti", "RX 6800 XT", "Titan X (Pascal)"]),
        ("my new RTX 6090 fails", ["RTX 6090"]),
        ("NVIDIA Corporation GK208B [GeForce GT 730] [10de:1287] (rev a1)", ["10de:1287"]),
    ],
)
def test_gpus_in_prose(line, expected):
    assert [line[start:end] for start, end, _ in find_gpus(line)] == expected


def test_the_chip_in_a_line_of_lspci_settles_the_name():
    assert [target(gpu) for *_, gpu in find_gpus("NVIDIA Corporation GF108 [GeForce GT 730] (rev a1)")] == ["2.1"]


@pytest.mark.parametrize(
    "line",
    [
        'File "x.py", line 1080, in f',
        "a 1920x1080 screen, or a 1080 pixel one",
        "P50 3 ms, P99 9 ms, with P100 at 20 ms",
        "the L2 cache, on an A4 sheet, on an M4",
        "listening on 3080.",
        "apt install nvidia-470 nvidia-driver-580 nvidia-tesla-470-driver",
        "NVIDIA GeForce 460.91",
        "if [ $n -gt 220 ]; then",
        "RX 580 bytes, RX packets 5500",
        "0x7f00a100 a100 b200 0000:a100",
        "toolset v100, run 2080",
        "nvcc -arch=sm_61 --offload-arch=gfx1030",
        "limit 512M, used 940M",
        "the Titan cluster; nano config.txt",
        "/data/A100/run.log",
    ],
)
def test_lookalikes_are_not_gpus(line):
    assert find_gpus(line) == []


PIECES = st.sampled_from(
    [*"-_ /[](.:\n", "RTX", "nvidia", "rx", "6090", "1080", "ti", "sm_", "10de", "Blackwell", "GB"]
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(PIECES | st.text(max_size=3), max_size=8).map("".join))
def test_any_text_gives_a_result_or_one_line(text):
    assert all(0 <= start < end <= len(text) for start, end, _ in find_gpus(text))
    try:
        lookup_gpu(text)
    except WillrunError as error:
        assert len(str(error).splitlines()) == 1


def test_the_generator_reads_pci_ids_and_is_in_step_with_the_extra_names():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "gpu_table.py"))
    tables = script["tables"](
        "1002  AMD\n\t73bf  Navi 21 [Radeon RX 6800]\n"
        "10de  NVIDIA\n\t0391  G73 [GeForce 7600 GT]\n\t1247  GF116M [GeForce GT 555M/635M]\n"
        "\t\t1043 212a  GeForce GT 635M\n\t22a3  GH100 [H100 NVSwitch]\n"
    )
    ids = [line.split()[:2] for line in tables["gpu_ids.tsv"].splitlines() if not line.startswith("#")]
    assert ids == [["id", "targets"], ["10de:1247", "2.1"], ["10de:22a3", "-"], ["1002:73bf", "gfx1030"]]
    assert "nvidia:gt635m\t2.1\tno\tGeForce GT 635M\n" in tables["gpu_names.tsv"]
    for name, text in tables.items():
        head = text[: text.index("\tname\n")].replace("(undated)", "DATE")
        assert re.sub(r"\d{4}\.\d\d\.\d\d", "DATE", Path(DATA_FOLDER, name).read_text(encoding="utf-8")).startswith(
            head
        )
    shipped = {key: targets for key, targets, *_ in read_table("gpu_names.tsv")}
    extra = {key: entry.target for key, entry in script["names"]({}).items() if ":" in key}
    assert extra.items() <= shipped.items()
