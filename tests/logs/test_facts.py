"""Facts about the failing machine, from prose and from the output of tools."""

import pytest

from tests.support.logs import log_of
from willrun._knowledge.cpus.names import lookup_cpu
from willrun._knowledge.tables import read_table
from willrun._logs.facts import KEYWORDS, read_facts
from willrun._model.logs import LogFacts

SMI = """\
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02    CUDA Version: 11.4     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
|===============================+======================+======================|
|   0  {:<19} Off  | 00000000:00:04.0 Off |                    0 |
| N/A   34C    P8     9W /  70W |      0MiB / 15109MiB |      0%      Default |
"""
COLLECT_ENV = """\
PyTorch version: 2.1.2
CUDA used to build PyTorch: 12.1
OS: Ubuntu 20.04.6 LTS (x86_64)
GCC version: (Ubuntu 9.4.0-1ubuntu1~20.04.2) 9.4.0
Libc version: glibc-2.31
Python version: 3.10.13 (main, Sep 11 2023, 13:44:35) [GCC 11.2.0] (64-bit runtime)
CUDA runtime version: 11.8.89
GPU models and configuration:
GPU 0: NVIDIA GeForce RTX 3090
GPU 1: Tesla K80
Nvidia driver version: 535.104.05
Model name:          Intel(R) Xeon(R) CPU E5-2650 v2 @ 2.60GHz
Hypervisor vendor:   KVM
[pip3] numpy==1.26.2
"""
CAFFE = """\
I am building Caffe on Ubuntu 16.04 and the tests abort. My Makefile.config:

# CUDA directory contains bin/ and lib/ directories that we need.
CUDA_DIR := /usr/local/cuda
# On Ubuntu 14.04, if cuda tools are installed via
# the package manager then use this instead:

# CUDA architecture setting.
# For CUDA < 6.0, comment the *_50 lines for compatibility.
CUDA_ARCH := -gencode arch=compute_20,code=sm_20 \\
    -gencode arch=compute_30,code=sm_30 \\
    -gencode arch=compute_50,code=compute_50

# Uncomment to use Python 3 (default is Python 2)
# PYTHON_INCLUDE := /usr/include/python3.5m \\
#                 /usr/lib/python3.5/dist-packages/numpy/core/include
PYTHON_INCLUDE := /usr/include/python2.7 \\
    /usr/lib/python2.7/dist-packages/numpy/core/include

-- The CXX compiler identification is GNU 5.4.0
--   CUDA              :   Yes (ver. 7.5)
F1017 10:41:43.4 23233 syncedmem.hpp:18] Check failed: error == cudaSuccess (30 vs. 0)  unknown error

| NVIDIA-SMI 340.96     Driver Version: 340.96         |
|   0  Quadro K1000M       Off  | 0000:01:00.0     N/A |                  N/A |

CUDA 7.5 needs driver 352 or newer. You could go back to CUDA 6.5.
I upgraded to driver 361 and then got this:
| NVIDIA-SMI 361.42     Driver Version: 361.42         |
I had the same problem with a GTX 960.
"""


def summary(text):
    facts = read_facts(log_of(text))
    machine, system, driver = facts.machine, facts.machine.system, facts.machine.driver
    return {
        "cpu": machine.cpu.generation,
        "arch": machine.cpu.arch,
        "vm": machine.cpu.hypervisor,
        "avx": machine.cpu.features and "avx" in machine.cpu.features,
        "no_avx": "avx" in facts.cpu_lacks,
        "no_avx2": "avx2" in facts.cpu_lacks,
        "gpus": machine.gpus and [gpu.gfx or gpu.capabilities[0] for gpu in machine.gpus],
        "driver": driver and driver.version,
        "level": driver and driver.cuda,
        "state": driver and driver.state,
        "numbering": driver and driver.numbering,
        "toolkit": machine.toolkits and machine.toolkits[0].version,
        "runtime": facts.runtime,
        "gcc": machine.gcc,
        "os": " ".join(filter(None, (system.distribution or system.os, system.version))),
        "glibc": system.libc_version,
        "python": facts.python,
        "package": next(((found.name, found.version, found.cuda) for found in facts.packages), None),
        "built": " ".join(sorted(map(str, facts.built_for))),
    }


