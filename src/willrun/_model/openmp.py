"""OpenMP runtimes in use."""

from dataclasses import dataclass

from willrun._model.usage import FileRef, Use


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A copy of LLVM's or Intel's runtime to which some code's calls are bound."""

    ref: FileRef
    soname: str
    registry: str
    """Two copies with the same one detect each other."""
    caller: Use
