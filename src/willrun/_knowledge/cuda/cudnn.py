"""cuDNN, which since version 8 is a small library that opens the rest of itself by name.

Source: the strings and links of 8.1, 8.9, 9.3 and 9.29.
"""

from willrun._model.gpu import Capability

_PARTS = {
    8: ("ops_infer", "cnn_infer"),
    9: ("graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"),
}
"""What a convolution needs, by major version."""

DROPPED_OLD_CARDS_IN = (9, 11)
FIRST_KEPT_CAPABILITY: Capability = (7, 5)
"""From torch/backends/cudnn/__init__.py of torch 2.16, which refuses such a pair."""


def cudnn_parts(major: int) -> list[str]:
    """The file names of the parts that a cuDNN opens."""
    return [f"libcudnn_{part}.so.{major}" for part in _PARTS.get(major, ())]