CASES = [
    (
        SMI.format("Tesla T4"),
        {"gpus": [(7, 5)], "driver": "470.57.02", "level": "11.4", "toolkit": None, "runtime": None},
    ),
    (SMI.format("GeForce GTX 108..."), {"gpus": [(6, 1)]}),
    (SMI.format("GeForce RTX 208..."), {"gpus": [(7, 5)]}),
    (SMI.format("NVIDIA A100-SXM..."), {"gpus": [(8, 0)]}),
    (SMI.format("Tesla V100-SXM2..."), {"gpus": [(7, 0)]}),
    (SMI.format("NVIDIA GeForce ..."), {"gpus": None}),
    (SMI.format("NVIDIA GeForce ...") + "It is an RTX 3060.", {"gpus": [(8, 6)]}),
    ("name, driver_version\nNVIDIA L4, 550.90.07", {"gpus": [(8, 9)], "driver": "550.90.07"}),
    ("Driver Version   : 535.54.03\nCUDA Version   : 12.2", {"level": "12.2", "toolkit": None}),
    (
        "WSL2\n| NVIDIA-SMI 535.54.04  Driver Version: 536.23  CUDA Version: 12.2 |",
        {"driver": "536.23", "numbering": "windows"},
    ),
    ("nvidia-smi shows CUDA 12.2, nvcc says 11.5", {"level": "12.2", "toolkit": "11.5"}),
    ("driver on your system is too old (found\nversion 11040).", {"level": "11.4", "toolkit": None}),
    ("kernel version 450.51.6 does not match DSO version 450.80.2", {"state": "mismatch", "driver": "450.80.02"}),
    ("libcuda reported version is: 470.57.2\nkernel reported version is: 470.57.2", {"state": "working"}),
    (
        'Device 0: "GeForce GT 730"\nCUDA Driver Version / Runtime Version   9.1 / 8.0\n'
        "CUDA Capability Major/Minor version number:    3.5",
        {"gpus": [(3, 5)], "level": "9.1", "runtime": "8.0"},
    ),
    (
        "device: 0, GPU Compute Capability: 8.6, Driver API Version: 11.4, Runtime API Version: 10.2",
        {"gpus": [(8, 6)], "level": "11.4", "runtime": "10.2"},
    ),
    ("01:00.0 VGA compatible controller: NVIDIA Corporation GP104 [GeForce GTX 1070] (rev a1)", {"gpus": [(6, 1)]}),
    (
        "NVIDIA GeForce RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation.\n"
        "The current PyTorch install supports CUDA capabilities sm_50 sm_90 compute_90.",
        {"gpus": [(12, 0)], "built": "compute_90 sm_50 sm_90"},
    ),
    (
        "Found GPU0 X which is of cuda capability 3.0.\nThe minimum cuda capability supported is 3.5.",
        {"gpus": [(3, 0)]},
    ),
    (
        "kernel has no device code compatible with CUDA arch 610. ggml-cuda.cu was compiled for: 520",
        {"gpus": [(6, 1)], "built": "sm_52"},
    ),
    ('export TORCH_CUDA_ARCH_LIST="7.5;8.6+PTX"', {"built": "compute_86 sm_75 sm_86", "gpus": None}),
    ("You should set TORCH_CUDA_ARCH_LIST=8.6", {"built": ""}),
    ("  Name:                    gfx1031", {"gpus": ["gfx1031"]}),
    ("P6000, Ubuntu 18.04, cuda10.1", {"gpus": [(6, 1)], "toolkit": "10.1", "glibc": "2.27"}),
    (
        COLLECT_ENV,
        {
            "gpus": [(8, 6), (3, 7)],
            "driver": "535.104.05",
            "toolkit": "11.8",
            "runtime": "12.1",
            "gcc": "9.4.0",
            "os": "ubuntu 20.04",
            "python": (3, 10, 13),
            "cpu": "Ivy Bridge",
            "vm": "KVM",
            "package": ("torch", "2.1.2", "12.1"),
        },
    ),
    (
        CAFFE,
        {
            "gpus": [(3, 0)],
            "driver": "340.96",
            "toolkit": "7.5",
            "runtime": "7.5",
            "gcc": "5.4.0",
            "os": "ubuntu 16.04",
            "python": (2, 7),
            "built": "compute_50 sm_20 sm_30",
            "package": ("caffe", None, None),
        },
    ),
    ("Driver 340.96 here.\nError 30\nI upgraded the driver:\nDriver Version: 361.42", {"driver": "340.96"}),
    ("After upgrading to CUDA 12.4 the import stops.\nImportError: x", {"toolkit": "12.4"}),
    (
        "I should have mentioned that this is cuda 6.5 and Theano 0.7.0",
        {"runtime": "6.5", "package": ("theano", "0.7.0", None)},
    ),
    ("It works on my 3090 but fails on a GTX 780", {"gpus": [(3, 5)]}),
    ("I tried to run the example on my GTX 1060", {"gpus": [(6, 1)]}),
    ("If I run it on my GTX 1060 it stops", {"gpus": [(6, 1)]}),
    ("The wheel requires driver 525 but I have driver 470", {"driver": "470"}),
    ("I followed the guide to build a CNN example with CUDA 7.5", {"toolkit": "7.5"}),
    ("I tried it on a GTX 750 Ti and got this error", {"gpus": [(5, 0)]}),
    ("I want to use my GTX 660", {"gpus": [(3, 0)]}),
    ("Needs a.dll on Windows.\ndlopen(/Users/me/a.dylib, 6): image not found", {"os": "macos"}),
    ("Is my GTX 660 too old?", {"gpus": [(3, 0)]}),
    ("### CUDA version\n\n11.7\n\n### Driver version\n\n515.65", {"toolkit": "11.7", "driver": "515.65"}),
    (
        "- CUDA/cuDNN version: 10.1/7.6\n- GPU model and memory: GTX 1050 2GB\n"
        "- TensorFlow version (use command below): 2.3.0",
        {"runtime": "10.1", "gpus": [(6, 1)], "package": ("tensorflow", "2.3.0", None)},
    ),
    ("C:\\Program Files\\NVIDIA GPU Computing Toolkit\\CUDA\\v11.2\\bin", {"toolkit": "11.2", "os": "windows"}),
    ("Windows 10 with a gtx1660, driver 432.00", {"os": "windows 10", "numbering": "windows"}),
    (
        "Python 3.5.2 (default, Nov 12 2018)\n[GCC 5.4.0 20160609] on linux",
        {"gcc": None, "python": (3, 5, 2), "os": "linux"},
    ),
    ("系统是CentOS7上的paddlepaddle 3.0.0", {"glibc": "2.17", "package": ("paddlepaddle", "3.0.0", None)}),
    ("CentOS Linux release 7.9.2009", {"os": "centos 7.9", "glibc": "2.17"}),
    ("libm.so.6: version `GLIBC_2.29' not found", {"glibc": None}),
    ("torch 2.4.0 and CUDA 12.4 from the installer, CUDA error", {"toolkit": "12.4", "runtime": None}),
    ("RTX 4090, torch 1.12.1 with CUDA 10.2", {"runtime": "10.2"}),
    ("Successfully installed numpy-2.0.0 torch-2.3.0+cpu", {"package": ("torch", "2.3.0", "cpu"), "runtime": None}),
    ("pytorch    1.13.1    py3.9_cuda11.7_cudnn8.5.0_0    pytorch", {"package": ("torch", "1.13.1", "11.7")}),
    ("cupy-cuda12x    13.0.0", {"package": ("cupy-cuda12x", "13.0.0", "12")}),
    (">>> torch.__version__\n'2.0.1+cu118'", {"package": ("torch", "2.0.1", "11.8")}),
    ("My MacBook Pro (Mid 2010) has a 2.66 GHz Intel Core i7", {"cpu": "Westmere", "avx": False, "os": "macos"}),
    ("Model Identifier: MacPro5,1", {"cpu": "Westmere"}),
    ("MacBook Pro (13-inch, 2010), Core 2 Duo", {"cpu": "Penryn"}),
    ("It is a Core i7 with 16 GB", {"cpu": None, "avx": None}),
    ("Running on an Intel Celeron N5105 with 8 GB", {"cpu": "Tremont"}),
    ("CPU: AMD Ryzen 5 3600 6-Core Processor", {"cpu": "Zen 2"}),
    ("my i7 920 is old", {"cpu": "Nehalem"}),
    ("model name : Common KVM processor", {"avx": False, "vm": "KVM"}),
    (
        "model name : Intel(R) Core(TM) i7-8700 CPU @ 3.20GHz\nflags : fpu mmx sse sse2 pni ssse3 hypervisor lahf_lm",
        {"avx": False, "cpu": "Coffee Lake"},
    ),
    ("flags : fpu vme mmx sse sse2 ss ht", {"avx": None}),
    ("My CPU has no AVX.", {"no_avx": True, "no_avx2": True, "avx": None}),
    ("My processor doesn't support AVX2", {"no_avx": False, "no_avx2": True}),
    ("the cpu supports AVX but not AVX2", {"no_avx": False, "no_avx2": True}),
    ("If your CPU has no AVX, build it yourself", {"no_avx": False}),
    ("MacBook Air M1, macOS Ventura", {"arch": "aarch64", "os": "macos 13"}),
    ("/usr/lib/aarch64-linux-gnu/libgomp.so.1", {"arch": "aarch64", "os": "linux"}),
]


