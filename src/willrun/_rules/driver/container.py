"""An image whose `NVIDIA_REQUIRE_CUDA` the host does not meet, so that its container does not start."""

import re
from collections.abc import Iterator
from dataclasses import replace

from willrun._knowledge.cuda.containers import may_meet, requirements
from willrun._knowledge.cuda.ranges import FIRST_MINOR_COMPATIBLE, cards, driver_cuda
from willrun._model import causes
from willrun._model.findings import Finding, Subjects
from willrun._model.gpu import Driver
from willrun._model.usage import RuleContext, Use
from willrun._model.versions import dotted, numbers
from willrun._rules.driver.advice import driver_of, newer_driver_fixes
from willrun._rules.gpu.wording import gpu_names, the_gpu
from willrun._rules.installing import variable_fix
from willrun._rules.wording import finding, shortened


def judge_image_requirements(context: RuleContext) -> Iterator[Finding]:
    """A finding for the first requirement that the runtime would refuse for a card."""
    driver = context.machine.driver
    if driver is None or driver.state not in ("working", "mismatch") or driver.numbering == "tegra":
        return
    # The runtime asks the host's driver, before any copy in the image comes into play.
    host = Driver(version=driver.kernel_version) if driver.compat else driver
    version, has = numbers(host.version or ""), driver_cuda(host) or ()
    for name, text in requirements(context.variables).items():
        for gpu in cards(context.machine):
            if may_meet(text, gpu, version, has):
                continue
            first = shortened(text.split()[0], 60)
            cuda = numbers(first) if re.fullmatch(r"cuda>=[\d.]+", first) else ()
            known = f"driver {host.version}" if host.version else "its driver"
            summary = f"The container will not start: the image requires {first}, and {the_gpu(gpu)} has {known}"
            summary += f" (CUDA {dotted(has)})." if has else "."
            facts = [f"NVIDIA's container runtime enforces {name}, unless it runs in CDI mode."]
            fixes = newer_driver_fixes(driver_of(cuda, host), "the image", None, replace(context.machine, driver=host))
            if cuda[:1] == has[:1] >= (FIRST_MINOR_COMPATIBLE,):
                advice = "Or turn the check off. Most code runs on any driver for the same major version of CUDA."
                fixes.append(variable_fix(advice, NVIDIA_DISABLE_REQUIRE="1"))
            symptom, subjects = f'"unsatisfied condition: {first}"', Subjects(gpus=gpu_names(gpu))
            yield finding(
                causes.DRIVER_TOO_OLD, Use.unknown(), summary, facts, fixes, symptom=symptom, subjects=subjects
            )
            return
