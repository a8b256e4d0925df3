"""AMD's compute driver: `driver-unavailable` for a GPU whose device files a program cannot open."""

from willrun._knowledge.cuda.ranges import cards
from willrun._model import causes
from willrun._model.findings import Finding, Fix, Subjects
from willrun._model.machine import Machine
from willrun._model.steps import Pipeline, Run
from willrun._model.usage import Use
from willrun._rules.gpu.wording import gpu_names, the_gpu
from willrun._rules.wording import finding, listing

_JOIN_GROUPS = Fix(
    "Join the groups that own /dev/kfd and /dev/dri, then log in again.",
    (Pipeline('sudo usermod -a -G render,video "$LOGNAME"'),),
)
_PASS_DEVICES = Fix("In a container, start it with `--device /dev/kfd --device /dev/dri --group-add video`.")


def judge_amd_access(machine: Machine) -> list[Finding]:
    """A finding if the user may not open the device files of the AMD GPUs."""
    gpus = cards(machine, "amd")
    return [judge_amd_driver(machine, forbidden=True)] if gpus and all(gpu.forbidden for gpu in gpus) else []


def judge_amd_driver(machine: Machine, *, forbidden: bool) -> Finding:
    """ROCm finds no device. That is `forbidden` where it is known that the user lacks permission."""
    gpus = cards(machine, "amd")
    reason = "this user may not open /dev/kfd" if forbidden else "its driver shows this process no device"
    fixes = [_JOIN_GROUPS, _PASS_DEVICES]
    if not forbidden:
        fixes.append(Fix("See whether the amdgpu driver is loaded and lists the card.", (Run(("rocminfo",)),)))
        fixes.append(Fix("Check HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES."))
    summary = f"ROCm cannot use {listing(map(the_gpu, gpus)) or 'the GPU'}: {reason}."
    return finding(
        causes.DRIVER_UNAVAILABLE, Use.unknown(), summary, (), fixes, subjects=Subjects(gpus=gpu_names(*gpus))
    )