@pytest.mark.parametrize(("text", "expected"), CASES, ids=range(len(CASES)))
def test_facts(text, expected):
    found = summary(text)
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Someone suggested going back to CUDA 6.5.",
        "Would a Sandy Bridge machine help?",
        "works on my 3090",
        "It failed.\nI tried CUDA 11.8 too.",
        "I tried CUDA 11.8 and it worked.",
        "The guide says CUDA 10.1.",
        "The same script works fine on my other machine with a GTX 1080.",
        "CUDA 11.8 works fine.",
        "This requires driver 525.",
        "please install CUDA 11.8",
        "Install CUDA 11.8 first.",
        "CUDA 11.6 or later",
        "My colleague has an RTX 4090.",
        "It failed.\nI upgraded to driver 361 and then it hung.",
        "#   For CUDA < 6.0, comment the *_50 lines",
        "x = y.to('cuda:0')  # CUDA 10.2 only",
        "gcc versions later than 8 are not supported!",
        "epoch 3: loss 0.3090, step 1080, L2 0.01",
    ],
)
def test_what_is_not_a_fact(text):
    assert read_facts(log_of(text)) == LogFacts()


def test_each_fact_names_its_line():
    sources = dict(read_facts(log_of(COLLECT_ENV)).sources)
    assert [sources[fact].number for fact in ("torch", "os", "gcc", "gpu", "driver", "cpu")] == [1, 3, 4, 9, 11, 12]


