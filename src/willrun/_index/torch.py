"""Where PyTorch keeps its builds for each CUDA version. Like the default index, the address is the client's."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache

_FLAGS = "--no-deps --torch-backend cpu --offline --no-cache --no-config -vv"


def torch_mirror(variables: Mapping[str, str]) -> str:
    """The address that the user has named in place of PyTorch's. Empty if there is none."""
    return variables.get("WILLRUN_TORCH_INDEX", "").rstrip("/")


@cache
def torch_indexes() -> str | None:
    """The address above `cu126`, `cpu` and the others. Offline, uv tells what it would have asked for."""
    from uv import find_uv_bin

    variables = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "RUST_LOG"))}
    try:
        command = [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, *_FLAGS.split()]
        done = subprocess.run(command, input=b"torch", env=variables, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"(https://[\w./-]+)/cpu/torch/", done.stderr)
    return found[1].decode() if found else None
