"""The same words mean a fault or none, by what surrounds them."""

import pytest

import willrun

ABSENT = "liba.so.1: cannot open shared object file: No such file or directory"
PROBE = f'DEBUG:io:Failed to load FFmpeg6.\nTraceback (most recent call last):\n  File "a.py"\nOSError: {ABSENT}\n'


def found(text):
    return [(f.cause, f.severity) for f in willrun.explain(text).findings if f.severity != "note"]


@pytest.mark.parametrize(
    "text",
    [
        "Get a newer card, or you may run out of memory.",
        "sess.run(train)  # smaller batches when out of memory",
        "config.allow_growth = True # avoids CUDA_ERROR_OUT_OF_MEMORY",
        "At first I thought I was running out of memory.",
        "It is not an out of memory problem.",
        "Could it be out of memory?",
        "java -XX:+HeapDumpOnOutOfMemoryError -jar a.jar",
        "docker run --oom-kill-disable a",
        "oom_kill 0",
        "checking for SIGILL... yes",
        "Installing handlers for SIGSEGV, SIGILL, SIGBUS",
        ">>> torch.cuda.is_available()\nTrue",
        "If torch.cuda.is_available() returns False, the CPU is used.",
        "PyTorch version: 2.5.1\nIs CUDA available: False\nOS: macOS 14.1 (arm64)",
    ],
)
def test_what_is_only_named_did_not_happen(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("If I use batches of 8 I run out of memory.", "out-of-memory"),
        ("I thought 8 GB would do but I get CUDA out of memory", "out-of-memory"),
        ("[1]+  Killed                  nohup python train.py", "out-of-memory"),
        ("619.9/619.9 MB 3 MB/s eta 0:00:01Killed", "out-of-memory"),
        ("I have an RTX 3060.\nWARNING: The NVIDIA Driver was not detected.", "driver-unavailable"),
        ("Could not create the context: out of memory", "out-of-memory"),
        ("liba.so: failed to map segment from shared object: Cannot allocate memory", "out-of-memory"),
        (f"{PROBE}Traceback (most recent call last):\nImportError: {ABSENT}", "library-missing"),
        ("torch.cuda.is_available() returns False on my RTX 3060. torch 2.3.0+cpu", "gpu-build-missing"),
        (">>> print(torch.cuda.is_available())\nFalse\n>>> torch.__version__\n'2.3.0+cpu'", "gpu-build-missing"),
        ("torch 2.5.1+cu124\nDriver Version: 470.82.01\n>>> torch.cuda.is_available()\nFalse", "driver-too-old"),
        (
            "dyld[1]: Library not loaded: @rpath/libomp.dylib\n  Referenced from: /a.dylib\n"
            "  Reason: tried: '/libomp.dylib' (mach-o file, but is an incompatible architecture)",
            "cpu-arch-mismatch",
        ),
    ],
)
def test_one_error(text, cause):
    assert found(text) == [(cause, "error")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"unable to open mca_btl_openib: {ABSENT} (ignored)", "library-missing"),
        (f"NCCL INFO NET/Plugin : dlerror={ABSENT}", "library-missing"),
        ("ld: skipping incompatible /usr/lib/libm.so when searching for -lm", "cpu-arch-mismatch"),
        ("warning: failed to mlock 7-byte buffer: Cannot allocate memory", "out-of-memory"),
        ("WARNING: The NVIDIA Driver was not detected.", "driver-unavailable"),
        ("E cuda_driver.cc:271] failed call to cuInit: UNKNOWN ERROR (303)", "driver-unavailable"),
        (PROBE, "library-missing"),
        ("Batch size 512 failed: CUDA out of memory, trying batch size 256", "out-of-memory"),
        ("I cuda_driver.cc:831] failed to allocate 3.9G from device: CUDA_ERROR_OUT_OF_MEMORY", "out-of-memory"),
        (">>> tf.config.list_physical_devices('GPU')\n[]", "driver-unavailable"),
    ],
)
def test_what_the_program_survives_is_a_warning(text, cause):
    assert found(text) == [(cause, "warning")]