def test_keywords_keep_the_lines_that_matter():
    for text in (COLLECT_ENV, SMI.format("Tesla T4")):
        kept = [line for line in text.splitlines() if any(word in line.lower() for word in KEYWORDS)]
        assert summary("\n".join(kept)) == summary(text)


def test_every_mac_has_a_known_cpu():
    assert all(lookup_cpu(row[-1]).features for row in read_table("log_macs.tsv") if row[-1] != "arm")


QUESTION = "> I am using CUDA 10.1.\n> ImportError: libcudart.so.9.0: cannot open shared object file: No such file\n"
ATTRIBUTION = "On Mon, 3 Jun 2024 at 10:00, A <a@example.org> wrote:\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"I have CUDA 12.1 here and no such thing.\n\n{ATTRIBUTION}",
        "I have CUDA 12.1 and get no error.\nI upgraded last week.\n\nOn 3 Jun 2024, A\nwrote:\n",
        "Cuda compilation tools, release 12.1, V12.1.66\n\n-----Original Message-----\n",
        f"Subject: Re: Illegal instruction\n\nMe too.\n\nb@example.org wrote:\nI have CUDA 12.1.\n\n{ATTRIBUTION}",
    ],
)
def test_a_reply_above_the_question_yields_to_it(reply):
    assert summary(reply + QUESTION)["toolkit"] == "10.1"


def test_a_reply_above_the_question_adds_what_that_lacks():
    assert summary(f"Sorry, my GPU is a GTX 1080.\n\n{ATTRIBUTION}{QUESTION}")["gpus"] == summary("My GTX 1080")["gpus"]


@pytest.mark.parametrize("above", [f"Illegal instruction\n\n{ATTRIBUTION}", "This is what I wrote:\n"])
def test_a_question_above_a_quotation_is_no_reply(above):
    assert summary(f"I have CUDA 12.1.\n{above}{QUESTION}")["toolkit"] == "12.1"


@pytest.mark.parametrize("form", ["### {}\n\n{}\n\n", "**{}**\n{}\n", "**{}:**\n\n{}\n\n"])
def test_answers_below_the_headings_of_an_issue_form(form):
    facts = summary(form.format("NVIDIA driver version", "470.57") + form.format("CUDA version", "11.2"))
    assert (facts["driver"], facts["toolkit"]) == ("470.57", "11.2")


@pytest.mark.parametrize("text", ["CUDA Version:\n12.2 |", "Required CUDA version\n\n12.2"])
def test_what_is_no_heading_of_an_issue_form(text):
    assert summary(text)["toolkit"] is None
