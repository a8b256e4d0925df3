"""The suites by name. A new one is a module here, a case list in `cases/` and an entry below."""

from typing import Any

from scoreboard.suite import Suite
from scoreboard.suites import arm, cpu, drivers, fix, gpu, gpu_verdicts, images, link, loader, logs, systems, tracebacks

SUITES: dict[str, Suite[Any]] = {
    suite.name: suite
    for suite in (
        cpu.SUITE,
        cpu.MORE,
        arm.SUITE,
        gpu.SUITE,
        gpu_verdicts.SUITE,
        drivers.SUITE,
        loader.SUITE,
        tracebacks.SUITE,
        link.SUITE,
        images.SUITE,
        logs.SUITE,
        systems.SUITE,
        fix.SUITE,
    )
}
