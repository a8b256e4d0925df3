"""The CUDA and cuDNN releases that a package says it was built with."""

import re
from collections.abc import Iterable

from willrun._analysis.analysis import Analysis
from willrun._analysis.gpu.values import BuiltWith
from willrun._knowledge.cuda.libraries import cuda_release_of
from willrun._knowledge.cuda.loading import loading_of
from willrun._knowledge.cuda.ranges import FIRST_MINOR_COMPATIBLE
from willrun._model.environment import Package
from willrun._model.versions import numbers

_STATED = r"""\b{}_version(?:_number)?['"]?\s*[=,:]\s*['"]([\d.]+)['"]"""
_CUDNN_WHEEL = re.compile(r"nvidia[-_]cudnn[-_]cu(\d\d)\b(?:[^;]*?[=>~]=\s*([\d.]+))?")
_CUDA_IN_NAME = r"cu(?:da)?(1\d)"


def built_with(analysis: Analysis, package: Package, libraries: Iterable[str]) -> BuiltWith:
    """From its build information, the `libraries` that its files name, its requirements and its own name."""
    pattern = re.compile(f"(?:{loading_of(package).build_info})$")
    path = next((file.path for file in analysis.records.files(package) if pattern.search(file.path)), None)
    text = (analysis.tree.read_text(path) if path else None) or ""
    cuda, cudnn = (_first_number(_STATED.format(name), text) for name in ("cuda", "cudnn"))
    cuda = cuda or max((numbers(cuda_release_of(name) or "") for name in libraries), default=())
    if wheel := next(filter(None, map(_CUDNN_WHEEL.match, package.requires)), None):
        cuda, cudnn = cuda or (int(wheel[1]),), max(cudnn, numbers(wheel[2] or ""))
    cuda = cuda or _first_number(_CUDA_IN_NAME, package.name)
    # Before CUDA 11 each minor release stands alone, and TensorFlow writes 10.0 as "10".
    return BuiltWith(cuda=((*cuda, 0) if () < cuda < (FIRST_MINOR_COMPATIBLE,) else cuda)[:2], cudnn=cudnn)


def _first_number(pattern: str, text: str) -> tuple[int, ...]:
    found = re.search(pattern, text)
    return numbers(found[1]) if found else ()
