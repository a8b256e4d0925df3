"""`CUDA_VISIBLE_DEVICES` and the lists that follow its rules."""

import re
from collections.abc import Sequence


def visible_indexes(setting: str | None, uuids: Sequence[str | None]) -> list[int]:
    """The devices that CUDA offers, in order. One that is listed twice leaves none, as torch/cuda/__init__.py notes."""
    return [] if repeats_device(setting, uuids) else listed_indexes(setting, uuids)


def repeats_device(setting: str | None, uuids: Sequence[str | None]) -> bool:
    """Whether such a list names a device twice."""
    listed = listed_indexes(setting, uuids)
    return len(set(listed)) < len(listed)


def listed_indexes(setting: str | None, uuids: Sequence[str | None]) -> list[int]:
    """The devices that such a list names, in its order. It ends at the first entry that names no device."""
    everything = list(range(len(uuids)))
    if setting is None:
        return everything
    picked: list[int] = []
    for entry in setting.lower().split(","):
        entry = entry.strip()
        if number := re.match(r"\+?[0-9]{1,9}", entry):
            matches = [index for index in everything if index == int(number[0])]
        elif entry.startswith(("gpu-", "mig-gpu-")):
            start = entry.removeprefix("mig-").partition("/")[0]
            matches = [index for index, uuid in enumerate(uuids) if uuid and uuid.lower().startswith(start)]
            if not matches and None in uuids:
                return everything
        elif entry.startswith("mig-"):
            return everything  # Only the driver knows which GPU an instance is part of.
        else:
            matches = []
        if len(matches) != 1:
            break
        picked += matches
    return picked
