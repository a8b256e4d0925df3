"""Logs, posts and notebooks: intake, cleaning, facts, the diagnosis and every format of its report."""

import gzip
import json
from collections.abc import Iterator
from io import BytesIO
from itertools import groupby
from pathlib import Path

from fuzz.targets._texts import render, split
from willrun._commands.explain import explain
from willrun._knowledge.signatures import signatures
from willrun._logs.opening import read_stream
from willrun._model.options import Options
from willrun._report.explanation import write_explanation

_MACHINES = (
    "| NVIDIA-SMI 535.183.01   Driver Version: 535.183.01   CUDA Version: 12.2 |\n|   0  Tesla K80   Off |\n"
    "PyTorch version: 2.9.0+cu130\nOS: Ubuntu 22.04.3 LTS (x86_64)\nLibc version: glibc-2.35\nGCC version: 11.4.0\n",
    "model name : Intel(R) Celeron(R) N5105 @ 2.00GHz\nflags : fpu sse2 ssse3\nI have a Mac Pro 2010, macOS 10.13.\n"
    'File "/env/lib/python3.6/site-packages/tensorflow/__init__.py", line 2\ntensorflow==1.6.0\nnumpy 2.1.0\n',
    "Cuda compilation tools, release 7.5, V7.5.17\nMy GPU is a GeForce 9800 GT, compute capability 1.1, driver 340.96\n"
    "-gencode arch=compute_20,code=sm_20\nWindows 10, Python 3.12.1, ROCm 6.0 gfx1030\n",
)
_DRESSED = "> 12:00:01 [rank0]: \x1b[31m**Error**&amp;<b>\\n`Illegal\n> instruction` \\xe2\\x80 C:\\a\\b.dll\r50%\n"


def seeds(scratch: Path) -> Iterator[bytes]:
    for number, (_, group) in enumerate(groupby(signatures(), lambda signature: signature.symptom)):
        examples = "\n".join(signature.example for signature in group)
        yield f"T{_MACHINES[number % len(_MACHINES)]}{examples}\n".encode()
    error = {"ename": "ImportError", "evalue": "libGL.so.1: cannot open shared object file", "traceback": ["a"]}
    cell = {"cell_type": "code", "source": ["import cv2\n"], "outputs": [error, {"text": [_MACHINES[0]]}]}
    yield b"T" + json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}, indent=1).encode()
    yield b"T" + _DRESSED.encode("utf-16")
    yield b"T" + "Ошибка: Illegal instruction\n".encode("cp1251")
    yield b"T" + gzip.compress(_DRESSED.encode(), mtime=0)
    yield b"T" + _DRESSED.encode()
    yield b"Z" + _DRESSED.encode()
    yield b"L" + _DRESSED.encode()


def run(data: bytes) -> None:
    kind, text = split(data)
    if kind == b"Z":
        text = gzip.compress(text, 1)
    elif kind == b"L":
        filler = b"step 1 of many, " * 200 + b"\n"  # so long a log that only an excerpt is kept
        text = filler * 180 + text + filler * 180
    render(explain(read_stream(BytesIO(text), "the text"), Options(), here=False), write_explanation)
