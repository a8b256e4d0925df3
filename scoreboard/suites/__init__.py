"""The suites by name. A new one is a module here, a case list in `cases/` and an entry below."""

from typing import Any

from scoreboard.suite import Suite
from scoreboard.suites import (
    arm,
    caching,
    cpu,
    distributions,
    drivers,
    fix,
    fix_apply,
    gpu,
    gpu_use,
    gpu_verdicts,
    image_tools,
    images,
    imports,
    link,
    lists,
    loader,
    logs,
    releases,
    systems,
    tracebacks,
    wheel_tags,
)

_ALL: tuple[Suite[Any], ...] = (
    cpu.SUITE,
    cpu.MORE,
    arm.SUITE,
    gpu.SUITE,
    gpu_verdicts.SUITE,
    gpu_use.SUITE,
    drivers.SUITE,
    loader.SUITE,
    *tracebacks.SUITES,
    *imports.SUITES,
    caching.SUITE,
    link.SUITE,
    images.SUITE,
    image_tools.SUITE,
    wheel_tags.SUITE,
    lists.SUITE,
    logs.SUITE,
    systems.SUITE,
    distributions.SUITE,
    releases.SUITE,
    fix.SUITE,
    fix_apply.SUITE,
)
SUITES = {suite.name: suite for suite in _ALL}
