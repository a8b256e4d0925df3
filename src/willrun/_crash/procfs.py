"""What /proc tells of a process that is stopped."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

_MAPPING = re.compile(r"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*?)(?: \(deleted\))?$", re.MULTILINE)
_NO_FILE = "/dev/zero"
"""The name that shared anonymous memory goes by."""


class Mapping(NamedTuple):
    """A range of memory that is mapped from a file."""

    start: int
    end: int
    offset: int
    path: str


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def mappings(thread: int) -> list[Mapping]:
    """The file mappings of a thread's process."""
    rows = _MAPPING.findall(_read(f"/proc/{thread}/maps"))
    return [Mapping(int(start, 16), int(end, 16), int(offset, 16), path) for start, end, offset, path in rows]


def locate(maps: list[Mapping], address: int | None) -> tuple[str | None, int | None]:
    """The file that is mapped at an address, and the offset in it."""
    for mapping in maps:
        if address is not None and mapping.start <= address < mapping.end and mapping.path != _NO_FILE:
            return mapping.path, address - mapping.start + mapping.offset
    return None, None


def memory(thread: int, address: int, length: int) -> bytes:
    """Read a process's memory. The result is empty if that fails."""
    with suppress(OSError, OverflowError, ValueError), open(f"/proc/{thread}/mem", "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, address)
    return b""


def executable(thread: int) -> str | None:
    """The path of the program that a thread runs."""
    try:
        return os.readlink(f"/proc/{thread}/exe").removesuffix(" (deleted)")
    except OSError:
        return None


def process_of(thread: int) -> int:
    """The id of the process that a thread belongs to."""
    found = re.search(r"^Tgid:\s+(\d+)", _read(f"/proc/{thread}/status"), re.MULTILINE)
    return int(found[1]) if found else thread


def out_of_memory_kills() -> int:
    """The number of out-of-memory kills in this process's control group, or else on the machine."""
    group = re.search(r"^0::(.*)", _read("/proc/self/cgroup"), re.MULTILINE)
    text = (_read(f"/sys/fs/cgroup{group[1]}/memory.events") if group else "") or _read("/proc/vmstat")
    found = re.search(r"^oom_kill (\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0
