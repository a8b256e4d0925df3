"""The values of `--gpu`, `--cpu` and `--os`, as people type them."""

from collections.abc import Iterator
from pathlib import Path

from willrun._knowledge.cpus.names import lookup_cpu
from willrun._knowledge.gpus.typed import gpus_named
from willrun._machine.os.flags import named_system
from willrun._model.machine import System
from willrun._model.options import Options


def seeds(scratch: Path) -> Iterator[bytes]:
    yield from (
        b"g2x RTX 3090 (sm_86), T4/gfx1030",
        b"gNVIDIA Corporation GK208B [GeForce GT 730] [10de:1287] (rev a1)",
    )
    yield from (b"cRyzen 7 5800H with Radeon Graphics", b"chaswell,avx2=off", b"odarwin-21.6.0")


def run(data: bytes) -> None:
    text = data[1:].decode(errors="replace")
    if data[:1] == b"g":
        gpus_named(text)
    elif data[:1] == b"c":
        lookup_cpu(text)
    else:
        named_system(System(), Options(os=text))
